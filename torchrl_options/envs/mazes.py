"""The position, the walls and the level of the tasks that are known to have them."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

_MINIGRID_WALL = 2


class Maze(NamedTuple):
    """A grid of walls, with its first row at the top.

    Attributes:
        walls: boolean, ``[rows, columns]``.
        extent: the positions of its left, right, bottom and top edges.
    """

    walls: np.ndarray
    extent: tuple[float, float, float, float]

    @classmethod
    def of_cells(cls, walls: np.ndarray) -> "Maze":
        """For positions that are a column and a row."""
        return cls(walls, (-0.5, walls.shape[1] - 0.5, walls.shape[0] - 0.5, -0.5))


def maze_of(task: Any) -> Maze | None:
    """Of an unwrapped MiniGrid task, or of one of Gymnasium-Robotics' mazes."""
    if _is_minigrid(task):
        return Maze.of_cells(task.grid.encode()[..., 0].T == _MINIGRID_WALL)
    if not _is_robotics_maze(task):
        return None
    walls = np.array([[cell == 1 for cell in row] for row in task.maze.maze_map])
    height, width = task.maze.maze_size_scaling * np.array(walls.shape) / 2
    return Maze(walls, (-width, width, -height, height))


def position_of(task: Any) -> Any:
    """The two coordinates of the agent in such a task, or None for any other."""
    if _is_minigrid(task):
        return task.agent_pos
    return task.data.qpos[:2] if _is_robotics_maze(task) else None


def level_of(task: Any) -> Hashable | None:
    """What tells a MiniGrid task's level from all others after a reset; None for any other task."""
    if not _is_minigrid(task):
        return None
    return task.grid.encode().tobytes(), *task.agent_pos, task.agent_dir


def _is_minigrid(task: Any) -> bool:
    return any(kind.__name__ == "MiniGridEnv" for kind in type(task).__mro__)


def _is_robotics_maze(task: Any) -> bool:
    return any(
        kind.__module__.startswith("gymnasium_robotics.envs.maze") for kind in type(task).__mro__
    )
