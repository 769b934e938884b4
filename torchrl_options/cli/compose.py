"""Turns settings into the typed configs of runs."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import quote

from hydra import compose, initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from torchrl_options.cli.idle import refuse_idle_settings
from torchrl_options.cli.main import ALGORITHMS
from torchrl_options.cli.settings import PATHS, read_arguments
from torchrl_options.envs.tasks import Request, find_task
from torchrl_options.errors import UsageError, check_choice
from torchrl_options.training import plugins, run_folder
from torchrl_options.training.config import BOOKKEEPING, Config, flatten

RESUMABLE = ("total_frames", "num_envs", *(name for name in BOOKKEEPING if name != "run_dir"))
Settings = TypeVar("Settings")

ConfigStore.instance().store("torchrl_options_schema", Config)


class Job(NamedTuple):
    """One run to start or to continue."""

    config: Config
    resume: bool
    in_sweep: bool = False

    def continues(self) -> bool:
        """A sweep that is started again goes on with those of its runs that have begun."""
        run_dir = run_folder.run_dir_of(self.config)
        if self.in_sweep and (run_dir / run_folder.CONFIG_FILE).exists():
            ours, stored = (flatten(asdict(each)) for each in (self.config, stored_config(run_dir)))
            return all(ours.get(k) == stored.get(k) for k in ours | stored if k not in BOOKKEEPING)
        return self.resume


def plan_jobs(arguments: Sequence[str], multirun: bool = False, trust: bool = False) -> list[Job]:
    """The runs that these arguments ask for. All are composed and checked before any starts."""
    choices = read_arguments(arguments, Config)
    swept = [key for key, values in choices.items() if len(values) > 1]
    if swept and not multirun:
        raise UsageError(f"{swept[0]} has several values. Add --multirun to run each in turn.")
    jobs: list[Job] = []
    sweep_dir = None
    for values in product(*choices.values()):
        settings = dict(zip(choices, values, strict=True))
        job = _plan_job(settings, trust)
        job.config.check()
        if swept and not job.resume:
            name = ",".join(f"{key}={quote(str(settings[key]), safe='')}" for key in swept)
            sweep_dir = sweep_dir or run_folder.run_dir_of(job.config)
            job = Job(replace(job.config, run_dir=str(sweep_dir / name)), False, in_sweep=True)
            if not job.continues():
                run_folder.check_unused(sweep_dir / name)
        jobs.append(job)
    refuse_idle_settings(arguments, [job.config for job in jobs])
    return jobs


def compose_config(*arguments: str) -> Config:
    """The config of the run that ``torchrl-options train`` would start for these arguments."""
    return plan_jobs(arguments)[0].config


def to_yaml(config: Config) -> str:
    """A config as ``--cfg`` prints it."""
    return OmegaConf.to_yaml(asdict(config))


def stored_config(run_dir: Path, changes: Mapping[str, Any] | None = None) -> Config:
    """The config that a run was trained with, after any ``changes``."""
    stored = run_folder.read_config(run_dir)
    paths = {key: stored.pop(key) for key in PATHS if key in stored}
    if "${" in json.dumps(stored):  # it could read the user's environment variables
        raise UsageError(f"The config in {run_dir} holds an interpolation, which no run writes.")
    with explained():
        node = OmegaConf.merge(OmegaConf.structured(Config), stored)
        return replace(_resolve(cast(DictConfig, node), changes or {}), **paths)


def named_code(config: Config) -> list[str]:
    """What running ``config`` would import: its task's module, wrappers and each ``_target_``."""
    wrappers = [each for each in config.task.wrappers if not isinstance(each, Mapping)]
    return [*[config.env] * (":" in config.env), *wrappers, *plugins.targets(asdict(config))]


def check_trust(config: Config, trust: bool, typed: Sequence[Any] = ()) -> None:
    """Raise if a stored ``config`` names code to import that the user has not ``typed``."""
    plugins.check_trust([name for name in named_code(config) if name not in typed], trust)


def read_settings(kind: type[Settings], arguments: Sequence[str]) -> Settings:
    """A dataclass's defaults, changed by ``key=value`` arguments."""
    choices = read_arguments(arguments, kind)
    if swept := [key for key, values in choices.items() if len(values) > 1]:
        raise UsageError(f"{swept[0]} takes one value.")
    with explained():
        return _resolve(OmegaConf.structured(kind), {k: v[0] for k, v in choices.items()})


@contextmanager
def explained() -> Iterator[None]:
    """Turn Hydra's and OmegaConf's errors into one line."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        cause = error.__cause__ if isinstance(error.__cause__, OmegaConfBaseException) else error
        where = getattr(cause, "full_key", None) or "a setting"
        raise UsageError(f"Bad value for {where}: {str(cause).splitlines()[0]}") from error


def _plan_job(settings: Mapping[str, Any], trust: bool) -> Job:
    changes = {key: value for key, value in settings.items() if key not in PATHS}
    if resume := settings.get("resume"):
        if fixed := [key for key in settings if key not in ("resume", *RESUMABLE)]:
            can = ", ".join(RESUMABLE)
            raise UsageError(f"A resumed run keeps its {fixed[0]}. It can change: {can}.")
        config = stored_config(Path(resume), changes)
        check_trust(config, trust)
        return Job(replace(config, run_dir=resume), resume=True)
    if source := settings.get("options_from"):
        if "algo" in changes:
            raise UsageError("options_from keeps the algorithm of that run. Leave algo out.")
        config = stored_config(Path(source), changes)
        check_trust(config, trust, typed=[*changes.values(), *(changes.get("task.wrappers") or ())])
    else:
        config = _compose(changes)
    return Job(replace(config, run_dir=settings.get("run_dir"), options_from=source), resume=False)


def _compose(settings: Mapping[str, Any]) -> Config:
    """Layer the presets of the algorithm, the task's family and the game; then the settings."""
    algo, env = str(settings.get("algo", "oc_hd")), str(settings.get("env", Config.env))
    check_choice("algo", algo, ALGORITHMS)
    prefix = "task.options."
    options = {k.removeprefix(prefix): v for k, v in settings.items() if k.startswith(prefix)}
    family = find_task(env, Request(options, settings.get("task.wrappers") or ())).family
    named = re.fullmatch(r"(?:procgen/|envpool/)?([a-z]\w*)(?:-v\d+)?", env.lower())
    game = named[1] if named and family in ("procgen", "mujoco") else "none"
    with explained(), initialize_config_module("torchrl_options.cli.config", version_base="1.3"):
        presets = compose("config", [f"algo={algo}", f"family={family}", f"game={game}"])
        return _resolve(presets, settings)


def _resolve(node: DictConfig, changes: Mapping[str, Any]) -> Any:
    for key, value in changes.items():
        OmegaConf.update(node, key, value, merge=False, force_add=True)
    return OmegaConf.to_object(node)
