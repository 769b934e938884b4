"""Where and when the worker threads of ALE and EnvPool run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torchrl_options.cores import batch_threads, cores_to_pin, usable_cores


@contextmanager
def starting_workers(num_envs: int, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Build the simulator inside, with the options that this yields.

    If there is a worker for every core, each is pinned. They then also inherit batch scheduling,
    so that the one on the caller's core does not displace the caller before it has woken the rest.
    """
    cores = cores_to_pin(num_envs)
    # These libraries pin to consecutive cores, and count all of the machine's.
    if options.get("num_threads") or len(cores) != os.cpu_count():
        limited = usable_cores() != os.cpu_count() and not options.get("num_threads")
        yield options | ({"num_threads": min(usable_cores(), num_envs)} if limited else {})
        return
    with batch_threads():
        yield {"thread_affinity_offset": 0} | options
