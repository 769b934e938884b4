"""Writes a run's ``metrics.csv``, and reads it by metric."""

import csv
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from torchrl_options.files import inert, replacing
from torchrl_options.runs.metrics_rows import Row, read_rows

METRICS_FILE = "metrics.csv"


class MetricsLog:
    """One row per frame count and metric. The file starts afresh with the ``earlier`` rows."""

    def __init__(self, run_dir: Path, earlier: Iterable[Row] = ()) -> None:
        self._path, self._rows = run_dir / METRICS_FILE, list(earlier)
        self._stamp: tuple[int, int] | None = None
        self._rewrite()

    def write(self, frames: int, metrics: Mapping[str, Any]) -> dict[str, float]:
        """Log numbers, and lists of them as ``name/0``, ``name/1``, ... None is skipped.

        Returns:
            The numbers by the names that they were logged under.
        """
        scalars: dict[str, float] = {}
        for name, value in metrics.items():
            if isinstance(value, list):
                scalars |= {f"{name}/{index}": float(item) for index, item in enumerate(value)}
            elif value is not None:
                scalars[name] = float(value)
        if self._stamp != self._present_stamp():  # another program has saved it meanwhile
            self._rewrite()
        rows = [Row(frames, name, value) for name, value in scalars.items()]
        self._rows += rows
        _append(self._path, rows)
        self._stamp = self._present_stamp()
        return scalars

    def sync(self) -> None:
        """Wait until the rows so far are safely on disk."""
        with self._path.open("ab") as file:
            os.fsync(file.fileno())

    def _rewrite(self) -> None:
        with replacing(self._path) as written:
            written.write_bytes(",".join(Row._fields).encode() + b"\n")
            _append(written, self._rows)
        self._stamp = self._present_stamp()

    def _present_stamp(self) -> tuple[int, int] | None:
        if not self._path.exists():
            return None
        status = self._path.stat()
        return status.st_ino, status.st_size


def read_metrics(run_dir: str | Path) -> dict[str, dict[int, float]]:
    """A run's metrics. Its ``metrics.csv`` may have been saved again by a spreadsheet.

    Args:
        run_dir: the run's folder.

    Returns:
        Each value by its metric's name and then by frame count, in order of frames.
    """
    metrics: dict[str, dict[int, float]] = {}
    for frames, name, value in read_rows(Path(run_dir).expanduser() / METRICS_FILE):
        metrics.setdefault(name, {})[frames] = value
    return metrics


def _append(path: Path, rows: Iterable[Row]) -> None:
    with path.open("a", newline="", encoding="utf-8") as file:
        cells = ((frames, inert(name), f"{value:.6g}") for frames, name, value in rows)
        csv.writer(file, lineterminator="\n").writerows(cells)
