"""Gathers what a run's report shows: its metrics, and fresh play by its newest agent."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from torchrl_options.analysis import sections
from torchrl_options.analysis.curves import Curve
from torchrl_options.analysis.page import Section, format_cell, write_page
from torchrl_options.analysis.profile import OptionProfile, profile_options
from torchrl_options.envs.four_rooms import EAST_DOORWAY
from torchrl_options.training import checkpoints, run_folder
from torchrl_options.training.build import task_of
from torchrl_options.training.config import Config
from torchrl_options.training.evaluation import forced_returns
from torchrl_options.training.logging import read_metrics
from torchrl_options.training.trained import TrainedRun

SAMPLE_ENVS, SAMPLE_STEPS = 6, 1000
FORCED_GAMES, FORCED_STEPS = 4, 1000


def write_report(run_dir: Path, config: Config, trust: bool = False) -> Path:
    """Write ``report.html`` and the ``report`` folder in ``run_dir``; return the page's path."""
    config = replace(config, device="cpu")  # a few thousand steps gain nothing from a GPU
    metrics, family = read_metrics(run_dir), task_of(config).family
    overview = _overview(config, metrics, run_folder.read_summary(run_dir))
    parts = chain([overview], sections.training(metrics, family in ("procgen", "corridor")))
    verdict = "too early: there is no checkpoint yet, so only the training curves are shown"
    with tqdm(desc="Playing", unit=" sections", disable=None, leave=False) as bar:
        if checkpoints.list_checkpoints(run_dir):
            run = TrainedRun(run_dir, config, trust)
            sample, pictures = run.sample(SAMPLE_ENVS, SAMPLE_STEPS)
            overview.text += f" Behaviour is that of the checkpoint at {run.frames:,} frames"
            overview.text += f", in {sample.numel():,} new steps."
            profile = profile_options(run.agent, sample)
            verdict = profile.verdict()
            if family == "four_rooms" and not run.agent.recurrent:
                goal = config.task.options.get("goal", EAST_DOORWAY)
                parts = chain(parts, sections.four_rooms(run.agent, sample, goal))
            if run.agent.num_options > 1:
                parts = chain(parts, _option_sections(run, profile))
            parts = chain(parts, sections.behaviour(run.agent, sample, pictures))
        title = run_dir.resolve().name
        return write_page(run_dir / "report.html", title, verdict, _counted(parts, bar))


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


def _option_sections(run: TrainedRun, profile: OptionProfile) -> Iterator[Section]:
    yield from sections.usage(profile)
    yield from sections.differences(profile)
    games = run.agent.num_options * FORCED_GAMES
    with run.env(games) as env:
        returns, ended = forced_returns(run.agent, env, FORCED_STEPS, games // env.batch_size[0])
    yield from sections.when_forced(returns, ended, FORCED_STEPS)


def _counted(parts: Iterator[Section], bar: tqdm) -> Iterator[Section]:
    for section in parts:
        bar.set_description_str(section.title)
        bar.update()
        yield section
