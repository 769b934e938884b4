"""Running statistics of the observations, which are part of the agent."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor, nn
from torchrl.data import TensorSpec

from torchrl_options.envs.specs import hints_of
from torchrl_options.keys import Keys
from torchrl_options.modules.base import KeyedModule
from torchrl_options.ranks import Ranks
from torchrl_options.tracing import is_at_hand

LIMIT = 10.0  # in deviations
_LEAST_VARIANCE = 1e-8


class Normalizer(KeyedModule):
    """Standardises observation entries by their running mean and deviation, and clips to ±10.

    Acting never changes the statistics; a loss does, once for each rollout. So that the rollout
    keeps its probabilities through every epoch, the statistics from before that change are kept
    too, and a step gets them if its ``statistics_count`` says that it was taken with them.

    Args:
        specs: one env's spec for each entry. A picture has statistics per channel, and any other
            entry per number.
        fixed: entries that keep their first scale, which is 255 for uint8 and else 1.
        keys: the key names; by default the usual ones.

    Attributes:
        count: how many steps the statistics cover.
        frozen: set it to stop them from changing.

    Examples:
        >>> from tensordict import TensorDict
        >>> from torchrl.data import Unbounded
        >>> normalizer = Normalizer({"observation": Unbounded([1])})
        >>> steps = TensorDict(observation=torch.tensor([[1.0], [5.0]]), batch_size=[2])
        >>> normalizer.update(steps, torch.ones(2, dtype=torch.bool))
        >>> normalizer(steps)["observation"].flatten()
        tensor([-1.,  1.])
    """

    count: Tensor
    previous_count: Tensor

    def __init__(
        self,
        specs: Mapping[NestedKey, TensorSpec],
        fixed: Collection[NestedKey] = (),
        *,
        keys: Keys | None = None,
    ) -> None:
        super().__init__(keys)
        self.in_keys, self.out_keys = list(specs), list(specs)
        self.fixed = list(fixed)
        self.frozen = False
        self.moments: Any = nn.ModuleList(
            _Moments(_statistics_shape(spec), 255.0 if spec.dtype == torch.uint8 else 1.0)
            for spec in specs.values()
        )
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("previous_count", torch.tensor(0))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        taken_with = tensordict.get(self.tensor_keys.statistics_count, None)
        age = 0 if taken_with is None else _ages(taken_with != self.count)
        for key, moments in zip(self.in_keys, self.moments, strict=True):
            tensordict.set(key, moments(tensordict[key], age))
        return tensordict

    @torch.no_grad()
    def update(self, steps: TensorDictBase, counted: Tensor, ranks: Ranks | None = None) -> None:
        """Add steps to the statistics.

        Args:
            steps: holds the entries before they are standardised, ``[*batch]``.
            counted: True at the steps to add, ``[*batch]``.
            ranks: the processes whose steps count too; by default none. Each must make the same
                call.
        """
        ranks = ranks or Ranks()
        added = ranks.sum(counted.sum())
        if is_at_hand(added) and not added:
            return
        self.previous_count.copy_(self.count.where(added > 0, self.previous_count))
        new, total = (
            count.item() if is_at_hand(count) else count.double()
            for count in (added, self.count.add_(added))
        )
        for key, moments in zip(self.in_keys, self.moments, strict=True):
            if key not in self.fixed:
                moments.update(steps[key], counted, new / total, total, ranks)


class _Moments(nn.Module):
    """One entry's mean and deviation: at index 0 the present ones, at 1 those before."""

    mean: Tensor
    scale: Tensor

    def __init__(self, shape: Sequence[int], scale: float) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(2, *shape))
        self.register_buffer("scale", torch.full((2, *shape), scale))

    def forward(self, values: Tensor, age: Tensor | int) -> Tensor:
        return (values - self.mean[age]).div_(self.scale[age]).clamp_(-LIMIT, LIMIT)

    def update(self, values: Tensor, counted: Tensor, share: Any, total: Any, ranks: Ranks) -> None:
        """The ``counted`` values of all ranks become the ``share`` of ``total`` steps."""
        kept = torch.stack([self.mean, self.scale], 1)
        present = kept[0].double()
        mean, scale = present.unbind()
        rows = values.reshape(counted.numel(), *values.shape[counted.ndim :])
        offsets = (rows - mean).masked_fill_(~counted.reshape(-1, *[1] * mean.ndim), 0.0)
        sums = torch.stack([offsets, offsets * offsets], 1).sum_to_size(2, *mean.shape)
        shift, spread = (ranks.sum(sums) / (total * (rows[0].numel() / mean.numel()))).unbind()
        variance = (scale * scale).sub_(_LEAST_VARIANCE).mul_(1 - share).add_(spread)
        deviation = variance.addcmul_(shift, shift, value=-1).relu_().add_(_LEAST_VARIANCE).sqrt_()
        sound = deviation * share > 0  # which it is not after a NaN, or with no new steps
        renewed = torch.stack([torch.stack([mean + shift, deviation]), present]).where(sound, kept)
        self.mean.copy_(renewed[:, 0])
        self.scale.copy_(renewed[:, 1])


def _ages(older: Tensor) -> Tensor | int:
    """Each step's index into the statistics; one number if all have the same, which is faster."""
    if is_at_hand(older) and (count := int(older.count_nonzero())) in (0, older.numel()):
        return int(count > 0)
    return older.long()


def _statistics_shape(spec: TensorSpec) -> list[int]:
    shape, hints = list(spec.shape), hints_of(spec)
    if hints.image and hints.normalize != "numbers":
        shape[hints.side_axes] = [1, 1]
    return shape
