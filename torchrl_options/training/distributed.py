"""Joins the processes that ``torchrun`` starts, and keeps their reward scales equal."""

import atexit
import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from torch import distributed

from torchrl_options.cores import batch_threads, usable_cores
from torchrl_options.envs.rewards import RunningMoments
from torchrl_options.errors import UsageError
from torchrl_options.ranks import Ranks

PATIENCE = timedelta(hours=1)  # the others wait while the first rank evaluates


def join_ranks(device: torch.device, seed: int) -> Ranks:
    """This process's place under ``torchrun``, whose ranks each take one GPU; else it is alone."""
    if "LOCAL_RANK" in os.environ and not distributed.is_initialized():
        backend = "gloo"
        if device.type == "cuda":
            index, count = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
            if device.index is not None or index >= count:
                raise UsageError(
                    f"Each rank takes its own GPU, of which there are {count}. Leave device=auto, "
                    "and start at most that many ranks on this machine."
                )
            torch.cuda.set_device(index)
            backend = "cpu:gloo,cuda:nccl"
        with batch_threads():  # gloo's threads share the ranks' cores
            distributed.init_process_group(backend, timeout=PATIENCE)
        atexit.register(distributed.destroy_process_group)
    if not distributed.is_initialized():
        return Ranks()
    shared = torch.Generator().manual_seed(seed)
    return Ranks(distributed.get_rank(), distributed.get_world_size(), shared)


def cores_per_rank() -> int | None:
    """An even share of this machine's cores, if several ranks run on it."""
    local = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(usable_cores() // local, 1) if local > 1 else None


def mean_metrics(by_rank: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Each metric's mean over the ranks that have a value for it."""
    means = {}
    for name in dict.fromkeys(name for metrics in by_rank for name in metrics):
        values = [metrics[name] for metrics in by_rank if metrics.get(name) is not None]
        known = [value for value in values if not np.isnan(value).any()] or values
        means[name] = np.mean(known, 0).tolist() if known else None
    return means


class SharedMoments:
    """Statistics that are equal in all ranks now, and to which each then adds its own numbers."""

    def __init__(self, moments: RunningMoments, ranks: Ranks) -> None:
        self.moments, self.ranks = moments, ranks
        self._mark()

    def merge(self) -> None:
        """Give every rank the statistics of all the numbers."""
        if self.ranks.size > 1:
            own = torch.from_numpy(self.moments.sums(self._origin) - self._common)
            self.moments.load_sums(self._common + self.ranks.sum(own).numpy(), self._origin)
            self._mark()

    def _mark(self) -> None:
        """Take the present statistics as the common ones."""
        self._origin = self.moments.mean
        self._common = self.moments.sums(self._origin)
