"""The command that starts or continues a run or a sweep."""

import os
from collections.abc import Sequence
from contextlib import suppress

from torchrl_options.cli import launch, search, sweeps
from torchrl_options.cli.jobs import how_to_go_on, run_among_others, run_job
from torchrl_options.cli.main import INTERRUPTED
from torchrl_options.cli.saved_settings import as_yaml
from torchrl_options.cli.settings import take
from torchrl_options.errors import UsageError
from torchrl_options.runs import folder
from torchrl_options.runs.loop import Interrupted


def train(arguments: Sequence[str], multirun: bool, report: bool, cfg: bool, trust: bool) -> int:
    overrides = [argument for argument in arguments if launch.is_hydra_override(argument)]
    if overrides and not multirun:
        raise UsageError(f"{overrides[0]} applies to sweeps. Add --multirun.")
    if overrides and "LOCAL_RANK" in os.environ:
        raise UsageError("A launcher or sweeper starts its own runs. Use it without torchrun.")
    metrics, words = take([word for word in arguments if word not in overrides], "metric")
    launcher = launch.Launcher(overrides) if overrides else None
    if launcher is not None and launcher.searches:
        if cfg:
            raise UsageError("A search chooses its settings as it goes, so --cfg cannot list them.")
        return search.Search(words, (metrics or ["eval_return"])[-1], report, trust).run(launcher)
    if metrics:
        raise UsageError("metric is what a search optimises. Add --multirun hydra/sweeper=optuna.")
    jobs = sweeps.plan_jobs(words, multirun, trust)
    if cfg:
        print(*(as_yaml(job.config) for job in jobs), sep="---\n")
        return 0
    for job in jobs:
        job.config.run_dir = str(folder.run_dir_of(job.config))
    if not multirun:
        return run_job(jobs[0], report, trust)
    if launcher is None:
        try:
            failed = [job for job in jobs if not run_among_others(job, report, trust)]
        except Interrupted:
            return INTERRUPTED
    else:
        stopped = launcher.launch(
            lambda chosen, _: run_among_others(jobs[chosen["job"]], report, trust),
            {"job": f"range({len(jobs)})"},
            folder.run_dir_of(jobs[0].config).parent,
            at_once=len(jobs),
        )
        if stopped:
            print(f"The sweep has stopped. {how_to_go_on(jobs[0])}")
            return INTERRUPTED
        failed = [job for job in jobs if not _has_finished(job)]
    if failed:
        names = ", ".join(str(job.config.run_dir) for job in failed)
        raise UsageError(f"These runs did not finish: {names}. {how_to_go_on(jobs[0])}")
    return 0


def _has_finished(job: sweeps.Job) -> bool:
    with suppress(UsageError):  # which the job has printed
        return job.result() is not None
    return False
