"""Intra-option policies. One linear layer holds the heads of all options."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from torchrl_options import functional
from torchrl_options.errors import UsageError
from torchrl_options.keys import Keys
from torchrl_options.modules.action_distribution import ActionDistribution
from torchrl_options.modules.base import (
    HEAD_GAIN,
    KeyedModule,
    OptionHead,
    check_allows_one,
    exploring,
)
from torchrl_options.modules.distributions import (
    CategoricalActions,
    GaussianActions,
    MultiCategoricalActions,
)

# Keeps a state-dependent scale, and the ratio of two of them, well inside float32.
LOG_SCALE_RANGE = (-10.0, 4.0)


class OptionPolicy(KeyedModule):
    """Reads ``features`` and ``option``; writes ``action`` and ``action_log_prob``.

    A subclass gives :meth:`get_dist`.

    Args:
        in_features: the width of the features.
        num_options: K, the number of options.
        action_size: the width of an action as a network's input, in which a discrete one is
            one-hot.
        keys: other names for the entries that it reads and writes.

    Attributes:
        sizes: the number of values of each discrete choice in an action.
        heads: where options share a policy, the one that each of them takes it from, ``[K]``.
    """

    sizes: Sequence[int] = ()
    heads: Tensor | None

    def __init__(
        self, in_features: int, num_options: int, action_size: int, keys: Keys | None
    ) -> None:
        super().__init__(keys)
        self.in_features = in_features
        self.num_options = num_options
        self.action_size = action_size
        self.register_buffer("heads", None, persistent=False)
        self.in_keys = [self.tensor_keys.features, self.tensor_keys.option]
        self.out_keys = [self.tensor_keys.action, self.tensor_keys.action_log_prob]

    def get_dist(self, tensordict: TensorDictBase) -> ActionDistribution:
        """Compute a policy from each option's head.

        Args:
            tensordict: holds ``features``, ``[*batch, in_features]``, and any ``action_mask``.

        Returns:
            The action distributions of all options, with parameters ``[*batch, K, n]``.
        """
        raise NotImplementedError

    def distributions(self, tensordict: TensorDictBase) -> ActionDistribution:
        """The policies that the options act by.

        Args:
            tensordict: as for :meth:`get_dist`.

        Returns:
            Those of :meth:`get_dist`, after any options have taken theirs from another's head.
        """
        policies = self.get_dist(tensordict)
        return policies if self.heads is None else policies.select(self.heads)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        keys = self.tensor_keys
        if self.sizes and (mask := _mask(self, tensordict)) is not None:
            for part in mask.split(self.sizes, -1):
                check_allows_one(part, keys.action_mask)
        policy = self.distributions(tensordict).of_option(tensordict[keys.option])
        action = policy.sample() if exploring() else policy.mode()
        tensordict.set(keys.action, action)
        return tensordict.set(keys.action_log_prob, policy.log_prob(action))


class CategoricalOptionPolicy(OptionPolicy):
    """One softmax policy per option. It honours ``action_mask`` where the input has one.

    Args:
        in_features: the width of the features.
        num_options: K, the number of options.
        num_actions: how many actions the task has.
        min_prob: the least probability of an allowed action, in acting and learning alike. By
            default it is 1e-4, or less where that would take over 1% of the probability.
        one_hot_dtype: write actions as one-hot vectors of this type instead of as indices.
        shared_head: make each option's logits an offset from common ones.
        keys: other names for the entries that it reads and writes.

    Examples:
        >>> from tensordict import TensorDict
        >>> policy = CategoricalOptionPolicy(8, num_options=4, num_actions=6)
        >>> step = TensorDict(features=torch.randn(2, 8), option=torch.tensor([0, 3]))
        >>> policy(step)["action"].shape
        torch.Size([2])
    """

    def __init__(
        self,
        in_features: int,
        num_options: int,
        num_actions: int,
        *,
        min_prob: float | None = None,
        one_hot_dtype: torch.dtype | None = None,
        shared_head: bool = False,
        keys: Keys | None = None,
    ) -> None:
        super().__init__(in_features, num_options, num_actions, keys)
        self.sizes = [num_actions]
        self.min_prob = _floor(min_prob, max(self.sizes))
        self.one_hot_dtype = one_hot_dtype
        self.logits = OptionHead(in_features, (num_options, num_actions), HEAD_GAIN, shared_head)

    def get_dist(self, tensordict: TensorDictBase) -> CategoricalActions:
        logits, mask = _logits_and_mask(self, tensordict)
        log_probs = functional.floored_log_softmax(logits, self.min_prob, mask)
        return CategoricalActions(log_probs, self.one_hot_dtype)


class MultiCategoricalOptionPolicy(OptionPolicy):
    """For each option, one softmax per entry of ``sizes``. A mask joins those of all entries.

    Args:
        in_features: the width of the features.
        num_options: K, the number of options.
        sizes: the number of values of each entry of an action.
        min_prob: the least probability of each allowed value; by default 1e-4, or less for over 100
            values.
        one_hot: write joined one-hot vectors instead of a vector of indices.
        dtype: of the actions.
        shape: of the actions, if they are not a vector. ``sizes`` lists their entries in order.
        starts: the value of each entry's first choice; by default zero.
        shared_head: make each option's output an offset from a common one.
        keys: other names for the entries that it reads and writes.

    Examples:
        >>> from tensordict import TensorDict
        >>> policy = MultiCategoricalOptionPolicy(8, num_options=4, sizes=[3, 2, 5])
        >>> step = TensorDict(features=torch.randn(2, 8), option=torch.tensor([0, 3]))
        >>> policy(step)["action"].shape
        torch.Size([2, 3])
    """

    starts: Tensor | None

    def __init__(
        self,
        in_features: int,
        num_options: int,
        sizes: Sequence[int],
        *,
        min_prob: float | None = None,
        one_hot: bool = False,
        dtype: torch.dtype = torch.int64,
        shape: Sequence[int] | None = None,
        starts: Sequence[int] | None = None,
        shared_head: bool = False,
        keys: Keys | None = None,
    ) -> None:
        super().__init__(in_features, num_options, sum(sizes), keys)
        self.sizes = list(sizes)
        self.min_prob = _floor(min_prob, max(self.sizes))
        self.one_hot = one_hot
        self.dtype = dtype
        self.shape = None if shape is None else tuple(shape)
        offsets = torch.tensor(starts) if starts is not None and any(starts) else None
        self.register_buffer("starts", offsets, persistent=False)
        self.logits = OptionHead(in_features, (num_options, sum(sizes)), HEAD_GAIN, shared_head)

    def get_dist(self, tensordict: TensorDictBase) -> MultiCategoricalActions:
        logits, mask = _logits_and_mask(self, tensordict)
        masks = repeat(None) if mask is None else mask.split(self.sizes, -1)
        log_probs = map(
            functional.floored_log_softmax,
            logits.split(self.sizes, -1),
            repeat(self.min_prob),
            masks,
        )
        parts = [CategoricalActions(own, self.dtype if self.one_hot else None) for own in log_probs]
        return MultiCategoricalActions(parts, self.dtype, self.shape, self.starts)


class GaussianOptionPolicy(OptionPolicy):
    """One diagonal Gaussian policy per option.

    Its heads work in units in which each pair of bounds is -1 and 1. So it starts in the middle
    of the bounds, and learns alike whatever they are.

    Args:
        in_features: the width of the features.
        num_options: K, the number of options.
        action_size: the number of entries in an action.
        bounds: the lowest and highest action, each ``[action_size]``. Samples are clipped. Where
            one is infinite, the unit is 1, and the policy starts at least that far from the other.
        shape: of the actions, if they are not a vector; it has ``action_size`` entries.
        dtype: of the actions; by default the policy's own.
        state_dependent_scale: compute the scale from the features. Otherwise each option
            learns one scale per dimension, the same in every state.
        initial_log_scale: the logarithm of the scale at the start, in the heads' units.
        shared_head: make each option's mean an offset from a common one.
        keys: other names for the entries that it reads and writes.

    Examples:
        >>> from tensordict import TensorDict
        >>> policy = GaussianOptionPolicy(8, num_options=4, action_size=3)
        >>> step = TensorDict(features=torch.randn(2, 8), option=torch.tensor([0, 3]))
        >>> policy(step)["action"].shape
        torch.Size([2, 3])
    """

    bounds: Tensor | None
    units: Tensor | None

    def __init__(
        self,
        in_features: int,
        num_options: int,
        action_size: int,
        *,
        bounds: tuple[Tensor, Tensor] | None = None,
        shape: Sequence[int] | None = None,
        dtype: torch.dtype | None = None,
        state_dependent_scale: bool = False,
        initial_log_scale: float = -0.5,
        shared_head: bool = False,
        keys: Keys | None = None,
    ) -> None:
        super().__init__(in_features, num_options, action_size, keys)
        head = (in_features, (num_options, action_size), HEAD_GAIN, shared_head)
        self.loc = OptionHead(*head)
        self.log_scale = nn.Parameter(torch.full((num_options, action_size), initial_log_scale))
        self.log_scale_shift = OptionHead(*head) if state_dependent_scale else None
        self.shape, self.dtype = None if shape is None else tuple(shape), dtype
        limits = units = None
        if bounds is not None:
            given = torch.stack(bounds).reshape(2, action_size).cpu()
            limits = given.to(torch.promote_types(given.dtype, self.log_scale.dtype))
            units = _units(limits, given.dtype)
        self.register_buffer("bounds", limits)
        self.register_buffer("units", units)
        self.has_equal_bounds = limits is not None and bool((limits[0] == limits[1]).any())

    def get_dist(self, tensordict: TensorDictBase) -> GaussianActions:
        features = tensordict[self.tensor_keys.features]
        loc = self.loc(features)
        log_scale: Tensor = self.log_scale
        if self.log_scale_shift is not None:
            log_scale = (log_scale + self.log_scale_shift(features)).clamp(*LOG_SCALE_RANGE)
        form: dict[str, Any] = {"shape": self.shape, "dtype": self.dtype}
        if self.bounds is None or self.units is None:
            return GaussianActions(loc, log_scale.exp(), **form)
        (low, high), (centre, radius) = self.bounds.unbind(), self.units.unbind()
        if self.has_equal_bounds:  # options must not differ where no action does
            loc, log_scale = loc * (low < high), log_scale * (low < high)
        loc, scale = torch.addcmul(centre, radius, loc), radius * log_scale.exp()
        return GaussianActions(loc, scale, (low, high), (centre, radius), **form)


def _units(bounds: Tensor, dtype: torch.dtype) -> Tensor:
    """The centre and the radius of each pair of ``[2, n]`` bounds."""
    # Tasks write "no bound" as infinity, or as the largest number of their type.
    largest = min(torch.finfo(dtype).max, 1e30) if dtype.is_floating_point else 1e30
    low, high = bounds
    both = (bounds.abs() < largest).all(0)
    centre = (low / 2 + high / 2).where(both, torch.zeros_like(low).clamp(low + 1, high - 1))
    return torch.stack([centre, (high / 2 - low / 2).where(both & (low < high), 1.0)])


def _floor(min_prob: float | None, choices: int) -> float:
    if min_prob is None:
        return min(1e-4, 0.01 / choices)
    if not 0 <= min_prob * choices < 1:
        raise UsageError(f"min_prob must be in [0, 1/{choices}), got {min_prob}.")
    return min_prob


def _mask(policy: OptionPolicy, tensordict: TensorDictBase) -> Tensor | None:
    """As ``[*batch, choices]``."""
    keys = policy.tensor_keys
    mask = tensordict.get(keys.action_mask, None)
    if mask is None:
        return None
    batch = tensordict[keys.features].shape[:-1]
    if mask.shape[: len(batch)] != batch or mask.shape[len(batch) :].numel() != policy.action_size:
        raise UsageError(
            f"{keys.action_mask!r} must have shape {[*batch, policy.action_size]}, with one value "
            f"for each discrete choice; got {list(mask.shape)}."
        )
    return mask.flatten(len(batch))


def _logits_and_mask(
    policy: CategoricalOptionPolicy | MultiCategoricalOptionPolicy, tensordict: TensorDictBase
) -> tuple[Tensor, Tensor | None]:
    """Both as ``[*batch, K, choices]``."""
    logits = policy.logits(tensordict[policy.tensor_keys.features])
    if (mask := _mask(policy, tensordict)) is not None:
        mask = mask.unsqueeze(-2).expand(*mask.shape[:-1], policy.num_options, -1)
    return logits, mask
