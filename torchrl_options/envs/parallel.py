"""Runs any simulator in worker processes. They start quickly, as this module imports no torch."""

import multiprocessing
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from multiprocessing.util import Finalize
from typing import Any

import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from torchrl_options.cores import batch_threads, cores_to_pin, usable_cores
from torchrl_options.envs.simulator import Simulator, SimulatorFactory, Step
from torchrl_options.errors import UsageError
from torchrl_options.stop_signals import STOP_SIGNALS

_SECONDS_TO_CLOSE = 5


class ParallelSimulator(Simulator):
    """Splits the environments evenly over at most one worker per core.

    Frames are stacked and rewards scaled in the main process, so the workers share one scale.
    """

    def __init__(self, make_simulator: SimulatorFactory, seeds: Sequence[int]) -> None:
        context, count = multiprocessing.get_context("spawn"), count_workers(len(seeds))
        self._share = len(seeds) // count
        self._pipes: list[Any] = []
        self.workers: list[BaseProcess] = []
        # Unlike weakref's, this runs before the interpreter waits for its children at exit.
        self._close = Finalize(self, _stop, (self._pipes, self.workers), exitpriority=0)
        factory, cores = CloudpickleWrapper(make_simulator), cores_to_pin(count)  # type: ignore[arg-type, type-var]
        for index, own in enumerate(np.reshape(seeds, (count, -1)).tolist()):
            ours, theirs = context.Pipe()
            arguments = (theirs, factory, own, cores[index : index + 1])
            self._pipes.append(ours)
            self.workers.append(context.Process(target=_serve, args=arguments))
            with closing(theirs), batch_threads():
                self.workers[-1].start()
        self._masks: list[Any] = [None] * count
        self._successes: list[Any] = [None] * count
        try:
            self.observation_space, self.action_space = self._ask(dict.fromkeys(range(count)))[0]
        except BaseException:
            self.close()
            raise

    def reset(self, rows: np.ndarray | None = None) -> Any:
        if rows is None:
            return _joined(self._ask(dict.fromkeys(range(len(self.workers)), ("reset", None))))
        shares = self._by_worker(rows)
        return _joined(
            self._ask({k: ("reset", rows[at] % self._share) for k, at in shares.items()})
        )

    def step(self, action: np.ndarray) -> Step:
        shares = action.reshape(len(self.workers), self._share, *action.shape[1:])
        return Step(*_joined(self._ask({k: ("step", own) for k, own in enumerate(shares)})))

    def step_rows(self, action: np.ndarray, rows: np.ndarray) -> Step:
        shares = self._by_worker(rows).items()
        requests = {k: ("step_rows", action[at], rows[at] % self._share) for k, at in shares}
        return Step(*_joined(self._ask(requests)))

    def close(self) -> None:
        self._close()

    def _by_worker(self, rows: np.ndarray) -> dict[int, np.ndarray]:
        """Which of the ascending ``rows`` each worker has, if it has any."""
        owners = rows // self._share
        return {owner: owners == owner for owner in np.unique(owners).tolist()}

    def _ask(self, requests: Mapping[int, tuple | None]) -> list[Any]:
        """Each of these workers' answers to a method's name and arguments."""
        try:
            for index, request in requests.items():
                self._pipes[index].send(request)
            replies = [self._pipes[index].recv() for index in requests]
        except (EOFError, ConnectionError) as error:
            self.close()
            raise UsageError(
                "An env worker has died. If it printed nothing above, the system may have run out "
                "of memory; use fewer envs."
            ) from error
        for index, reply in zip(requests, replies, strict=True):
            if isinstance(reply, Exception):
                raise reply
            _, self._masks[index], self._successes[index] = reply
        self.action_mask, self.success = _joined(self._masks), _joined(self._successes)
        return [reply[0] for reply in replies]


def count_workers(num_envs: int) -> int:
    """The most workers, at one per core, among which the envs divide evenly."""
    return max(n for n in range(1, usable_cores() + 1) if num_envs % n == 0)


def _joined(shares: Sequence[Any]) -> Any:
    """The rows of all ``shares``: lists, arrays, or dictionaries and tuples of those."""
    match shares[0]:
        case None:
            return None
        case list():
            return [row for share in shares for row in share]
        case dict():
            return {name: _joined([share[name] for share in shares]) for name in shares[0]}
        case tuple():
            return tuple(map(_joined, zip(*shares, strict=True)))
    return np.concatenate(shares)


def _stop(pipes: Sequence[Connection], workers: Sequence[BaseProcess]) -> None:
    for pipe in pipes:
        pipe.close()
    for worker in filter(BaseProcess.is_alive, workers):
        worker.join(_SECONDS_TO_CLOSE)
        worker.kill()


def _serve(pipe: Connection, factory: Any, seeds: Sequence[int], core: Sequence[int]) -> None:
    """A worker's life. It outlasts a request to stop its owner, but not the owner."""
    # Terminals and schedulers signal every process, and the owner needs one more rollout.
    for kind in STOP_SIGNALS:
        signal.signal(kind, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if core:
        os.sched_setaffinity(0, core)
    simulator: Any = None
    with suppress(EOFError, ConnectionError):
        while True:
            request = pipe.recv()
            try:
                if request is None:
                    simulator = factory.fn(seeds)
                    result = simulator.observation_space, simulator.action_space
                else:
                    result = getattr(simulator, request[0])(*request[1:])
                pipe.send((result, simulator.action_mask, simulator.success))
            except Exception as error:  # the owner raises it
                pipe.send(_sendable(error))
    if simulator is not None:
        simulator.close()


def _sendable(error: Exception) -> Exception:
    """``error`` with its traceback; as text alone if its class does not survive pickling."""
    note = f"In an env worker:\n{traceback.format_exc()}"
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(note)
    error.add_note(note)
    return error


def _exit_with_parent() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)
