"""Held-out levels for a Gymnasium task whose level follows from its reset seed."""

from collections.abc import Hashable
from copy import deepcopy
from functools import partial
from numbers import Integral
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from torchrl_options.envs.gymnasium_envs import Wrapper
from torchrl_options.envs.mazes import level_of
from torchrl_options.errors import UsageError

TOTAL_LEVELS = 2**31 - 1
_TRIAL_RESETS = 8
_MOST_DRAWS = 1000  # of levels to compare, and of tries to find a new one


class SeededLevels(gymnasium.Wrapper):
    """Starts each episode from a reset seed that it draws from ``seeds``.

    Only the reset follows from that seed. Chance within an episode is drawn afresh, or an agent
    could learn it by heart along with the level.
    """

    def __init__(self, env: gymnasium.Env, seeds: range) -> None:
        super().__init__(env)
        self._seeds, self._draws = seeds, np.random.default_rng()
        first, *others = (deepcopy(env.reset(seed=seeds[0])[0]) for _ in range(_TRIAL_RESETS))
        if not all(data_equivalence(first, other) for other in others):
            raise UsageError(
                "train_levels needs a task whose level follows from its reset seed, and this one "
                "started differently twice from one seed. Have it draw from self.np_random."
            )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._draws = np.random.default_rng(seed)
        start = self.env.reset(
            seed=self._seeds[self._draws.integers(len(self._seeds))], options=options
        )
        chance = self.env.np_random.bit_generator  # in place, as the task may keep a reference
        chance.state = type(chance)(self._draws.integers(2**63)).state
        return start


class UnseenLevels(SeededLevels):
    """The seeds after the first ``count``, without those that are known to repeat their levels.

    ``trained`` holds those levels. The first instance fills it for all that share it.
    """

    def __init__(self, env: gymnasium.Env, count: int, trained: set[Hashable]) -> None:
        super().__init__(env, range(count, TOTAL_LEVELS))
        self._trained = trained
        if not trained and level_of(env.unwrapped) is not None:
            for seed in range(min(count, _MOST_DRAWS)):
                env.reset(seed=seed)
                trained.add(level_of(env.unwrapped))
            self.reset(seed=0)  # fails at once if no level is left

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        for _ in range(_MOST_DRAWS):
            start, seed = super().reset(seed=seed, options=options), None
            if level_of(self.unwrapped) not in self._trained:
                return start
        raise UsageError(
            f"The training levels are all {len(self._trained)} that this task has, so none is left "
            "to evaluate on. Lower train_levels, or choose a task with more levels."
        )


def levels_wrapper(count: int, evaluation: bool, on_gymnasium: bool) -> Wrapper:
    """What keeps a task to its first ``count`` levels or, in ``evaluation``, to all the others."""
    if not (isinstance(count, Integral) and 0 < count < TOTAL_LEVELS):
        raise UsageError(f"train_levels must be a positive integer below 2³¹ - 1, got {count!r}.")
    if not on_gymnasium:
        raise UsageError(
            "train_levels needs a task that Gymnasium runs. Procgen and Corridor hold levels out "
            "by themselves, and take the option num_levels (task.options.num_levels)."
        )
    if evaluation:
        return partial(UnseenLevels, count=count, trained=set())
    return partial(SeededLevels, seeds=range(count))
