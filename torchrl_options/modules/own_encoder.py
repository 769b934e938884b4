"""Fits a user's network into an agent, by trying it on observations."""

from typing import Any, NamedTuple

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.data import Composite, TensorSpec

from torchrl_options.errors import UsageError
from torchrl_options.modules.adapter import ModuleEncoder
from torchrl_options.modules.base import carried_spec
from torchrl_options.modules.encoders import Encoder
from torchrl_options.modules.steady import evaluation_mode


class Adopted(NamedTuple):
    """A user's network as a TensorDictModule, and what the trial showed.

    Attributes:
        width: the number of its features.
        takes_bytes: whether it accepts uint8, and so scales such entries itself.
        repeatable: whether its features depend on nothing but their own observation.
    """

    module: TensorDictModuleBase
    width: int
    takes_bytes: bool
    repeatable: bool


@torch.no_grad()
def adopt(network: Any, spec: Composite, entries: dict[NestedKey, TensorSpec]) -> Adopted:
    """Try ``network``, which reads ``entries`` of one env's observation ``spec``."""
    keyed = isinstance(network, TensorDictModuleBase)
    if not keyed and len(entries) > 1:
        raise UsageError(
            f"A plain nn.Module reads one entry, not {list(entries)}. Choose it with in_keys, or "
            "wrap the network in a TensorDictModule."
        )
    sample = _sample(network, spec, entries)
    if missing := [key for key in getattr(network, "in_keys", ()) if key not in sample.keys(True)]:
        names = list(spec.keys(True, True))
        raise UsageError(f"The encoder reads {missing}, but the observation spec has {names}.")

    def encode(rows: list[int]) -> Tensor:
        if keyed:
            return ModuleEncoder(network)(sample[rows])["features"]
        return network(sample[rows][next(iter(entries))])

    byte_keys = [key for key, entry in entries.items() if entry.dtype == torch.uint8]
    takes_bytes = True
    with evaluation_mode(list(network.modules())):
        try:
            features = encode([0, 1])
        except RuntimeError:
            if not byte_keys:
                raise
            sample.update({key: sample[key] / 255 for key in byte_keys})
            features, takes_bytes = encode([0, 1]), False
        if features.ndim != 2:
            raise UsageError(
                f"The encoder must give one vector per observation, not {list(features.shape[1:])}."
                " End it with nn.Flatten()."
            )
        repeatable = torch.allclose(features[0], encode([0, 2])[0], 1e-3, 1e-4, equal_nan=True)
    if not keyed:
        ((key, entry),) = entries.items()
        network = Encoder(network, entry.shape, features.shape[-1], in_key=key)
    return Adopted(network, features.shape[-1], takes_bytes, repeatable)


def _sample(
    network: nn.Module, spec: Composite, entries: dict[NestedKey, TensorSpec]
) -> TensorDictBase:
    """Three first steps, whose measurements differ."""
    weight = next(network.parameters(), torch.empty(0))
    sample = spec.zero((3,)).update(carried_spec(network).zero((3,)))
    generator = torch.Generator().manual_seed(0)
    for key, entry in entries.items():
        if entry.dtype.is_floating_point or entry.dtype == torch.uint8:
            noise = torch.rand(3, *entry.shape, generator=generator)
            sample[key] = (255 * noise).byte() if entry.dtype == torch.uint8 else noise.to(weight)
    return sample.set("is_init", torch.ones(3, 1, dtype=torch.bool)).to(weight.device)
