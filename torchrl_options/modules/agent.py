"""The agent: its parts, wired by their keys."""

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

import torch
from tensordict import NestedKey, TensorDictBase, unravel_key_list
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from torchrl_options.errors import UsageError
from torchrl_options.keys import Keys
from torchrl_options.modules.adapter import ModuleEncoder
from torchrl_options.modules.agent_pass import AgentPass
from torchrl_options.modules.base import carried_keys, carried_spec
from torchrl_options.modules.execution import CallAndReturn
from torchrl_options.modules.members import SingleMember
from torchrl_options.modules.normalizer import Normalizer
from torchrl_options.modules.policies import OptionPolicy
from torchrl_options.modules.steady import mode_dependent_layers
from torchrl_options.ranks import Ranks
from torchrl_options.tracing import is_at_hand

if TYPE_CHECKING:
    from torchrl_options.modules.given import GivenOptions

OPTION_PARTS = ("normalizer", "encoder", "policy", "termination")


class OptionAgent(SingleMember):
    """A policy for TorchRL collectors, wired from its parts by their keys.

    Calling it writes only what it decided and any recurrent state: features stored in a
    batch would carry no gradient. A flat agent has one option, no selector and no termination.

    Args:
        encoder: writes ``features``.
        policy: the intra-option policies.
        critic: writes ``option_values``.
        value_encoder: writes ``value_features``; leave it out if the critic reads ``features``.
        selector: writes ``option_probs``.
        termination: writes ``termination``.
        normalizer: standardises the observations for the other parts.
        preprocessor: joins and stacks a task's observations before that. :func:`load_agent` adds
            one.
        blinkers: hides some of the standardised observations from the networks.
        given: what a list of :class:`Option` gives. :func:`make_agent` builds it.
        keys: other names for the entries that it reads and writes.

    Attributes:
        option_names: of the options; by default their numbers, as text.
        recurrent: whether an encoder carries a state from step to step.
        repeatable: False if an encoder is known to give an observation varying features. A loss
            refuses such an agent.
        inputs: its ``in_keys``, as named within its group if it has one.
        state_keys: those that a batch also holds under "next": observations, masks and memory.
        recipe: how :func:`make_agent` built it, as plain data; None if it was wired by hand.
        unit: the number 1, in the type and on the device in which the agent computes.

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

    unit: Tensor

    in_keys: list[Any]
    out_keys: list[Any]

    def __init__(
        self,
        *,
        encoder: TensorDictModuleBase,
        policy: OptionPolicy,
        critic: TensorDictModuleBase,
        value_encoder: TensorDictModuleBase | None = None,
        selector: TensorDictModuleBase | None = None,
        termination: TensorDictModuleBase | None = None,
        normalizer: Normalizer | None = None,
        preprocessor: TensorDictModuleBase | None = None,
        blinkers: TensorDictModuleBase | None = None,
        given: "GivenOptions | None" = None,
        keys: Keys | None = None,
    ) -> None:
        super().__init__(keys or policy.tensor_keys)
        self.num_options = policy.num_options
        self.repeatable = True
        self.recipe: dict[str, Any] | None = None
        self.preprocessor = preprocessor
        self.normalizer = normalizer
        self.blinkers = blinkers
        self.encoder = self._unrollable(encoder, self.tensor_keys.features)
        self.value_encoder = self._unrollable(value_encoder, self.tensor_keys.value_features)
        self.critic = critic
        self.selector = selector
        self.termination = termination
        names = None if given is None else given.names
        self.execution = CallAndReturn(self.num_options, names=names, keys=self.tensor_keys)
        self.execution.strict = given is not None and given.initiation is not None
        self.option_names = self.execution.names
        self.policy = policy
        self.given = given
        self.options_frozen = False
        self.register_buffer("unit", next(policy.parameters()).new_ones(()), persistent=False)

        parts: dict[str, Any] = dict(self.named_children())
        parts |= {} if given is None else {f"given.{k}": part for k, part in given.parts().items()}
        eager = ("preprocessor", "normalizer", "blinkers", "given")
        networks = {name: part for name, part in parts.items() if name not in eager}
        self.writers: dict[NestedKey, list[str]] = {}  # a given part overwrites a learned one
        for name, part in networks.items():
            for key in part.out_keys:
                self.writers.setdefault(key, []).append(name)
        self.mode_dependent = {name: mode_dependent_layers(part) for name, part in networks.items()}
        reads = dict.fromkeys(key for part in parts.values() for key in part.in_keys)
        mask = self.tensor_keys.option_mask  # initiation sets only narrow that of an env
        self.inputs = [key for key in reads if key not in self.writers or key == mask]
        self.state_keys = [key for key in self.inputs if key not in self.execution.in_keys]
        self.in_keys = list(self.inputs)
        self.recurrent = self._check_memory()
        carried = [("next", key) for part in parts.values() for key in carried_keys(part)]
        written = [*self.execution.out_keys, *policy.out_keys, *carried]
        self._decided = list(dict.fromkeys(unravel_key_list(written)))
        counts = [self.tensor_keys.statistics_count] * (normalizer is not None)
        self.out_keys = unravel_key_list([*self._decided, self.tensor_keys.chosen_action, *counts])
        self._check_wiring([*reads, self.tensor_keys.option_values])

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if not isinstance(tensordict, TensorDictBase):
            raise UsageError(
                f"An agent takes a TensorDict, not a {type(tensordict).__name__}. Put the "
                "observation's entries into agent.initial_state(), and pass that."
            )
        return self._write(AgentPass(self, tensordict, acting=True), tensordict)

    def follow(
        self, tensordict: TensorDictBase, option: Tensor, started: Tensor | None = None
    ) -> TensorDictBase:
        """Act as a call would, but by ``option``, without asking whether it ends or may start.

        Args:
            tensordict: the agent's inputs, of any batch shape. It is written to.
            option: the one to follow in each row, ``[*batch]``.
            started: where it starts anew, ``[*batch]``; by default where it was not running.

        Returns:
            ``tensordict``, with the action and everything else that a call writes.
        """
        keys, outputs = self.tensor_keys, AgentPass(self, tensordict, acting=True)
        if started is None:
            started = tensordict[keys.is_init][..., 0] | (
                tensordict[keys.previous_option] != option
            )
        outputs.impose(option, started)
        return self._write(outputs, tensordict)

    @torch.no_grad()
    def outlook(self, tensordict: TensorDictBase) -> tuple[Tensor, Tensor]:
        """At these inputs: the previous option's chance of ending, and which ones may start.

        Args:
            tensordict: the agent's inputs, ``[*batch]``.

        Returns:
            A ``[*batch]`` probability, and a ``[*batch, K]`` mask.
        """
        keys, outputs = self.tensor_keys, AgentPass(self, tensordict, acting=True)
        known = keys.option_mask in self.writers or keys.option_mask in tensordict.keys(True)
        mask = outputs[keys.option_mask] if known else torch.ones_like(outputs.termination)
        return outputs.termination_of(tensordict[keys.previous_option]), mask.bool()

    def next_states(self, steps: TensorDictBase) -> TensorDictBase:
        """The agent's inputs after each of ``steps``, for a reward that depends on them.

        Args:
            steps: collected steps with their "next" entries, ``[*batch]``.

        Returns:
            A shallow copy of those entries that the agent can run on, ``[*batch]``.
        """
        keys, later = self.tensor_keys, steps["next"].copy()
        if later.get(self.state_keys[0], None) is None:
            raise UsageError("This reward needs the next observations. Set compact_obs=False.")
        later.update(steps.select(keys.statistics_count, strict=False))
        return later.set(keys.is_init, torch.zeros_like(steps[keys.is_init]))

    def own_rewards(self, steps: TensorDictBase) -> Tensor:
        """The reward that the running option gives itself. The agent needs given options.

        Args:
            steps: collected steps with their "next" entries, ``[*batch]``.

        Returns:
            One reward for each step, ``[*batch]``.
        """
        assert self.given is not None
        before, after = (AgentPass(self, each).view for each in (steps, self.next_states(steps)))
        assert before is not None
        assert after is not None
        return self.given.rewards(before, after, steps)

    def plain_options(self) -> Tensor | None:
        """Which options are learned in every part, ``[K]``; None if all of them are."""
        if self.options_frozen:
            return self.unit.new_zeros(self.num_options, dtype=torch.bool)
        return None if self.given is None or self.given.all_plain else self.given.plain

    def update_statistics(
        self, steps: TensorDictBase, valid: Tensor | None = None, ranks: Ranks | None = None
    ) -> None:
        """Add to the observation statistics those ``steps`` that were taken with the present ones.

        A loss calls this, so steps count once however often it sees them.

        Args:
            steps: a batch that this agent collected, of any shape.
            valid: which of its steps are not padding, ``[*batch]``; by default all.
            ranks: the processes whose steps count too. Each must make the same call.
        """
        if self.normalizer is None or self.normalizer.frozen:
            return
        key, steps = self.tensor_keys.statistics_count, self.per_member(steps)
        if (taken_with := steps.get(key, None)) is None:
            warnings.warn(
                f"The batch has no {key!r}, so the observation statistics stay as they are. Keep "
                "every key of loss.in_keys, or set agent.normalizer.frozen = True.",
                stacklevel=2,
            )
            return
        new = taken_with == self.normalizer.count
        if valid is not None:
            new, taken_with = new & valid, taken_with.where(valid, self.normalizer.count)
        if is_at_hand(new) and new.numel() and taken_with.min() < self.normalizer.previous_count:
            warnings.warn(
                "The batch has steps from before the last two rollouts, whose observation "
                "statistics are gone, so the loss is off-policy. Use each rollout before the next.",
                stacklevel=2,
            )
        if self.preprocessor is not None:
            steps = self.preprocessor(steps.exclude("next").copy())
        self.normalizer.update(steps, new, ranks)

    def initial_state(self, *batch_size: int) -> TensorDictBase:
        """Every input of an episode's first step but the observation, for stepping by hand.

        Args:
            batch_size: the env's batch shape, as separate numbers; none for a single env.

        Returns:
            ``is_init``, set to True, and zeros for the previous option and any memory.
        """
        state = carried_spec(self).zero(batch_size)
        state.set(self.tensor_keys.is_init, torch.ones(*batch_size, 1, dtype=torch.bool))
        return state.to(self.unit.device)

    def step(self, frames: int) -> None:
        """Advance the selector's schedule, if it has one. Call it after each update.

        Args:
            frames: how many were collected since the last call.
        """
        if advance := getattr(self.selector, "step", None):
            advance(frames)

    def option_parts(self) -> nn.ModuleDict:
        """What makes up the options: their policies and terminations, and what feeds them."""
        return nn.ModuleDict({k: part for k, part in self.named_children() if k in OPTION_PARTS})

    def freeze_options(self) -> Self:
        """Fix the options, so that training changes only the choice among them and the critic."""
        self.option_parts().requires_grad_(False)
        self.options_frozen = True
        if self.normalizer is not None:
            self.normalizer.frozen = True
        return self

    def value_parameters(self) -> list[nn.Parameter]:
        """The parameters of the critics and of their own encoder."""
        given = () if self.given is None else (self.given.elapsed_critic, self.given.own_critic)
        parts = [part for part in (self.value_encoder, self.critic, *given) if part is not None]
        return [parameter for part in parts for parameter in part.parameters()]

    def _write(self, outputs: AgentPass, tensordict: TensorDictBase) -> TensorDictBase:
        keys = self.tensor_keys
        for key in self._decided:
            tensordict.set(key, outputs[key])
        if self.normalizer is not None:
            count = self.normalizer.count.expand_as(outputs[keys.option])
            tensordict.set(keys.statistics_count, count.clone())
        return tensordict.set(keys.chosen_action, outputs[keys.action].clone())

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
