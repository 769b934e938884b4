"""The look that all figures share."""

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


def color(index: int) -> str:
    """The colour of an option, or of any other series."""
    return COLORS[index % len(COLORS)]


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


def option_legend(figure: Figure, num_options: int) -> None:
    """Name the options' colours below the figure."""
    handles = [Patch(color=color(k), label=f"option {k}") for k in range(num_options)]
    figure.legend(
        handles=handles,
        loc="outside lower center",
        ncols=8,
        frameon=False,
        fontsize=8,
        columnspacing=1,
    )


def over_frames(axes: Axes, label: str) -> None:
    """Label the axes of a training curve."""
    axes.set(xlabel="frames", ylabel=label)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.locator_params(axis="x", nbins=5)


def option_bars(axes: Axes, heights: np.ndarray, label: str) -> None:
    """One bar per option."""
    options = range(len(heights))
    axes.bar(options, heights, color=[color(k) for k in options])
    axes.set(xlabel="option", ylabel=label, xticks=options)


def heatmap(axes: Axes, matrix: np.ndarray, title: str, top: float | None = None) -> None:
    """A K × K matrix, with its numbers written in while they fit."""
    image = axes.imshow(matrix, cmap="Greys", vmin=0, vmax=top)
    ticks = range(len(matrix))
    axes.set(title=title, xticks=ticks, yticks=ticks, xlabel="option", ylabel="option")
    axes.tick_params(labelsize=10 if len(matrix) <= 8 else 7)
    axes.figure.colorbar(image, ax=axes, shrink=0.8)
    for (row, column), value in np.ndenumerate(matrix if len(matrix) <= 6 else matrix[:0]):
        if np.isfinite(value):
            ink = "white" if value > 0.55 * image.get_clim()[1] else "black"
            text = f"{value:.2f}" if value < 10 else f"{value:.0f}"
            axes.text(column, row, text, ha="center", va="center", color=ink, fontsize=8)
