"""Value estimates."""

from tensordict import TensorDictBase

from torchrl_options.keys import Keys
from torchrl_options.modules.base import KeyedModule, OptionHead


class OptionValueCritic(KeyedModule):
    """Reads ``value_features``; writes ``option_values``, Q(s, ω) for every option.

    Give it ``Keys(value_features="features")`` to share the policy's encoder. With
    ``shared_head``, each option's value is an offset from a common one.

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
