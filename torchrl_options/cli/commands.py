"""The commands that read stored runs. Each takes its arguments and returns an exit status."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchrl_options import plugins
from torchrl_options.analysis import evaluation, watching
from torchrl_options.cli.settings import read_settings
from torchrl_options.errors import UsageError
from torchrl_options.runs import folder
from torchrl_options.runs.compose import stored_config
from torchrl_options.runs.config import BOOKKEEPING, flatten
from torchrl_options.runs.metrics_log import read_metrics
from torchrl_options.runs.stored_run import StoredRun

VIDEO_STEPS = 3000


@dataclass
class TaskChanges:
    """The task's own arguments that an evaluation sets otherwise than training did."""

    options: dict[str, Any] = field(default_factory=dict)


@dataclass
class EvaluateSettings:
    """What ``evaluate`` takes after the run's folder."""

    episodes: int = 100
    option: int | None = None
    greedy: bool = False
    video: bool = False
    seed: int = 0
    device: str = "auto"
    task: TaskChanges = field(default_factory=TaskChanges)

    def __post_init__(self) -> None:
        if self.episodes < 1 or self.seed < 0:
            raise UsageError("episodes must be positive, and seed not negative.")


@dataclass
class ReportSettings:
    """What ``report`` takes beside the runs' folders."""

    position: list[str] | None = None


def evaluate(arguments: Sequence[str], trust: bool) -> int:
    run_dir, settings = Path(arguments[0]), read_settings(EvaluateSettings, arguments[1:])
    changes = flatten(settings.task.options, "task.options.")
    changes |= {"seed": settings.seed, "device": settings.device}
    config = stored_config(run_dir, changes)
    plugins.check_trust(config.named_code(), trust)
    run = StoredRun(run_dir, config, trust)
    if settings.video:
        from torchrl_options.analysis.video import write_video

        name = "video" if settings.option is None else f"video-option{settings.option}"
        with run.env(1, detailed=True, render=True) as env, evaluation.acting(settings.greedy):
            frames = watching.film(run.agent, env, settings.option, VIDEO_STEPS)
            write_video(run_dir / f"{name}.mp4", frames)
        print(f"Video: {run_dir / name}.mp4")
    with run.env(min(config.num_envs, settings.episodes)) as env:
        result = evaluation.evaluate(
            run.agent, env, settings.episodes, option=settings.option, greedy=settings.greedy
        )
    print(describe(result))
    return 0


def report(arguments: Sequence[str], trust: bool) -> int:
    words = [word for word in arguments if word.startswith("position=")]
    position = read_settings(ReportSettings, words).position
    for run_dir in arguments:
        if run_dir not in words:
            report_run(Path(run_dir), trust, position)
    return 0


def compare(arguments: Sequence[str]) -> int:
    from torchrl_options.analysis import comparison
    from torchrl_options.analysis.page import format_cell, write_page

    outs = [word.removeprefix("out=") for word in arguments if word.startswith("out=")]
    page = Path(outs[-1] if outs else "comparison.html").expanduser()
    if page.suffix != ".html":
        raise UsageError(f"out must name an .html file, got {page}.")
    runs = []
    for run_dir in folder.find_runs(Path(w) for w in arguments if not w.startswith("out=")):
        config = stored_config(run_dir)
        ignored = {"algo", "algorithm", "env", "seed", *BOOKKEEPING}
        settings = {
            name: value for name, value in flatten(config.to_plain()).items() if name not in ignored
        }
        results = read_metrics(run_dir), folder.read_summary(run_dir)
        runs.append(comparison.RunResult(config.algo, config.env, config.seed, settings, *results))
    groups = comparison.group_runs(runs)
    for row in comparison.score_table(groups):
        score = f"{format_cell(row['mean'])} ± {format_cell(row['deviation'])}"
        print(f"{row['task']}  {row['runs']}  {score}  (seeds: {row['seeds']})")
    counted = sum(map(len, groups.values()))
    overview = f"{counted} runs in {len(groups)} groups"
    if counted < len(runs):
        overview += f"; left out {len(runs) - counted} that repeat another's settings and seed"
    print(overview)
    print(f"Comparison: {write_page(page, 'Comparison', overview, comparison.sections(groups))}")
    return 0


def report_run(run_dir: Path, trust: bool, position: Sequence[str] | None = None) -> None:
    """Write a run's report, and print where."""
    # Matplotlib and scikit-learn take seconds to import, which training should not wait for.
    from torchrl_options.runs.report import write_run_report

    config = stored_config(run_dir)
    plugins.check_trust(config.named_code(), trust)
    print(f"Report: {write_run_report(run_dir, config, trust, position)}")


def describe(result: dict) -> str:
    """An evaluation in one sentence."""
    text = f"Return {result['eval_return']:.6g} over {len(result['eval_returns'])} episodes"
    if interval := result["eval_interval"]:
        text += f" (95% interval {interval[0]:.4g} to {interval[1]:.4g})"
    text += f"; {result['eval_length']:.1f} steps per episode"
    if "success_rate" in result:
        text += f"; success rate {result['success_rate']:.0%}"
    if len(result["option_use"]) > 1:
        use = " ".join(f"{share:.0%}" for share in result["option_use"])
        text += f"; option use {use}; Hellinger distance {result['hellinger']:.2f}"
    return text + "."
