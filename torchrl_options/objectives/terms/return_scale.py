"""The size of a return whose rewards do not come from the task, so that no env has scaled them."""

import torch
from torch import Tensor, nn

from torchrl_options.objectives.batch import Batch

LONGEST_HORIZON = 1000.0  # in steps, for a return that is neither discounted nor ends


class ReturnScale(nn.Module):
    """For each of several ``streams``: the running root mean square that its return would have,
    if its rewards were independent."""

    sums: Tensor

    def __init__(self, streams: int) -> None:
        super().__init__()
        # Of each one's steps, its rewards, their squares, and the endings of its return.
        self.register_buffer("sums", torch.zeros(streams, 4))

    def forward(self, rollout: Batch, running: Tensor, reward: Tensor, ended: Tensor) -> Tensor:
        """Take in a rollout, whose ``running`` is one-hot over streams; return ``[streams]``."""
        columns = [torch.ones_like(reward), reward, reward.square(), ended.to(reward)]
        self.sums += rollout.mean(running[..., None] * torch.stack(columns, -1)[..., None, :])
        mean, square, ending = (self.sums[:, 1:] / self.sums[:, :1].clamp(min=1e-12)).unbind(-1)
        horizon = 1 / (1 - rollout.targets.gamma * (1 - ending)).clamp(min=1 / LONGEST_HORIZON)
        scale = ((mean * horizon).square() + square * horizon / 2).sqrt()
        return scale.where(scale > 0, 1.0)
