import errno
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from torchrl_options import make_env

CORES = os.cpu_count()
pytestmark = pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < CORES,
    reason="workers are placed only on Linux, with every core",
)


def threads():
    return {int(task.name) for task in Path("/proc/self/task").iterdir()}


@pytest.mark.parametrize(
    ("task", "backend"), [("Hopper-v5", "envpool"), ("PongNoFrameskip-v4", "ale")]
)
def test_each_core_gets_a_batch_worker_and_the_caller_stays_as_it_was(task, backend):
    before = threads()
    with closing(make_env(task, CORES, backend=backend)):
        workers = [t for t in threads() - before if os.sched_getscheduler(t) == os.SCHED_BATCH]
        places = list(map(os.sched_getaffinity, workers))
    assert all({core} in places for core in range(CORES))
    assert os.sched_getscheduler(0) == os.SCHED_OTHER
    assert len(os.sched_getaffinity(0)) == CORES


def test_a_task_runs_where_the_scheduler_refuses(monkeypatch):
    def refuse(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "sched_setscheduler", refuse)
    with closing(make_env("Hopper-v5", CORES)) as env:
        assert env.rollout(3).shape == (CORES, 3)


def test_a_process_that_is_held_to_one_core_counts_one():
    code = (
        "import os; os.sched_setaffinity(0, {0}); import torchrl_options.envs.parallel as parallel;"
        "print(parallel.count_workers(16))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"1"
