"""The interface that every vector simulator is adapted to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from torchrl_options.envs.mazes import Maze
from torchrl_options.errors import UsageError

MASK_NAMES = ("action_mask", "action_masks", "legal_action_mask")
# What a task calls its success, and whether an earlier step's counts for the whole episode.
SUCCESS_NAMES = {"is_success": False, "success": True, "solved": True}
UNREPORTED = -1


class Step(NamedTuple):
    """One step of all environments. Where an episode ended, ``observation`` is its last."""

    observation: Any
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    game_over: np.ndarray


class Simulator(ABC):
    """A batch of environments that never resets by itself. The spaces are one environment's.

    Observations come in any form that :meth:`ObservationLayout.pack` takes. Arrays that it returns
    belong to the caller: it does not write to them again.

    Attributes:
        action_mask: the actions that each environment allows now, ``[num_envs, choices]``; None
            if the task never restricts them.
        success: 1 or 0 for whether each episode has succeeded so far, and -1 where the task has
            not said; None if it never does.
    """

    observation_space: Space
    action_space: Space
    action_mask: np.ndarray | None = None
    success: np.ndarray | None = None

    @abstractmethod
    def reset(self, rows: np.ndarray | None = None) -> Any:
        """Start the next episode in ``rows``, or new games in all; return their observations."""

    @abstractmethod
    def step(self, action: np.ndarray) -> Step:
        """Step every environment."""

    def step_rows(self, action: np.ndarray, rows: np.ndarray) -> Step:
        """Step only the environments in ``rows``. The actions and the result are theirs alone."""
        raise UsageError(
            f"{type(self).__name__} cannot step some envs while others wait. Use another backend, "
            "or a SerialEnv or ParallelEnv of single envs."
        )

    def info_numbers(self) -> dict[str, np.ndarray]:
        """The single numbers in the last step's ``info``, with one for each environment."""
        return {}

    def positions(self) -> np.ndarray | None:
        """Where each agent is now, as ``[num_envs, 2]``, if the task has a known position."""
        return None

    def maze(self) -> Maze | None:
        """The walls of the first environment, in the units of :meth:`positions`, if it has any."""
        return None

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


def find_mask(*sources: Any) -> Any:
    """The action mask in the first of these dictionaries that has one."""
    for source in sources:
        if isinstance(source, Mapping):
            for name in MASK_NAMES:
                if (mask := source.get(name)) is not None:
                    return mask
    return None
