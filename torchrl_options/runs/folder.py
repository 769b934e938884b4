"""The folder in which a run keeps its config, metrics, checkpoints and summary."""

import json
import os
import platform
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from torchrl_options.errors import UsageError
from torchrl_options.runs.config import Config
from torchrl_options.runs.metrics_log import METRICS_FILE
from torchrl_options.runs.migrations import FORMAT_VERSION, config_from_2

CONFIG_FILE, SUMMARY_FILE, _LOCK_FILE = "config.json", "summary.json", ".lock"
_PACKAGES = (
    *("torchrl-options", "torch", "torchrl", "tensordict", "numpy"),
    *("gymnasium", "mujoco", "ale-py", "envpool", "hydra-core"),
)


def run_dir_of(config: Config) -> Path:
    """The config's ``run_dir``, or else a new folder under ``runs`` named after the run."""
    if config.run_dir:
        return Path(config.run_dir)
    name = re.sub(r"[^\w.]+", "-", f"{Path(config.algo).name}-{config.env}-seed{config.seed}")
    return Path("runs", f"{name.strip('-')}-{datetime.now():%Y%m%d-%H%M%S}")


def check_unused(run_dir: Path) -> None:
    """Raise if starting a run in ``run_dir`` could overwrite anything."""
    leftovers = (_LOCK_FILE, "config.partial")  # of a run that was killed as it began
    if run_dir.is_file() or any(path.name not in leftovers for path in run_dir.glob("*")):
        raise UsageError(
            f"{run_dir} is already in use. Choose another run_dir, or continue the run in it "
            f"with resume={run_dir}."
        )


@contextmanager
def claim(run_dir: Path, *, resume: bool) -> Iterator[None]:
    """Create ``run_dir`` and keep other processes out of it."""
    run_dir.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(run_dir / _LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise UsageError(f"Another process is training in {run_dir}. Stop it first.") from None
    with lock:
        if not resume:
            check_unused(run_dir)
        yield


def write_config(run_dir: Path, config: Config, backend: str, device: str, ranks: int) -> None:
    """Record the resolved config, and the simulator, device and packages that it runs on."""
    installed = {d.name.replace("_", "-").lower(): d.version for d in distributions()}
    versions = {name: installed[name] for name in _PACKAGES if name in installed}
    record = {
        "format": FORMAT_VERSION,
        "config": config.to_plain(),
        "backend": backend,
        "device": device,
        "ranks": ranks,
        "versions": {"python": platform.python_version(), **versions},
    }
    write_json(run_dir / CONFIG_FILE, record)


def read_config(run_dir: Path) -> dict[str, Any]:
    """The stored config of a run, as plain data."""
    try:
        record = json.loads((run_dir / CONFIG_FILE).read_bytes())
        return record["config"] if "format" in record else config_from_2(record["config"])
    except (FileNotFoundError, NotADirectoryError):
        inner = sorted(run_dir.glob(f"*/{CONFIG_FILE}"))
        hint = f" Name one of the runs in it, such as {inner[0].parent}." if inner else ""
        raise UsageError(f"{run_dir} is not a run folder: it has no {CONFIG_FILE}.{hint}") from None
    except (ValueError, KeyError) as error:
        raise UsageError(f"{run_dir / CONFIG_FILE} is not a run's config: {error!r}") from error


def read_summary(run_dir: Path) -> dict[str, Any] | None:
    """A run's summary; None if it has not finished."""
    path = run_dir / SUMMARY_FILE
    return json.loads(path.read_bytes()) if path.exists() else None


def find_runs(folders: Iterable[Path]) -> list[Path]:
    """Every run in or below ``folders``, once."""
    runs: list[Path] = []
    for folder in folders:
        found = [path.parent for path in sorted(folder.rglob(METRICS_FILE))]
        found = [path.resolve() for path in found if (path / CONFIG_FILE).exists()]
        if not found:
            raise UsageError(f"There is no run in {folder}. Give folders that train wrote to.")
        runs += found
    return list(dict.fromkeys(runs))


def write_json(path: Path, data: Mapping[str, Any]) -> None:
    """Replace ``path`` in one step, so that a reader never meets half a file."""
    partial = path.with_suffix(".partial")
    with partial.open("w", encoding="utf-8") as file:
        print(json.dumps(data, indent=2), file=file, flush=True)
        os.fsync(file.fileno())
    partial.replace(path)
