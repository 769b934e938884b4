"""Value estimates."""

from collections.abc import Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrl_options.keys import Keys
from torchrl_options.modules.base import HEAD_GAIN, KeyedModule, OptionHead


class OptionValueCritic(KeyedModule):
    """Reads ``value_features``; writes ``option_values``, Q(s, ω) for every option.

    Give it ``Keys(value_features="features")`` to share the policy's encoder.

    Args:
        in_features: the width of the features.
        num_options: K, the number of options.
        shared_head: make each option's output an offset from a common one.
        keys: other names for the entries that it reads and writes.

    Examples:
        >>> import torch
        >>> from tensordict import TensorDict
        >>> critic = OptionValueCritic(8, num_options=4)
        >>> critic(TensorDict(value_features=torch.randn(2, 8)))["option_values"].shape
        torch.Size([2, 4])
    """

    def __init__(
        self,
        in_features: int,
        num_options: int,
        *,
        shared_head: bool = False,
        keys: Keys | None = None,
    ) -> None:
        super().__init__(keys)
        self.values = OptionHead(in_features, (num_options,), gain=1.0, shared=shared_head)
        self.in_keys = [self.tensor_keys.value_features]
        self.out_keys = [self.tensor_keys.option_values]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        keys = self.tensor_keys
        values = self.values(tensordict[keys.value_features])
        return tensordict.set(keys.option_values, values)


class ElapsedValue(KeyedModule):
    """Writes ``elapsed_values``: how much a timed option's value has changed since its start.

    The value of such an option depends on the steps that it has left. The change is a quadratic
    in the share of its ``durations`` that has passed; an option with a duration of 0 has none.
    """

    inverse_durations: Tensor

    def __init__(self, in_features: int, durations: Sequence[int], *, keys: Keys) -> None:
        super().__init__(keys)
        self.terms = OptionHead(in_features, (len(durations), 2), HEAD_GAIN)
        inverses = torch.tensor([1 / steps if steps else 0.0 for steps in durations])
        self.register_buffer("inverse_durations", inverses, persistent=False)
        self.in_keys, self.out_keys = (
            [keys.value_features, keys.option_steps],
            [keys.elapsed_values],
        )

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        keys = self.tensor_keys
        passed = (tensordict[keys.option_steps][..., None] * self.inverse_durations).clamp(max=1.0)
        slope, bend = self.terms(tensordict[keys.value_features]).unbind(-1)
        return tensordict.set(keys.elapsed_values, passed * (slope + passed * bend))
