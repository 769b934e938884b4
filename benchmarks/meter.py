"""Times contenders in turns, each in a process of its own.

A virtual machine's speed drifts by more than many differences that matter. So all contenders stay
alive, and each runs for a moment in every round.
"""

import multiprocessing
import os
import resource
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection

Tick = Callable[[int], None]
WARM_UP_SECONDS = 0.5


class _Finished(Exception):
    pass


class Meter:
    """A contender calls it with its frame count after each update. It waits between turns."""

    def __init__(self, pipe: Connection, whose: int) -> None:
        self.whose = whose
        self.pipe, self.start, self.frames = pipe, time.perf_counter(), 0
        self.seconds: float | None = 0.0

    def __call__(self, frames: int) -> None:
        if (elapsed := time.perf_counter() - self.start) < self.seconds:
            return
        megabytes = resource.getrusage(self.whose).ru_maxrss / 976.6
        self.pipe.send((frames - self.frames, elapsed, megabytes))
        self.seconds = self.pipe.recv()
        if self.seconds is None:
            raise _Finished
        self.start, self.frames = time.perf_counter(), frames


class Contender:
    """``benchmarks.<module>.<function>`` with ``arguments``, run by ``copies`` processes at once.

    Attributes:
        peak_megabytes: the most resident memory that one process has had.
    """

    def __init__(self, name: str, copies: int = 1, **arguments: object) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["torch"])
        self.pipes, self.processes = [], []
        for _ in range(copies):
            ours, theirs = context.Pipe()
            self.processes.append(context.Process(target=_run, args=(name, arguments, theirs)))
            self.processes[-1].start()
            theirs.close()
            self.pipes.append(ours)
            _, _, self.peak_megabytes = ours.recv()
        if not name.startswith("uses."):  # those have done their whole work once by now
            self.turn(WARM_UP_SECONDS)

    def turn(self, seconds: float) -> float:
        """Run for at least ``seconds``; return the frames per second of one process."""
        for pipe in self.pipes:
            pipe.send(seconds)
        frames, elapsed, peaks = zip(*(pipe.recv() for pipe in self.pipes), strict=True)
        self.peak_megabytes = max(peaks)
        return sum(frames) / sum(elapsed)

    def close(self) -> None:
        for pipe, process in zip(self.pipes, self.processes, strict=True):
            with suppress(BrokenPipeError):
                pipe.send(None)
            process.join()


def _run(name: str, arguments: dict, pipe: Connection) -> None:
    os.dup2(2, 1)  # keeps the libraries' chatter out of the table
    meter = Meter(pipe, resource.RUSAGE_CHILDREN if "whole" in name else resource.RUSAGE_SELF)
    module, function = name.split(".")
    with suppress(_Finished):
        getattr(import_module(f"benchmarks.{module}"), function)(meter, **arguments)
        raise RuntimeError(f"{name} ended before it was measured.")
