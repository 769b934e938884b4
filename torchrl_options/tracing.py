"""Tells checks on a tensor's values whether they can run."""

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode


def is_readable(tensor: Tensor) -> bool:
    """Whether Python may branch on its values, which it cannot while a graph is being recorded."""
    if torch.compiler.is_compiling() or get_proxy_mode() is not None or tensor.is_meta:
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
