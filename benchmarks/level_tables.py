"""The table of returns on levels that training never saw."""

from statistics import fmean

from benchmarks import digests
from benchmarks.markdown import HEADINGS, cell, gain, spread, table

ALGORITHMS = ("ppo", "ppg", "dcpg", "daac", "idaac", "option_idaac")


def held_out() -> str:
    """A row for each task and algorithm, under a row with the task's name."""
    groups, rows = digests.summaries("corridor", "minigrid"), []
    for task in dict.fromkeys(task for task, _ in groups):
        rows.append([f"**{task.removeprefix('MiniGrid-')}**", *[""] * 5])
        for algo in ALGORITHMS:
            runs, ppo = groups[task, algo], groups[task, "ppo"]
            probes = [run["time_probe"] for run in runs if "time_probe" in run]
            rows.append(
                [
                    algo,
                    spread(runs, "eval_return"),
                    "-" if runs is ppo else gain(runs, ppo, "eval_return"),
                    spread(runs, "train_return"),
                    f"{fmean(run['train_return'] - run['eval_return'] for run in runs):.2f}",
                    cell(fmean(probes)) if probes else "-",
                ]
            )
    headings = ["Algorithm", "Unseen levels", "Over ppo", "Training levels", "Gap"]
    return table([*headings, HEADINGS["time_probe"]], rows, names=1)
