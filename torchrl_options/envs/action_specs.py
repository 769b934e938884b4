"""A task's action space as a TorchRL spec."""

from typing import Any

import numpy as np
import torch
from torchrl.data import Bounded, Categorical, MultiCategorical, TensorSpec

from torchrl_options.envs.actions import ActionSpace

FINEST_STEP = 1e-4  # of an action's range, which float32 must resolve


def tensor_bounds(actions: ActionSpace) -> tuple[torch.Tensor, torch.Tensor]:
    """The lowest and the highest action, in the type that an agent gives its actions."""
    low, high = actions.low, actions.high
    if actions.choices is None:
        if low.dtype.kind != "f" and low.itemsize > 2:  # its type's limits mean "no bound"
            limits = np.iinfo(low.dtype)
            low = np.where((low == limits.min) & (low < 0), -np.inf, low)
            high = np.where(high == limits.max, np.inf, high)
        dtype = np.float16 if low.dtype == np.float16 else _float_type(low, high)
    else:
        # Torch cannot compare its wider unsigned types.
        dtype = np.int64 if low.dtype.kind == "u" and low.itemsize > 1 else low.dtype
    with np.errstate(over="ignore"):
        return torch.tensor(low.astype(dtype)), torch.tensor(high.astype(dtype))


def bounded_spec(low: torch.Tensor, high: torch.Tensor) -> TensorSpec:
    """The spec of actions from ``low`` to ``high``, as indices if they count from zero."""
    if low.dtype == torch.bool:
        return Categorical(2, low.shape, dtype=torch.bool)
    if not low.is_floating_point() and not low.any():
        if low.ndim == 0:
            return Categorical(int(high) + 1, dtype=low.dtype)
        if low.ndim == 1:
            counts = (high.long() + 1).tolist()
            return MultiCategorical(counts, dtype=low.dtype, remove_singleton=False)
    return Bounded(low, high, low.shape, dtype=low.dtype)


def _float_type(low: np.ndarray, high: np.ndarray) -> Any:
    """Float32, unless it would move a bound or leave few actions between two."""
    with np.errstate(over="ignore", invalid="ignore"):
        bounds = np.stack([low, high]).astype(np.float32)
        exact = (bounds == [low, high]) | np.isinf(bounds)
        coarse = (np.spacing(abs(bounds)) > FINEST_STEP * (bounds[1] - bounds[0])) & (low < high)
    fits = low.dtype == np.float32 or (exact.all() and not coarse.any())
    return np.float32 if fits else np.float64
