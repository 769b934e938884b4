"""The commands. Each takes its arguments and returns an exit status."""

import errno
import os
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from torchrl_options.cli import compose, launch
from torchrl_options.cli.main import INTERRUPTED, reported
from torchrl_options.errors import UsageError
from torchrl_options.training import evaluation, loop, run_folder
from torchrl_options.training.config import BOOKKEEPING, flatten
from torchrl_options.training.logging import read_metrics
from torchrl_options.training.trained import TrainedRun

VIDEO_STEPS = 3000


@dataclass
class EvaluateSettings:
    """What ``evaluate`` takes after the run's folder."""

    episodes: int = 100
    option: int | None = None
    greedy: bool = False
    video: bool = False
    seed: int = 0
    device: str = "auto"

    def __post_init__(self) -> None:
        if self.episodes < 1 or self.seed < 0:
            raise UsageError("episodes must be positive, and seed not negative.")


def train(arguments: Sequence[str], multirun: bool, report: bool, cfg: bool, trust: bool) -> int:
    launcher = [argument for argument in arguments if launch.is_hydra_override(argument)]
    if launcher and not multirun:
        raise UsageError(f"{launcher[0]} applies to sweeps. Add --multirun.")
    if launcher and "LOCAL_RANK" in os.environ:
        raise UsageError("A launcher starts its own processes. Use it without torchrun.")
    jobs = compose.plan_jobs([word for word in arguments if word not in launcher], multirun, trust)
    if cfg:
        print(*(compose.to_yaml(job.config) for job in jobs), sep="---\n")
        return 0
    folders = [run_folder.run_dir_of(job.config) for job in jobs]
    for job, folder in zip(jobs, folders, strict=True):
        job.config.run_dir = str(folder)
    if not multirun:
        return _train(jobs[0], report, trust)

    def run(index: int) -> int:
        return reported(_train, jobs[index], report, trust)

    if launcher:
        launch.launch(run, len(jobs), folders[0].parent, launcher)
        failed = [folder for folder in folders if run_folder.read_summary(folder) is None]
    else:
        failed = []
        for index, folder in enumerate(folders):
            if (status := run(index)) == INTERRUPTED:
                return status
            failed += [folder] * bool(status)  # one run's fault does not hold up the others
    if failed:
        names = ", ".join(map(str, failed))
        raise UsageError(f"These runs did not finish: {names}. {_how_to_go_on(jobs[0])}")
    return 0


def evaluate(arguments: Sequence[str], trust: bool) -> int:
    run_dir, settings = Path(arguments[0]), compose.read_settings(EvaluateSettings, arguments[1:])
    config = replace(compose.stored_config(run_dir), seed=settings.seed, device=settings.device)
    compose.check_trust(config, trust)
    run = TrainedRun(run_dir, config, trust)
    if settings.video:
        from torchrl_options.analysis.video import write_video

        name = "video" if settings.option is None else f"video-option{settings.option}"
        with evaluation.acting(settings.greedy):
            write_video(run_dir / f"{name}.mp4", run.film(settings.option, VIDEO_STEPS))
        print(f"Video: {run_dir / name}.mp4")
    with run.env(min(config.num_envs, settings.episodes)) as env:
        result = evaluation.evaluate(
            run.agent, env, settings.episodes, option=settings.option, greedy=settings.greedy
        )
    print(_describe(result))
    return 0


def report(arguments: Sequence[str], trust: bool) -> int:
    for run_dir in arguments:
        _report(Path(run_dir), trust)
    return 0


def compare(arguments: Sequence[str]) -> int:
    from torchrl_options.analysis import comparison
    from torchrl_options.analysis.page import format_cell, write_page

    outs = [word.removeprefix("out=") for word in arguments if word.startswith("out=")]
    page = Path(outs[-1] if outs else "comparison.html").expanduser()
    if page.suffix != ".html":
        raise UsageError(f"out must name an .html file, got {page}.")
    runs = []
    for run_dir in run_folder.find_runs(Path(w) for w in arguments if not w.startswith("out=")):
        config = compose.stored_config(run_dir)
        ignored = {"algo", "env", "seed", *BOOKKEEPING}
        settings = {
            name: value for name, value in flatten(asdict(config)).items() if name not in ignored
        }
        results = read_metrics(run_dir), run_folder.read_summary(run_dir)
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


def _train(job: compose.Job, report: bool, trust: bool) -> int:
    try:
        summary = loop.train(job.config, resume=job.continues())
    except loop.Interrupted:
        if os.environ.get("RANK", "0") == "0":
            print(f"Stopped and saved. {_how_to_go_on(job)}")
        return INTERRUPTED
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        full = f"The disk is full. {error.strerror}. Earlier checkpoints are unharmed."
        raise UsageError(f"{full} Free some space. {_how_to_go_on(job)}") from error
    if summary is not None:
        speed = f"{summary['frames_per_second']:,.0f} frames/s"
        print(f"{_describe(summary)}\nTrained at {speed}. Saved in {job.config.run_dir}")
        if report:
            # The user has named or allowed this config's code, but not a stored agent's own.
            _report(
                run_folder.run_dir_of(job.config), trust or bool(compose.named_code(job.config))
            )
    return 0


def _how_to_go_on(job: compose.Job) -> str:
    run_dir = run_folder.run_dir_of(job.config)
    if job.in_sweep:
        return f"To continue, repeat the command with {shlex.quote(f'run_dir={run_dir.parent}')}"
    flag = " --trust" * bool(compose.named_code(job.config))
    return f"To continue: torchrl-options train {shlex.quote(f'resume={run_dir}')}{flag}"


def _report(run_dir: Path, trust: bool) -> None:
    # Matplotlib and scikit-learn take seconds to import, which training should not wait for.
    from torchrl_options.training.report import write_report

    config = compose.stored_config(run_dir)
    compose.check_trust(config, trust)
    print(f"Report: {write_report(run_dir, config, trust)}")


def _describe(result: dict) -> str:
    text = f"Return {result['eval_return']:.6g} over {len(result['eval_returns'])} episodes"
    if interval := result["eval_interval"]:
        text += f" (95% interval {interval[0]:.4g} to {interval[1]:.4g})"
    if len(result["option_use"]) > 1:
        use = " ".join(f"{share:.0%}" for share in result["option_use"])
        text += f"; option use {use}; Hellinger distance {result['hellinger']:.2f}"
    return text + "."
