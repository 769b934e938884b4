"""What the modules share: key handling, carried state, initialisation and the exploration mode."""

from math import prod
from typing import Any

from tensordict import NestedKey, unravel_key
from tensordict.nn import TensorDictModuleBase
from tensordict.nn.probabilistic import InteractionType, interaction_type
from torch import Tensor, nn
from torchrl.data import Composite
from torchrl.envs import TensorDictPrimer
from torchrl.modules import get_env_transforms_from_module

from torchrl_options.errors import UsageError
from torchrl_options.keys import Keys
from torchrl_options.tracing import fails

# Heads start almost uniform, yet unequal: equal options would get no Hellinger gradient.
HEAD_GAIN = 0.01
HIDDEN_GAIN = 2**0.5


class KeyedModule(TensorDictModuleBase):
    """A TensorDictModule that takes its key names from a :class:`Keys`.

    Args:
        keys: those names; None takes the usual ones.
    """

    # tensordict's own annotation allows no nested key.
    in_keys: list[Any]
    out_keys: list[Any]

    def __init__(self, keys: Keys | None) -> None:
        super().__init__()
        self.tensor_keys = keys or Keys()


def orthogonal[Layer: nn.Linear | nn.Conv2d](layer: Layer, gain: float = HIDDEN_GAIN) -> Layer:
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
        outputs = super().forward(features)
        outputs = outputs if len(self.shape) == 1 else outputs.view(*batch, *self.shape)
        if self.shared is None:
            return outputs
        return outputs + self.shared(features).view(*batch, 1, *self.shape[1:])


def carried_keys(module: Any) -> list[NestedKey]:
    """The entries that ``module`` writes under "next", to read them back at the next step."""
    nested = [key for key in module.out_keys if isinstance(key, tuple) and key[0] == "next"]
    return [unravel_key(key[1:]) for key in nested]


def carried_spec(module: nn.Module) -> Composite:
    """The specs of those entries, for one environment."""
    spec, primers = Composite(), get_env_transforms_from_module(module)
    for primer in primers.modules():
        if isinstance(primer, TensorDictPrimer):
            spec.update(primer.primers)
    return spec


def check_allows_one(mask: Tensor | None, key: NestedKey) -> None:
    """Raise if a ``[*batch, choices]`` mask forbids every choice of some step."""
    if mask is not None and fails(mask.any(-1)):
        raise UsageError(
            f"The mask {key!r} allows nothing at a step where the agent must act. Allow at least "
            "one choice, or end the episode there."
        )


def exploring() -> bool:
    """Whether to sample. That is the default; ``set_exploration_type`` asks for modes instead."""
    return interaction_type() in (None, InteractionType.RANDOM)
