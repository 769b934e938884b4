"""What this library's two collectors share."""

from collections.abc import Iterator
from typing import Any

from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase

from torchrl_options.errors import UsageError
from torchrl_options.modules.agent import OptionAgent


class BaseCollector:
    """Yields ``[num_envs, time]`` batches until ``total_frames``, or for ever if that is -1."""

    def __init__(
        self, env: EnvBase, agent: OptionAgent, frames_per_batch: int, total_frames: int = -1
    ) -> None:
        self.num_envs = env.batch_size.numel()
        if frames_per_batch < 1 or frames_per_batch % self.num_envs:
            raise UsageError(f"frames_per_batch must be a multiple of the {self.num_envs} envs.")
        self.env = env
        self.agent = agent
        self.frames_per_batch = frames_per_batch
        self.total_frames = total_frames
        self.frames = 0
        self.steering: dict[str, Tensor] = {}

    def __iter__(self) -> Iterator[TensorDictBase]:
        while self.total_frames < 0 or self.frames < self.total_frames:
            yield self.rollout()

    def reset(self) -> None:
        """Start a new game in every env."""
        raise NotImplementedError

    def rollout(self) -> TensorDictBase:
        """Collect one batch."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any] | None:
        """The running episodes, or None if the env cannot be saved."""
        return None

    def load_state_dict(self, state: Any) -> None:
        """Go on from a :meth:`state_dict`."""
        raise NotImplementedError
