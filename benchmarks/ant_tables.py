"""The tables and the picture of the ant's skills."""

import math
from itertools import pairwise

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.ant_maze import FINDING_FRAMES, MAZE_FRAMES, PRACTICE_FRAMES, load
from benchmarks.markdown import table
from examples.ant_maze import SKILLS
from torchrl_options.analysis import style


def ant_skills() -> str:
    rows = [
        [str(run["seed"]), *map(_speed_and_heading, run["velocities"]), f"{run['upright']:.0%}"]
        for run in load("skills")
    ]
    return table(["Seed", *(f"Skill {k}" for k in range(SKILLS)), "Upright"], rows, names=1)


def ant_goals() -> str:
    rows = [
        [
            maze,
            str(run["seed"]),
            f"{(FINDING_FRAMES + PRACTICE_FRAMES + frames) / 1e6:.1f}M",
            *(f"{run[how]:.0%}" for how in ("success", "uniform", "single")),
        ]
        for maze, frames in MAZE_FRAMES.items()
        for run in load(maze)
    ]
    return table(["Maze", "Seed", "Frames in all", "Goals reached", "Uniform", "Single"], rows)


def figure() -> Figure:
    """The first seed's skills on open ground, and its first episodes in each maze."""
    picture, (ground, *mazes) = style.panels(1 + len(MAZE_FRAMES), 3.2)
    _draw(ground, load("skills")[0]["paths"], "Four skills, found without a reward")
    ground.set_xlabel("metres")
    for axes, maze in zip(mazes, MAZE_FRAMES, strict=True):
        run = load(maze)[0]
        axes.imshow(run["walls"], cmap="Greys", vmax=4, extent=run["extent"])
        _draw(axes, run["paths"], f"{maze.removesuffix('-v5')}: {run['success']:.0%} of goals")
        axes.plot(*zip(*run["goals"], strict=True), "k*", ms=11, mfc="none")
        axes.set_axis_off()
    style.option_legend(picture, [f"skill {k}" for k in range(SKILLS)])
    return picture


def _draw(axes: Axes, paths: list[list], title: str) -> None:
    for path in paths:
        for (x, y, skill), (next_x, next_y, _) in pairwise(path):
            axes.plot([x, next_x], [y, next_y], color=style.color(skill), lw=1.5)
        axes.plot(*path[0][:2], "ko", ms=4)
    axes.set_title(title, fontsize=10)
    axes.set_aspect("equal", adjustable="datalim")


def _speed_and_heading(velocity: list[float]) -> str:
    heading = math.degrees(math.atan2(*reversed(velocity))) % 360
    return f"{math.hypot(*velocity):.1f} m/s at {heading:.0f}°"


TABLES = (ant_skills, ant_goals)
