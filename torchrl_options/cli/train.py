"""The command that starts or continues a run or a sweep."""

import errno
import os
import shlex
from collections.abc import Sequence

from omegaconf import OmegaConf

from torchrl_options.cli import launch, sweeps
from torchrl_options.cli.commands import describe, report_run
from torchrl_options.cli.main import INTERRUPTED, reported
from torchrl_options.errors import UsageError
from torchrl_options.runs import folder, loop


def train(arguments: Sequence[str], multirun: bool, report: bool, cfg: bool, trust: bool) -> int:
    launcher = [argument for argument in arguments if launch.is_hydra_override(argument)]
    if launcher and not multirun:
        raise UsageError(f"{launcher[0]} applies to sweeps. Add --multirun.")
    if launcher and "LOCAL_RANK" in os.environ:
        raise UsageError("A launcher starts its own processes. Use it without torchrun.")
    jobs = sweeps.plan_jobs([word for word in arguments if word not in launcher], multirun, trust)
    if cfg:
        print(*(OmegaConf.to_yaml(job.config.to_plain()) for job in jobs), sep="---\n")
        return 0
    folders = [folder.run_dir_of(job.config) for job in jobs]
    for job, run_dir in zip(jobs, folders, strict=True):
        job.config.run_dir = str(run_dir)
    if not multirun:
        return _train(jobs[0], report, trust)

    def run(index: int) -> int:
        return reported(_train, jobs[index], report, trust)

    if launcher:
        launch.launch(run, len(jobs), folders[0].parent, launcher)
        failed = [each for each in folders if folder.read_summary(each) is None]
    else:
        failed = []
        for index, run_dir in enumerate(folders):
            if (status := run(index)) == INTERRUPTED:
                return status
            failed += [run_dir] * bool(status)  # one run's fault does not hold up the others
    if failed:
        names = ", ".join(map(str, failed))
        raise UsageError(f"These runs did not finish: {names}. {_how_to_go_on(jobs[0])}")
    return 0


def _train(job: sweeps.Job, report: bool, trust: bool) -> int:
    try:
        summary = loop.train(job.config, resume=job.continues())
    except loop.Interrupted:
        if os.environ.get("RANK", "0") == "0":
            print(f"Stopped and saved. {_how_to_go_on(job)}")
        return INTERRUPTED
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        full = f"The disk is full. {error.strerror}. Earlier checkpoints are unharmed."
        raise UsageError(f"{full} Free some space. {_how_to_go_on(job)}") from error
    if summary is not None:
        speed = f"{summary['frames_per_second']:,.0f} frames/s"
        print(f"{describe(summary)}\nTrained at {speed}. Saved in {job.config.run_dir}")
        if report:
            # The user has named or allowed this config's code, but not a stored agent's own.
            allowed = trust or bool(job.config.named_code())
            report_run(folder.run_dir_of(job.config), allowed)
    return 0


def _how_to_go_on(job: sweeps.Job) -> str:
    run_dir = folder.run_dir_of(job.config)
    if job.in_sweep:
        return f"To continue, repeat the command with {shlex.quote(f'run_dir={run_dir.parent}')}"
    flag = " --trust" * bool(job.config.named_code())
    return f"To continue: torchrl-options train {shlex.quote(f'resume={run_dir}')}{flag}"
