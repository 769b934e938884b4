"""Turns the signals of terminals and schedulers into a request to save and stop."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torchrl.checkpoint import StopOnSignal

from torchrl_options.stop_signals import STOP_SIGNALS

SECOND_PRESS_SECONDS = 1.0  # a sooner repeat comes from a launcher that passes the signal on


class Abandoned(Exception):
    """Some work was left undone because the run is stopping."""


class StopRequest(StopOnSignal):
    """Inside this context a signal only sets ``requested``, however often it arrives.

    A scheduler that signals every process reaches a rank twice, so only a second Ctrl-C
    interrupts at once.

    Args:
        on_request: called with the name of the first signal.

    Attributes:
        received: the signals so far.
    """

    def __init__(self, on_request: Callable[[str], None] | None = None) -> None:
        # Under nohup, a closed terminal must not stop the run.
        heeded = [
            kind
            for kind in STOP_SIGNALS
            if kind.name != "SIGHUP" or signal.getsignal(kind) != signal.SIG_IGN
        ]
        super().__init__(heeded, on_request=on_request)
        self.received: dict[signal.Signals, float] = {}

    def __call__(self, signal_number: int, frame: Any) -> None:
        kind, now = signal.Signals(signal_number), time.monotonic()
        waited = now - self.received.setdefault(kind, now)
        if kind == signal.SIGINT and waited > SECOND_PRESS_SECONDS and "RANK" not in os.environ:
            raise KeyboardInterrupt
        if not self.requested:
            super().__call__(signal_number, frame)

    def check(self, *_: Any) -> None:
        """Raise :class:`Abandoned` if a stop is requested. It serves as a module's hook."""
        if self.requested:
            raise Abandoned

    @contextmanager
    def excusing(self) -> Iterator[None]:
        """For calls to an env, whose worker processes the same signal may have killed.

        Once a stop is requested, any error inside becomes :class:`Abandoned`.
        """
        try:
            yield
        except Exception:
            self.check()
            raise

    def pass_on(self) -> None:
        """After the context, give a scheduler's warning to the handler that it was meant for.

        That is how submitit learns to requeue its job.
        """
        for kind in self.received:
            if kind.name.startswith("SIGUSR") and callable(signal.getsignal(kind)):
                signal.raise_signal(kind)
