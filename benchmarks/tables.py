"""Rebuilds the tables and curves of docs/results.md: python -m benchmarks.tables"""

import re
from collections import defaultdict
from pathlib import Path

from benchmarks import comparisons, digests
from benchmarks.markdown import HEADINGS, seed_row, spread, table
from torchrl_options.analysis.curves import plot_bands

DOCS = Path(__file__).parent.parent / "docs"
PAGE = DOCS / "results.md"
OPTION_COLUMNS = ("hellinger", "hellinger_weighted", "option_use", "option_duration")
RETURNS = ("train_return", "eval_return")
BALANCED = (*RETURNS, *OPTION_COLUMNS[1:], "hellinger_in_bounds", "state_bits")
COLUMNS = {
    "small": ("eval_return", "eval_length", *OPTION_COLUMNS, "frames_per_second"),
    "demo": ("eval_length", *OPTION_COLUMNS[1:]),
    "no_cost": ("train_return", *OPTION_COLUMNS),
    "balanced": BALANCED,
    "flat_ppo": RETURNS,
    "ablations": BALANCED,
    "ppoc_dac": (*RETURNS, *OPTION_COLUMNS),
    "option_idaac": (*RETURNS, *OPTION_COLUMNS[1:]),
    "corridor": (*RETURNS, "time_probe"),
    "decoupled_mujoco": RETURNS,
    "bigfish": RETURNS,
}
WITH_MEANS = ("corridor",)
DRAWN_BESIDE = {"balanced": ["flat_ppo"]}
CURVES = {"train_return": "training", "eval_return": "unseen levels"}


def seed_table(experiment: str) -> str:
    """A row for each finished seed. A task or algorithm that all rows share gets no column."""
    columns, groups, rows = COLUMNS[experiment], digests.summaries(experiment), []
    varying = [index for index in (0, 1) if len({key[index] for key in groups}) > 1]
    for key, runs in groups.items():
        names = [key[index] for index in varying]
        rows += [[*names, *seed_row(run, columns)] for run in runs]
        if experiment in WITH_MEANS:
            rows.append([*names, "all", *(f"**{spread(runs, c)}**" for c in columns)])
    headings = [("Task", "Algorithm")[index] for index in varying]
    return table([*headings, "Seed", *map(HEADINGS.get, columns)], rows, names=len(varying))


def fill(text: str) -> str:
    """The page with each ``<!-- name -->`` block rebuilt."""
    compared = {build.__name__: build for build in comparisons.TABLES}

    def block(match: re.Match) -> str:
        name = match[1]
        body = compared[name]() if name in compared else seed_table(name)
        return f"<!-- {name} -->\n\n{body}\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", block, text, flags=re.DOTALL)


def draw(experiment: str) -> None:
    panels = defaultdict(dict)
    for (env, algo), runs in digests.load(experiment, *DRAWN_BESIDE.get(experiment, [])).items():
        shown = [run for run in runs if run["summary"]] or runs
        for metric, label in CURVES.items():
            curves = [dict(run["curves"].get(metric, ())) for run in shown]
            if all(len(curve) > 1 for curve in curves):
                panels[f"{env}, {label}"][algo] = curves
    if panels:
        plot_bands(panels).savefig(DOCS / "figures" / f"{experiment}.png", dpi=90)


def main() -> None:
    text = fill(PAGE.read_text(encoding="utf-8"))
    PAGE.write_text(text, encoding="utf-8")
    for experiment in re.findall(r"figures/(\w+)\.png", text):
        draw(experiment)


if __name__ == "__main__":
    main()
