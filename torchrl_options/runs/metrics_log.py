"""Writes metrics to ``metrics.csv`` and, if asked, to one of TorchRL's loggers."""

import csv
import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torchrl.record.loggers import get_logger

from torchrl_options.errors import UsageError, install_hint

METRICS_FILE = "metrics.csv"


def check_logger(name: str) -> None:
    """Raise unless the logger's package is installed."""
    if find_spec(name) is None:
        raise UsageError(f"logger={name} needs another package. {install_hint(name)}")


class MetricsLog:
    """One row per frame count and metric. A resumed run keeps the first ``keep`` bytes."""

    def __init__(self, run_dir: Path, logger: str, keep: int = 0) -> None:
        self._file = (run_dir / METRICS_FILE).open("a", newline="", encoding="utf-8")
        keep = self._file.truncate(min(keep, self.size()))
        self._writer = csv.writer(self._file, lineterminator="\n")
        if keep == 0:
            self._writer.writerow(["frames", "metric", "value"])
        self._logger = None if logger == "csv" else get_logger(logger, str(run_dir), run_dir.name)

    def write(self, frames: int, metrics: Mapping[str, Any]) -> None:
        """Log numbers, and lists of them as ``name/0``, ``name/1``, ... None is skipped."""
        scalars: dict[str, float] = {}
        for name, value in metrics.items():
            if isinstance(value, list):
                scalars |= {f"{name}/{index}": item for index, item in enumerate(value)}
            elif value is not None:
                scalars[name] = value
        self._writer.writerows((frames, name, f"{value:.6g}") for name, value in scalars.items())
        self._file.flush()
        if self._logger is not None:
            self._logger.log_metrics(scalars, step=frames)

    def size(self) -> int:
        """The bytes written so far, which are then safely on disk."""
        self._file.flush()
        os.fsync(self._file.fileno())
        return self._file.seek(0, 2)

    def close(self) -> None:
        self._file.close()
        if self._logger is not None:
            self._logger.close()


def read_metrics(run_dir: str | Path) -> dict[str, dict[int, float]]:
    """A run's metrics, by name and then by frame count."""
    metrics: dict[str, dict[int, float]] = {}
    with (Path(run_dir) / METRICS_FILE).open(newline="", encoding="utf-8-sig") as file:
        # A running or killed run may have left half a line.
        for row in csv.DictReader(line for line in file if line.endswith("\n")):
            metrics.setdefault(row["metric"], {})[int(row["frames"])] = float(row["value"])
    return metrics
