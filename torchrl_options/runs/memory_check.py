"""Refuses a network, a rollout or a number of options that cannot fit in memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from math import isqrt, prod
from pathlib import Path
from typing import Any

import psutil
import torch
from tensordict import TensorDictBase
from torch.overrides import TorchFunctionMode
from torchrl.envs import EnvBase

from torchrl_options.analysis.monitor import DISTANCE_SAMPLE
from torchrl_options.errors import UsageError
from torchrl_options.objectives.loss import AgentLoss
from torchrl_options.objectives.terms import HellingerBonus, HellingerFloor
from torchrl_options.runs.config import Config

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
COPIES = 1.5  # of a rollout: itself, and its observations once more in the update
OTHER_BYTES = 256  # per step: its targets
WEIGHT_BYTES = 16  # a weight, its gradient and two moments of an optimiser
PAIR_BYTES = 16  # per state, pair of options and action: both policies, and what is made of them


@contextmanager
def weights_limited(config: Config, device: torch.device) -> Iterator[None]:
    """Inside this context, a layer that would exceed the memory raises before it is allocated."""
    counter = _WeightCounter(device)
    # Initialising the layers before the one that is too large could take minutes.
    counter.check(sum(map(prod, pairwise(config.agent["hidden_sizes"]))))
    with counter:
        yield


class _WeightCounter(TorchFunctionMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device, self.limit, self.count = device, _capacity(device) // WEIGHT_BYTES, 0

    def check(self, count: int) -> None:
        if count > self.limit:
            raise UsageError(
                f"The agent would have {count:,} weights or more, and {self.device} can train at "
                f"most {self.limit:,}. Lower agent.hidden_sizes, agent.width, agent.num_options "
                "or task.frame_stack."
            )

    def __torch_function__(
        self, function: Callable, types: Any, args: Sequence = (), kwargs: dict | None = None
    ) -> Any:
        if function is torch.empty and args:  # with which torch's layers allocate their weights
            self.count += prod(args[0] if isinstance(args[0], Sequence) else args)
            self.check(self.count)
        return function(*args, **(kwargs or {}))


def check_pairs_fit(config: Config, loss: AgentLoss, env: EnvBase, device: torch.device) -> None:
    """Raise if the distances between all pairs of options exceed the memory."""
    agent, states = loss.agent, DISTANCE_SAMPLE
    if any(isinstance(term, HellingerBonus | HellingerFloor) and term.coeff for term in loss.terms):
        minibatch = (
            config.frames_per_batch // loss.ranks.size // config.update.get("minibatches", 1)
        )
        states = max(states, min(minibatch, config.update.get("chunk_size") or minibatch))
    spec = env.full_action_spec[agent.outer_key(agent.tensor_keys.action)]
    actions = max(prod(spec.shape[len(env.batch_size) :]), getattr(spec.space, "n", 1))
    most = isqrt(2 * _capacity(device) // (states * actions * PAIR_BYTES))
    if agent.num_options > max(most, 1):
        raise UsageError(
            f"The distances between {agent.num_options:,} options at {states:,} states do not fit "
            f"in the memory of {device}. Keep agent.num_options at {most:,} or under."
        )


def check_rollout_fits(
    frames: int, example: TensorDictBase, kept: int, device: torch.device
) -> None:
    """Raise if ``kept`` rollouts of ``frames`` steps like ``example``'s exceed the memory."""
    # A phase that keeps rollouts also joins them, but drops their next observations.
    per_step = int(max(COPIES, kept) * example.bytes() / example.numel()) + kept * OTHER_BYTES
    limit = _capacity(device)
    if frames * per_step > limit:
        advice = f"Keep num_envs times rollout_length under {limit // per_step:,}"
        advice = (
            "Keep fewer, as with update.auxiliary_keep, or shorter ones" if kept > 1 else advice
        )
        raise UsageError(
            f"A rollout of {frames:,} frames needs {frames * per_step / 1e9:,.1f} GB"
            f"{f' with the {kept} that a phase keeps' * (kept > 1)}, and {device} has "
            f"{limit / 1e9:,.1f} GB. {advice}."
        )


def _capacity(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limit = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else "max"
    total = psutil.virtual_memory().total
    return total if limit == "max" else min(total, int(limit))
