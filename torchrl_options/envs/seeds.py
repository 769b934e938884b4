"""Seeds for a batch of envs, and for the global generators that a task may draw from."""

import multiprocessing
import random
from collections.abc import Sequence
from importlib import import_module

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator


def spread_seed(seed: int | None, count: int, worker: Sequence[int] = ()) -> list[int]:
    """Unrelated seeds for ``count`` environments, so that runs of nearby seeds share none."""
    sequence = np.random.SeedSequence(seed, spawn_key=tuple(worker))
    return (sequence.generate_state(count) >> 1).tolist()


def torchrl_worker() -> tuple[int, ...]:
    """What tells this worker of a TorchRL collector or ``ParallelEnv`` from the others.

    Each calls the same function to make its env. Outside such a worker the result is empty.
    """
    process = vars(multiprocessing.current_process())
    arguments = process.get("_kwargs", {})
    if "worker_idx" in arguments and "create_env_fn" in arguments:
        return (arguments["worker_idx"],)
    return process["_identity"] if "env_fun" in arguments else ()


class OwnGlobalGenerators:
    """Inside this context, ``random``, ``np.random`` and torch's CPU generator follow ``seeds``.

    Each use goes on from the last, and leaves the caller's random numbers as they were.
    """

    def __init__(self, seeds: Sequence[int]) -> None:
        sequence = np.random.SeedSequence(list(seeds))
        seed = int(sequence.generate_state(1)[0])
        self._python = random.Random(seed).getstate()
        self._numpy: np.random.BitGenerator = np.random.MT19937(sequence)
        self._torch = import_module("torch")  # only now, so that a worker can do without
        self._torch_state = self._torch.Generator().manual_seed(seed + 1).get_state()

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *_: object) -> None:
        self._swap()

    def _swap(self) -> None:
        states = random.getstate(), get_bit_generator(), self._torch.get_rng_state()
        random.setstate(self._python)
        set_bit_generator(self._numpy)
        self._torch.set_rng_state(self._torch_state)
        self._python, self._numpy, self._torch_state = states
