"""The commands that read stored runs. Each takes its arguments and returns an exit status."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchrl_options import files
from torchrl_options.analysis import evaluation, watching
from torchrl_options.cli.settings import read_settings, take
from torchrl_options.collectors.choose import envs_to_evaluate
from torchrl_options.errors import UsageError
from torchrl_options.runs import loading, retention
from torchrl_options.runs.compose import check_stored, stored_config
from torchrl_options.runs.config import flatten
from torchrl_options.runs.stored_run import StoredRun

VIDEO_STEPS = 3000
LISTED_OPTIONS = 16  # of more, a sentence names only the most used


@dataclass
class TaskChanges:
    """The task's own arguments that an evaluation sets otherwise than training did."""

    options: dict[str, Any] = field(default_factory=dict)


@dataclass
class EvaluateSettings:
    """What ``evaluate`` takes after the run's folder."""

    checkpoint: str | None = None
    episodes: int = 100
    option: int | str | None = None
    uniform: bool = False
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

    checkpoint: str | None = None
    position: list[str] | None = None


@dataclass
class ExportSettings:
    """What ``export`` takes after the run's folder, beside ``out``."""

    checkpoint: str | None = None
    greedy: bool = False
    noise: bool = True


def evaluate(arguments: Sequence[str], trust: bool) -> int:
    settings = read_settings(EvaluateSettings, arguments[1:])
    run_dir, checkpoint = retention.run_and_checkpoint(arguments[0], settings.checkpoint)
    changes = flatten(settings.task.options, "task.options.")
    changes |= {"seed": settings.seed, "device": settings.device}
    config = stored_config(run_dir, changes)
    check_stored(config, trust, list(changes.values()))
    run = StoredRun(run_dir, config, trust, checkpoint)
    if settings.video:
        from torchrl_options.analysis.video import write_video

        option = re.sub(r"[^\w-]+", "-", str(settings.option))
        name = "video" if settings.option is None else f"video-option{option}"
        path = run_dir / f"{name}{'-uniform' * settings.uniform}{run.suffix}.mp4"
        with (
            run.env(1, detailed=True, render=True) as env,
            evaluation.acting(settings.greedy),
            evaluation.drawing(run.agent, settings.uniform),
            files.replacing(path) as written,
        ):
            write_video(written, watching.film(run.agent, env, settings.option, VIDEO_STEPS))
        print(f"Video: {path}")
    with run.env(1) as sample:
        count = envs_to_evaluate(sample, config.num_envs, settings.episodes)
    with run.env(count) as env:
        result = evaluation.evaluate(
            run.agent,
            env,
            settings.episodes,
            option=settings.option,
            uniform=settings.uniform,
            greedy=settings.greedy,
        )
    print(describe(result))
    return 0


def report(arguments: Sequence[str], trust: bool) -> int:
    places = [word for word in arguments if "=" not in word or Path(word).expanduser().exists()]
    settings = read_settings(ReportSettings, [word for word in arguments if word not in places])
    if not places:
        raise UsageError("Name the folder of a run to report on.")
    for place in places:
        run_dir, checkpoint = retention.run_and_checkpoint(place, settings.checkpoint)
        check_stored(stored_config(run_dir), trust)
        report_run(run_dir, trust, settings.position, checkpoint)
    return 0


def export(arguments: Sequence[str], trust: bool) -> int:
    from torchrl_options.exporting.formats import check_format, export_agent

    outs, words = take(arguments[1:], "out")
    settings = read_settings(ExportSettings, words)
    if not outs:
        raise UsageError("Name the file to write, as in out=agent.onnx or out=agent.pt2.")
    paths = [check_format(out) for out in outs]
    agent = loading.load_agent(arguments[0], checkpoint=settings.checkpoint, trust=trust)
    for path in paths:
        interface = export_agent(agent, path, greedy=settings.greedy, noise=settings.noise)
        print(f"{interface}\nExported: {path}")
    return 0


def report_run(
    run_dir: Path, trust: bool, position: Sequence[str] | None = None, checkpoint: str | None = None
) -> None:
    """Write the report of a run whose config the user has given or allowed, and print where."""
    # Matplotlib and scikit-learn take seconds to import, which training should not wait for.
    from torchrl_options.runs.report import write_run_report

    page = write_run_report(run_dir, stored_config(run_dir), trust, position, checkpoint)
    print(f"Report: {page}")


def describe(result: dict) -> str:
    """An evaluation in one sentence."""
    text = f"Return {result['eval_return']:.6g} over {len(result['eval_returns'])} episodes"
    if interval := result["eval_interval"]:
        text += f" (95% interval {interval[0]:.4g} to {interval[1]:.4g})"
    text += f"; {result['eval_length']:.1f} steps per episode"
    if "success_rate" in result:
        text += f"; success rate {result['success_rate']:.0%}"
    if len(result["option_use"]) > 1:
        use = _describe_use(result["option_use"], result.get("option_names"))
        text += f"; option use {use}; Hellinger distance {result['hellinger']:.2f}"
    return text + "."


def _describe_use(shares: Sequence[float], names: Sequence[str] | None) -> str:
    names = names or list(map(str, range(len(shares))))
    if len(shares) <= LISTED_OPTIONS and not all(map(str.isdigit, names)):
        return ", ".join(f"{name} {share:.0%}" for name, share in zip(names, shares, strict=True))
    if len(shares) <= LISTED_OPTIONS:
        return " ".join(f"{share:.0%}" for share in shares)
    used = sorted((k for k, share in enumerate(shares) if share), key=lambda k: -shares[k])
    most = ", ".join(f"{shares[k]:.0%} by option {names[k]}" for k in used[:3])
    return f"{most}, with {len(used)} of {len(shares)} in use"
