"""The tables of the experiments on options that a user gives."""

from statistics import fmean, median

from matplotlib.figure import Figure

from benchmarks import own_options
from benchmarks.markdown import by_seed, cell, gain, table
from torchrl_options.analysis import style

LABELS = {"flat": "flat PPO", "options": "hallway options"}


def hallway() -> str:
    runs, rows = own_options.load("hallway"), []
    for place in own_options.GOALS:
        frames = {kind: [run[f"{kind} {place}"] for run in runs] for kind in LABELS}
        cells = [f"{fmean(each):,.0f} / {median(each):,.0f}" for each in frames.values()]
        flat, options = ([{"frames": count} for count in each] for each in frames.values())
        rows.append([place.capitalize(), *cells, gain(options, flat, "frames")])
    headings = ["New goal", "Flat PPO", "Hallway options", "Difference of the means"]
    return table(headings, rows, names=1)


def mixed() -> str:
    runs = own_options.load("mixed")
    return table(["Acting", "Return by seed"], [[k, by_seed(runs, k)] for k in runs[0]], names=1)


def taxi() -> str:
    runs = own_options.load("taxi")
    row = [by_seed(runs, "dqn"), by_seed(runs, "ppo"), cell(runs[0]["optimal"])]
    return table(["DQN by seed", "PPO by seed", "Optimal"], [row], names=0)


def hallway_figure() -> Figure:
    """For each goal, how many seeds have learned it after so many frames."""
    runs = own_options.load("hallway")
    figure, grid = style.panels(len(own_options.GOALS), 3.0, columns=2)
    for axes, place in zip(grid, own_options.GOALS, strict=True):
        for index, (kind, label) in enumerate(LABELS.items()):
            frames = sorted(run[f"{kind} {place}"] for run in runs)
            steps = [0, *frames, 10**6], [*range(len(runs) + 1), len(runs)]
            axes.step(*steps, where="post", color=style.color(index), label=label, lw=2)
        style.over_frames(axes, "")
        axes.set(title=f"A new goal {place}", ylabel="seeds that have learned it", xlim=(0, 18_000))
    grid[-1].legend(loc="lower right", frameon=False)
    return figure


TABLES = (hallway, mixed, taxi)
