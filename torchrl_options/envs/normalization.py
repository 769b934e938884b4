"""Running statistics for observations and rewards."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

CLIP = 10.0
_PRIOR_COUNT = 1e-4  # of mean 0 and variance 1, so that the first scale is not zero


class RunningMoments:
    """Mean and variance of every row seen so far, in float64."""

    def __init__(self, shape: Sequence[int] = ()) -> None:
        self.count = _PRIOR_COUNT
        self.mean = np.zeros(shape)
        self.squares = np.full(shape, _PRIOR_COUNT)

    @property
    def scale(self) -> np.ndarray:
        """The standard deviation, kept above zero."""
        return np.sqrt(self.squares / self.count + 1e-8)

    def update(self, rows: np.ndarray) -> None:
        """Welford's update, for a batch of rows."""
        before = rows - self.mean
        self.count += len(rows)
        self.mean = self.mean + np.add.reduce(before) / self.count
        self.squares = self.squares + np.add.reduce(before * (rows - self.mean))

    def sums(self, origin: np.ndarray) -> np.ndarray:
        """The count, sum and sum of squares about ``origin``. Those of separate rows add up."""
        offset = self.mean - origin
        first = self.count * offset
        return np.hstack([self.count, first.ravel(), (self.squares + first * offset).ravel()])

    def load_sums(self, sums: np.ndarray, origin: np.ndarray) -> None:
        """Become the statistics that have these :meth:`sums`."""
        first, second = sums[1:].reshape(2, *self.mean.shape)
        self.count = float(sums[0])
        self.mean = origin + first / self.count
        self.squares = np.maximum(second - first * first / self.count, 0.0)

    def state_dict(self) -> dict[str, Tensor]:
        return {name: torch.tensor(np.asarray(value)) for name, value in vars(self).items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.count = state["count"].item()
        self.mean = state["mean"].cpu().numpy().copy()
        self.squares = state["squares"].cpu().numpy().copy()


def clip_to_float32(values: np.ndarray) -> np.ndarray:
    """Clip normalised values to ±10. ``np.clip`` costs several times more on small arrays."""
    return np.minimum(np.maximum(values, -CLIP), CLIP).astype(np.float32)
