"""Everything that a run in progress writes to its folder. Only the first rank has these."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from torchrl_options import files
from torchrl_options.errors import UsageError
from torchrl_options.runs import checkpoints, earlier, folder, loggers, retention
from torchrl_options.runs.config import Config
from torchrl_options.runs.metrics_log import METRICS_FILE, MetricsLog
from torchrl_options.runs.metrics_rows import Row, read_rows

EVALUATION_METRICS = ("eval_return", "return_gap", "eval_success_rate")


class Records:
    """Reads what a resumed run left. Before :meth:`begin`, it only locks and tidies the folder."""

    def __init__(self, config: Config, run_dir: Path, resume: bool, cleanup: ExitStack) -> None:
        self._config, self._run_dir, self._resume, self._cleanup = config, run_dir, resume, cleanup
        self._rows: list[Row] = []
        self._summary = None
        loggers.check_logger(config.logger, run_dir)
        if not resume:
            folder.check_unused(run_dir)
        else:
            cleanup.enter_context(folder.claim(run_dir, resume=True))
            self._summary = folder.read_summary(run_dir)
            if (run_dir / METRICS_FILE).exists():
                self._rows = read_rows(run_dir / METRICS_FILE, rewriting=True)
        self._scores = retention.Scores(run_dir)

    def newest_checkpoint(self) -> dict[str, Any] | None:
        """The states to go on from. A run that was killed before its first starts again."""
        if retention.list_checkpoints(self._run_dir) or self._summary:
            return checkpoints.read_checkpoint(self._run_dir, tidy=True)
        return None

    def has_evaluation(self, frames: int) -> bool:
        """Whether the run had logged one at ``frames`` before it resumed."""
        return any(row[:2] == (frames, "eval_return") for row in self._rows)

    def begin(self, frames: int, backend: str, device: str, ranks: int) -> None:
        """Put the folder as it was at ``frames``, and keep any finished result."""
        config, run_dir = self._config, self._run_dir
        if not self._resume:
            self._cleanup.enter_context(folder.claim(run_dir, resume=False))
        if self._summary is not None:
            earlier.keep_result(run_dir, int(self._summary["frames"]))
        earlier.set_views_aside(run_dir, frames)
        run_id = folder.write_config(run_dir, config, backend, device, ranks)
        redone = EVALUATION_METRICS if frames >= config.total_frames else ()
        kept = [row for row in self._rows if frames and row.frames <= frames]
        self._log = MetricsLog(run_dir, (r for r in kept if r[0] < frames or r[1] not in redone))
        self._logger = loggers.open_logger(config, run_dir, run_id)
        if self._logger is not None:
            self._cleanup.enter_context(closing(self._logger))

    def log(self, frames: int, metrics: Mapping[str, Any]) -> None:
        """Add numbers to ``metrics.csv`` and to any other logger."""
        scalars = self._log.write(frames, metrics)
        if self._logger is not None:
            self._logger.log_metrics(scalars, step=frames)

    def is_among_best(self, evaluation: float) -> bool:
        """Whether the agent of this evaluation deserves a checkpoint."""
        return self._scores.would_keep(evaluation, self._config)

    def save(
        self, frames: int, returns: Mapping[str, Any], states: Mapping[str, Any] | None
    ) -> None:
        """Store the ``returns`` at ``frames``, and the ``states`` unless those are None."""
        self._log.sync()
        self._scores.record(frames, returns, self._config)
        if states is not None:
            checkpoints.save_checkpoint(self._run_dir, frames, states)
        self._scores.prune(self._config)

    def finish(self, summary: Mapping[str, Any]) -> None:
        """Write the summary, which marks the run as finished."""
        earlier.set_views_aside(self._run_dir, summary["frames"])
        files.write_json(self._run_dir / folder.SUMMARY_FILE, summary)


def finished_summary(config: Config, run_dir: Path) -> dict[str, Any] | None:
    """The summary of the run in ``run_dir``, if that has finished with ``total_frames``."""
    summary = folder.read_summary(run_dir)
    if summary is None or summary["frames"] < config.total_frames:
        return None
    check_not_past(config, summary["frames"], folder.stored_rollout(run_dir))
    return summary


def check_not_past(config: Config, frames: int, rollout: int) -> None:
    """Raise if a run has more ``frames`` than rounding up to a ``rollout`` explains."""
    if frames >= config.total_frames + rollout:
        raise UsageError(
            f"{config.run_dir} already has {frames:,} frames. total_frames counts from the start "
            "of the run, so give a larger one."
        )
