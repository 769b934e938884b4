"""Refuses a rollout that cannot fit in memory, before any is allocated."""

from pathlib import Path

import psutil
import torch
from tensordict import TensorDictBase

from torchrl_options.errors import UsageError

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
COPIES = 1.5  # of a rollout: itself, and its observations once more in the update
OTHER_BYTES = 256  # per step: its targets


def check_rollout_fits(
    frames: int, example: TensorDictBase, kept: int, device: torch.device
) -> None:
    """Raise if ``kept`` rollouts of ``frames`` steps like ``example``'s exceed the memory."""
    # A phase that keeps rollouts also joins them, but drops their next observations.
    per_step = int(max(COPIES, kept) * example.bytes() / example.numel()) + kept * OTHER_BYTES
    limit = _capacity(device)
    if frames * per_step > limit:
        raise UsageError(
            f"A rollout of {frames:,} frames needs {frames * per_step / 1e9:,.1f} GB"
            f"{f' with the {kept} that a phase keeps' * (kept > 1)}, and {device} has "
            f"{limit / 1e9:,.1f} GB. "
            f"Keep num_envs times rollout_length under {limit // per_step:,}."
        )


def _capacity(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limit = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else "max"
    total = psutil.virtual_memory().total
    return total if limit == "max" else min(total, int(limit))
