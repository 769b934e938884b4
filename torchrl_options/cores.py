"""How many cores this process may use, and threads that share work among them."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

import joblib


@cache
def usable_cores() -> int:
    """The cores that this process's affinity and its container's CPU quota leave it."""
    return joblib.cpu_count()


def cores_to_pin(workers: int) -> list[int]:
    """The cores of this process if each would get one of the ``workers``, and else none.

    Left to themselves, two such workers often wake on one core and take turns.
    """
    allowed = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
    return allowed if workers >= len(allowed) == usable_cores() else []


def side_by_side[Share, Result](
    function: Callable[[Share], Result], shares: Iterable[Share]
) -> list[Result]:
    """``function`` of each share, each in a thread of its own.

    It pays where ``function`` mostly runs native code that releases the interpreter's lock.
    """
    shares = list(shares)
    if len(shares) == 1:
        return [function(shares[0])]
    workers = zip(_workers(len(shares), os.getpid()), shares, strict=True)
    futures = [worker.submit(function, share) for worker, share in workers]
    wait(futures)  # even if one of them fails
    return [future.result() for future in futures]


@cache
def _workers(count: int, process: int) -> list[ThreadPoolExecutor]:
    """Each ``process`` has its own, since a fork has no threads."""
    workers = [ThreadPoolExecutor(1, "torchrl_options") for _ in range(count)]
    with batch_threads():
        for worker, core in zip(workers, cores_to_pin(count), strict=False):
            worker.submit(os.sched_setaffinity, 0, {core})
    return workers


@contextmanager
def batch_threads() -> Iterator[None]:
    """On Linux, threads started inside inherit ``SCHED_BATCH``: on waking, they preempt nobody."""
    with ExitStack() as restore:
        with suppress(OSError):  # some sandboxes allow no other policy
            if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                restore.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield
