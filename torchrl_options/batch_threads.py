"""Keeps a library's helper threads from displacing the thread that hands them work."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress


@contextmanager
def batch_threads() -> Iterator[None]:
    """On Linux, threads started inside inherit ``SCHED_BATCH``: on waking, they preempt nobody."""
    with ExitStack() as restore:
        with suppress(OSError):  # some sandboxes allow no other policy
            if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                restore.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield
