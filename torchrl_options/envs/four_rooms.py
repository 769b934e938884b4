"""Four Rooms (Sutton et al. 1999), batched."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from torchrl_options.envs.mazes import Maze
from torchrl_options.envs.simulator import Simulator, Step
from torchrl_options.errors import UsageError

LAYOUT = (
    "#############",
    "#     #     #",
    "#     #     #",
    "#           #",
    "#     #     #",
    "#     #     #",
    "## ####     #",
    "#     ### ###",
    "#     #     #",
    "#     #     #",
    "#           #",
    "#     #     #",
    "#############",
)
CELLS = [(r, c) for r, row in enumerate(LAYOUT) for c, mark in enumerate(row) if mark == " "]
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))  # up, down, left, right
EAST_DOORWAY = (7, 9)
# Nine equally likely outcomes: six keep the chosen move, three turn it into each other one.
SLIPS = np.array([0, 0, 0, 0, 0, 0, 1, 2, 3])


class FourRooms(Simulator):
    """Reach the ``goal`` (row, column) from a random cell. Observations are one-hot cells.

    With a ``goal`` of None there is no reward, and only ``max_steps`` ends an episode.
    """

    def __init__(
        self, seeds: Sequence[int], goal: Sequence[int] | None = EAST_DOORWAY, max_steps: int = 1000
    ) -> None:
        index: dict[tuple[int, ...], int] = {cell: i for i, cell in enumerate(CELLS)}
        if goal is not None and tuple(goal) not in index:
            raise UsageError(f"The goal must be a free (row, column) of Four Rooms, got {goal}.")
        self.observation_space = Box(0.0, 1.0, (len(CELLS),), np.float32)
        self.action_space = Discrete(len(MOVES))
        self.goal = None if goal is None else index[tuple(goal)]
        self.max_steps = max_steps
        self._successor = np.array(
            [[index.get((r + dr, c + dc), i) for dr, dc in MOVES] for (r, c), i in index.items()]
        )
        self._one_hot = np.eye(len(CELLS), dtype=np.float32)
        self._rng = np.random.default_rng(list(seeds))
        self._cell = np.zeros(len(seeds), int)
        self._steps = np.zeros(len(seeds), int)

    def reset(self, rows: np.ndarray | None = None) -> np.ndarray:
        rows = np.arange(len(self._cell)) if rows is None else rows
        start = self._rng.integers(len(CELLS) - (self.goal is not None), size=len(rows))
        self._cell[rows] = start if self.goal is None else start + (start >= self.goal)
        self._steps[rows] = 0
        return self._one_hot[self._cell[rows]]

    def step(self, action: np.ndarray) -> Step:
        return self.step_rows(action, slice(None))

    def step_rows(self, action: np.ndarray, rows: Any) -> Step:
        slip = SLIPS[self._rng.integers(len(SLIPS), size=len(action))]
        self._cell[rows] = cell = self._successor[self._cell[rows], (action + slip) % len(MOVES)]
        self._steps[rows] += 1
        reached = cell == self.goal
        out_of_time = (self._steps[rows] >= self.max_steps) & ~reached
        reward = reached.astype(np.float32)
        return Step(self._one_hot[cell], reward, reached, out_of_time, reached | out_of_time)

    def state_dict(self) -> dict[str, Any]:
        rng = self._rng.bit_generator.state
        return {"rng": rng, "cell": self._cell.copy(), "steps": self._steps.copy()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._cell, self._steps = state["cell"].copy(), state["steps"].copy()

    def positions(self) -> np.ndarray:
        return np.array(CELLS, float)[self._cell, ::-1]

    def maze(self) -> Maze:
        return Maze.of_cells(np.array([[mark == "#" for mark in row] for row in LAYOUT]))

    def render(self) -> np.ndarray:
        picture = np.full((len(LAYOUT), len(LAYOUT), 3), 90, np.uint8)
        picture[tuple(np.transpose(CELLS))] = 245
        if self.goal is not None:
            picture[CELLS[self.goal]] = (150, 220, 150)
        picture[CELLS[self._cell[0]]] = 0
        return picture
