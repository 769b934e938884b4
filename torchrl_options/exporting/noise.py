"""Turns an agent's random draws into inputs."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# The draws that can be inputs, by kind; and each kind's median.
KINDS = {torch.rand_like: "uniform", torch.randn_like: "normal"}
MEDIANS = {"uniform": 0.5, "normal": 0.0}


class Draws(TorchFunctionMode):
    """Inside this context, ``rand_like`` and ``randn_like`` take their numbers from ``noise``.

    Args:
        rows: the size of the batch.
        noise: by kind, ``[rows, width]``. Each draw takes the next columns. A kind that is absent
            gives its median.

    Attributes:
        widths: by kind, how many columns have been taken.
    """

    def __init__(self, rows: int, noise: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.rows, self.noise = rows, noise
        self.widths: dict[str, int] = {}

    def __torch_function__(
        self, function: Callable, types: Any, args: Sequence = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if (kind := KINDS.get(function)) is None:
            return function(*args, **kwargs)
        like, start = args[0], self.widths.get(kind, 0)
        width, dtype = prod(like.shape[1:]) * (like.shape[0] // self.rows), kwargs.get("dtype")
        self.widths[kind] = start + width
        if kind not in self.noise:
            return torch.full_like(like, MEDIANS[kind], dtype=dtype)
        return (
            self.noise[kind][:, start : start + width].reshape(like.shape).to(dtype or like.dtype)
        )
