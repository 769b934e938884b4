"""Turns a task's observations into the entries of a batch, in an env and in a loaded agent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from operator import getitem
from typing import Any, Self

import numpy as np
import torch
from gymnasium import Space, spaces
from tensordict import NestedKey, TensorDictBase
from torch import Tensor
from torchrl.data import Composite, Unbounded

from torchrl_options.envs.specs import Hints, with_hints
from torchrl_options.errors import UsageError
from torchrl_options.tracing import fails

Observations = dict[NestedKey, Tensor]


@dataclass(frozen=True)
class Leaf:
    """One array of a task's observation.

    Attributes:
        path: where it is within the task's dictionaries and tuples.
        shape: its shape in one env.
        categories: if its numbers are indices, how many values each one takes.
        starts: the lowest of those values.
    """

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    categories: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        """Its length as a vector."""
        return sum(self.categories) or prod(self.shape)

    def as_vector(self, values: Tensor, batch: Sequence[int]) -> Tensor:
        """``[*batch, size]``. Indices become one-hot vectors, unless they already are."""
        given = values.shape[len(batch) :]
        if self.categories and given.numel() == len(self.categories):
            owner, value = (table.to(values.device) for table in self._one_hot_table)
            one_hot = values.reshape(*batch, len(self.categories))[..., owner].long() == value
            if fails(one_hot.sum() >= values.numel()):
                raise self.misfit("an index that is not among the values of its space")
            return one_hot
        if _squeezed(given) not in (_squeezed(self.shape), _squeezed([self.size])):
            raise self.misfit(f"shape {list(given)}")
        return values.reshape(*batch, self.size)

    def from_vector(self, vector: Tensor) -> Tensor:
        """The inverse of :meth:`as_vector`, which gives indices for one-hot vectors."""
        if self.categories:
            parts = zip(vector.split(list(self.categories), -1), self.starts, strict=True)
            vector = torch.stack([part.argmax(-1) + start for part, start in parts], -1)
        return vector.reshape((*vector.shape[:-1], *self.shape))

    def misfit(self, found: str) -> UsageError:
        """The error for a value that is not what this leaf describes."""
        name = "".join(f"[{part!r}]" for part in self.path)
        return UsageError(
            f"Expected observation{name} of shape {list(self.shape)}, but found {found}. A task "
            "must keep to its observation_space. A loaded agent needs the observations of the "
            "task that it was trained on, without a frame stack: it stacks them itself."
        )

    @cached_property
    def _one_hot_table(self) -> tuple[Tensor, Tensor]:
        """For each place of the joined one-hot vectors: the index it belongs to, and its value."""
        ranges = map(lambda n, start: start + torch.arange(n), self.categories, self.starts)
        return torch.repeat_interleave(torch.tensor(self.categories)), torch.cat(list(ranges))


@dataclass(frozen=True)
class Entry:
    """One tensor that an agent reads, joined from ``leaves``.

    Attributes:
        name: its key under ``observation``; empty if it is the whole observation.
        shape: of one frame.
        uint8: whether it stays in bytes; otherwise it is float32.
        axis: along which frames are stacked, counted from the end.
    """

    name: tuple[str, ...]
    leaves: tuple[Leaf, ...]
    shape: tuple[int, ...]
    hints: Hints
    uint8: bool = False
    axis: int = -1

    @cached_property
    def key(self) -> NestedKey:
        """Where a batch holds it."""
        return ("observation", *self.name) if self.name else "observation"

    @cached_property
    def dtype(self) -> torch.dtype:
        return torch.uint8 if self.uint8 else torch.float32

    def join(self, arrays: Sequence[Tensor], batch: Sequence[int]) -> Tensor:
        """One frame, ``[*batch, *shape]``, from the values of the leaves."""
        if len(arrays) == 1 and arrays[0].shape == (*batch, *self.shape) and self._is_plain:
            return arrays[0] if arrays[0].dtype == self.dtype else arrays[0].to(self.dtype)
        vectors = [
            leaf.as_vector(values, batch).to(self.dtype)
            for leaf, values in zip(self.leaves, arrays, strict=True)
        ]
        return torch.cat(vectors, -1).view(*batch, *self.shape)

    def split(self, stack: Tensor) -> list[Tensor]:
        """The newest frame of a stack as one vector for each leaf, ``[*batch, size]``."""
        width = self.shape[self.axis]
        newest = stack.narrow(self.axis, stack.shape[self.axis] - width, width)
        return list(newest.flatten(-len(self.shape)).split([leaf.size for leaf in self.leaves], -1))

    def is_joined(self, values: Any, batch: Sequence[int]) -> bool:
        """Whether ``values`` is already a frame of this entry."""
        if not isinstance(values, Tensor):
            return False
        given = values.shape[len(batch) :]
        if self.leaves[0].categories and len(self.leaves) == 1 and given == self.leaves[0].shape:
            return False
        return _squeezed(given) == _squeezed(self.shape) or (given.numel(),) == self.shape

    def repeat(self, frame: Tensor, count: int) -> Tensor:
        """The stack at an episode's start."""
        return torch.cat([frame] * count, self.axis)

    def push(self, stack: Tensor, frame: Tensor) -> Tensor:
        """The stack with its oldest frame dropped, and ``frame`` as its newest."""
        width = frame.shape[self.axis]
        newer = stack.narrow(self.axis, width, stack.shape[self.axis] - width)
        return torch.cat([newer, frame], self.axis)

    @cached_property
    def _is_plain(self) -> bool:
        return not self.leaves[0].categories


