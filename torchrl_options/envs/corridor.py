"""Corridor: a small pixel diagnostic for generalisation across levels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from torchrl_options.envs.simulator import Simulator, Step
from torchrl_options.errors import UsageError

SIZE, TILE, SCROLL = 16, 4, 2  # in pixels: the view, a background tile, the move per gate
SHORTEST, LONGEST = 4, 16  # gates in a level
MARKER_CORNERS = ((3, 7), (11, 7), (7, 3), (7, 11))  # one per action: up, down, left, right
TRAINING_LEVELS, TOTAL_LEVELS = 16, 2048
FULL_SCORE = 10.0


class Corridor(Simulator):
    """Pass a row of gates. A white marker shows the action that opens each; any other ends it.

    A level has its own number of gates, which share 10 points, and its own coloured background,
    which scrolls past. The marker is drawn afresh at every gate, so the background says nothing
    about the right action. Yet the points still to come can only be known by memorising it.
    """

    def __init__(self, seeds: Sequence[int], num_levels: int, start_level: int) -> None:
        if not 0 <= start_level < start_level + num_levels <= TOTAL_LEVELS:
            raise UsageError(f"Corridor's levels must lie between 0 and {TOTAL_LEVELS}.")
        self.observation_space = Box(0, 255, (SIZE, SIZE, 3), np.uint8)
        self.action_space = Discrete(len(MARKER_CORNERS))
        lengths, backgrounds = _draw_levels()
        self._lengths = lengths[start_level : start_level + num_levels]
        self._backgrounds = backgrounds[start_level : start_level + num_levels]
        self._markers = torch.zeros(len(MARKER_CORNERS), SIZE, SIZE, 1, dtype=torch.bool)
        for marker, (row, column) in zip(self._markers, MARKER_CORNERS, strict=True):
            marker[row : row + 2, column : column + 2] = True
        seed = int(np.random.SeedSequence(list(seeds)).generate_state(1)[0])
        self._generator = torch.Generator().manual_seed(seed)
        self._level, self._gate, self._answer = torch.zeros(3, len(seeds), dtype=torch.int64)

    def reset(self, rows: np.ndarray | None = None) -> np.ndarray:
        index = torch.arange(len(self._level)) if rows is None else torch.from_numpy(rows)
        self._level[index] = self._random(len(self._lengths), len(index))
        self._gate[index] = 0
        self._answer[index] = self._random(len(MARKER_CORNERS), len(index))
        return self._render()[index].numpy()

    def step(self, action: np.ndarray) -> Step:
        return self.step_rows(action, slice(None))

    def step_rows(self, action: np.ndarray, rows: Any) -> Step:
        passed = torch.from_numpy(action) == self._answer[rows]
        length = self._lengths[self._level[rows]]
        self._gate[rows] = gate = torch.minimum(self._gate[rows] + passed, length)
        self._answer[rows] = self._random(len(MARKER_CORNERS), len(action))
        ended = (~passed | (gate == length)).numpy()
        reward = (passed * FULL_SCORE / length).numpy()
        return Step(self._render()[rows].numpy(), reward, ended, np.zeros_like(ended), ended.copy())

    def state_dict(self) -> dict[str, Any]:
        places = torch.stack([self._level, self._gate, self._answer])
        return {"rng": self._generator.get_state(), "places": places}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._generator.set_state(state["rng"])
        self._level, self._gate, self._answer = state["places"].clone()

    def _random(self, high: int, count: int) -> Tensor:
        return torch.randint(high, (count,), generator=self._generator)

    def _render(self) -> Tensor:
        pixels = torch.arange(SIZE)
        columns = (SCROLL * self._gate[:, None, None] + pixels) // TILE
        view = self._backgrounds[self._level[:, None, None], pixels[:, None] // TILE, columns]
        return view.masked_fill(self._markers[self._answer], 255)


def read_marker(observation: Tensor) -> Tensor:
    """The right action for each observation: a perfect player."""
    lit = [(observation[..., row, column, :] == 255).all(-1) for row, column in MARKER_CORNERS]
    return torch.stack(lit, -1).long().argmax(-1)


def _draw_levels() -> tuple[Tensor, Tensor]:
    """Each level's length and background tiles. They are the same for every seed."""
    generator = torch.Generator().manual_seed(0)
    lengths = torch.randint(SHORTEST, LONGEST + 1, (TOTAL_LEVELS,), generator=generator)
    tiles = (TOTAL_LEVELS, SIZE // TILE, (SIZE + SCROLL * LONGEST) // TILE, 3)
    return lengths, torch.randint(255, tiles, generator=generator, dtype=torch.uint8)
