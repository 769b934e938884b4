"""Reads what a comparison needs of a stored run."""

import math
import re
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from torchrl_options.analysis.curves import Curve
from torchrl_options.analysis.groups import RunResult
from torchrl_options.analysis.scores import final_score
from torchrl_options.errors import UsageError
from torchrl_options.runs import folder, retention
from torchrl_options.runs.compose import stored_config
from torchrl_options.runs.config import BOOKKEEPING, Config, change_sources, flatten
from torchrl_options.runs.metrics_log import read_metrics
from torchrl_options.runs.records import EVALUATION_METRICS


def read_result(run_dir: Path, metric: str, checkpoint: str | None = None) -> RunResult:
    """A run, scored by ``metric`` at its end, at its ``best`` checkpoint or at a frame count."""
    config, summary = stored_config(run_dir), folder.read_summary(run_dir)
    try:
        metrics = read_metrics(run_dir)
    except (UsageError, OSError) as error:
        warnings.warn(f"Left out the curves of {run_dir}. {error}", stacklevel=2)
        metrics = {}
    if checkpoint is None:
        score = final_score(metric, summary, metrics) if summary else None
    elif checkpoint == "best":
        score = _at_best(run_dir, config, metric, metrics)
    else:
        score = _logged_at(retention.frame_count(checkpoint) or 0, config, metric, metrics)
    if score is not None and not math.isfinite(score):
        warnings.warn(f"Left out the score of {run_dir}, whose {metric} is {score}.", stacklevel=2)
        score = None
    ignored = {"algo", "env", "seed", *BOOKKEEPING}
    settings = {k: v for k, v in flatten(config.to_plain()).items() if k not in ignored}
    # Each seed may start from its own seed's run.
    settings = change_sources(settings, partial(re.sub, rf"(seed\W?){config.seed}\b", r"\1*"))
    given = folder.read_given(run_dir)
    return RunResult(config.algo, config.env, config.seed, settings, metrics, summary, score, given)


def _at_best(
    run_dir: Path, config: Config, metric: str, metrics: Mapping[str, Curve]
) -> float | None:
    scores = retention.Scores(run_dir)
    if not (ranking := scores.ranking()):
        return None
    frames = retention.frames_of(ranking[0])
    return scores.returns[frames].get(metric, _logged_at(frames, config, metric, metrics))


def _logged_at(
    frames: int, config: Config, metric: str, metrics: Mapping[str, Curve]
) -> float | None:
    """The value at the rollout that reached ``frames``; of training, up to one log older."""
    slack = 0 if metric in EVALUATION_METRICS else config.log_every - 1
    curve = metrics.get(metric, {})
    near = [at for at in curve if frames - slack <= at < frames + config.frames_per_batch]
    return curve[max(near)] if near else None
