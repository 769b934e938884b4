"""Rebuilds the tables and curves in docs/results: python -m benchmarks.tables"""

import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure

from benchmarks import ant_tables, comparisons, digests, option_tables
from benchmarks.hierarchy import verdicts
from benchmarks.level_tables import held_out
from benchmarks.markdown import HEADINGS, by_seed, cell, gain, spread, table
from torchrl_options.analysis.curves import plot_bands

DOCS = Path(__file__).parent.parent / "docs"
PAGES = sorted(DOCS.glob("results/*.md"))
OPTIONS = ("largest_share", "option_duration", "hellinger_weighted")
COLUMNS = {
    "small": ("eval_return", "eval_length", *OPTIONS),
    "demo": ("eval_length", *OPTIONS),
    "discrete": ("eval_return", *OPTIONS),
    "no_cost": ("train_return", *OPTIONS),
    "ppoc_dac": ("train_return", *OPTIONS),
    "option_idaac": ("train_return", *OPTIONS),
    "idaac_doubts": ("eval_return", "train_return", "time_probe", "loss_critic"),
    "decoupled_mujoco": ("train_return",),
}
BASELINES = {"idaac_doubts": "idaac"}  # on Corridor
DRAWN_BESIDE = {"balanced": ["flat_ppo"]}
CURVES = {"train_return": "training", "eval_return": "unseen levels"}
FIGURES = {
    "hierarchy": verdicts.figure,
    "hallway": option_tables.hallway_figure,
    "ant": ant_tables.figure,
}


def summary_table(experiment: str) -> str:
    """A row for each task and algorithm. One that all rows share gets no column."""
    (first, *others), groups, rows = COLUMNS[experiment], digests.summaries(experiment), []
    varying = [index for index in (0, 1) if len({key[index] for key in groups}) > 1]
    against = BASELINES.get(experiment)
    baseline = digests.summaries("corridor")["Corridor", against] if against else []
    for key, runs in groups.items():
        row = [*(key[index] for index in varying), spread(runs, first), by_seed(runs, first)]
        row += [cell(fmean(run[name] for run in runs)) for name in others]
        rows.append(row + [gain(runs, baseline, first)] * bool(baseline))
    headings = [*(("Task", "Algorithm")[index] for index in varying), HEADINGS[first]]
    headings += ["By seed", *map(HEADINGS.get, others)]
    return table(headings + [f"Over {against}"] * bool(against), rows, names=len(varying))


def fill(text: str) -> str:
    """The page with each ``<!-- name -->`` block rebuilt."""
    builders = [*comparisons.TABLES, *option_tables.TABLES, *ant_tables.TABLES]
    compared = {build.__name__: build for build in (*builders, verdicts.hierarchy, held_out)}

    def block(match: re.Match) -> str:
        name = match[1]
        body = compared[name]() if name in compared else summary_table(name)
        return f"<!-- {name} -->\n\n{body}\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", block, text, flags=re.DOTALL)


def curves_of(experiment: str) -> Figure | None:
    panels = defaultdict(dict)
    for (env, algo), runs in digests.load(experiment, *DRAWN_BESIDE.get(experiment, [])).items():
        shown = [run for run in runs if run["summary"]] or runs
        for metric, label in CURVES.items():
            curves = [dict(run["curves"].get(metric, ())) for run in shown]
            if all(len(curve) > 1 for curve in curves):
                panels[f"{env}, {label}"][algo] = curves
    return plot_bands(panels) if panels else None


def main() -> None:
    texts = {page: fill(page.read_text(encoding="utf-8")) for page in PAGES}
    for page, text in texts.items():
        page.write_text(text, encoding="utf-8")
    for experiment in re.findall(r"figures/(\w+)\.png", "".join(texts.values())):
        figure = FIGURES[experiment]() if experiment in FIGURES else curves_of(experiment)
        if figure is not None:
            figure.savefig(DOCS / "figures" / f"{experiment}.png", dpi=90)


if __name__ == "__main__":
    main()
