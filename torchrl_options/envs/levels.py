"""Held-out levels for a Gymnasium task whose level follows from its reset seed."""

from copy import deepcopy
from functools import partial
from numbers import Integral
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from torchrl_options.envs.gymnasium_envs import Wrapper
from torchrl_options.errors import UsageError

TOTAL_LEVELS = 2**31 - 1


class SeededLevels(gymnasium.Wrapper):
    """Starts each episode from a reset seed that it draws from ``levels``.

    Only the reset follows from that seed. Chance within an episode is drawn afresh, or an agent
    could learn it by heart along with the level.
    """

    def __init__(self, env: gymnasium.Env, levels: range) -> None:
        super().__init__(env)
        self._levels, self._draws = levels, np.random.default_rng()
        first, again = (deepcopy(env.reset(seed=levels[0])[0]) for _ in range(2))
        if not data_equivalence(first, again):
            raise UsageError(
                "train_levels needs a task whose level follows from its reset seed, and this one "
                "started differently twice from one seed. Have it draw from self.np_random."
            )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._draws = np.random.default_rng(seed)
        level = self._levels[self._draws.integers(len(self._levels))]
        start = self.env.reset(seed=level, options=options)
        self.env.np_random = self._draws.spawn(1)[0]
        return start


def levels_wrapper(count: int, evaluation: bool, on_gymnasium: bool) -> Wrapper:
    """What keeps a task to its first ``count`` levels or, in ``evaluation``, to all the others."""
    if not (isinstance(count, Integral) and 0 < count < TOTAL_LEVELS):
        raise UsageError(f"train_levels must be a positive integer below 2³¹ - 1, got {count!r}.")
    if not on_gymnasium:
        raise UsageError(
            "train_levels needs a task that Gymnasium runs. Procgen and Corridor hold levels out "
            "by themselves, and take the option num_levels (task.options.num_levels)."
        )
    return partial(SeededLevels, levels=range(count, TOTAL_LEVELS) if evaluation else range(count))
