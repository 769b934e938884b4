"""TorchRL's recurrent modules count their batch in a way that fixes its size in a trace."""

from copy import deepcopy
from typing import Any

from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import nn
from torchrl.modules import GRUModule, LSTMModule


def with_any_batch_size[Module: nn.Module](module: Module) -> Module:
    """A copy of ``module`` whose recurrent modules take one step, of a batch of any size."""
    module = deepcopy(module)
    for name, part in list(module.named_modules(remove_duplicate=False)):
        if isinstance(part, GRUModule | LSTMModule):
            module.set_submodule(name, _OneStep(part))
    return module


class _OneStep(TensorDictModuleBase):
    def __init__(self, module: Any) -> None:
        super().__init__()
        self.in_keys, self.out_keys = module.in_keys, module.out_keys
        self.layers = module.lstm if isinstance(module, LSTMModule) else module.gru

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        value, *states = (tensordict[key] for key in self.in_keys[: len(self.out_keys)])
        first = tensordict["is_init"].reshape(1, -1, 1)
        # TorchRL keeps a state as [*batch, layers, width], and torch as [layers, batch, width].
        before = [state.flatten(0, -3).transpose(0, 1).masked_fill(first, 0.0) for state in states]
        steps = value.flatten(0, -2).unsqueeze(1)
        output, after = self.layers(steps, tuple(before) if len(before) > 1 else before[0])
        tensordict.set(self.out_keys[0], output.reshape(*value.shape[:-1], output.shape[-1]))
        news = after if len(before) > 1 else [after]
        for key, old, new in zip(self.out_keys[1:], states, news, strict=True):
            tensordict.set(key, new.transpose(0, 1).reshape(old.shape))
        return tensordict
