"""Hands a sweep's runs to one of Hydra's launcher plugins."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from unittest.mock import patch

import hydra
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import DictConfig

from torchrl_options.errors import UsageError, install_hint

_CONFIG_NAME = "torchrl_options_sweep"


def is_hydra_override(argument: str) -> bool:
    """Whether it configures Hydra itself, as ``hydra/launcher=joblib`` does."""
    return argument.lstrip("+~").startswith(("hydra/", "hydra."))


def launch(run: Callable[[int], int], count: int, folder: Path, overrides: Sequence[str]) -> None:
    """Call ``run(0)`` to ``run(count - 1)`` wherever the launcher runs jobs, and wait for them."""
    quiet = [{f"override hydra/{group}_logging": "disabled"} for group in ("hydra", "job")]
    sweep = {"dir": str(folder.resolve()).replace("${", r"\${"), "subdir": "."}
    settings = {"sweep": sweep, "output_subdir": None}
    ConfigStore.instance().store(
        _CONFIG_NAME, {"defaults": ["_self_", *quiet], "hydra": settings, "job": 0}
    )
    try:
        with hydra.initialize(version_base="1.3"):
            hydra.compose(_CONFIG_NAME, list(overrides), return_hydra_config=True)
    except HydraException as error:
        reason = str(error.__cause__ or error).splitlines()[0]
        plugins = f" The launchers joblib and submitit_slurm are plugins. {install_hint('sweeps')}"
        raise UsageError(f"{reason}.{plugins * ('hydra/launcher' in reason)}") from error

    @hydra.main(config_name=_CONFIG_NAME, version_base="1.3")
    def job(node: DictConfig) -> int:
        return run(node.job)

    # Hydra's entry point takes its arguments only from the command line.
    with patch.object(sys, "argv", [sys.argv[0], "-m", f"job=range({count})", *overrides]):
        job()
