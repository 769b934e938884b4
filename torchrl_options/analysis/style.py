"""The look that all figures share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter

# Okabe and Ito's colour-blind-safe set, then eight of Paul Tol's. No sixteen colours stay apart
# for every reader, so figures also tell options by position, number or marker.
COLORS = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#444444"),
    *("#332288", "#999933", "#882255", "#44AA99", "#BBBBBB", "#663333", "#FFAABB", "#BBCC33"),
)
MARKERS = "os^DvP*X"
WIDTH = 9.0  # inches
LONGEST_NAME = 24  # characters, in a figure

type Options = int | Sequence[str]  # their number, or their names


def color(index: int) -> str:
    """The colour of an option, or of any other series."""
    return COLORS[index % len(COLORS)]


def ticks(options: Options) -> list[str]:
    """Each option's name or number, as Matplotlib shows it literally."""
    names = map(str, range(options)) if isinstance(options, int) else options
    short = (n if len(n) <= LONGEST_NAME else f"{n[: LONGEST_NAME - 1]}…" for n in names)
    return [name.replace("$", r"\$") for name in short]


def labels(options: Options) -> list[str]:
    """Likewise, where a bare number would not say what it counts."""
    return [f"option {name}" if name.isdigit() else name for name in ticks(options)]


def thinned(options: Options) -> tuple[range, list[str]]:
    """The places and names of an axis's ticks: every option's, or of many, eight at even steps."""
    names = ticks(options)
    step = 1 if len(names) <= len(COLORS) else -(-len(names) // 8)
    return range(0, len(names), step), names[::step]


def name_columns(axes: Axes, options: Options) -> None:
    """Put the options along the horizontal axis, slanted if they have names."""
    places, names = thinned(options)
    slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(places, names, **({} if all(map(str.isdigit, names)) else slant))


def panels(
    count: int, height: float = 3.0, columns: int = 3, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """A figure of ``count`` panels, in rows of ``height`` inches."""
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure((WIDTH, height * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
    for unused in grid[count:]:
        unused.remove()
    return figure, grid[:count]


def option_legend(figure: Figure, options: Options) -> None:
    """Name the options' colours below the figure."""
    names, count = labels(options), len(COLORS)
    if len(names) > count:  # the colours repeat
        repeats = (range(k, len(names), count) for k in range(count))
        names = [
            f"option {', '.join(map(str, own[:2]))}{', …' * (len(own) > 2)}" for own in repeats
        ]
    figure.legend(
        [Patch(color=color(k)) for k in range(len(names))],
        names,
        loc="outside lower center",
        ncols=min(8, 130 // (max(map(len, names)) + 6)),
        frameon=False,
        fontsize=8,
        columnspacing=1,
    )


def over_frames(axes: Axes, label: str) -> None:
    """Label the axes of a training curve."""
    axes.set(xlabel="frames", ylabel=label)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.locator_params(axis="x", nbins=5)


def option_bars(axes: Axes, heights: np.ndarray, label: str, options: Options) -> None:
    """One bar per option."""
    axes.bar(range(len(heights)), heights, color=[color(k) for k in range(len(heights))])
    axes.set(xlabel="option", ylabel=label)
    name_columns(axes, options)


def heatmap(
    axes: Axes, matrix: np.ndarray, title: str, top: float | None, options: Options
) -> None:
    """A K × K matrix, with its numbers written in while they fit."""
    image = axes.imshow(matrix, cmap="Greys", vmin=0, vmax=top)
    axes.set(title=title, xlabel="option", ylabel="option")
    axes.set_yticks(*thinned(options))
    name_columns(axes, options)
    axes.tick_params(labelsize=10 if len(matrix) <= 8 else 7)
    axes.figure.colorbar(image, ax=axes, shrink=0.8)
    for (row, column), value in np.ndenumerate(matrix if len(matrix) <= 6 else matrix[:0]):
        if np.isfinite(value):
            ink = "white" if value > 0.55 * image.get_clim()[1] else "black"
            text = f"{value:.2f}" if value < 10 else f"{value:.0f}"
            axes.text(column, row, text, ha="center", va="center", color=ink, fontsize=8)
