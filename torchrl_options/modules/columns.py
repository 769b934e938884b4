"""Picks numbers out of an agent's observations by the task's own names for them."""

import re
from collections.abc import Mapping, Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor, nn
from torchrl.data import TensorSpec

from torchrl_options.envs.layout import ObservationLayout
from torchrl_options.errors import UsageError, check_choice
from torchrl_options.keys import dotted
from torchrl_options.modules.base import KeyedModule

_PICK = re.compile(r"(.+?)(?:\[(-?\d+)\]|\[(-?\d*):(-?\d*)\])?")


def named_places(
    entries: Mapping[NestedKey, TensorSpec], layout: ObservationLayout | None
) -> dict[str, tuple[NestedKey, Tensor]]:
    """By the task's dotted names: an entry, and ``[frames, n]`` places in it once it is flat."""
    numbered = {
        key: torch.arange(each.shape.numel()).view(each.shape) for key, each in entries.items()
    }
    found = {}
    for entry in layout.entries if layout is not None else ():
        if (places := numbered.pop(entry.key, None)) is not None:
            frames = [
                entry.split(each) for each in places.split(entry.shape[entry.axis], entry.axis)
            ]
            for leaf, *own in zip(entry.leaves, *frames, strict=True):
                found[".".join(map(str, leaf.path)) or "observation"] = entry.key, torch.stack(own)
    return found | {dotted(k): (k, each.view(1, -1)) for k, each in numbered.items()}


def find_columns(
    names: Sequence[str], entries: Mapping[NestedKey, TensorSpec], layout: ObservationLayout | None
) -> dict[NestedKey, Tensor]:
    """For each entry, which numbers the ``names`` mean, such as ``goal`` or ``observation[0:2]``.

    Returns:
        Boolean masks in the shapes of one env's entries. They cover every frame of a stack.
    """
    known, masks = named_places(entries, layout), dict[NestedKey, Tensor]()
    for name in [names] if isinstance(names, str) else names:
        parts = _PICK.fullmatch(str(name).strip())
        whole, index, start, stop = parts.groups() if parts else (name, None, None, None)
        check_choice("observation entry", whole, known)
        key, places = known[whole]
        span = slice(int(start) if start else None, int(stop) if stop else None)
        picked = places[:, slice(int(index), int(index) + 1 or None) if index else span]
        if not picked.numel() or (stop and int(stop) > places.shape[1]):
            raise UsageError(f"{whole} has {places.shape[1]} numbers, so there is no {name}.")
        mask = masks.setdefault(key, torch.zeros(entries[key].shape, dtype=torch.bool))
        mask.view(-1)[picked] = True
    return masks


class Blinkers(KeyedModule):
    """Sets the numbers of the observation that ``hidden`` marks to zero, by entry."""

    def __init__(self, hidden: Mapping[NestedKey, Tensor]) -> None:
        super().__init__(None)
        self.in_keys, self.out_keys = list(hidden), list(hidden)
        self.masks = nn.Module()
        for place, mask in enumerate(hidden.values()):
            self.masks.register_buffer(str(place), mask, persistent=False)

    @property
    def hidden(self) -> dict[NestedKey, Tensor]:
        """The masks, by entry."""
        return dict(zip(self.in_keys, self.masks.buffers(), strict=True))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        for key, mask in self.hidden.items():
            tensordict.set(key, tensordict[key].masked_fill(mask, 0))
        return tensordict
