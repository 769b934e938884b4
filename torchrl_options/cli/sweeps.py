"""Turns the command line's settings into the runs that they ask for, each with its folder."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from torchrl_options.cli.settings import read_runs, varied
from torchrl_options.errors import UsageError
from torchrl_options.runs import folder, records
from torchrl_options.runs.compose import Request, stored_config
from torchrl_options.runs.config import BOOKKEEPING, Config, flatten
from torchrl_options.runs.unused_settings import refuse_unused_settings

LONGEST_NAME = 160  # of a run's folder; file systems allow 255 bytes


class Job(NamedTuple):
    """One run to start or to continue. In a sweep, ``sweep_dir`` is the ``run_dir`` to repeat."""

    config: Config
    resume: bool
    sweep_dir: Path | None = None

    def continues(self) -> bool:
        """A sweep that is started again goes on with those of its runs that have begun."""
        run_dir = folder.run_dir_of(self.config)
        if self.sweep_dir is not None and (run_dir / folder.CONFIG_FILE).exists():
            return _experiment(self.config) == _experiment(_stored(run_dir))
        return self.resume

    def result(self) -> dict[str, Any] | None:
        """The summary, if the run has finished as asked or, in a sweep, stopped by a callback."""
        run_dir = folder.run_dir_of(self.config)
        if not self.continues():
            return None
        if self.sweep_dir and _stored(run_dir).total_frames == self.config.total_frames:
            return folder.read_summary(run_dir)
        return records.finished_summary(self.config, run_dir)


class SweepFolder:
    """Finds a sweep's runs by their settings, however the command that made them was spelled."""

    def __init__(self, path: Path, swept: Sequence[str]) -> None:
        self.path, self.swept = path, [key for key in swept if key != "run_dir"]
        self.stored: dict[Path, Config | None] = {}
        for file in sorted(path.glob(f"*/{folder.CONFIG_FILE}")):
            self.stored[file.parent] = None
            with suppress(UsageError, OSError):  # a damaged run says so when its turn comes
                self.stored[file.parent] = _stored(file.parent)

    def job(self, config: Config, settings: Mapping[str, Any]) -> Job:
        """The job of ``config``, in the folder that it has begun in or else in a new one."""
        named, wanted = self.path / self._name(settings), _experiment(config, self.swept)
        begun = {
            path: (stored.total_frames != config.total_frames, path != named)
            for path, stored in self.stored.items()
            if stored is not None and _experiment(stored, self.swept) == wanted
        }
        run_dir = min(begun, key=begun.__getitem__, default=named)
        job = Job(replace(config, run_dir=str(run_dir)), False, self.path)
        damaged = run_dir in self.stored and self.stored[run_dir] is None
        if not (damaged or job.continues()):
            folder.check_unused(run_dir)
        return job

    def _name(self, settings: Mapping[str, Any]) -> str:
        parts = {key: quote(str(settings.get(key)), safe="") for key in self.swept}
        name = ",".join(f"{quote(key, safe='')}={text}" for key, text in parts.items())
        if len(name) > LONGEST_NAME:
            return f"{name[: LONGEST_NAME - 9]}-{sha256(name.encode()).hexdigest()[:8]}"
        return name


def plan_jobs(arguments: Sequence[str], multirun: bool = False, trust: bool = False) -> list[Job]:
    """The runs that these arguments ask for. All are composed and checked before any starts."""
    runs = read_runs(arguments)
    swept = varied(runs)
    if swept and not multirun:
        raise UsageError(f"{swept[0]} has several values. Add --multirun to run each in turn.")
    configs = checked_configs(runs, trust)
    if not multirun or runs[0].get("resume"):
        pairs = zip(configs, runs, strict=True)
        return [Job(config, bool(settings.get("resume"))) for config, settings in pairs]
    if "run_dir" in swept:  # as in the file that --cfg prints
        return [Job(config, False, folder.run_dir_of(config).parent) for config in configs]
    return list(map(SweepFolder(folder.run_dir_of(configs[0]), swept).job, configs, runs))


def checked_configs(runs: Sequence[Mapping[str, Any]], trust: bool) -> list[Config]:
    """The config of each run. Every setting must matter to at least one."""
    requests = [Request(flatten(settings), trust=trust) for settings in runs]
    configs = [request.config() for request in requests]
    refuse_unused_settings(list(zip(requests, configs, strict=True)))
    return configs


def compose_config(*arguments: str) -> Config:
    """The config of the run that ``torchrl-options train`` would start for these arguments."""
    return plan_jobs(arguments)[0].config


def _stored(run_dir: Path) -> Config:
    return _read_once(run_dir, (run_dir / folder.CONFIG_FILE).read_bytes())


@cache
def _read_once(run_dir: Path, content: bytes) -> Config:
    """Every trial of a search looks at every run, and checking a config is slow."""
    return stored_config(run_dir)


def _experiment(config: Config, swept: Sequence[str] = ()) -> dict[str, Any]:
    """The settings that tell a run from another. A longer one continues it."""
    free = {"total_frames", *BOOKKEEPING} - set(swept)
    settings = flatten(config.to_plain()).items()
    return {key: value for key, value in settings if key not in free and value is not None}
