"""Builds an agent's encoders, whether built-in or a user's own, with any recurrent layer."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from tensordict import NestedKey
from tensordict.nn import TensorDictModuleBase, TensorDictSequential
from torch import nn
from torchrl.data import Composite, TensorSpec

from torchrl_options.errors import check_choice
from torchrl_options.keys import Keys
from torchrl_options.modules import spaces
from torchrl_options.modules.adapter import ModuleEncoder
from torchrl_options.modules.own_encoder import adopt
from torchrl_options.modules.recurrence import GRULayer, LSTMLayer

RECURRENCES: dict[str, Any] = {"gru": GRULayer, "lstm": LSTMLayer}


class EncoderMaker:
    """Makes encoders for one env's ``spec``. The other arguments are those of ``make_agent``.

    Attributes:
        entries: what the encoders made so far read.
        takes_bytes: whether a user's encoders accept uint8; None if there is none.
        repeatable: whether their features depend on nothing but their own observation.
    """

    def __init__(
        self,
        spec: Composite,
        keys: Keys,
        in_keys: Sequence[NestedKey] | None,
        hidden_sizes: Sequence[int],
        width: float,
        recurrent: str | None,
    ) -> None:
        self.spec, self.keys, self.in_keys = spec, keys, in_keys
        self.hidden_sizes, self.width, self.recurrent = hidden_sizes, width, recurrent
        self.entries: dict[NestedKey, TensorSpec] = {}
        self.takes_bytes: bool | None = None
        self.repeatable = True
        self._observed: dict[NestedKey, TensorSpec] | None = None
        self._adopted: list[nn.Module] = []

    def make(
        self, encoder: str | nn.Module | None, out_key: NestedKey, state_prefix: str
    ) -> tuple[TensorDictModuleBase, int]:
        """An encoder that writes ``out_key``, and its width. A module given twice is copied."""
        if isinstance(encoder, TensorDictModuleBase):
            entries = spaces.entries_under(self.spec, encoder.in_keys)
        else:
            entries = self._observed or spaces.observed_entries(self.spec, self.keys, self.in_keys)
            self._observed = entries
        self.entries |= entries
        module: TensorDictModuleBase
        if isinstance(encoder, nn.Module):
            own = adopt(
                deepcopy(encoder) if encoder in self._adopted else encoder, self.spec, entries
            )
            self._adopted.append(encoder)
            self.takes_bytes = own.takes_bytes and self.takes_bytes is not False
            self.repeatable &= own.repeatable
            module = ModuleEncoder(own.module, out_key, state_prefix=state_prefix, keys=self.keys)
            size = own.width
        else:
            module = spaces.fitting_encoder(
                entries, encoder, self.hidden_sizes, self.width, out_key
            )
            size = module.out_features
        if self.recurrent is not None:
            check_choice("recurrent layer", self.recurrent, RECURRENCES)
            layer = RECURRENCES[self.recurrent](size, size, in_key=out_key, out_key="memory")
            stack = TensorDictSequential(module, layer)
            module = ModuleEncoder(stack, out_key, state_prefix=state_prefix, keys=self.keys)
        return module, size
