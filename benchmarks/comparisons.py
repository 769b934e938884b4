"""The tables that compare our results with published ones, and with each other."""

from collections.abc import Iterator
from itertools import combinations
from statistics import median

from benchmarks import digests, published
from benchmarks.markdown import HEADINGS, by_seed, cell, gain, plus_minus, seed_row, spread, table

OPTION_FIGURES = ("option_duration", "hellinger_weighted", "hellinger_in_bounds", "state_bits")


def paper_returns() -> str:
    return _means(published.RETURNS, "train_return")


def oc_hd_presets() -> str:
    rows = []
    for (task, algo), runs in digests.summaries("oc_hd").items():
        paper = published.RETURNS[algo][published.TASKS.index(task)]
        returns = [plus_minus(*paper), spread(runs, "train_return"), by_seed(runs, "train_return")]
        rows.append([task, *returns, by_seed(runs, "option_use")])
    return table(["Task", "Paper", "Ours", "By seed", "Option use (%), by seed"], rows, names=1)


def paper_gains() -> str:
    runs, pairs = digests.summaries("paper_mujoco"), list(combinations(published.RETURNS, 2))
    rows = [
        [task, *(gain(runs[task, new], runs[task, old]) for old, new in pairs)]
        for task in published.TASKS
    ]
    return table(["Task", *(f"{new} over {old}" for old, new in pairs)], rows, names=1)


def tuned_a2c() -> str:
    shared, rows = digests.summaries("paper_mujoco"), []
    for (task, _), runs in digests.summaries("tuned_a2c").items():
        returns = [spread(runs, "train_return"), by_seed(runs, "train_return")]
        rows.append([task, *returns, *(gain(shared[task, algo], runs) for algo in ("oc", "oc_hd"))])
    return table(["Task", "Tuned a2c", "By seed", "oc over it", "oc_hd over it"], rows, names=1)


def paper_use() -> str:
    rows = [
        [task, algo, _percentages(paper), by_seed(ours, "option_use")]
        for task, algo, paper, ours in _beside(published.USE)
    ]
    return table(["Task", "Algorithm", "Paper, one run", "Ours, by seed"], rows)


def paper_distances() -> str:
    return _means(published.DISTANCES, "hellinger")


def paper_mspacman() -> str:
    returns, use, distance = published.MSPACMAN
    paper = [plus_minus(*returns), "-", _percentages(use), plus_minus(*distance), "-"]
    names = ("train_return", "eval_return", "option_use", "hellinger", "hellinger_weighted")
    (runs,) = digests.summaries("mspacman").values()
    rows = [["Paper", "-", *paper], *(["Ours", *seed_row(run, names)] for run in runs)]
    return table(["Source", "Seed", *map(HEADINGS.get, names)], rows, names=1)


def balanced_goals() -> str:
    runs, rows = digests.summaries("balanced", "flat_ppo"), []
    for index, task in enumerate(published.TASKS):
        balanced, flat = runs[task, "balanced_options"], runs[task, "ppo"]
        returns = [
            [spread(each, "train_return"), by_seed(each, "train_return")]
            for each in (balanced, flat)
        ]
        rows += [
            [f"**{task}**", *[""] * 4],
            ["Balanced options", *returns[0], gain(balanced, flat), _count_sound(balanced)],
            ["Our PPO", *returns[1], "", ""],
            ["Published PPO", cell(published.BEST_PPO[index]), *[""] * 3],
        ]
    return table(["Agent", "Return", "By seed", "Over our PPO", "Sound options"], rows, names=1)


def first_tasks() -> str:
    rows = []
    for (task, algo), runs in sorted(digests.summaries("first_tasks").items()):
        rates = [f"{run['success_rate']:.0%}" for run in runs if "success_rate" in run]
        rows.append([task, algo, by_seed(runs, "eval_return"), " / ".join(rates) or "-"])
    return table(["Task", "Algorithm", "Return by seed", "Success by seed"], rows)


def ablation_means() -> str:
    ablated = digests.summaries("ablations")
    (task,) = {task for task, _ in ablated}
    whole = digests.summaries("balanced")[task, "balanced_options"]
    recipes = {"whole": whole} | {label: runs for (_, label), runs in ablated.items()}
    rows = [
        [
            label,
            spread(runs, "train_return"),
            "-" if runs is whole else gain(runs, whole),
            _count_sound(runs),
            f"{median(run['largest_share'] for run in runs):.0f}",
            *(cell(median(run[name] for run in runs)) for name in OPTION_FIGURES),
        ]
        for label, runs in recipes.items()
    ]
    headings = ["Recipe", "Return", "Change", "Sound options", "Largest share (%)"]
    return table([*headings, *map(HEADINGS.get, OPTION_FIGURES)], rows, names=1)


def has_sound_options(run: dict) -> bool:
    """Whether a run's options are used, lasting and distinct."""
    used = sum(share >= 0.1 for share in run["option_use"])
    return used >= 3 and run["option_duration"] >= 5 and run["hellinger_weighted"] >= 0.8


def _count_sound(runs: list[dict]) -> str:
    return f"{sum(map(has_sound_options, runs))} of {len(runs)}"


def _percentages(percents: tuple[float, ...]) -> str:
    return cell([percent / 100 for percent in percents])


def _means(figures: dict[str, tuple], name: str) -> str:
    rows = [
        [task, algo, plus_minus(*paper), spread(ours, name), by_seed(ours, name)]
        for task, algo, paper, ours in _beside(figures)
    ]
    return table(["Task", "Algorithm", "Paper", "Ours", "By seed"], rows)


def _beside(figures: dict[str, tuple]) -> Iterator[tuple[str, str, tuple, list[dict]]]:
    runs = digests.summaries("paper_mujoco")
    for index, task in enumerate(published.TASKS):
        for algo, by_task in figures.items():
            if runs[task, algo]:
                yield task, algo, by_task[index], runs[task, algo]


TABLES = (
    first_tasks,
    oc_hd_presets,
    paper_returns,
    paper_gains,
    tuned_a2c,
    paper_use,
    paper_distances,
    paper_mspacman,
    balanced_goals,
    ablation_means,
)
