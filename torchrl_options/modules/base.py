"""What the modules share: key handling, initialisation and the exploration mode."""

from math import prod
from typing import TypeVar

from tensordict.nn import TensorDictModuleBase
from tensordict.nn.probabilistic import InteractionType, interaction_type
from torch import Tensor, nn

from torchrl_options.keys import Keys

Layer = TypeVar("Layer", bound=nn.Linear | nn.Conv2d)

# Heads start almost uniform, yet unequal: equal options would get no Hellinger gradient.
HEAD_GAIN = 0.01
HIDDEN_GAIN = 2**0.5


class KeyedModule(TensorDictModuleBase):
    """A TensorDictModule that takes its key names from a :class:`Keys`."""

    def __init__(self, keys: Keys | None) -> None:
        super().__init__()
        self.tensor_keys = keys or Keys()


def orthogonal(layer: Layer, gain: float = HIDDEN_GAIN) -> Layer:
    """Give a layer orthogonal weights and a zero bias."""
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class OptionHead(nn.Linear):
    """Outputs of ``shape``, which starts with the options, from one matrix product.

    With ``shared``, they are offsets from a common output, which learns from every option's steps.
    """

    def __init__(
        self, in_features: int, shape: tuple[int, ...], gain: float, shared: bool = False
    ) -> None:
        super().__init__(in_features, prod(shape))
        orthogonal(self, HEAD_GAIN if shared else gain)
        self.shape = shape
        self.shared = orthogonal(nn.Linear(in_features, prod(shape[1:])), gain) if shared else None

    def forward(self, features: Tensor) -> Tensor:
        batch = features.shape[:-1]
        outputs = super().forward(features).view(*batch, *self.shape)
        if self.shared is None:
            return outputs
        return outputs + self.shared(features).view(*batch, 1, *self.shape[1:])


def exploring() -> bool:
    """Whether to sample. That is the default; ``set_exploration_type`` asks for modes instead."""
    return interaction_type() in (None, InteractionType.RANDOM)
