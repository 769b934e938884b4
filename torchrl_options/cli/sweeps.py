"""Turns the command line's settings into the runs that they ask for."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple
from urllib.parse import quote

from torchrl_options.cli.settings import read_arguments
from torchrl_options.errors import UsageError
from torchrl_options.runs import folder
from torchrl_options.runs.compose import Request, stored_config
from torchrl_options.runs.config import BOOKKEEPING, Config, flatten
from torchrl_options.runs.unused_settings import refuse_unused_settings


class Job(NamedTuple):
    """One run to start or to continue."""

    config: Config
    resume: bool
    in_sweep: bool = False

    def continues(self) -> bool:
        """A sweep that is started again goes on with those of its runs that have begun."""
        run_dir = folder.run_dir_of(self.config)
        if self.in_sweep and (run_dir / folder.CONFIG_FILE).exists():
            ours, stored = (flatten(c.to_plain()) for c in (self.config, stored_config(run_dir)))
            return all(ours.get(k) == stored.get(k) for k in ours | stored if k not in BOOKKEEPING)
        return self.resume


def plan_jobs(arguments: Sequence[str], multirun: bool = False, trust: bool = False) -> list[Job]:
    """The runs that these arguments ask for. All are composed and checked before any starts."""
    choices = read_arguments(arguments)
    swept = [key for key, values in choices.items() if len(values) > 1]
    if swept and not multirun:
        raise UsageError(f"{swept[0]} has several values. Add --multirun to run each in turn.")
    jobs: list[Job] = []
    asked = []
    sweep_dir = None
    for values in product(*choices.values()):
        settings = dict(zip(choices, values, strict=True))
        request = Request(flatten(settings), trust=trust)
        job = Job(request.config(), resume=bool(settings.get("resume")))
        asked.append((request, job.config))
        if swept and not job.resume:
            name = ",".join(f"{key}={quote(str(settings[key]), safe='')}" for key in swept)
            sweep_dir = sweep_dir or folder.run_dir_of(job.config)
            job = Job(replace(job.config, run_dir=str(sweep_dir / name)), False, in_sweep=True)
            if not job.continues():
                folder.check_unused(sweep_dir / name)
        jobs.append(job)
    refuse_unused_settings(asked)
    return jobs


def compose_config(*arguments: str) -> Config:
    """The config of the run that ``torchrl-options train`` would start for these arguments."""
    return plan_jobs(arguments)[0].config
