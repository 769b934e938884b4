"""The running deviation of the discounted return, by which rewards are scaled."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

_PRIOR_COUNT = 1e-4  # of mean 0 and variance 1, so that the first scale is not zero


class RunningMoments:
    """Mean and variance of every number seen so far, in float64."""

    def __init__(self) -> None:
        self.count, self.mean, self.squares = _PRIOR_COUNT, 0.0, _PRIOR_COUNT

    @property
    def scale(self) -> float:
        """The standard deviation, kept above zero."""
        return (self.squares / self.count + 1e-8) ** 0.5

    def update(self, values: np.ndarray) -> None:
        """Welford's update, for a vector of numbers."""
        before = values - self.mean
        self.count += len(values)
        self.mean += float(np.add.reduce(before)) / self.count
        self.squares += float(before @ (values - self.mean))

    def sums(self, origin: float) -> np.ndarray:
        """The count, sum and sum of squares about ``origin``. Those of separate numbers add up."""
        offset = self.mean - origin
        return np.array([self.count, self.count * offset, self.squares + self.count * offset**2])

    def load_sums(self, sums: np.ndarray, origin: float) -> None:
        """Become the statistics that have these :meth:`sums`."""
        self.count, first, second = sums.tolist()
        self.mean = origin + first / self.count
        self.squares = max(second - first * first / self.count, 0.0)

    def state_dict(self) -> dict[str, Tensor]:
        return {name: torch.tensor(each, dtype=torch.float64) for name, each in vars(self).items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        vars(self).update({name: state[name].item() for name in vars(self)})
