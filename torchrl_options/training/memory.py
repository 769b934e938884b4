"""Refuses a rollout that cannot fit in memory, before any is allocated."""

from pathlib import Path

import psutil
import torch

from torchrl_options.envs.vector import VectorEnv
from torchrl_options.errors import UsageError

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
COPIES = 3  # of each observation: as it is, as the last step's next one, and in the update
OTHER_BYTES = 256  # per step: actions, flags and targets


def check_rollout_fits(frames: int, env: VectorEnv) -> None:
    """Raise if ``frames`` steps of an env like this one exceed the memory of its device."""
    observation = sum(entry[0].nbytes for entry in env.stream.blank.values())
    per_step = COPIES * observation + OTHER_BYTES
    limit = _capacity(env.device)
    if frames * per_step > limit:
        raise UsageError(
            f"A rollout of {frames:,} frames needs {frames * per_step / 1e9:,.1f} GB, and "
            f"{env.device} has {limit / 1e9:,.1f} GB. Keep num_envs times rollout_length under "
            f"{limit // per_step:,}."
        )


def _capacity(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limit = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else "max"
    total = psutil.virtual_memory().total
    return total if limit == "max" else min(total, int(limit))
