"""Preprocessing, applied to a whole batch of simulator output at once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import Space

from torchrl_options.envs.actions import ActionSpace
from torchrl_options.envs.layout import ObservationLayout, Observations
from torchrl_options.envs.rewards import RewardTreatment
from torchrl_options.envs.simulator import Simulator, Step
from torchrl_options.envs.spaces import plan_layout
from torchrl_options.errors import UsageError

_RUNNING = ("raw_return", "_mid_game")


@dataclass(frozen=True)
class Preprocessing:
    """What happens between a simulator and the agent. The defaults change nothing.

    Args:
        frame_stack: how many recent observations to join, oldest first.
        normalize_observations: whether the specs ask agents to standardise the observations.
            None does so for all but large pictures.
        rewards: ``raw``; ``sign``; or ``scaled``, divided by the running deviation of the
            ``gamma``-discounted return and clipped to ±10.
        entries: the observation's entries to keep; by default all but text.
        layout: a given layout, instead of one planned from the settings above.
    """

    frame_stack: int = 1
    normalize_observations: bool | None = False
    rewards: str = "raw"
    gamma: float = 0.99
    entries: Sequence[str] | None = None
    layout: ObservationLayout | None = None

    def __post_init__(self) -> None:
        if self.frame_stack < 1:
            raise UsageError(f"frame_stack must be at least 1, got {self.frame_stack}.")

    def layout_for(self, space: Space) -> ObservationLayout:
        """How the observations of ``space`` become the entries of a batch."""
        settings = self.frame_stack, self.normalize_observations, self.entries
        return self.layout or plan_layout(space, *settings)


class Stream:
    """A simulator's steps after preprocessing. Observations are CPU tensors, by their keys.

    Attributes:
        raw_return: each game's unprocessed score so far.
        raw_reward: the last step's part of that.
        action_mask: the simulator's, checked to allow some action in every env.
        blank: observations of all envs that are zero throughout.
    """

    def __init__(self, simulator: Simulator, num_envs: int, preprocessing: Preprocessing) -> None:
        self.simulator = simulator
        self.actions = ActionSpace(simulator.action_space)
        self.layout = preprocessing.layout_for(simulator.observation_space)
        self.rewards = RewardTreatment(preprocessing.rewards, preprocessing.gamma)
        self.raw_return, self.raw_reward = np.zeros((2, num_envs))
        self.action_mask = simulator.action_mask
        self.blank: Observations = dict(self.layout.spec().zero((num_envs,)).items(True, True))
        self._stacks = self.blank
        self._mid_game = np.zeros(num_envs, bool)

    def reset(self, rows: np.ndarray | None = None) -> Observations:
        """Start the next episode in ``rows``, or new games in all; return their observations."""
        raw = self.simulator.reset(rows)
        if rows is None:
            rows = np.arange(len(self.raw_return))
            self._mid_game[:] = False
        frames = self._pack(raw, len(rows))
        fresh = np.bincount(rows, minlength=len(self.raw_return)) > 0
        if self.action_mask is not None:
            self._check_masks(~fresh)
        self.raw_return = self.raw_return.copy()
        self.raw_return[rows[~self._mid_game[rows]]] = 0.0
        self._mid_game[rows] = False
        self.rewards.restart(fresh)
        if self.layout.frame_stack > 1:
            count = self.layout.frame_stack
            frames = {
                each.key: each.repeat(frames[each.key], count) for each in self.layout.entries
            }
            self._keep_stacks(frames, rows)
        return frames

    def step(self, action: np.ndarray, rows: np.ndarray | None = None) -> Step:
        """Step every environment; or only ``rows``, whose actions and results these then are."""
        action, simulator = self.actions.for_task(action), self.simulator
        step = simulator.step(action) if rows is None else simulator.step_rows(action, rows)
        _check_finite(step.reward, "reward")
        self.raw_reward = self.of_all(step.reward, rows, 0.0)
        self.raw_return = self.raw_return + self.raw_reward
        self._mid_game = self.of_all(step.terminated & ~step.game_over, rows, self._mid_game)
        if self.action_mask is not None:
            self._check_masks(self.of_all(step.terminated | step.truncated, rows, True))
        frames = self._pack(step.observation, len(action))
        if self.layout.frame_stack > 1:
            stacks = self._stacks if rows is None else {k: v[rows] for k, v in self._stacks.items()}
            frames = {e.key: e.push(stacks[e.key], frames[e.key]) for e in self.layout.entries}
            self._keep_stacks(frames, rows)
        return Step(frames, self.rewards.treat(step.reward, rows), *step[2:])

    def episodes_state(self) -> dict[str, Any] | None:
        """What it takes to go on with the running episodes, if the simulator can be saved."""
        if (simulator := self.simulator.state_dict()) is None:
            return None
        running = {name: getattr(self, name).copy() for name in _RUNNING}
        return {"simulator": simulator, "_discounted_return": self.rewards.running, **running}

    def load_episodes_state(self, state: Mapping[str, Any], observations: Observations) -> None:
        """Go on from an :meth:`episodes_state`, at which the envs showed ``observations``."""
        self.simulator.load_state_dict(state["simulator"])
        vars(self).update({name: state[name].copy() for name in _RUNNING})
        self.rewards.running = state["_discounted_return"]
        self._stacks = {key: observations[key] for key in self._stacks}

    def of_all(self, values: np.ndarray, rows: np.ndarray | None, others: Any) -> np.ndarray:
        """The ``values`` of ``rows``, among ``others`` for the rest of the envs."""
        if rows is None:
            return values
        filled = np.full(len(self.raw_return), others, values.dtype)
        filled[rows] = values
        return filled

    def _keep_stacks(self, stacks: Observations, rows: np.ndarray | None) -> None:
        if rows is not None:  # not in place: these are also the last step's observations
            index = torch.from_numpy(rows)
            stacks = {key: self._stacks[key].index_copy(0, index, stacks[key]) for key in stacks}
        self._stacks = stacks

    def _pack(self, raw: Any, count: int) -> Observations:
        frames = self.layout.pack(raw, count, self.simulator.observation_space)
        for frame in frames.values():
            _check_finite(frame.numpy(), "observation")
        return frames

    def _check_masks(self, idle: np.ndarray) -> None:
        assert self.simulator.action_mask is not None
        self.action_mask = self.actions.checked_masks(self.simulator.action_mask, idle)


def _check_finite(values: np.ndarray, name: str) -> None:
    """Stop before any statistics take a bad value in, or clipping hides it."""
    if values.dtype.kind == "f" and not math.isfinite(np.add.reduce(values, None, float)):
        bad = values[~np.isfinite(values)]
        raise UsageError(f"The task gave a non-finite {name}: {bad[:3]}. Fix or wrap the task.")
