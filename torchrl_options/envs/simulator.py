"""The interface that every vector simulator is adapted to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space


class Step(NamedTuple):
    """One step of all environments. Where an episode ended, ``observation`` is its last."""

    observation: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    game_over: np.ndarray


class Simulator(ABC):
    """A batch of environments that never resets by itself. The spaces are one environment's.

    Arrays that it returns belong to the caller: it does not write to them again.

    Attributes:
        action_mask: the actions that each environment allows now, if the task restricts them.
    """

    observation_space: Space
    action_space: Space
    action_mask: np.ndarray | None = None

    @abstractmethod
    def reset(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Start the next episode in ``rows``, or new games in all; return their observations."""

    @abstractmethod
    def step(self, action: np.ndarray) -> Step:
        """Step every environment."""

    def reward_components(self) -> dict[str, np.ndarray]:
        """The named parts of the last step's reward, where the task reports them."""
        return {}

    def render(self) -> np.ndarray | None:
        """An RGB picture of the first environment, if the simulator was built to draw one."""
        return None

    def state_dict(self) -> dict[str, Any] | None:
        """What it takes to go on from here. None if the simulator cannot be saved."""
        return None

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a :meth:`state_dict`."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Release threads and processes."""


# Builds a simulator with one environment per seed.
SimulatorFactory = Callable[[Sequence[int]], Simulator]
