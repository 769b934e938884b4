"""Lets every run of a sweep on this machine save, whichever of its processes gets a signal."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from torchrl_options.runs.signals import StopRequest

POLL_SECONDS = 0.1


@dataclass
class SweepStop:
    """The request is a file, ``marker``, since a launcher has no way to reach a running job."""

    marker: Path
    owner: int = field(default_factory=os.getpid)

    @property
    def requested(self) -> bool:
        """Whether any process has asked the sweep to stop."""
        return self.marker.exists()

    def request(self, *_: str) -> None:
        """Ask every run to save and stop, and no other to start."""
        self.marker.touch()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """For the process that launches. If it ended at a signal, its workers would be killed."""
        with StopRequest(self.request):
            yield

    @contextmanager
    def working(self) -> Iterator[None]:
        """For a job, to which a request comes as a signal."""
        if os.getpid() != self.owner:
            # For good: if an idle worker died of the signal, joblib would kill the others.
            StopRequest(self.request).__enter__()
        done = threading.Event()
        watcher = threading.Thread(target=self._watch, args=[done], daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()

    def _watch(self, done: threading.Event) -> None:
        while not done.wait(POLL_SECONDS):
            if self.requested:
                signal.raise_signal(
                    signal.SIGTERM
                )  # again and again: the run may still be starting
