"""Runs one job of an experiment, or continues it, and digests what it left."""

import json
import math
import multiprocessing
import re
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import digests
from torchrl_options.cli import sweeps
from torchrl_options.cli.main import main as command_line


class Job(NamedTuple):
    """One run. Runs of one ``label`` and task differ only in their seed."""

    label: str
    env: str
    seed: int
    settings: str

    @property
    def name(self) -> str:
        return re.sub(r"[^\w-]+", "-", f"{self.label}-{self.env}-{self.seed}")

    @property
    def overrides(self) -> str:
        return f"env={self.env} seed={self.seed} {self.settings}".strip()


def run(experiment: str, job: Job, runs: Path, machine: list[str], deadline: float) -> str | None:
    """Train until the job ends or, by the monotonic clock, ``deadline`` comes; then digest it.

    Returns:
        What went wrong, if anything did.
    """
    run_dir = runs / experiment / job.name
    result = digests.RESULTS / experiment / f"{job.name}.json"
    finished = result.exists() and json.loads(result.read_text())["summary"]
    if finished or time.monotonic() > deadline:
        return None
    arguments = [*job.overrides.split(), f"run_dir={run_dir}"]
    if (run_dir / "config.json").exists():
        if not sweeps.Job(sweeps.compose_config(*arguments), False, runs).continues():
            return f"{run_dir} was started with other settings. Move it away."
        arguments = [f"resume={run_dir}"]
    summary = run_dir / "summary.json"
    stopped = not summary.exists() and _train_until(deadline, [*arguments, *machine])
    if (run_dir / "metrics.csv").exists():
        digests.write(result, run_dir, job.label, job.overrides)
    return None if stopped or summary.exists() else f"{run_dir} failed."


def _train_until(deadline: float, arguments: list[str]) -> bool:
    """Run ``train`` in a process that has its imports already. Say if it had to be stopped."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torchrl_options.cli.train"])
    training = context.Process(target=command_line, args=(["train", *arguments],))
    training.start()
    training.join(None if math.isinf(deadline) else deadline - time.monotonic())
    stopped = training.is_alive()
    training.terminate()  # at which it saves a checkpoint
    training.join()
    return stopped
