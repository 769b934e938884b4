"""Clips rewards, or scales them by the running deviation of the discounted return."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from torchrl_options.errors import check_choice

LIMIT = 10.0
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


class RewardTreatment:
    """What a learner sees of the rewards of a batch of envs.

    Args:
        kind: ``raw``; ``sign``; or ``scaled``, divided by the deviation of the return and clipped
            to ±10.
        gamma: the discount of that return.

    Attributes:
        moments: of that return.
        running: each env's discounted return so far.
    """

    def __init__(self, kind: str = "raw", gamma: float = 0.99) -> None:
        check_choice("reward treatment", kind, ["raw", "sign", "scaled"])
        self.kind, self.gamma = kind, gamma
        self.moments = RunningMoments()
        self.running = np.zeros(1)

    def treat(self, reward: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """One step's rewards, of all envs or of these ``rows``, as float32."""
        if self.kind == "scaled":
            returns = self.gamma * (self.running if rows is None else self.running[rows]) + reward
            self.moments.update(returns)
            if rows is None:
                self.running = returns
            else:
                self.running[rows] = returns
            # np.clip costs several times more on small arrays.
            reward = np.minimum(np.maximum(reward / self.moments.scale, -LIMIT), LIMIT)
        elif self.kind == "sign":
            reward = np.sign(reward)
        return reward.astype(np.float32)

    def restart(self, ended: np.ndarray) -> None:
        """Take note of new episodes where the boolean ``ended`` says."""
        self.running = np.where(ended, 0.0, self.running)
