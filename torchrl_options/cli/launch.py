"""Hands a sweep's runs to Hydra's sweeper and launcher plugins."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from uuid import uuid4

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from torchrl_options.cli.sweep_stop import SweepStop
from torchrl_options.cores import usable_cores
from torchrl_options.errors import UsageError, install_hint
from torchrl_options.runs.config import set_dotted

_CONFIG_NAME = "torchrl_options_sweep"
_PLUGINS = {
    "hydra/launcher": f" joblib and submitit_slurm are plugins. {install_hint('sweeps')}",
    "hydra/sweeper": f" The sweeper optuna is a plugin. {install_hint('optuna')}",
}


def is_hydra_override(argument: str) -> bool:
    """Whether it configures Hydra itself, as ``hydra/launcher=joblib`` does."""
    return argument.lstrip("+~").startswith(("hydra/", "hydra."))


class Launcher:
    """Hydra, as these ``overrides`` of it configure it.

    Attributes:
        settings: its own section of the config.
        searches: whether its sweeper is Optuna.
    """

    def __init__(self, overrides: Sequence[str]) -> None:
        self.overrides = list(overrides)
        _store({}, Path())
        try:
            with hydra.initialize(version_base="1.3"):
                composed = hydra.compose(_CONFIG_NAME, self.overrides, return_hydra_config=True)
        except HydraException as error:
            reason = str(error.__cause__ or error).splitlines()[0]
            hints = "".join(hint for group, hint in _PLUGINS.items() if group in reason)
            raise UsageError(f"{reason}.{hints}") from error
        self.settings = composed.hydra
        self._name, sweeper = (self.settings.runtime.choices[group] for group in _PLUGINS)
        self.searches = sweeper == "optuna"
        if sweeper not in ("basic", "optuna"):
            raise UsageError(f"hydra/sweeper={sweeper} is not supported. Use optuna.")
        if self.settings.sweeper.params:
            raise UsageError(
                "Give the settings to sweep as arguments, not in hydra.sweeper.params."
            )

    def set_default(self, key: str, value: Any) -> None:
        """Set one of Hydra's settings, unless the user has."""
        if not any(word.lstrip("+").startswith(f"{key}=") for word in self.overrides):
            self.overrides.append(f"{key}={value}")
            OmegaConf.update(self.settings, key.removeprefix("hydra."), value)

    def launch(
        self,
        run: Callable[[dict[str, Any], int], Any],
        sweeps: Mapping[str, str],
        folder: Path,
        at_once: int,
    ) -> bool:
        """Call ``run`` wherever the launcher runs jobs, and wait for them all.

        Args:
            run: takes the values that the sweeper has chosen, and the job's number. It raises
                ``KeyboardInterrupt`` after a signal.
            sweeps: by dotted name, what to choose from, in Hydra's grammar.
            folder: where Hydra's own files go.
            at_once: the most jobs that the sweeper hands over together.

        Returns:
            Whether a signal has stopped the sweep.
        """
        _store(sweeps, folder)
        folder.mkdir(parents=True, exist_ok=True)
        stop, keys = SweepStop(folder.resolve() / f".stop-{uuid4().hex}"), list(sweeps)
        local = self._name in ("basic", "joblib")  # a cluster's jobs outlive this command

        def job(node: DictConfig) -> Any:
            if stop.requested:
                return None
            chosen = {key: _plain(OmegaConf.select(node, key)) for key in keys}
            try:
                with stop.working() if local else nullcontext():
                    return run(chosen, HydraConfig.get().job.num)
            except KeyboardInterrupt:
                if local:
                    stop.request()
                return None

        words = [*(f"{key}={text}" for key, text in sweeps.items()), *self.overrides]
        if self._name == "joblib":  # a worker that never gets a job would die of a signal
            wanted = self.settings.launcher.n_jobs
            wanted += usable_cores() + 1 if wanted < 0 else 0
            words.append(f"hydra.launcher.n_jobs={max(min(wanted, at_once), 1)}")
        try:
            with hydra.initialize(version_base="1.3"), stop.waiting() if local else nullcontext():
                # hydra.main reads only the command line, and fails on Python 3.14.
                instance: Any = GlobalHydra.instance().hydra
                instance.multirun(_CONFIG_NAME, job, words)
            return stop.requested
        except Exception:
            if not stop.requested:  # else workers that were still starting have died of the signal
                raise
            return True
        finally:
            stop.marker.unlink(missing_ok=True)


def _store(sweeps: Mapping[str, str], folder: Path) -> None:
    quiet = [{f"override hydra/{group}_logging": "disabled"} for group in ("hydra", "job")]
    sweep = {"dir": str(folder.resolve()).replace("${", r"\${"), "subdir": "."}
    node = {"defaults": ["_self_", *quiet], "hydra": {"sweep": sweep, "output_subdir": None}}
    for key in sweeps:
        set_dotted(node, key, None)
    ConfigStore.instance().store(_CONFIG_NAME, node)


def _plain(value: Any) -> Any:
    return OmegaConf.to_container(value) if OmegaConf.is_config(value) else value
