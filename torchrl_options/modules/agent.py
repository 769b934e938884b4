"""The agent: its parts, wired by their keys."""

from collections.abc import Iterable
from typing import Any, Self

import torch
from tensordict import NestedKey, TensorDictBase, unravel_key_list
from tensordict.nn import TensorDictModuleBase
from torch import nn

from torchrl_options.errors import UsageError
from torchrl_options.keys import Keys
from torchrl_options.modules.adapter import ModuleEncoder
from torchrl_options.modules.agent_pass import AgentPass
from torchrl_options.modules.base import KeyedModule, carried_keys, carried_spec
from torchrl_options.modules.execution import CallAndReturn
from torchrl_options.modules.policies import OptionPolicy


class OptionAgent(KeyedModule):
    """A policy for TorchRL collectors, wired from its parts by their keys.

    Calling it writes only the option, the action and any recurrent state: features stored in a
    batch would carry no gradient. A flat agent has one option, no selector and no termination.

    Args:
        encoder: writes ``features``.
        policy: the intra-option policies.
        critic: writes ``option_values``.
        value_encoder: writes ``value_features``; leave it out if the critic reads ``features``.
        selector: writes ``option_probs``.
        termination: writes ``termination``.
        preprocessor: replaces the observation for the other parts. :func:`load_agent` adds one.

    Attributes:
        recurrent: whether an encoder carries a state from step to step.

    Examples:
        >>> import torchrl_options as tro
        >>> agent = OptionAgent(
        ...     encoder=tro.MLPEncoder([4]),
        ...     value_encoder=tro.MLPEncoder([4], out_key="value_features"),
        ...     policy=tro.CategoricalOptionPolicy(64, num_options=3, num_actions=2),
        ...     critic=tro.OptionValueCritic(64, num_options=3),
        ...     selector=tro.SoftmaxSelector(64, num_options=3),
        ...     termination=tro.Termination(64, num_options=3),
        ... )
        >>> agent.in_keys
        ['observation', 'previous_option', 'is_init']
    """

    def __init__(
        self,
        *,
        encoder: TensorDictModuleBase,
        policy: OptionPolicy,
        critic: TensorDictModuleBase,
        value_encoder: TensorDictModuleBase | None = None,
        selector: TensorDictModuleBase | None = None,
        termination: TensorDictModuleBase | None = None,
        preprocessor: TensorDictModuleBase | None = None,
        keys: Keys | None = None,
    ) -> None:
        super().__init__(keys or policy.tensor_keys)
        self.num_options = policy.num_options
        self.preprocessor = preprocessor
        self.encoder = self._unrollable(encoder, self.tensor_keys.features)
        self.value_encoder = self._unrollable(value_encoder, self.tensor_keys.value_features)
        self.critic = critic
        self.selector = selector
        self.termination = termination
        self.execution = CallAndReturn(self.num_options, keys=self.tensor_keys)
        self.policy = policy

        parts = dict(self.named_children())
        self.writers = {key: name for name, part in parts.items() for key in part.out_keys}
        reads = dict.fromkeys(key for part in parts.values() for key in part.in_keys)
        raw = [] if preprocessor is None else preprocessor.in_keys
        self.in_keys = [key for key in reads if key not in self.writers or key in raw]
        self.recurrent = self._check_memory()
        carried = [("next", key) for part in parts.values() for key in carried_keys(part)]
        written = [*self.execution.out_keys, *policy.out_keys, *carried]
        self.out_keys = list(dict.fromkeys(unravel_key_list(written)))
        self._check_wiring([*reads, self.tensor_keys.option_values])

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        outputs = AgentPass(self, tensordict)
        for key in self.out_keys:
            tensordict.set(key, outputs[key])
        return tensordict

    def initial_state(self, *batch_size: int) -> TensorDictBase:
        """Every input of an episode's first step but the observation, for stepping by hand."""
        state = carried_spec(self).zero(batch_size)
        state.set(self.tensor_keys.is_init, torch.ones(*batch_size, 1, dtype=torch.bool))
        return state.to(next(self.parameters()).device)

    def step(self, frames: int) -> None:
        """Advance the selector's schedule, if it has one. Call it after each update."""
        if self.selector is not None and hasattr(self.selector, "step"):
            self.selector.step(frames)

    def option_parts(self) -> nn.ModuleDict:
        """What makes up the options: their policies, terminations and the encoder they read."""
        names = ("encoder", "policy", "termination")
        return nn.ModuleDict({name: part for name, part in self.named_children() if name in names})

    def freeze_options(self) -> Self:
        """Fix the options, so that training changes only the choice among them and the critic."""
        self.option_parts().requires_grad_(False)
        return self

    def value_parameters(self) -> list[nn.Parameter]:
        """The parameters of the critic and of its own encoder."""
        parts = [part for part in (self.value_encoder, self.critic) if part is not None]
        return [parameter for part in parts for parameter in part.parameters()]

    def _unrollable(self, encoder: Any, out_key: NestedKey) -> Any:
        if encoder is None or isinstance(encoder, ModuleEncoder) or not carried_keys(encoder):
            return encoder
        return ModuleEncoder(encoder, out_key, keys=self.tensor_keys)

    def _check_memory(self) -> bool:
        """Whether the encoders carry any state. They must not share it."""
        encoders = [part for part in (self.encoder, self.value_encoder) if part is not None]
        memory = [key for part in encoders for key in carried_keys(part)]
        if len(set(memory)) < len(memory):
            raise UsageError(
                f"Both encoders keep their state in {memory[0]!r}. Rename one's, or wrap it: "
                "ModuleEncoder(value_encoder, 'value_features', state_prefix='value_')."
            )
        return bool(memory)

    def _check_wiring(self, needed: Iterable[NestedKey]) -> None:
        keys = self.tensor_keys
        fixes = {
            keys.value_features: "a value_encoder that writes it, or a critic that reads features",
            keys.features: "an encoder that writes it",
            keys.option_values: "a critic that writes it",
            keys.option_probs: "a selector that writes it",
            keys.termination: "a termination module that writes it",
            keys.option: "the same keys to the agent and its policy",
        }
        for key in needed:
            if key in fixes and key not in self.writers:
                raise UsageError(f"No part of the agent writes {key!r}. Give {fixes[key]}.")
