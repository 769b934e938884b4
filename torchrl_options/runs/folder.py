"""The folder in which a run keeps its config, metrics, checkpoints and summary."""

import os
import platform
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib.metadata import distributions
from numbers import Real
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch
from filelock import FileLock, Timeout

from torchrl_options import files
from torchrl_options.errors import UsageError
from torchrl_options.runs.config import Config
from torchrl_options.runs.metrics_log import METRICS_FILE
from torchrl_options.runs.migrations import FORMAT_VERSION, config_from_2

CONFIG_FILE, SUMMARY_FILE, _LOCK_FILE = "config.json", "summary.json", ".lock"
CHECKPOINTS, EARLIER = "checkpoints", "earlier"
_PACKAGES = (
    *("torchrl-options", "torchrl", "tensordict", "numpy"),
    *("gymnasium", "mujoco", "ale-py", "envpool", "hydra-core"),
)
_SECTIONS = ("task", "agent", "loss", "update", "optimizer")
_SUMMARY_ENTRIES = {
    **dict.fromkeys(
        ["frames", "frames_per_second", "eval_return", "eval_length", "hellinger"], Real
    ),
    **dict.fromkeys(["eval_returns", "option_use"], list),
}
_RESTORE = "Correct it, or restore it from a copy of the run."


def run_dir_of(config: Config) -> Path:
    """The config's ``run_dir``, or else a new folder under ``runs`` named after the run."""
    if config.run_dir:
        return Path(config.run_dir)
    name = re.sub(r"[^\w.]+", "-", f"{Path(config.algo).name}-{config.env}-seed{config.seed}")
    return Path("runs", f"{name.strip('-.')}-{datetime.now():%Y%m%d-%H%M%S}")


def check_unused(run_dir: Path) -> None:
    """Raise if starting a run in ``run_dir`` could overwrite anything."""
    leftovers = (_LOCK_FILE, files.PARTIAL)  # of a run that was killed as it began
    if run_dir.is_file() or any(not path.name.startswith(leftovers) for path in run_dir.glob("*")):
        raise UsageError(
            f"{run_dir} is already in use. Choose another run_dir, or continue the run in it "
            f"with resume={run_dir}."
        )


@contextmanager
def claim(run_dir: Path, *, resume: bool) -> Iterator[None]:
    """Create ``run_dir`` and keep other processes out of it."""
    run_dir.mkdir(parents=True, exist_ok=True)
    for name in (_LOCK_FILE, CHECKPOINTS, EARLIER):
        files.not_a_link(run_dir / name)
    try:
        # The fallback is a marker file, which would outlive a killed run.
        lock = FileLock(run_dir / _LOCK_FILE, fallback_to_soft=False).acquire(blocking=False)
    except Timeout:
        raise UsageError(f"Another process is training in {run_dir}. Stop it first.") from None
    except PermissionError:
        raise
    except OSError as error:
        raise UsageError(
            f"Cannot lock {run_dir} ({error.strerror}), so nothing would keep two runs out of it. "
            "Choose a run_dir on a file system with locks, such as a local disk."
        ) from error
    with lock:
        if not resume:
            check_unused(run_dir)
        for each in (run_dir, run_dir / CHECKPOINTS, run_dir / EARLIER):
            files.remove_partial(each)
        yield


def write_config(run_dir: Path, config: Config, backend: str, device: str, ranks: int) -> str:
    """Record the resolved config, and the simulator, device and packages that it runs on.

    Returns:
        The run's id, which it keeps when it resumes.
    """
    before = _read_record(run_dir) if (run_dir / CONFIG_FILE).exists() else {}
    run_id = str(before.get("id"))
    run_id = run_id if re.fullmatch(r"[0-9a-f]{32}", run_id) else uuid4().hex  # it names a folder
    versions = {
        name: each.version for name in _PACKAGES for each in [*distributions(name=name)][:1]
    } | {"torch": torch.__version__}  # which, unlike its package, also names the build
    record = {
        "format": FORMAT_VERSION,
        "id": run_id,
        "config": config.to_plain(),
        "given": sorted({*(read_given(run_dir) if before else ()), *config.given}),
        "backend": backend,
        "device": device,
        "ranks": ranks,
        "versions": {"python": platform.python_version(), **versions},
    }
    files.write_json(run_dir / CONFIG_FILE, record)
    return run_id


def read_config(run_dir: Path) -> dict[str, Any]:
    """The stored config of a run, as plain data."""
    record, path = _read_record(run_dir), run_dir / CONFIG_FILE
    try:
        if record.get("format", 0) > FORMAT_VERSION:
            raise UsageError(f"{path} has a newer format. Upgrade torchrl_options.")
        config = record["config"] if "format" in record else config_from_2(record["config"])
        return config | {name: dict(config[name]) for name in _SECTIONS}
    except UsageError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"{path} is not a run's config: {reason}. {_RESTORE}") from error


def read_given(run_dir: Path) -> list[str]:
    """The names of the settings that the run's user gave, as opposed to those of presets."""
    given = _read_record(run_dir).get("given")
    return list(map(str, given)) if isinstance(given, list) else []


def stored_rollout(run_dir: Path) -> int:
    """The frames in one of a stored run's rollouts."""
    return Config.from_plain(read_config(run_dir)).frames_per_batch


def read_summary(run_dir: Path) -> dict[str, Any] | None:
    """A run's summary; None if it has not finished."""
    path = run_dir / SUMMARY_FILE
    if not path.exists():
        return None
    advice = f"Delete it, and train resume={run_dir} evaluates the run again."
    summary = files.read_json(path, advice)
    for name, kind in _SUMMARY_ENTRIES.items():
        if not isinstance(summary.get(name), kind):
            raise UsageError(f"{path} is damaged: its {name} is {summary.get(name)!r}. {advice}")
    return dict.fromkeys(["train_return", "eval_interval"]) | summary


def find_runs(folders: Iterable[Path]) -> list[Path]:
    """Every run in or below ``folders``, once, through links too; but not a run's ``earlier``."""
    runs: list[Path] = []
    for top in folders:
        if not (found := list(_runs_below(top.expanduser(), set()))):
            raise UsageError(f"There is no run in {top}. Give folders that train wrote to.")
        runs += found
    return list(dict.fromkeys(runs))


def _runs_below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if not folder.is_dir() or folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    if not os.access(folder, os.R_OK | os.X_OK):
        warnings.warn(f"Left out {folder}, which you may not read.", stacklevel=2)
        return
    inside = {path.name: path for path in sorted(folder.iterdir())}
    if len(inside.keys() & {CONFIG_FILE, METRICS_FILE, SUMMARY_FILE, _LOCK_FILE}) > 1:
        yield folder.resolve()
        inside = {k: v for k, v in inside.items() if k not in (EARLIER, CHECKPOINTS, "wandb")}
    for name, path in inside.items():
        if path.is_symlink() and not path.exists():
            warnings.warn(f"Left out {path}, a link that leads nowhere.", stacklevel=2)
        elif not name.startswith(files.PARTIAL):
            yield from _runs_below(path, seen)


def _read_record(run_dir: Path) -> dict[str, Any]:
    try:
        return files.read_json(run_dir / CONFIG_FILE, _RESTORE)
    except (FileNotFoundError, NotADirectoryError):
        inner = sorted(run_dir.glob(f"*/{CONFIG_FILE}"))
        hint = f" Name one of the runs in it, such as {inner[0].parent}." if inner else ""
        raise UsageError(f"{run_dir} is not a run folder: it has no {CONFIG_FILE}.{hint}") from None
