"""What an observation's spec tells an agent beyond its shape and type."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torchrl.data import Bounded, TensorSpec, Unbounded

SMALLEST_GREY_SIDE = 5  # a smaller uint8 matrix is a table of numbers
LARGE_IMAGE_SIDE = 36  # the least that the Nature CNN takes


@dataclass(frozen=True)
class Hints:
    """How an agent should read one observation entry.

    Attributes:
        normalize: keep running statistics for all ``numbers`` or for all ``channels``; or none.
        image: whether it is a picture, which gets a convolutional encoder.
        channels_last: whether a picture's channels are its last axis.
    """

    normalize: str | None = None
    image: bool = False
    channels_last: bool = False

    @property
    def side_axes(self) -> slice:
        """Where a picture's height and width are in its shape."""
        return slice(-3, -1) if self.channels_last else slice(-2, None)


def guess_hints(shape: Sequence[int], uint8: bool) -> Hints:
    """From an array's form alone: whether it is a picture, and where its channels are.

    A picture has three axes. In uint8 it may also be grey, with two, or a stack, with four.
    """
    if len(shape) == 3 or (uint8 and len(shape) == 4):
        first, middle, last = shape[-3:]
        square = first == middle != last or first != middle == last
        return Hints(image=True, channels_last=first == middle if square else last < first)
    return Hints(image=uint8 and len(shape) == 2 and min(shape) >= SMALLEST_GREY_SIDE)


def hints_of(spec: TensorSpec) -> Hints:
    """The hints that :func:`make_env` gave one env's ``spec``; for any other spec, a guess."""
    if isinstance(spec, HintedSpec):
        return spec.hints
    if isinstance(spec, Bounded | Unbounded):
        return guess_hints(spec.shape, spec.dtype == torch.uint8)
    return Hints()


def with_hints(spec: Unbounded, hints: Hints) -> Unbounded:
    """Make ``spec`` carry ``hints``. TorchRL's constructor would undo a subclass."""
    spec.__class__, spec.hints = HintedSpec, hints
    return spec


def _keeping_hints(method: Callable[..., Unbounded]) -> Callable[..., Unbounded]:
    def keep(spec: "HintedSpec", *arguments: Any, **settings: Any) -> Unbounded:
        return with_hints(method(spec, *arguments, **settings), spec.hints)

    return keep


class HintedSpec(Unbounded):
    """An unbounded spec whose hints outlast the copies that envs and transforms make of it."""

    hints: Hints
    clone = _keeping_hints(Unbounded.clone)
    expand = _keeping_hints(Unbounded.expand)
    squeeze = _keeping_hints(Unbounded.squeeze)
    unsqueeze = _keeping_hints(Unbounded.unsqueeze)
    to = _keeping_hints(Unbounded.to)
    __getitem__ = _keeping_hints(Unbounded.__getitem__)
