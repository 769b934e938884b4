"""Versioned checkpoints on ``torchrl.checkpoint``: tensors and JSON, no pickles."""

import errno
import json
import re
import shutil
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from torchrl.checkpoint import Checkpoint

from torchrl_options import files
from torchrl_options.errors import UsageError
from torchrl_options.runs import folder as run_folder
from torchrl_options.runs import migrations
from torchrl_options.runs.migrations import FORMAT_VERSION
from torchrl_options.runs.retention import checkpoint_path, choose_checkpoint, list_checkpoints

_VERSION_KEY = "torchrl_options_format"
_DATA_FILE = re.compile(r"(manifest|value|state|meta)\.json|tensor_\d+\.memmap")
_META_ENTRY = re.compile(r"tensor_\d+|shape|device|_type|_class|_format_version")
_PLAIN_CLASS = "tensordict:TensorDict"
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
    """Write the ``states`` as the run's checkpoint at ``frames``."""
    save_file(checkpoint_path(run_dir, frames), states)


def save_file(path: Path, states: Mapping[str, Any]) -> Path:
    """Write the ``states`` as one zip file at ``path``, replacing any other in one step."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file, such as {path / 'agent.torchrl'}.")
    with files.replacing(path) as written:
        _checkpoint(states, path.parent).save(written, metadata={_VERSION_KEY: FORMAT_VERSION})
    return path


def read_any(path: Path, checkpoint: str | int | Path | None = None) -> dict[str, Any]:
    """The states in a run's checkpoint, or in a file of :func:`save_file`.

    Args:
        path: a run's folder, or the file itself.
        checkpoint: which of a run's: ``best``, a frame count or a file. By default the newest.
    """
    if not path.exists():
        raise UsageError(f"There is no {path}. Give a run's folder, a checkpoint or a saved agent.")
    if checkpoint is not None:
        path = choose_checkpoint(path, checkpoint)
    if path.is_dir() and not (path / "manifest.json").exists():
        return read_checkpoint(path)
    try:
        return _read(path, path.parent.parent)
    except (UsageError, MemoryError, PermissionError):
        raise
    except Exception as error:  # damage shows in as many ways as there are file formats
        if getattr(error, "errno", None) in _FAULTS_OF_THE_MACHINE:
            raise
        reason = f"{type(error).__name__}: {error}"
        raise UsageError(
            f"{path} is not a checkpoint or a saved agent, or is damaged ({reason})."
        ) from error


def read_checkpoint(run_dir: Path, *, tidy: bool = False) -> dict[str, Any]:
    """The states of the run's newest sound checkpoint, in the current format.

    Args:
        tidy: set damaged ones aside. Only the run's owner may.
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
        for each in damaged if tidy else ():  # left in place, it would count among those kept
            each.replace(each.with_name(f"damaged-{each.name}"))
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


def _read(path: Path, run_dir: Path) -> dict[str, Any]:
    manifest = Checkpoint.manifest(path)
    version = manifest["metadata"][_VERSION_KEY]
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade torchrl_options."
        )
    if foreign := next(_foreign_parts(path), None):
        raise ValueError(f"it holds {foreign}, which is neither a tensor nor JSON")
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


def _foreign_parts(path: Path) -> Iterator[str]:
    """Whatever could run code, or lead TensorDict to map a file outside for writing."""
    if path.is_dir():
        for file in path.rglob("*"):
            if file.is_symlink():
                yield f"the link {file.name}"
            elif file.is_file() and not file.name.startswith("."):
                yield from _foreign_in(file.name, file.read_bytes)
        return
    with ZipFile(path) as archive:
        for name in archive.namelist():
            yield from _foreign_in(Path(name).name, partial(archive.read, name))


def _foreign_in(name: str, read: Callable[[], bytes]) -> Iterator[str]:
    if not _DATA_FILE.fullmatch(name):
        yield name
    elif name == "meta.json":
        meta = json.loads(read())
        yield from (f"the entry {key!r}" for key in meta if not _META_ENTRY.fullmatch(key))
        if meta.get("_class", _PLAIN_CLASS) != _PLAIN_CLASS:
            yield f"the class {meta['_class']!r}"
