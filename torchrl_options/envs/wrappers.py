"""Brings a Gymnasium environment's spaces to the forms that the simulators share."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from gymnasium.wrappers import FlattenObservation, TransformAction


def standardize_spaces(env: gymnasium.Env) -> gymnasium.Env:
    """Give ``env`` array observations, indices from zero, and any action mask in ``info``."""
    space = env.action_space
    if not isinstance(space, Box):
        env = _ReportActionMask(env)
    if not isinstance(env.observation_space, Box):
        env = FlattenObservation(env)
    if isinstance(space, Discrete) and space.start:
        env = TransformAction(env, lambda index: index + space.start, Discrete(space.n))
    elif isinstance(space, MultiDiscrete) and space.start.any():
        env = TransformAction(env, lambda indices: indices + space.start, MultiDiscrete(space.nvec))
    elif isinstance(space, MultiBinary):
        bits = MultiDiscrete(np.full(space.shape, 2))
        env = TransformAction(env, lambda indices: indices.astype(space.dtype), bits)
    return env


class _ReportActionMask(gymnasium.Wrapper):
    """Tasks give masks in ``info`` or in the observation, and per entry or joined."""

    def reset(self, **arguments: Any) -> tuple:
        observation, info = self.env.reset(**arguments)
        return observation, _with_mask(observation, info)

    def step(self, action: Any) -> tuple:
        observation, *outcome, info = self.env.step(action)
        return observation, *outcome, _with_mask(observation, info)


def _with_mask(observation: Any, info: dict[str, Any]) -> dict[str, Any]:
    source = observation if isinstance(observation, dict) and "action_mask" in observation else info
    if "action_mask" not in source:
        return info
    return info | {"action_mask": np.hstack(source["action_mask"]).astype(bool)}
