"""Runs one job of ``train``, and tells the user how it went."""

import errno
import os
import shlex
import sys
import traceback
import warnings

from torchrl_options.cli.commands import describe, report_run
from torchrl_options.cli.main import INTERRUPTED, reported
from torchrl_options.cli.sweeps import Job
from torchrl_options.errors import UsageError
from torchrl_options.runs import folder, loop


def run_job(job: Job, report: bool, trust: bool) -> int:
    """Train, unless the run has finished already; return an exit status."""
    run_dir, first = folder.run_dir_of(job.config), os.environ.get("RANK", "0") == "0"
    try:
        # Ranks must agree on whether to train, which the loop settles among them.
        kept = job.result() if "RANK" not in os.environ else None
        summary = kept or loop.train(job.config, resume=job.continues())
    except loop.Interrupted:
        if first:
            print(f"Stopped and saved. {how_to_go_on(job)}")
        return INTERRUPTED
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        full = f"The disk is full. {error.strerror}. Earlier checkpoints are unharmed."
        raise UsageError(f"{full} Free some space. {how_to_go_on(job)}") from error
    if summary is None:
        return 0
    speed = f"Trained at {summary['frames_per_second']:,.0f} frames/s. Saved in"
    print(f"{describe(summary)}\n{'Finished earlier, and kept in' if kept else speed} {run_dir}")
    if (episodes := len(summary["eval_returns"])) != job.config.eval_episodes:
        message = (
            f"{run_dir} keeps its evaluation of {episodes} episodes. For another, use evaluate."
        )
        warnings.warn(message, stacklevel=2)
    if report:
        # The user has named or allowed this config's code, but not a stored agent's own.
        report_run(run_dir, trust or bool(job.config.named_code()))
    return 0


def run_among_others(job: Job, report: bool, trust: bool) -> bool:
    """Whether the job has succeeded. No error of it holds up the others, but a signal does."""
    try:
        status = reported(run_job, job, report, trust)
    except Exception:
        traceback.print_exc()
        print(f"error: {job.config.run_dir} has failed.", file=sys.stderr)
        return False
    if status == INTERRUPTED:
        raise loop.Interrupted(job.config.run_dir)
    return status == 0


def how_to_go_on(job: Job) -> str:
    """The command that continues a stopped job."""
    if job.sweep_dir is not None:
        return f"To continue, repeat the command with {shlex.quote(f'run_dir={job.sweep_dir}')}"
    needs_trust = bool(job.config.trust or job.config.named_code() or job.config.named_places())
    words = [f"resume={folder.run_dir_of(job.config)}"]
    words += ["logger=wandb"] * (job.config.logger == "wandb")
    words += ["--trust"] * needs_trust
    return f"To continue: torchrl-options train {shlex.join(words)}"
