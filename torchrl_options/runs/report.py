"""Gathers what a run's report shows: its metrics, and fresh play by its agent."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from torchrl_options.analysis import report, sections
from torchrl_options.analysis.curves import Curve
from torchrl_options.analysis.page import Section, format_cell, write_page
from torchrl_options.runs import checkpoints, folder
from torchrl_options.runs.config import Config
from torchrl_options.runs.metrics_log import read_metrics
from torchrl_options.runs.stored_run import StoredRun


def write_run_report(
    run_dir: Path,
    config: Config,
    trust: bool = False,
    position: Sequence[str] | None = None,
    checkpoint: str | None = None,
) -> Path:
    """Write ``report.html`` and the ``report`` folder in ``run_dir``; return the page's path.

    For a ``checkpoint`` other than the newest, both names end in its frame count or file name.
    """
    config = replace(config, device="cpu")  # a few thousand steps gain nothing from a GPU
    metrics = read_metrics(run_dir)
    has_levels = bool(config.task.train_levels) or config.env.startswith(("procgen/", "Corridor"))
    overview = _overview(config, metrics, folder.read_summary(run_dir))
    parts = chain([overview], sections.training(metrics, has_levels))
    verdict = "too early: there is no checkpoint yet, so only the training curves are shown"
    page = run_dir / "report.html"
    if checkpoint is not None or checkpoints.list_checkpoints(run_dir):
        run = StoredRun(run_dir, config, trust, checkpoint)
        page = run_dir / f"report{run.suffix}.html"
        verdict, steps, played = report.behaviour(
            run.agent, partial(run.env, detailed=True), position
        )
        shown = f"the checkpoint at {run.frames:,} frames" if run.frames else "a saved agent"
        overview.text += f" Behaviour is that of {shown}, in {steps:,} new steps."
        parts = chain(parts, played)
    title = run_dir.resolve().name
    return write_page(page, title, verdict, report.with_progress(parts))


def _overview(config: Config, metrics: Mapping[str, Curve], summary: dict | None) -> Section:
    frames = max((max(curve) for curve in metrics.values()), default=0)
    facts = {"algorithm": config.algo, "task": config.env, "seed": config.seed, "frames": frames}
    text = f"Unfinished: {frames:,} of {config.total_frames:,} frames are logged."
    if summary is not None:
        text = f"Trained at {summary['frames_per_second']:,.0f} frames/s."
        facts["training return"] = summary["train_return"]
        facts["evaluation return"] = summary["eval_return"]
        if "success_rate" in summary:
            facts["success rate"] = summary["success_rate"]
        facts["95% interval"] = " to ".join(map(format_cell, summary["eval_interval"] or [None]))
    return Section("run", "Run", text, table=[facts])
