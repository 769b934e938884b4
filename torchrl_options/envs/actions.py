"""A task's action space, and its actions and masks in the forms that they need."""

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from torchrl_options.errors import UsageError

MOST_BOX_CHOICES = 256  # an integer Box with more values in an entry is continuous, and rounded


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


def _flat(mask: Any) -> np.ndarray:
    if isinstance(mask, tuple | list) and any(np.iterable(part) for part in mask):
        return np.concatenate([_flat(part) for part in mask])
    return np.ravel(np.asarray(mask))
