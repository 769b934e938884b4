"""Where and when the worker threads of ALE and EnvPool run."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torchrl_options.batch_threads import batch_threads


@contextmanager
def starting_workers(num_envs: int, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Build the simulator inside, with the options that this yields.

    If there is a worker for every core, each is pinned: else two often wake on one core and take
    turns. They also inherit batch scheduling, so that the one on the caller's core does not
    displace the caller before it has woken the rest.
    """
    cores = os.cpu_count() or 1
    has_all = sys.platform == "linux" and len(os.sched_getaffinity(0)) == cores
    if options.get("num_threads") or not has_all or num_envs < cores:
        yield options
        return
    with batch_threads():
        yield {"thread_affinity_offset": 0} | options
