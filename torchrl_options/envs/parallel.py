"""Runs any simulator in the worker processes of TorchRL's ``ParallelEnv``."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.process import BaseProcess

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.envs import ParallelEnv

from torchrl_options.envs.simulator import Simulator, SimulatorFactory, Step
from torchrl_options.envs.vector import VectorEnv
from torchrl_options.errors import UsageError
from torchrl_options.keys import GAME_OVER


class ParallelSimulator(Simulator):
    """Splits the environments evenly over at most one worker per core.

    Preprocessing stays in the main process, so that all workers share one set of statistics.
    """

    def __init__(self, make_simulator: SimulatorFactory, seeds: Sequence[int]) -> None:
        sample = make_simulator(seeds[:1])
        self.observation_space, self.action_space = sample.observation_space, sample.action_space
        if sample.action_mask is not None:
            self.action_mask = sample.action_mask.repeat(len(seeds), 0)
        sample.close()
        workers = max(n for n in range(1, (os.cpu_count() or 1) + 1) if len(seeds) % n == 0)
        shares = np.reshape(seeds, (workers, -1)).tolist()
        makers = [partial(_make_share, make_simulator, share, os.getpid()) for share in shares]
        self.env = ParallelEnv(workers, makers)
        self.env.start()
        self.workers: list[BaseProcess] = list(self.env._workers)

    def reset(self, rows: np.ndarray | None = None) -> np.ndarray:
        chosen = torch.zeros(*self.env.batch_size, 1, dtype=torch.bool)
        chosen.view(-1)[slice(None) if rows is None else rows] = True
        request = None if rows is None else TensorDict({"_reset": chosen}, self.env.batch_size)
        fresh = self._ask(self.env.reset, request)
        if self.action_mask is not None:
            self.action_mask = np.where(chosen.view(-1, 1), fresh["action_mask"], self.action_mask)
        return fresh["observation"].numpy()[slice(None) if rows is None else rows]

    def step(self, action: np.ndarray) -> Step:
        actions = TensorDict({"action": torch.from_numpy(action)}, [len(action)])
        after = self._ask(self.env.step, actions.reshape(self.env.batch_size))["next"]
        if self.action_mask is not None:
            self.action_mask = after["action_mask"].numpy()
        columns = ("reward", "terminated", "truncated", GAME_OVER)
        return Step(after["observation"].numpy(), *(after[key][:, 0].numpy() for key in columns))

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


def _make_share(make_simulator: SimulatorFactory, seeds: Sequence[int], owner: int) -> VectorEnv:
    """A worker's env. The worker outlasts a request to stop its ``owner``, but not the owner."""
    parent = multiprocessing.parent_process()
    if parent is not None and parent.pid == owner:
        # Terminals and schedulers signal every process, and the owner needs one more rollout.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        threading.Thread(target=_exit_after, args=[parent], daemon=True).start()
    return VectorEnv(make_simulator, seeds)


def _exit_after(parent: BaseProcess) -> None:
    parent.join()
    os._exit(1)
