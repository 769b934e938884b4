"""Where options run and end, in the plane of a task's position or of any two of its numbers."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from torch import Tensor

from torchrl_options.analysis import style
from torchrl_options.analysis.page import Section
from torchrl_options.analysis.watching import Sample
from torchrl_options.envs.mazes import Maze
from torchrl_options.errors import UsageError, check_choice
from torchrl_options.modules.agent import OptionAgent

_USUAL_PAIRS = (("x_position", "y_position"), ("x", "y"))
_USUAL_ENTRIES = ("achieved_goal", "position", "pos", "xy")
DRAWN_STEPS = 3000


def find_position(
    sample: Sample, position: str | Sequence[str] | None
) -> tuple[Tensor, Sequence[str]] | None:
    """The ``[rows, time, 2]`` points that ``position`` names, with the labels of their axes.

    By default they are the task's own position, if it has a known one or one of a usual name.
    """
    numbers = sample.numbers
    if position is None:
        if sample.positions is not None:
            return sample.positions, ("x", "y")
        pairs = [pair for pair in _USUAL_PAIRS if set(pair) <= numbers.keys()]
        entries = [name for name in _USUAL_ENTRIES if name in numbers]
        entries = [name for name in entries if numbers[name].shape[-1] == 2 or "goal" in name]
        if (position := next(iter([*pairs, *entries]), None)) is None:
            return None
    names = [position] if isinstance(position, str) else list(map(str, position))
    names = [f"{names[0]}[0]", f"{names[0]}[1]"] if len(names) == 1 else names
    if len(names) != 2:
        raise UsageError(f"position takes one entry with two numbers, or two entries; got {names}.")
    return torch.stack([_column(numbers, name) for name in names], -1), names


def sections(
    agent: OptionAgent, sample: Sample, position: str | Sequence[str] | None
) -> Iterator[Section]:
    """The section on trajectories, if there is a position to draw them by."""
    if (found := find_position(sample, position)) is None:
        return
    (points, labels), keys, steps = found, agent.tensor_keys, sample.steps.cpu()
    first = steps[keys.is_init][..., 0]
    ended = steps[keys.option_started][..., 0] & ~first
    ending = steps[keys.previous_option].where(ended, -1)
    maze = sample.maze if position is None else None
    figure = plot_places(
        points, steps[keys.option], first, ending, agent.option_names, maze, labels
    )
    columns = [*points.flatten(0, 1).T, steps[keys.option], first, ending]
    names = ("x", "y", "option", "episode start", "ended option")
    data = [
        dict(zip(names, row, strict=True))
        for row in zip(*(c.flatten().tolist() for c in columns), strict=True)
    ]
    text = "Each path has the colour of the option that runs, and starts at a black dot."
    if agent.num_options > 1:
        text += " The other panels show where each option ends, even if it is then drawn again."
    yield Section("places", "Where options run", text, figure, data=data)


def plot_places(
    points: Tensor,
    option: Tensor,
    is_init: Tensor,
    ending: Tensor,
    num_options: style.Options,
    maze: Maze | None = None,
    labels: Sequence[str] = ("x", "y"),
) -> Figure:
    """Trajectories coloured by option, and a panel for each option with the places where it ends.

    Args:
        points: the positions, ``[rows, time, 2]``.
        option: the running option, ``[rows, time]``.
        is_init: where an episode starts, ``[rows, time]``.
        ending: the option that ends at each step, or -1, ``[rows, time]``.
        num_options: how many the agent has, or their names.
        maze: walls to draw beneath.
        labels: of the two axes.
    """
    places = points.double().numpy()
    if (places == places.round()).all():  # on a grid, all paths would hide one another
        places = places + np.random.default_rng(0).uniform(-0.25, 0.25, places.shape)
    names = style.labels(num_options)
    panels = 1 + len(names) * (len(names) > 1)
    figure, grid = style.panels(panels, 3.0 if panels > 1 else 5.0, sharex=True, sharey=True)
    shown = slice(max(DRAWN_STEPS // len(places), 2))
    paths, running, starts = places[:, shown], option[:, shown].numpy(), is_init[:, shown].numpy()
    moves = np.stack([paths[:, :-1], paths[:, 1:]], 2)[~starts[:, 1:]]
    colors = [style.color(k) for k in running[:, :-1][~starts[:, 1:]]]
    grid[0].add_collection(LineCollection(list(moves), colors=colors, linewidths=0.9, alpha=0.8))
    grid[0].plot(*paths[starts].T, ".", color="black", markersize=3)
    grid[0].set_title("trajectories", fontsize=10)
    for k, axes in enumerate(grid[1:]):
        axes.plot(*places[ending.numpy() == k].T, ".", color=style.color(k), ms=3, alpha=0.5)
        axes.set_title(f"{names[k]} ends", fontsize=10)
    for axes in grid:
        _draw_ground(axes, maze, labels)
    if len(names) > 1:
        style.option_legend(figure, num_options)
    return figure


def _draw_ground(axes: Axes, maze: Maze | None, labels: Sequence[str]) -> None:
    if maze is None:
        axes.set_xlabel(labels[0], parse_math=False)
        axes.set_ylabel(labels[1], parse_math=False)
        axes.tick_params(labelbottom=True, labelleft=True, labelsize=8)
        return
    shades = ListedColormap(["white", "#bbbbbb"])
    axes.imshow(maze.walls, cmap=shades, vmin=0, vmax=1, extent=maze.extent, zorder=0)
    axes.set_axis_off()


def _column(numbers: Mapping[str, Tensor], name: str) -> Tensor:
    """One number of each step, named as ``entry``, ``entry[index]`` or ``entry.index``."""
    parts = None if name in numbers else re.fullmatch(r"(.+)(?:\[(-?\d+)\]|\.(\d+))", name)
    entry, index = (parts[1], int(parts[2] or parts[3])) if parts else (name, None)
    check_choice("entry for the position", entry, numbers)
    size = numbers[entry].shape[-1]
    if index not in range(-size, size) and not (index is None and size == 1):
        raise UsageError(
            f"{entry} has {size} numbers. Name one, from {entry}.0 to {entry}.{size - 1}."
        )
    return numbers[entry][..., index or 0].double()
