"""Opens the TorchRL logger that gets a run's metrics beside ``metrics.csv``."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torchrl.record.loggers import Logger, TensorboardLogger, WandbLogger

from torchrl_options.errors import UsageError, install_hint
from torchrl_options.files import not_a_link
from torchrl_options.runs.config import Config, change_sources

# Left to itself, W&B uploads the command, the console, the host, the repository and the packages.
_PRIVATE = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "host": "",
    "save_code": False,
    "symlink": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}
_PATH = re.compile(r"([/\\~.]|[A-Za-z]:[/\\]).*|.*[/\\].*\.[A-Za-z]\w*", re.DOTALL)


def check_logger(name: str, run_dir: Path) -> None:
    """Raise unless the logger's package is installed, and its folder is the run's own."""
    if find_spec(name) is None:
        raise UsageError(f"logger={name} needs another package. {install_hint(name)}")
    if name != "csv":
        not_a_link(run_dir / ("wandb" if name == "wandb" else run_dir.resolve().name))


def open_logger(config: Config, run_dir: Path, run_id: str) -> Logger | None:
    """The config's ``logger``, or None for ``csv``. W&B continues its run of this ``run_id``."""
    name = run_dir.resolve().name
    if config.logger == "tensorboard":
        return TensorboardLogger(name, str(run_dir))
    if config.logger == "wandb":
        settings = change_sources(config.to_plain(), lambda path: Path(path).name)
        settings["run_dir"] = name
        shared = {"config": _without_folders(settings), "allow_val_change": True}
        return WandbLogger(
            name, log_dir=run_dir, id=run_id, log_env_packages=False, settings=_PRIVATE, **shared
        )
    return None


def _without_folders(value: Any) -> Any:
    """Settings in which each path is cut to its last part."""
    if isinstance(value, dict):
        return {name: _without_folders(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_folders, value))
    return Path(value).name if isinstance(value, str) and _PATH.fullmatch(value) else value
