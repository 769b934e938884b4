"""The small file that each run leaves in benchmarks/results: its summary and thinned curves."""

import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from benchmarks import published
from benchmarks.probe import option_probes, time_probe
from torchrl_options import load_agent, read_metrics
from torchrl_options.files import write_text

RESULTS = Path(__file__).parent / "results"
CURVES = ("train_return", "eval_return")
CURVE_POINTS = 60


def write(path: Path, run_dir: Path, label: str, overrides: str) -> None:
    """Digest a run. The summary of an unfinished one is null."""
    metrics, curves, summary = read_metrics(run_dir), {}, None
    for name in sorted(set(CURVES) & set(metrics)):
        points = list(metrics[name].items())
        curves[name] = points[:: -max(1, len(points) // CURVE_POINTS)][::-1]
    if (run_dir / "summary.json").exists():
        summary = json.loads((run_dir / "summary.json").read_text())
        del summary["run_dir"], summary["eval_returns"]
        settings = _settings(overrides)
        if settings["env"] == "Corridor":
            summary["time_probe"] = time_probe(load_agent(run_dir))
            summary["loss_critic"] = fmean(list(metrics["loss_critic"].values())[-10:])
        elif settings["algo"] == "balanced_options" and settings["env"] in published.TASKS:
            summary |= option_probes(load_agent(run_dir), settings["env"])
    digest = {"label": label, "overrides": overrides, "summary": summary, "curves": curves}
    write_text(path, json.dumps(digest) + "\n")


def load(*experiments: str) -> dict[tuple[str, str], list[dict]]:
    """Digests by task and label, in order of seed."""
    groups = defaultdict(list)
    for experiment in experiments:
        for path in sorted((RESULTS / experiment).glob("*.json")):
            digest = json.loads(path.read_text())
            settings = _settings(digest["overrides"])
            groups[settings["env"], digest["label"]].append(digest | {"seed": settings["seed"]})
    return groups


def summaries(*experiments: str) -> dict[tuple[str, str], list[dict]]:
    """Likewise the summaries of the finished runs, each with its seed."""
    finished = defaultdict(list)
    for key, digests in load(*experiments).items():
        for digest in digests:
            if summary := digest["summary"]:
                share = round(100 * max(summary["option_use"]))
                finished[key].append(summary | {"seed": digest["seed"], "largest_share": share})
    return finished


def _settings(overrides: str) -> dict[str, str]:
    return dict(word.split("=") for word in overrides.split())
