"""Follows the plain attributes of terms and of a user's modules, which hold their schedules."""

import copy
import warnings
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchrl_options.training import plain_data

# Their state is all in parameters and buffers, which they change in place.
_STATIC = ("torch.", "tensordict.", "torchrl.", "torchrl_options.modules.")
OF_EVERY_MODULE = vars(nn.Module()).keys()
_SCALARS = (bool, int, float, str, np.generic, type(None))
_CONTAINERS = (list, tuple, deque, dict, set)

Place = tuple[str, str]  # a module's path, and the name of one of its attributes


class Attributes:
    """The numbers, tensors and small containers that the parts of ``module`` hold."""

    def __init__(self, module: nn.Module) -> None:
        self.owners = {
            path: part
            for path, part in module.named_modules()
            if not type(part).__module__.startswith(_STATIC)
        }

    def read(self) -> dict[Place, Any]:
        """Each attribute's present value."""
        values = {}
        for path, part in self.owners.items():
            ours = type(part).__module__.startswith("torchrl_options.")
            for name in vars(part).keys() - OF_EVERY_MODULE:
                if not (ours and name[0] == "_"):
                    values[path, name] = vars(part)[name]
            if part._buffers:
                values |= {(path, name): buffer for name, buffer in part._buffers.items()}
        return values

    def write(self, values: Mapping[Place, Any]) -> None:
        """Set these attributes, without the checks that an assignment might make."""
        for (path, name), value in values.items():
            if (part := self.owners.get(path)) is not None:
                (part._buffers if name in part._buffers else vars(part))[name] = value

    @contextmanager
    def preserved(self) -> Iterator[list[Place]]:
        """Undo whatever changes them inside this context; the list then names what did."""
        before, changed = self.read(), list[Place]()
        copies = {place: _copy(value) for place, value in before.items()}
        try:
            yield changed
        finally:
            after = self.read()
            changed += [p for p in after if p not in copies or not _same(after[p], copies[p])]
            for path, name in after.keys() - before.keys():
                delattr(self.owners[path], name)
            for place in set(changed) & before.keys():
                if isinstance(before[place], Tensor):
                    before[place].data.copy_(copies[place])
                    copies[place] = before[place]
                self.write({place: copies[place]})

    def state_dict(self, start: Mapping[Place, Any]) -> dict[str, Any]:
        """What differs from the :meth:`marks` at the ``start``, and a checkpoint can hold."""
        state = {}
        for (path, name), value in self.read().items():
            owner = self.owners[path]
            if name in owner._buffers or isinstance(owner, nn.ModuleList):
                continue
            if isinstance(value, Tensor) or mark(value) != start.get((path, name), ...):
                try:
                    state[f"{path}/{name}"] = plain_data.pack(value)
                except TypeError as error:
                    if not type(owner).__module__.startswith("torchrl_options."):
                        place = f"{type(owner).__name__}.{name}"
                        warnings.warn(f"A resumed run will lack {place}: {error}", stacklevel=2)
        return state

    def load_state_dict(self, state: Mapping[str, Any], device: torch.device) -> None:
        """Go on from a :meth:`state_dict`."""
        present = self.read()
        for key, packed in state.items():
            place = key.rpartition("/")[::2]
            self.write({place: plain_data.unpack(packed, present.get(place), device)})

    def marks(self) -> dict[Place, Any]:
        """For each attribute, something that is equal for as long as it stays as it is."""
        return {place: mark(value) for place, value in self.read().items()}


def mark(value: Any) -> Any:
    """Scalars and their containers by value. Tensors and other objects by identity."""
    if isinstance(value, _SCALARS):
        return value if value == value else "nan"
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, dict):
        return tuple((key, mark(item)) for key, item in value.items())
    return tuple(map(mark, value)) if isinstance(value, _CONTAINERS) else _Identity(value)


class _Identity:
    """Keeps its object alive, so that no other can get the same ``id``."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _copy(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().clone()
    return _copy_containers(value)


def _copy_containers(value: Any) -> Any:
    """At every depth, while tensors and other objects keep the identity that :func:`mark` reads."""
    if type(value) is tuple:
        return tuple(map(_copy_containers, value))
    copied: Any = copy.copy(value) if isinstance(value, (*_CONTAINERS, np.ndarray)) else value
    if isinstance(value, dict | list | deque):
        for key in value if isinstance(value, dict) else range(len(value)):
            copied[key] = _copy_containers(value[key])
    return copied


def _same(value: Any, copied: Any) -> bool:
    if isinstance(value, Tensor) and isinstance(copied, Tensor):
        return value.is_meta or value.nan_to_num().equal(copied.nan_to_num())
    return mark(value) == mark(copied)
