"""Rebuilds the tables and curves of docs/results.md: python -m benchmarks.tables"""

import json
import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean, stdev

from torchrl_options.analysis.curves import plot_bands
from torchrl_options.analysis.page import format_cell

RESULTS = Path(__file__).parent / "results"
DOCS = Path(__file__).parent.parent / "docs"
HEADINGS = {
    "train_return": "Training return",
    "eval_return": "Evaluation return",
    "eval_length": "Episode length",
    "hellinger": "Hellinger",
    "hellinger_weighted": "Weighted by use",
    "option_use": "Option use (%)",
    "option_duration": "Duration",
    "hellinger_in_bounds": "Within bounds",
    "state_bits": "State bits",
    "time_probe": "Time probe R²",
    "frames_per_second": "Frames/s",
}
OPTION_COLUMNS = ("hellinger", "hellinger_weighted", "option_use", "option_duration")
RETURNS = ("train_return", "eval_return")
BALANCED = (*RETURNS, *OPTION_COLUMNS[1:], "hellinger_in_bounds", "state_bits")
COLUMNS = {
    "small": ("eval_return", "eval_length", *OPTION_COLUMNS, "frames_per_second"),
    "halfcheetah": (*RETURNS, *OPTION_COLUMNS, "frames_per_second"),
    "paper_mujoco": (*RETURNS, *OPTION_COLUMNS),
    "balanced": BALANCED,
    "flat_ppo": RETURNS,
    "ablations": BALANCED,
    "ppoc_dac": (*RETURNS, *OPTION_COLUMNS),
    "option_idaac": (*RETURNS, *OPTION_COLUMNS[1:]),
    "mspacman": (*RETURNS, *OPTION_COLUMNS),
    "corridor": (*RETURNS, "time_probe"),
    "decoupled_mujoco": RETURNS,
    "bigfish": RETURNS,
}
CURVES = {"train_return": "training", "eval_return": "unseen levels"}


def load(experiment: str) -> dict[tuple[str, str], list[dict]]:
    """Results by task and algorithm, in order of seed."""
    groups = defaultdict(list)
    for path in sorted((RESULTS / experiment).glob("*.json")):
        result = json.loads(path.read_text())
        settings = dict(word.split("=") for word in result["overrides"].split())
        groups[settings["env"], result["label"]].append(result | {"seed": settings["seed"]})
    return groups


def cell(value: float | list[float]) -> str:
    return (
        " ".join(f"{100 * v:.0f}" for v in value) if isinstance(value, list) else format_cell(value)
    )


def spread(values: list) -> str:
    if isinstance(values[0], list):
        return ""
    digits = 0 if abs(fmean(values)) >= 100 else 2
    return f"**{fmean(values):,.{digits}f} ± {stdev(values):,.{digits}f}**"


def table(experiment: str) -> str:
    """A row for each finished seed, and from five seeds their mean ± deviation."""
    columns = COLUMNS[experiment]
    rows = [
        ["Task", "Algorithm", "Seed", *map(HEADINGS.get, columns)],
        ["---"] * 2 + ["--:"] * (len(columns) + 1),
    ]
    for (env, algo), results in load(experiment).items():
        finished = {result["seed"]: result["summary"] for result in results if result["summary"]}
        rows += [
            [env, algo, seed, *(cell(run[c]) for c in columns)] for seed, run in finished.items()
        ]
        if len(finished) >= 5:
            values = ([run[column] for run in finished.values()] for column in columns)
            rows.append([env, algo, "all", *map(spread, values)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def draw(experiment: str) -> None:
    panels = defaultdict(dict)
    for (env, algo), results in load(experiment).items():
        shown = [result for result in results if result["summary"]] or results
        for metric, label in CURVES.items():
            curves = [dict(result["curves"].get(metric, ())) for result in shown]
            if all(len(curve) > 1 for curve in curves):
                panels[f"{env}, {label}"][algo] = curves
    if panels:
        plot_bands(panels).savefig(DOCS / "figures" / f"{experiment}.png", dpi=90)


def main() -> None:
    page = DOCS / "results.md"
    text = page.read_text(encoding="utf-8")
    for experiment in COLUMNS:
        block = rf"(<!-- {experiment} -->\n).*?(<!-- end -->)"
        text = re.sub(block, rf"\g<1>\n{table(experiment)}\n\g<2>", text, flags=re.DOTALL)
        if f"figures/{experiment}.png" in text:
            draw(experiment)
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