@dataclass(frozen=True)
class ObservationLayout:
    """The entries that a task's observations become. A run stores it with its checkpoints.

    Attributes:
        flattened: an observation that is not a Box goes through Gymnasium's ``flatten`` first,
            as it did in the runs of formats 1 and 2.
    """

    entries: tuple[Entry, ...]
    frame_stack: int = 1
    flattened: bool = False

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of ``dataclasses.asdict``."""
        entries = tuple(
            Entry(
                tuple(entry["name"]),
                tuple(Leaf(**{k: tuple(v) for k, v in leaf.items()}) for leaf in entry["leaves"]),
                tuple(entry["shape"]),
                Hints(**entry["hints"]),
                entry["uint8"],
                entry["axis"],
            )
            for entry in data["entries"]
        )
        return cls(entries, data["frame_stack"], data["flattened"])

    def spec(self) -> Composite:
        """The specs of one env's entries, with their frames stacked."""
        spec = Composite()
        for entry in self.entries:
            shape = list(entry.shape)
            shape[entry.axis] *= self.frame_stack
            spec[entry.key] = with_hints(Unbounded(shape, dtype=entry.dtype), entry.hints)
        return spec

    def pack(self, raw: Any, count: int, space: Space) -> Observations:
        """The frames of ``count`` envs.

        ``raw`` is a list of each env's observation, or one observation whose arrays have a row
        per env.
        """
        if self.flattened and isinstance(raw, list) and not isinstance(space, spaces.Box):
            raw = [spaces.flatten(space, each) for each in raw]
        frames = {}
        for entry in self.entries:
            dtype = np.uint8 if entry.uint8 else np.float32  # NumPy converts faster than torch
            arrays = [_gather(raw, leaf, dtype) for leaf in entry.leaves]
            frames[entry.key] = entry.join(arrays, [count])
        return frames

    def unpack(self, tensordict: TensorDictBase) -> dict[str, Tensor]:
        """The newest values of the joined vector's leaves, by their dotted names in the task."""
        values: dict[str, Tensor] = {}
        for entry in self.entries:
            if len(entry.shape) == 1 and entry.leaves[0].path:
                names = (".".join(map(str, leaf.path)) for leaf in entry.leaves)
                values |= dict(zip(names, entry.split(tensordict[entry.key]), strict=True))
        return values

    def restore(self, tensordict: TensorDictBase) -> Observations:
        """The task's own newest observation. As in ``GymEnv``, a dictionary's are at the root."""
        return {
            tuple(map(str, leaf.path)) or "observation": leaf.from_vector(vector)
            for entry in self.entries
            for leaf, vector in zip(entry.leaves, entry.split(tensordict[entry.key]), strict=True)
        }

    def read(self, tensordict: TensorDictBase, batch: Sequence[int]) -> Observations:
        """The frames in ``tensordict``, which holds either them or the task's own observation."""
        frames = {}
        for entry in self.entries:
            given = _find(tensordict, ("observation", *entry.name))
            if entry.is_joined(given, batch):
                frames[entry.key] = given.to(entry.dtype).reshape(*batch, *entry.shape)
            elif self.flattened and isinstance(given, TensorDictBase):
                raise UsageError(
                    "This agent was trained on flattened observations. Give it those, as make_env "
                    "does with wrappers=[gymnasium.wrappers.FlattenObservation]."
                )
            else:
                arrays = [_find_leaf(tensordict, leaf) for leaf in entry.leaves]
                frames[entry.key] = entry.join(arrays, batch)
        return frames


def _gather(raw: Any, leaf: Leaf, dtype: type) -> Tensor:
    try:
        if not isinstance(raw, list):
            values = reduce(getitem, leaf.path, raw)
        else:
            values = np.array([reduce(getitem, leaf.path, each) for each in raw])
        typed = values if leaf.categories else values.astype(dtype, copy=False)
        tensor = torch.from_numpy(typed)
    except (LookupError, TypeError, ValueError) as error:
        raise leaf.misfit(f"no such array ({type(error).__name__}: {error})") from error
    if dtype is np.uint8 and typed is not values and (typed != values).any():
        raise leaf.misfit(f"{values.dtype} values that its type, uint8, cannot hold")
    return tensor


def _find(tensordict: Any, path: Sequence[str | int]) -> Any:
    for name in path:
        if not isinstance(tensordict, TensorDictBase):
            return None
        tensordict = tensordict.get(str(name), None)
    return tensordict


def _find_leaf(tensordict: TensorDictBase, leaf: Leaf) -> Tensor:
    # TorchRL's GymEnv puts a dictionary's entries at the root, and calls a picture "pixels".
    for path in (("observation", *leaf.path), leaf.path or ("pixels",)):
        if isinstance(values := _find(tensordict, path), Tensor):
            return values
    whole = tensordict.get("observation", None)
    if isinstance(whole, Tensor):
        raise leaf.misfit(f"one array of shape {list(whole.shape)}")
    raise leaf.misfit(f"only {list(tensordict.keys(True, True))}")


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]
