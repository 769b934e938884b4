"""Action distributions, for one option (``[*batch, n]``) or all of them (``[*batch, K, n]``).

They are plain holders of tensors. ``torch.distributions`` costs more to build than a small
network costs to run, and has neither the Hellinger distance nor clipping.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import prod

import torch
from torch import Tensor

from torchrl_options import functional
from torchrl_options.functional.shapes import check_same_shape

_NEARLY_NONE = 1e-4  # a probability or a variance, at which divergences are still finite


@dataclass
class CategoricalActions:
    """Discrete actions, given as indices or, with ``one_hot_dtype``, as one-hot vectors."""

    log_probs: Tensor
    one_hot_dtype: torch.dtype | None = None

    def of_option(self, option: Tensor) -> "CategoricalActions":
        return CategoricalActions(_of_option(option, self.log_probs)[0], self.one_hot_dtype)

    def pairs(self) -> tuple["CategoricalActions", "CategoricalActions"]:
        first, second = _pairs(self.log_probs)
        return CategoricalActions(first), CategoricalActions(second)

    def select(self, options: Tensor) -> "CategoricalActions":
        return replace(self, log_probs=self.log_probs.index_select(-2, options))

    def with_certain(self, option: int, action: Tensor) -> "CategoricalActions":
        certain = (self.as_vector(action) + _NEARLY_NONE).log().log_softmax(-1)
        return replace(self, log_probs=self.log_probs.select_scatter(certain, -2, option))

    def sample(self) -> Tensor:
        return self._encode(functional.sample_categorical(self.log_probs.exp()))

    def mode(self) -> Tensor:
        return self._encode(self.log_probs.argmax(-1))

    def log_prob(self, action: Tensor) -> Tensor:
        return functional.pick(self.log_probs, self._index(action))

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def hellinger(self, other: "CategoricalActions") -> Tensor:
        return functional.hellinger_categorical(self.log_probs.exp(), other.log_probs.exp())

    def kl(self, other: "CategoricalActions") -> Tensor:
        return functional.kl_categorical(self.log_probs.exp(), other.log_probs.exp())

    def as_vector(self, action: Tensor) -> Tensor:
        return functional.one_hot(self._index(action), self.log_probs.shape[-1]).to(
            self.log_probs.dtype
        )

    def parameters(self) -> Tensor:
        return self.log_probs

    def with_parameters(self, parameters: Tensor) -> "CategoricalActions":
        return replace(self, log_probs=parameters)

    def _encode(self, index: Tensor) -> Tensor:
        if self.one_hot_dtype is None:
            return index
        return functional.one_hot(index, self.log_probs.shape[-1]).to(self.one_hot_dtype)

    def _index(self, action: Tensor) -> Tensor:
        if self.one_hot_dtype is None:
            return action.long()
        if action.shape[-1:] != self.log_probs.shape[-1:]:
            size = self.log_probs.shape[-1]
            raise ValueError(f"Expected one-hot actions of size {size}, got {list(action.shape)}.")
        return action.long().argmax(-1)


@dataclass
class MultiCategoricalActions:
    """Independent discrete choices, given as an array of integers or as joined one-hot vectors.

    Attributes:
        shape: of the array; None for a vector.
        starts: the value of each entry's first choice; None for zeros.
    """

    parts: list[CategoricalActions]
    dtype: torch.dtype = torch.int64
    shape: tuple[int, ...] | None = None
    starts: Tensor | None = None

    def of_option(self, option: Tensor) -> "MultiCategoricalActions":
        return replace(self, parts=[part.of_option(option) for part in self.parts])

    def pairs(self) -> tuple["MultiCategoricalActions", "MultiCategoricalActions"]:
        first, second = zip(*(part.pairs() for part in self.parts), strict=True)
        return replace(self, parts=list(first)), replace(self, parts=list(second))

    def select(self, options: Tensor) -> "MultiCategoricalActions":
        return replace(self, parts=[part.select(options) for part in self.parts])

    def with_certain(self, option: int, action: Tensor) -> "MultiCategoricalActions":
        return replace(self, parts=[p.with_certain(option, own) for p, own in self._split(action)])

    def sample(self) -> Tensor:
        return self._join([part.sample() for part in self.parts])

    def mode(self) -> Tensor:
        return self._join([part.mode() for part in self.parts])

    def log_prob(self, action: Tensor) -> Tensor:
        return torch.stack([part.log_prob(own) for part, own in self._split(action)]).sum(0)

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part in self.parts]).sum(0)

    def hellinger(self, other: "MultiCategoricalActions") -> Tensor:
        pairs = zip(self.parts, other.parts, strict=True)
        return functional.hellinger_of_product(torch.stack([p.hellinger(q) for p, q in pairs], -1))

    def kl(self, other: "MultiCategoricalActions") -> Tensor:
        return torch.stack([p.kl(q) for p, q in zip(self.parts, other.parts, strict=True)]).sum(0)

    def as_vector(self, action: Tensor) -> Tensor:
        return torch.cat([part.as_vector(own) for part, own in self._split(action)], -1)

    def parameters(self) -> Tensor:
        return torch.cat([part.log_probs for part in self.parts], -1)

    def with_parameters(self, parameters: Tensor) -> "MultiCategoricalActions":
        pieces = zip(self.parts, parameters.split(self._sizes(), -1), strict=True)
        return replace(self, parts=[part.with_parameters(piece) for part, piece in pieces])

    def _sizes(self) -> list[int]:
        return [part.log_probs.shape[-1] for part in self.parts]

    def _join(self, choices: list[Tensor]) -> Tensor:
        join = torch.stack if self.parts[0].one_hot_dtype is None else torch.cat
        joined = join(choices, -1) if self.starts is None else join(choices, -1) + self.starts
        return _shaped(joined, self.shape).to(self.dtype)

    def _split(self, action: Tensor) -> Iterator[tuple[CategoricalActions, Tensor]]:
        if self.parts[0].one_hot_dtype is None:
            indices = _flat(action, self.shape).long()
            indices = indices if self.starts is None else indices - self.starts
            return zip(self.parts, indices.unbind(-1), strict=True)
        return zip(self.parts, action.split(self._sizes(), -1), strict=True)


@dataclass
class GaussianActions:
    """Diagonal Gaussian actions in the task's units, clipped to ``bounds``.

    The log-probability and the entropy account for the clipping. Distances are the Gaussian's own.

    Attributes:
        scale: the deviations. If they are the same throughout the batch, give them without its
            dimensions.
        units: the centre and the radius of each entry's range; None for 0 and 1. The entropy and
            :meth:`as_vector` are measured in them, so that they are the same for any bounds.
        shape: of an action; None for a vector.
        dtype: of an action; None for that of ``loc``.
    """

    loc: Tensor
    scale: Tensor
    bounds: tuple[Tensor, Tensor] | None = None
    units: tuple[Tensor, Tensor] | None = None
    shape: tuple[int, ...] | None = None
    dtype: torch.dtype | None = None
    _scale: Tensor = field(init=False, repr=False)  # as it was given, which is cheaper to work on

    def __post_init__(self) -> None:
        self._scale = self.scale
        if self.scale.ndim < self.loc.ndim:
            self.scale = self.scale.expand_as(self.loc)

    def of_option(self, option: Tensor) -> "GaussianActions":
        loc, scale = _of_option(option, self.loc, self.scale)
        return GaussianActions(loc, scale, self.bounds, self.units, self.shape, self.dtype)

    def pairs(self) -> tuple["GaussianActions", "GaussianActions"]:
        first, second = map(GaussianActions, _pairs(self.loc), _pairs(self._scale))
        return first, second

    def select(self, options: Tensor) -> "GaussianActions":
        loc, scale = (each.index_select(-2, options) for each in (self.loc, self.scale))
        return replace(self, loc=loc, scale=scale)

    def with_certain(self, option: int, action: Tensor) -> "GaussianActions":
        own = _flat(action, self.shape).to(self.loc)
        narrow = torch.full_like(own, _NEARLY_NONE**0.5) * (self.units[1] if self.units else 1.0)
        loc = self.loc.select_scatter(own, -2, option)
        return replace(
            self, loc=loc, scale=self.scale.contiguous().select_scatter(narrow, -2, option)
        )

    def sample(self) -> Tensor:
        return self._as_action(self.loc + self.scale * torch.randn_like(self.loc))

    def mode(self) -> Tensor:
        return self._as_action(self.loc)

    def log_prob(self, action: Tensor) -> Tensor:
        action = _flat(action, self.shape)
        check_same_shape(action, self.loc)
        return functional.clipped_gaussian_log_prob(action, self.loc, self.scale, self.bounds)

    def entropy(self) -> Tensor:
        radius = 1.0 if self.units is None else self.units[1]
        # A bonus would draw a narrow policy's mean to a bound, whose mass outweighs any density.
        loc = self.loc.detach()
        return functional.clipped_gaussian_entropy(loc, self.scale, self.bounds, radius)

    def hellinger(self, other: "GaussianActions") -> Tensor:
        alike = self._scale.shape == other._scale.shape
        scales = (self._scale, other._scale) if alike else (self.scale, other.scale)
        return functional.hellinger_gaussian(self.loc, scales[0], other.loc, scales[1])

    def kl(self, other: "GaussianActions") -> Tensor:
        return functional.kl_gaussian(self.loc, self.scale, other.loc, other.scale)

    def as_vector(self, action: Tensor) -> Tensor:
        action = _flat(action, self.shape).to(self.loc.dtype)
        return action if self.units is None else (action - self.units[0]) / self.units[1]

    def parameters(self) -> Tensor:
        return torch.cat([self.loc, self.scale], -1)

    def with_parameters(self, parameters: Tensor) -> "GaussianActions":
        loc, scale = parameters.chunk(2, -1)
        return replace(self, loc=loc, scale=scale)

    def _as_action(self, values: Tensor) -> Tensor:
        values = values if self.bounds is None else values.clamp(*self.bounds)
        return _shaped(values.detach(), self.shape).to(self.dtype or values.dtype)


def _shaped(vector: Tensor, shape: tuple[int, ...] | None) -> Tensor:
    return vector if shape is None else vector.reshape((*vector.shape[:-1], *shape))


def _flat(action: Tensor, shape: tuple[int, ...] | None) -> Tensor:
    if shape is None:
        return action
    batch_dims = action.ndim - len(shape)
    if action.shape[batch_dims:] != shape:
        raise ValueError(f"Expected actions of shape {list(shape)}, got {list(action.shape)}.")
    return action.reshape(*action.shape[:batch_dims], prod(shape))


def _of_option(option: Tensor, *parameters: Tensor) -> list[Tensor]:
    *batch, count, size = parameters[0].shape
    if list(option.shape) != batch:
        raise ValueError(f"Expected options of shape {batch}, got {list(option.shape)}.")
    if count == 1:
        return [each.squeeze(-2) for each in parameters]
    index = option.reshape(*batch, 1, 1).expand(*batch, 1, size)
    return [each.gather(-2, index).squeeze(-2) for each in parameters]


def _pairs(parameters: Tensor) -> tuple[Tensor, Tensor]:
    first, second = functional.option_pairs(parameters.shape[-2], parameters.device)
    return parameters.index_select(-2, first), parameters.index_select(-2, second)
