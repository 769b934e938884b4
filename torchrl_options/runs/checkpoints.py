"""Versioned checkpoints on ``torchrl.checkpoint``: tensors and JSON, no pickles."""

import errno
import os
import re
import shutil
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

from torchrl.checkpoint import Checkpoint, CheckpointRotation

from torchrl_options.errors import UsageError
from torchrl_options.runs import folder as run_folder
from torchrl_options.runs import migrations
from torchrl_options.runs.migrations import FORMAT_VERSION

_VERSION_KEY = "torchrl_options_format"
_OWN_NAME = re.compile(r"checkpoint-\d{12}(\.torchrl)?")
_DATA_FILE = re.compile(r"(manifest|value|state|meta)\.json|tensor_\d+\.memmap")
_FAULTS_OF_THE_MACHINE = (
    *(errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE),
    *(errno.ENOMEM, errno.EACCES, errno.ESTALE),
)
_OVERHEAD_BYTES = 2**21  # of the JSON, and of many small files


@dataclass
class _State:
    """Plain data, in the form of the objects that ``Checkpoint`` takes."""

    state: Any

    def state_dict(self) -> Any:
        return self.state

    def load_state_dict(self, state: Any) -> None:
        self.state = state


def save_checkpoint(run_dir: Path, frames: int, states: Mapping[str, Any]) -> None:
    """Write the ``states`` as one zip file, then drop all but the newest two."""
    folder = _folder(run_dir)
    folder.mkdir(exist_ok=True)
    rotation = CheckpointRotation(folder, keep_last=2)
    _sync(
        rotation.save(
            _checkpoint(states, folder), step=frames, metadata={_VERSION_KEY: FORMAT_VERSION}
        )
    )


def save_file(path: Path, states: Mapping[str, Any]) -> Path:
    """Write the ``states`` as one zip file at ``path``, replacing any other in one step."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file, such as {path / 'agent.torchrl'}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=".saving-") as staging:
        written = Path(staging, "agent.torchrl")
        _checkpoint(states, path.parent).save(written, metadata={_VERSION_KEY: FORMAT_VERSION})
        _sync(written)
        return written.replace(path)


def read_any(path: Path) -> dict[str, Any]:
    """The states in a run's newest checkpoint, a given one, or a file of :func:`save_file`."""
    if not path.exists():
        raise UsageError(f"There is no {path}. Give a run's folder, a checkpoint or a saved agent.")
    if path.is_dir() and not (path / "manifest.json").exists():
        return read_checkpoint(path)
    try:
        return _read(path, path.parent.parent)
    except (UsageError, MemoryError, PermissionError):
        raise
    except Exception as error:  # damage shows in as many ways as there are file formats
        reason = f"{type(error).__name__}: {error}"
        raise UsageError(
            f"{path} is not a checkpoint or a saved agent, or is damaged ({reason})."
        ) from error


def list_checkpoints(run_dir: Path) -> list[Path]:
    """The run's checkpoints, newest first, whether sound or not."""
    paths = _folder(run_dir).glob("checkpoint-*")  # with any copies that the user keeps there
    return sorted((path for path in paths if _OWN_NAME.fullmatch(path.name)), reverse=True)


def read_checkpoint(run_dir: Path, *, tidy: bool = False) -> dict[str, Any]:
    """The states of the run's newest sound checkpoint, in the current format.

    Args:
        tidy: set damaged ones aside and delete half-written ones. Only the run's owner may.
    """
    damaged: dict[Path, str] = {}
    for path in list_checkpoints(run_dir):
        try:
            states = _read(path, run_dir)
        except (UsageError, MemoryError):
            raise
        except Exception as error:  # damage shows in as many ways as there are file formats
            if getattr(error, "errno", None) in _FAULTS_OF_THE_MACHINE:
                raise
            damaged[path] = f"{path} is damaged ({type(error).__name__}: {error})."
            continue
        for report in damaged.values():
            warnings.warn(f"{report} Using {path.name} instead.", stacklevel=2)
        if tidy:
            _tidy(_folder(run_dir), list(damaged))
        return states
    if damaged:
        raise UsageError(f"{' '.join(damaged.values())} Restore one from a copy of the run.")
    raise UsageError(f"{run_dir} has no checkpoint. Give the run_dir of a run that saved one.")


def _checkpoint(states: Mapping[str, Any], folder: Path) -> Checkpoint:
    # Tensors are staged through memory maps, which on a full disk would kill the process.
    needed = 2 * _size(states) + _OVERHEAD_BYTES
    if shutil.disk_usage(folder).free < needed:
        raise OSError(errno.ENOSPC, f"A checkpoint needs {needed / 1e6:.0f} MB of free disk space")
    return Checkpoint(format="archive", **{name: _State(state) for name, state in states.items()})


def _size(state: Any) -> int:
    if isinstance(state, Mapping | list | tuple):
        return sum(map(_size, state.values() if isinstance(state, Mapping) else state))
    return getattr(state, "nbytes", 0)


def _sync(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _read(path: Path, run_dir: Path) -> dict[str, Any]:
    manifest = Checkpoint.manifest(path)
    version = manifest["metadata"][_VERSION_KEY]
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade torchrl_options."
        )
    if foreign := [name for name in _file_names(path) if not _DATA_FILE.fullmatch(name)]:
        raise ValueError(f"it holds {foreign[0]}, which is neither a tensor nor JSON")
    with warnings.catch_warnings():
        # TensorDict warns before it unpickles anything, and so is stopped there.
        warnings.filterwarnings("error", ".*pickle")
        states = {
            name: Checkpoint.read_component(path, name, map_location="cpu")
            for name in manifest["components"]
        }
    if version == 1:
        states = migrations.checkpoint_from_1(states, run_folder.read_config(run_dir))
    return migrations.checkpoint_from_2(states) if version <= 2 else states


def _file_names(path: Path) -> list[str]:
    if path.is_dir():
        files = [file for file in path.rglob("*") if file.is_symlink() or not file.is_dir()]
        return [file.name for file in files if not file.name.startswith(".")]
    with ZipFile(path) as archive:
        return [Path(name).name for name in archive.namelist()]


def _tidy(folder: Path, damaged: list[Path]) -> None:
    for path in damaged:  # left in place, it would count as one of the two that are kept
        path.replace(path.with_name(f"damaged-{path.name}"))
    for path in folder.glob(".checkpoint-*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _folder(run_dir: Path) -> Path:
    return run_dir / "checkpoints"
