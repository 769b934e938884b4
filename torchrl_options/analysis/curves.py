"""Figures of training runs. A curve maps frame counts to values, as ``read_metrics`` gives them."""

from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from torchrl_options.analysis import style

Curve = Mapping[int, float]
NAMED_GROUPS = 10  # with more groups than colours, only so many are told apart
LEGEND_CHARACTERS, LEGEND_LINE_INCHES = 110, 0.21


def plot_curves(panels: Mapping[str, Mapping[str, Curve]], height: float = 3.0) -> Figure:
    """A panel for each quantity, with a line for each of its named curves."""
    figure, grid = style.panels(len(panels), height)
    for axes, (quantity, curves) in zip(grid, panels.items(), strict=True):
        for index, (name, curve) in enumerate(curves.items()):
            marker = "o" if len(curve) < 30 else ""
            line: dict[str, Any] = {
                "color": ("#222222", "#999999")[index % 2],
                "marker": marker,
                "markersize": 4,
            }
            axes.plot(list(curve), list(curve.values()), label=name, **line)
        style.over_frames(axes, quantity)
        if len(curves) > 1:
            axes.legend(frameon=False)
    return figure


def plot_use_over_training(use: Sequence[Curve], names: Sequence[str] = ()) -> Figure:
    """Each option's share of the steps: stacked, or with more options than colours as a map."""
    frames = sorted({at for curve in use for at in curve})
    shares = [[curve.get(at, 0.0) for at in frames] for curve in use]
    figure, (axes,) = style.panels(1, 3.0 if len(use) <= len(style.COLORS) else 4.5)
    if len(use) > len(style.COLORS):
        edges = [0, *frames], np.arange(len(use) + 1) - 0.5
        figure.colorbar(
            axes.pcolormesh(*edges, shares, cmap="Greys", vmin=0), label="share of steps"
        )
        style.over_frames(axes, "option")
        axes.locator_params(axis="y", integer=True)
        return figure
    axes.stackplot(frames, shares, colors=[style.color(k) for k in range(len(use))])
    axes.margins(0)
    style.over_frames(axes, "share of steps")
    style.option_legend(figure, names or len(use))
    return figure


def plot_bands(
    panels: Mapping[str, Mapping[str, Sequence[Curve]]],
    label: str = "return",
    ranking: Sequence[str] = (),
) -> Figure:
    """A titled panel for each task: each group's mean over seeds, ± one standard deviation.

    Args:
        panels: by task and then by the name of a group, its curves.
        label: of the vertical axis.
        ranking: names of groups, best first. With more groups than colours, the first ten keep
            a colour and the others are grey. By default those are the first that appear.

    Returns:
        The figure. A line is dashed where some of its seeds have ended.
    """
    figure, grid = style.panels(len(panels), 3.2, columns=3 if len(panels) != 4 else 2)
    names = named = list(dict.fromkeys(name for groups in panels.values() for name in groups))
    if len(names) > len(style.COLORS):
        named = [name for name in dict.fromkeys([*ranking, *names]) if name in names][:NAMED_GROUPS]
    lines, others = {}, {}
    for axes, (title, groups) in zip(grid, panels.items(), strict=True):
        for name, curves in groups.items():
            if name in named:
                lines[name] = _draw_band(axes, curves, style.color(named.index(name)))
            else:
                (line,) = axes.plot(*band(curves)[:2], color="#cccccc", lw=0.6, zorder=0.5)
                others[f"{len(names) - len(named)} other groups"] = line
        axes.set_title(
            fill(title, LEGEND_CHARACTERS // min(len(panels), 3)), parse_math=False, fontsize=10
        )
        style.over_frames(axes, "")
        axes.set_ylabel(label, parse_math=False)
    _legend_below(figure, {name: lines[name] for name in named} | others)
    return figure


def plot_intervals(panels: Mapping[str, Mapping[str, Sequence[Any]]], label: str) -> Figure:
    """A panel for each task, with a row for each group: a value, and its low and high or None."""
    wrapped = [
        [fill(name, LEGEND_CHARACTERS // 2) for name in groups] for groups in panels.values()
    ]
    heights = [
        0.9 + 0.18 * len(names) * max(name.count("\n") + 1 for name in names) for names in wrapped
    ]
    figure, grid = style.panels(len(panels), sum(heights) / len(panels), 1, height_ratios=heights)
    for axes, names, (title, groups) in zip(grid, wrapped, panels.items(), strict=True):
        middle, low, high = np.array(list(groups.values()), float).T
        rows = range(len(names))
        axes.hlines(rows, low, high, color=style.color(0), alpha=0.4, lw=5)
        axes.plot(middle, rows, "o", color=style.color(0), markersize=4)
        axes.set_yticks(rows, names, parse_math=False, fontsize=8)
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.grid(axis="y", color="#eeeeee")
        axes.set_axisbelow(True)
        axes.set_title(title, parse_math=False, fontsize=10)
        axes.set_xlabel(label, parse_math=False)
    return figure


def band(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """At every logged frame count, over the curves that span it: mean, deviation and number.

    Returns:
        The frames, and those three. The sample deviation of a single curve is NaN.
    """
    frames = np.array(sorted({at for curve in curves for at in curve}))
    points = (np.array(sorted(curve.items())).T for curve in curves)
    values = np.ma.masked_invalid([np.interp(frames, x, y, np.nan, np.nan) for x, y in points])
    mean, deviation = values.mean(0), values.std(0, ddof=1)
    return frames, mean.filled(np.nan), deviation.filled(np.nan), values.count(0)


def _draw_band(axes: Axes, curves: Sequence[Curve], color: str) -> Line2D:
    frames, mean, deviation, _ = band(curves)
    whole = int((frames <= min(map(max, curves))).sum())
    (line,) = axes.plot(frames[:whole], mean[:whole], color=color, marker="o" * (len(frames) < 3))
    axes.plot(frames[whole - 1 :], mean[whole - 1 :], color=color, linestyle="--")
    axes.fill_between(frames, mean - deviation, mean + deviation, color=color, alpha=0.2, lw=0)
    return line


def _legend_below(figure: Figure, lines: Mapping[str, Line2D]) -> None:
    """In as many columns as fit. The figure grows by the legend's height."""
    names = [fill(name, LEGEND_CHARACTERS - 10) for name in lines]
    columns = min(max(LEGEND_CHARACTERS // (max(map(len, names)) + 8), 1), 4)
    rows = -(-sum(name.count("\n") + 1 for name in names) // columns)
    figure.set_figheight(figure.get_figheight() + LEGEND_LINE_INCHES * (rows - 1))
    place: dict[str, Any] = {"loc": "outside lower center", "ncols": columns, "frameon": False}
    for text in figure.legend(list(lines.values()), names, **place).get_texts():
        text.set_parse_math(False)
