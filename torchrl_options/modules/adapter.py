"""Fits any TensorDictModule into an agent as an encoder, recurrent ones included."""

from tensordict import NestedKey, TensorDict, TensorDictBase, unravel_key
from tensordict.nn import TensorDictModuleBase
from tensordict.utils import expand_as_right
from torchrl.data import Composite
from torchrl.envs import TensorDictPrimer
from torchrl.modules import set_recurrent_mode

from torchrl_options.keys import Keys
from torchrl_options.modules.base import KeyedModule, carried_keys, carried_spec


class ModuleEncoder(KeyedModule):
    """Runs ``module`` and keeps only its last output, as ``out_key``, and its recurrent state.

    Each step starts from the state that is stored with it. If the input has ``sequence_start``,
    as it has in a loss, TorchRL's ``LSTMModule`` and ``GRUModule`` unroll from those steps instead.

    Args:
        module: any TensorDictModule whose last output is a vector.
        out_key: the entry that it writes.
        state_prefix: put before the names of the state, so that two copies each have their own.
        keys: other names for the entries that it reads and writes.

    Examples:
        >>> from torchrl.modules import GRUModule
        >>> gru = GRUModule(4, 16, in_key="observation", out_key="memory")
        >>> ModuleEncoder(gru, "value_features", state_prefix="value_").out_keys
        ['value_features', ('next', 'value_recurrent_state')]
    """

    _owns_tensordict_primers = True  # TorchRL must not also add those of ``module``

    def __init__(
        self,
        module: TensorDictModuleBase,
        out_key: NestedKey = "features",
        *,
        state_prefix: str = "",
        keys: Keys | None = None,
    ) -> None:
        super().__init__(keys)
        self.module = module
        self.states = {key: _prefixed(key, state_prefix) for key in carried_keys(module)}
        after = [unravel_key(("next", key)) for key in self.states]
        self.output = [key for key in module.out_keys if key not in after][-1]
        renamed = self.states | {"is_init": self.tensor_keys.is_init}
        self.inputs = {key: renamed.get(key, key) for key in module.in_keys}
        self.in_keys = list(self.inputs.values())
        self.out_keys = [out_key, *(("next", key) for key in self.states.values())]

    def make_tensordict_primer(self) -> TensorDictPrimer:
        """The transform that makes an environment carry the recurrent state."""
        spec = carried_spec(self.module)
        renamed = Composite({outer: spec[inner] for inner, outer in self.states.items()})
        return TensorDictPrimer(renamed, expand_specs=True)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        entries = {inner: tensordict[outer] for inner, outer in self.inputs.items()}
        starts = tensordict.get(self.tensor_keys.sequence_start, None)
        if self.states and starts is not None:
            # Unrolled, TorchRL's modules trust the stored state even where an episode begins.
            for key in self.states:
                first = expand_as_right(tensordict[self.tensor_keys.is_init], entries[key])
                entries[key] = entries[key].masked_fill(first, 0.0)
            entries["is_init"] = starts
        with set_recurrent_mode(starts is not None):
            outputs = self.module(TensorDict(entries, tensordict.shape, device=tensordict.device))
        for inner, outer in self.states.items():
            tensordict.set(("next", outer), outputs["next", inner])
        return tensordict.set(self.out_keys[0], outputs[self.output])


def _prefixed(key: NestedKey, prefix: str) -> NestedKey:
    return prefix + key if isinstance(key, str) else (*key[:-1], f"{prefix}{key[-1]}")
