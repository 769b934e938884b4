"""Gymnasium wrappers that a run may name without being trusted."""

import math

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from torchrl_options.errors import UsageError


class GoalCompass(gymnasium.ObservationWrapper):
    """Adds the entry ``compass``, which tells which way the goal lies and how near it is.

    From two positions alone, a network learns the last few steps to each goal separately. With
    the compass, it learns them once for all goals. The compass knows nothing of walls.

    For a goal of n numbers, the entry has n + 1. They are the unit vector from ``achieved_goal``
    to ``desired_goal``, and then 1 / (1 + distance). At the goal, that vector is zero.

    Args:
        env: a task whose observation is a dictionary with those two entries, as
            Gymnasium-Robotics' tasks have.

    Examples:
        >>> task = {"wrappers": [GoalCompass]}
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        entries = dict(env.observation_space) if isinstance(env.observation_space, Dict) else {}
        goals = [entries.get(name) for name in ("achieved_goal", "desired_goal")]
        here, there = (goal.shape if isinstance(goal, Box) else () for goal in goals)
        if len(here) != 1 or here != there or "compass" in entries:
            raise UsageError(
                "GoalCompass needs a dictionary observation whose 'achieved_goal' and "
                "'desired_goal' are vectors of one length, and which has no 'compass' yet. "
                f"This task has {env.observation_space}."
            )
        compass = Box(-1.0, 1.0, (here[0] + 1,), np.float32)
        self.observation_space = Dict(entries | {"compass": compass})

    def observation(self, observation: dict) -> dict:
        """The task's observation, with the compass added."""
        way = np.subtract(observation["desired_goal"], observation["achieved_goal"], dtype=float)
        distance = math.hypot(*way)
        compass = np.array([*way / (distance or 1.0), 1 / (1 + distance)], np.float32)
        return observation | {"compass": compass}
