"""IDAAC's order discriminator."""

import torch
from torch import Tensor, nn

from torchrl_options.modules.base import orthogonal


class OrderDiscriminator(nn.Module):
    """The logit that the first of two feature vectors came earlier in its episode.

    Args:
        in_features: the width of the features.
        hidden_size: the units of the discriminator's ReLU layer; by default it is linear.

    Examples:
        >>> OrderDiscriminator(8, hidden_size=4)(torch.randn(5, 8), torch.randn(5, 8)).shape
        torch.Size([5])
    """

    def __init__(self, in_features: int, hidden_size: int | None = None) -> None:
        super().__init__()
        self.network = nn.Sequential()
        if hidden_size is not None:
            self.network.extend([orthogonal(nn.Linear(2 * in_features, hidden_size)), nn.ReLU()])
        self.network.append(orthogonal(nn.Linear(hidden_size or 2 * in_features, 1), gain=1.0))

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.network(torch.cat([first, second], -1)).squeeze(-1)
