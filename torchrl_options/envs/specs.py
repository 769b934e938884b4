"""What an observation's spec tells an agent beyond its shape and type."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torchrl.data import Bounded, Composite, TensorSpec, Unbounded

SMALLEST_GREY_SIDE = 5  # a smaller uint8 matrix is a table of numbers
LARGE_IMAGE_SIDE = 36  # the least that the Nature CNN takes


@dataclass(frozen=True)
class Hints:
    """How an agent should read one observation entry.

    Attributes:
        normalize: keep running statistics for all ``numbers`` or for all ``channels``; or none.
        image: whether it is a picture, which gets a convolutional encoder.
        channels_last: whether a picture's channels are its last axis.
        layout: on ``raw_return`` only, the env's ``ObservationLayout`` as plain data.
    """

    normalize: str | None = None
    image: bool = False
    channels_last: bool = False
    layout: dict[str, Any] | None = field(default=None, repr=False, hash=False)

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
    if not isinstance(spec, Bounded | Unbounded):
        return Hints()
    guess = guess_hints(spec.shape, spec.dtype == torch.uint8)
    if not isinstance(spec, HintedSpec):
        return guess
    if spec.shape[-len(spec.hinted_shape) :] == spec.hinted_shape:
        return spec.hints
    # A transform has reshaped it.
    return replace(guess, normalize=spec.hints.normalize and ("numbers", "channels")[guess.image])


def asks_for_statistics(shape: Sequence[int], hints: Hints, full_bytes: bool) -> bool:
    """Whether to normalise by default: all but large pictures that use the whole range of uint8."""
    return not (hints.image and full_bytes and min(shape[hints.side_axes]) >= LARGE_IMAGE_SIDE)


def image_pixels(spec: Composite) -> int:
    """The pixels in all the pictures of one env's observation ``spec``; 0 if it has none."""
    hinted = [(entry.shape, hints_of(entry)) for entry in spec.values(True, True)]
    return sum(shape[hints.side_axes].numel() for shape, hints in hinted if hints.image)


def with_hints(spec: Unbounded, hints: Hints, shape: torch.Size | None = None) -> Unbounded:
    """Make ``spec`` carry ``hints`` on one env's ``shape``, which by default is its own."""
    spec.__class__ = HintedSpec  # TorchRL's constructor would undo a subclass
    spec.hints, spec.hinted_shape = hints, spec.shape if shape is None else shape
    return spec


def _keeping_hints(method: Callable[..., Unbounded]) -> Callable[..., Unbounded]:
    def keep(spec: "HintedSpec", *arguments: Any, **settings: Any) -> Unbounded:
        return with_hints(method(spec, *arguments, **settings), spec.hints, spec.hinted_shape)

    return keep


class HintedSpec(Unbounded):
    """An unbounded spec whose hints outlast the copies that envs and transforms make of it."""

    hints: Hints
    hinted_shape: torch.Size
    clone = _keeping_hints(Unbounded.clone)
    expand = _keeping_hints(Unbounded.expand)
    squeeze = _keeping_hints(Unbounded.squeeze)
    unsqueeze = _keeping_hints(Unbounded.unsqueeze)
    to = _keeping_hints(Unbounded.to)
    __getitem__ = _keeping_hints(Unbounded.__getitem__)
