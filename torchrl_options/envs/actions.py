"""A task's action space as a TorchRL spec, and its actions and masks in the forms they need."""

from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from torchrl.data import Bounded, Categorical, MultiCategorical, TensorSpec

from torchrl_options.errors import UsageError

MOST_BOX_CHOICES = 256  # an integer Box with more values in an entry is continuous, and rounded
FINEST_STEP = 1e-4  # of an action's range, which float32 must resolve


class ActionSpace:
    """The bounds and type of one env's actions.

    Attributes:
        choices: how many values each entry can take; None if the actions are continuous.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self.low, self.high = _bounds(space)
        span = self.high.astype(float) / 2 - self.low / 2  # halved, so that it cannot overflow
        wide = isinstance(space, Box) and span.max() >= MOST_BOX_CHOICES / 2
        discrete = self.low.dtype.kind != "f" and not wide
        self.choices = np.ravel(2 * span + 1).astype(int) if discrete else None

    def tensor_bounds(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The lowest and the highest action, in the type that an agent gives its actions."""
        low, high = self.low, self.high
        if self.choices is None:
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

    def for_task(self, action: np.ndarray) -> np.ndarray:
        """A copy of the ``[num_envs, ...]`` actions, each of which the space contains."""
        if self.choices is None:
            action = action if self.low.dtype.kind == "f" else np.rint(action)
            action = np.minimum(np.maximum(action, self.low), self.high)
        elif (outside := (action < self.low) | (action > self.high)).any():
            raise UsageError(
                f"The action {action[outside][0]} is not in the task's {self.space}. An env takes "
                "the task's own values: add the space's start to an index that counts from zero."
            )
        return action.astype(self.low.dtype)

    def read_mask(self, mask: Any) -> np.ndarray:
        """One env's mask, given per entry or joined, as a boolean vector over all the choices."""
        assert self.choices is not None
        joined = _flat(mask)
        if len(joined) == 0:
            return np.zeros(self.choices.sum(), bool)
        if joined.dtype != bool and not ((joined == 0) | (joined == 1)).all():
            raise UsageError(
                f"The task's action mask must hold 1 for an allowed value and 0 for a forbidden "
                f"one, but it starts with {joined[:8].tolist()}."
            )
        if len(joined) != self.choices.sum():
            raise UsageError(
                f"The task's action mask has {len(joined)} values, but its {self.space} needs "
                f"{self.choices.sum()}: one for each value of each entry. A mask over "
                "combinations of entries needs a Discrete action space."
            )
        return joined.astype(bool)

    def checked_masks(self, masks: np.ndarray, ended: np.ndarray | bool) -> np.ndarray:
        """Raise if a ``[num_envs, choices]`` mask leaves no action in a running episode."""
        assert self.choices is not None
        firsts = self.choices.cumsum() - self.choices
        empty: Any = ~np.logical_or.reduceat(masks, firsts, axis=1).all(1)
        if not empty.any():
            return masks
        if (empty & ~np.asarray(ended)).any():
            raise UsageError(
                "The task's action mask allows no action, although the episode goes on. Allow at "
                "least one value of each entry, or end the episode there."
            )
        return masks | empty[:, None]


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


def _bounds(space: Space) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, Box):
        low, high = space.low, space.high
    elif isinstance(space, Discrete | MultiDiscrete):
        counts = space.n if isinstance(space, Discrete) else space.nvec
        low, high = np.asarray(space.start), np.asarray(space.start + (counts - 1))
    elif isinstance(space, MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    else:
        raise UsageError(
            f"The action space is a {type(space).__name__}, and must be a Box, Discrete, "
            "MultiDiscrete or MultiBinary. Change it with wrappers (task.wrappers)."
        )
    if low.size == 0:
        raise UsageError(f"The action space {space} has no entries, so there is nothing to choose.")
    return low.astype(space.dtype), high.astype(space.dtype)


def _float_type(low: np.ndarray, high: np.ndarray) -> Any:
    """Float32, unless it would move a bound or leave few actions between two."""
    with np.errstate(over="ignore", invalid="ignore"):
        bounds = np.stack([low, high]).astype(np.float32)
        exact = (bounds == [low, high]) | np.isinf(bounds)
        coarse = (np.spacing(abs(bounds)) > FINEST_STEP * (bounds[1] - bounds[0])) & (low < high)
    fits = low.dtype == np.float32 or (exact.all() and not coarse.any())
    return np.float32 if fits else np.float64


def _flat(mask: Any) -> np.ndarray:
    if isinstance(mask, tuple | list) and any(np.iterable(part) for part in mask):
        return np.concatenate([_flat(part) for part in mask])
    return np.ravel(np.asarray(mask))
