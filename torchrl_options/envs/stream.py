"""Preprocessing, applied to a whole batch of simulator output at once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from torchrl_options.envs.normalization import RunningMoments, clip_to_float32
from torchrl_options.envs.simulator import Simulator, Step
from torchrl_options.errors import UsageError, check_choice

_RUNNING = ("raw_return", "_frames", "_discounted_return", "_mid_game")


@dataclass(frozen=True)
class Preprocessing:
    """What happens between a simulator and the agent. The defaults change nothing.

    Args:
        frame_stack: how many recent observations to join along their last axis, oldest first.
        normalize_observations: standardise by running statistics, and clip to ±10. None
            does so unless the observations are uint8 pixels.
        rewards: ``raw``; ``sign``; or ``scaled``, divided by the running deviation of the
            ``gamma``-discounted return and clipped to ±10.
        frozen: use the observation statistics without updating them.
    """

    frame_stack: int = 1
    normalize_observations: bool | None = False
    rewards: str = "raw"
    gamma: float = 0.99
    frozen: bool = False

    def __post_init__(self) -> None:
        check_choice("reward treatment", self.rewards, ["raw", "sign", "scaled"])
        if self.frame_stack < 1:
            raise UsageError(f"frame_stack must be at least 1, got {self.frame_stack}.")


class Stream:
    """A simulator's steps after preprocessing, as NumPy arrays.

    Attributes:
        raw_return: each game's unprocessed score so far.
    """

    def __init__(self, simulator: Simulator, num_envs: int, preprocessing: Preprocessing) -> None:
        self.simulator = simulator
        space = simulator.observation_space
        if preprocessing.normalize_observations is None:
            preprocessing = replace(preprocessing, normalize_observations=space.dtype != np.uint8)
        self.preprocessing = preprocessing
        frame = space.shape or (1,)
        self.shape = (*frame[:-1], frame[-1] * preprocessing.frame_stack)
        pixels = space.dtype == np.uint8 and not preprocessing.normalize_observations
        self.dtype = np.dtype(np.uint8 if pixels else np.float32)
        self.observation_moments = RunningMoments(
            frame if preprocessing.normalize_observations else ()
        )
        self.return_moments = RunningMoments()
        self.raw_return = np.zeros(num_envs)
        self._frame_shape = frame
        stacked = (num_envs, *frame[:-1], preprocessing.frame_stack, frame[-1])
        self._frames = np.zeros(stacked, space.dtype)
        self._discounted_return = np.zeros(num_envs)
        self._mid_game = np.zeros(num_envs, bool)

    def reset(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Start the next episode in ``rows``, or new games in all; return their observations."""
        frame = self._count(self.simulator.reset(rows))
        if rows is None:
            rows = np.arange(len(frame))
            self._mid_game[:] = False
        self.raw_return = self.raw_return.copy()
        self.raw_return[rows[~self._mid_game[rows]]] = 0.0
        self._mid_game[rows] = False
        self._discounted_return[rows] = 0.0
        if self.preprocessing.frame_stack == 1:
            return self._present(frame)
        self._frames = self._frames.copy()  # the last step's observation may be a view of it
        self._frames[rows] = frame
        return self._present(self._frames[rows])

    def step(self, action: np.ndarray) -> Step:
        """Step every environment."""
        frames, reward, terminated, truncated, game_over = self.simulator.step(action)
        _check_finite(reward, "reward")
        self.raw_return = self.raw_return + reward
        self._mid_game = terminated & ~game_over
        frames = self._count(frames)
        if self.preprocessing.frame_stack > 1:
            frames = self._frames = np.concatenate([self._frames[..., 1:, :], frames], -2)
        return Step(self._present(frames), self._treat(reward), terminated, truncated, game_over)

    def moments(self) -> dict[str, RunningMoments]:
        """The normalisers' statistics."""
        return {"observations": self.observation_moments, "returns": self.return_moments}

    def episodes_state(self) -> dict[str, Any] | None:
        """What it takes to go on with the running episodes, if the simulator can be saved."""
        if (simulator := self.simulator.state_dict()) is None:
            return None
        return {"simulator": simulator} | {name: getattr(self, name).copy() for name in _RUNNING}

    def load_episodes_state(self, state: Mapping[str, Any]) -> None:
        self.simulator.load_state_dict(state["simulator"])
        vars(self).update({name: state[name].copy() for name in _RUNNING})

    def _count(self, frame: np.ndarray) -> np.ndarray:
        """Add new frames to the statistics, and give them the axis on which frames stack."""
        frame = frame.reshape(-1, *self._frame_shape)
        _check_finite(frame, "observation")
        if self.preprocessing.normalize_observations and not self.preprocessing.frozen:
            self.observation_moments.update(frame)
        return frame[..., None, :]

    def _present(self, frames: np.ndarray) -> np.ndarray:
        if self.preprocessing.normalize_observations:
            moments = self.observation_moments
            centred = frames - moments.mean[..., None, :]
            frames = clip_to_float32(centred / moments.scale[..., None, :])
        return frames.reshape(-1, *self.shape).astype(self.dtype, copy=False)

    def _treat(self, reward: np.ndarray) -> np.ndarray:
        if self.preprocessing.rewards == "scaled":
            self._discounted_return = self.preprocessing.gamma * self._discounted_return + reward
            self.return_moments.update(self._discounted_return)
            return clip_to_float32(reward / self.return_moments.scale)
        reward = np.sign(reward) if self.preprocessing.rewards == "sign" else reward
        return reward.astype(np.float32)


def _check_finite(values: np.ndarray, name: str) -> None:
    """Stop before the statistics take a bad value in, or clipping hides it."""
    if values.dtype.kind == "f" and not math.isfinite(np.add.reduce(values, None, float)):
        bad = values[~np.isfinite(values)]
        raise UsageError(f"The task gave a non-finite {name}: {bad[:3]}. Fix or wrap the task.")
