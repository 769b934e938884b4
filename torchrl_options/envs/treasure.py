"""The treasure corridor, a task with a deceptive reward, after Henaff et al. 2025."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from torchrl_options.envs.simulator import Simulator, Step

START, STAIRS, STAIRS_REWARD, STEPS = 5, 1, 20.0, 40
FIRST_COIN, LAST_COIN = 6, 52  # on each even cell between them
COINS = (LAST_COIN - FIRST_COIN) // 2 + 1


class Treasure(Simulator):
    """Move left (0) or right (1) for 40 steps. Coins lie to the right, and stairs to the left.

    Each coin pays 1. The stairs pay 20 and end the episode. Either alone gives 20 at most, and
    collecting before turning back gives 29. The last step terminates, since the agent sees it come.
    """

    def __init__(self, seeds: Sequence[int]) -> None:
        names = ("coins_left", "position", "steps_left")
        self.observation_space = Dict({name: Box(0, LAST_COIN, (1,)) for name in names})
        self.action_space = Discrete(2)
        self._state = np.zeros((3, len(seeds)), int)  # the position, the furthest one, the steps

    def reset(self, rows: np.ndarray | None = None) -> dict[str, np.ndarray]:
        at = slice(None) if rows is None else rows
        self._state[:, at] = [[START], [START], [0]]
        return self._observe(at)

    def step(self, action: np.ndarray) -> Step:
        return self.step_rows(action, slice(None))

    def step_rows(self, action: np.ndarray, rows: Any) -> Step:
        position, furthest, steps = self._state[:, rows]
        position, collected = position + 2 * action - 1, _collected(furthest)
        self._state[:, rows] = position, np.maximum(furthest, position), steps + 1
        reward = _collected(self._state[1, rows]) - collected + STAIRS_REWARD * (position == STAIRS)
        ended = (position == STAIRS) | (self._state[2, rows] == STEPS)
        return Step(self._observe(rows), reward, ended, np.zeros_like(ended), ended.copy())

    def state_dict(self) -> dict[str, Any]:
        return {"state": self._state.copy()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._state = state["state"].copy()

    def positions(self) -> np.ndarray:
        """The place in the corridor, and the time."""
        return self._state[[0, 2]].T.astype(float)

    def _observe(self, rows: Any) -> dict[str, np.ndarray]:
        position, furthest, steps = self._state[:, rows, None].astype(np.float32)
        return {
            "coins_left": COINS - _collected(furthest),
            "position": position,
            "steps_left": STEPS - steps,
        }


def _collected(furthest: np.ndarray) -> np.ndarray:
    return (furthest - FIRST_COIN) // 2 + 1
