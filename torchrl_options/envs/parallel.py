"""Runs any simulator in the worker processes of TorchRL's ``ParallelEnv``."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from multiprocessing.process import BaseProcess

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.envs import ParallelEnv

from torchrl_options.envs.simulator import UNREPORTED, Simulator, SimulatorFactory, Step
from torchrl_options.envs.stream import Preprocessing
from torchrl_options.envs.vector import VectorEnv
from torchrl_options.errors import UsageError
from torchrl_options.keys import GAME_OVER, SUCCESS


class ParallelSimulator(Simulator):
    """Splits the environments evenly over at most one worker per core.

    Frames are stacked and rewards scaled in the main process, so the workers share one scale.
    """

    def __init__(
        self, make_simulator: SimulatorFactory, preprocessing: Preprocessing, seeds: Sequence[int]
    ) -> None:
        with closing(make_simulator(seeds[:1])) as sample:
            self.observation_space = sample.observation_space
            self.action_space = sample.action_space
            if sample.action_mask is not None:
                self.action_mask = sample.action_mask.repeat(len(seeds), 0)
            if sample.success is not None:
                self.success = sample.success.repeat(len(seeds))
        layout = replace(preprocessing.layout_for(self.observation_space), frame_stack=1)
        make_share = partial(_make_share, make_simulator, Preprocessing(layout=layout), os.getpid())
        workers = count_workers(len(seeds))
        makers = [partial(make_share, own) for own in np.reshape(seeds, (workers, -1)).tolist()]
        self.env = ParallelEnv(workers, makers)
        self.env.start()
        self.workers: list[BaseProcess] = list(self.env._workers)

    def reset(self, rows: np.ndarray | None = None) -> TensorDictBase:
        chosen = torch.zeros(*self.env.batch_size, 1, dtype=torch.bool)
        chosen.view(-1)[slice(None) if rows is None else rows] = True
        request = None if rows is None else TensorDict({"_reset": chosen}, self.env.batch_size)
        fresh = self._ask(self.env.reset, request)
        if self.action_mask is not None:
            self.action_mask = np.where(chosen.view(-1, 1), fresh["action_mask"], self.action_mask)
        if self.success is not None:
            self.success = np.where(chosen.view(-1), UNREPORTED, self.success).astype(np.int8)
        return fresh.select("observation")[chosen.view(-1)]

    def step(self, action: np.ndarray) -> Step:
        values = torch.from_numpy(action).to(self.env.action_spec.dtype)
        actions = TensorDict({"action": values}, [len(action)])
        after = self._ask(self.env.step, actions.reshape(self.env.batch_size))["next"]
        if self.action_mask is not None:
            self.action_mask = after["action_mask"].numpy()
        if self.success is not None:
            self.success = after[SUCCESS][:, 0].numpy()
        columns = ("reward", "terminated", "truncated", GAME_OVER)
        return Step(after, *(after[key][:, 0].numpy() for key in columns))

    def close(self) -> None:
        self.env.close(raise_if_closed=False)

    def _ask(self, method: Callable, request: TensorDictBase | None) -> TensorDictBase:
        try:
            return method(request).reshape(-1)
        except (RuntimeError, EOFError, ConnectionError) as error:
            if all(worker.is_alive() for worker in self.workers):
                raise
            for worker in self.workers:
                worker.kill()
                worker.join()
            self.env.is_closed = True  # TorchRL cannot close an env that has lost a worker
            raise UsageError(
                "An env worker has died. If it printed nothing above, the system may have run out "
                "of memory; use fewer envs."
            ) from error


def count_workers(num_envs: int) -> int:
    """The most workers, at one per core, among which the envs divide evenly."""
    return max(n for n in range(1, (os.cpu_count() or 1) + 1) if num_envs % n == 0)


def _make_share(
    make_simulator: SimulatorFactory, preprocessing: Preprocessing, owner: int, seeds: Sequence[int]
) -> VectorEnv:
    """A worker's env. The worker outlasts a request to stop its ``owner``, but not the owner."""
    parent = multiprocessing.parent_process()
    if parent is not None and parent.pid == owner:
        # Terminals and schedulers signal every process, and the owner needs one more rollout.
        for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGHUP"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), signal.SIG_IGN)
        threading.Thread(target=_exit_after, args=[parent], daemon=True).start()
    return VectorEnv(make_simulator, seeds, preprocessing)


def _exit_after(parent: BaseProcess) -> None:
    parent.join()
    os._exit(1)
