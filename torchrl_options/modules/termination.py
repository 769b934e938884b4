"""When options end."""

from tensordict import TensorDictBase
from torch import Tensor, nn

from torchrl_options.errors import UsageError
from torchrl_options.keys import Keys
from torchrl_options.modules.base import HEAD_GAIN, KeyedModule, orthogonal


class Termination(KeyedModule):
    """Reads ``features``; writes ``termination``, each option's probability of ending here.

    Args:
        in_features: the width of the features.
        num_options: K, the number of options.
        keys: other names for the entries that it reads and writes.

    Attributes:
        detached: set it to keep the gradient from going on into the features.

    Examples:
        >>> import torch
        >>> from tensordict import TensorDict
        >>> termination = Termination(8, num_options=2)
        >>> termination(TensorDict(features=torch.zeros(8)))["termination"].detach()
        tensor([0.5000, 0.5000])
    """

    def __init__(self, in_features: int, num_options: int, *, keys: Keys | None = None) -> None:
        super().__init__(keys)
        self.logits = orthogonal(nn.Linear(in_features, num_options), HEAD_GAIN)
        self.detached = False
        self.in_keys = [self.tensor_keys.features]
        self.out_keys = [self.tensor_keys.termination]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        keys = self.tensor_keys
        features: Tensor = tensordict[keys.features]
        logits = self.logits(features.detach() if self.detached else features)
        return tensordict.set(keys.termination, logits.sigmoid())


class ConstantTermination(KeyedModule):
    """Writes ``termination``: every option ends with one ``probability``, in any state.

    Args:
        probability: of ending at each step.
        num_options: K, the number of options.
        keys: other names for the entries that it reads and writes.

    Examples:
        >>> import torch
        >>> from tensordict import TensorDict
        >>> ConstantTermination(0.25, 2)(TensorDict(features=torch.zeros(8)))["termination"]
        tensor([0.2500, 0.2500])
    """

    def __init__(self, probability: float, num_options: int, *, keys: Keys | None = None) -> None:
        super().__init__(keys)
        if not 0 <= probability <= 1:
            raise UsageError(
                f"termination must be a probability, got {probability}. For a number of steps, "
                "give each Option its own."
            )
        self.probability, self.num_options = probability, num_options
        self.in_keys = [self.tensor_keys.features]
        self.out_keys = [self.tensor_keys.termination]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        features: Tensor = tensordict[self.tensor_keys.features]
        constant = features.new_full((*features.shape[:-1], self.num_options), self.probability)
        return tensordict.set(self.tensor_keys.termination, constant)
