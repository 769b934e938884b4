"""The agent, and one lazy forward pass through it."""

from collections.abc import Iterable
from typing import Self

from tensordict import NestedKey, TensorDictBase, unravel_key
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from torchrl_options import functional
from torchrl_options.errors import UsageError
from torchrl_options.keys import Keys
from torchrl_options.modules.base import KeyedModule
from torchrl_options.modules.distributions import ActionDistribution
from torchrl_options.modules.execution import CallAndReturn
from torchrl_options.modules.policies import OptionPolicy


class OptionAgent(KeyedModule):
    """A policy for TorchRL collectors, wired from its parts by their keys.

    Calling it writes the option and the action, and nothing else: features stored in a batch
    would carry no gradient. A flat agent has one option, no selector and no termination.

    Args:
        encoder: writes ``features``.
        policy: the intra-option policies.
        critic: writes ``option_values``.
        value_encoder: writes ``value_features``; leave it out if the critic reads ``features``.
        selector: writes ``option_probs``.
        termination: writes ``termination``.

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
        keys: Keys | None = None,
    ) -> None:
        super().__init__(keys or policy.tensor_keys)
        self.num_options = policy.num_options
        self.normalizes_observations = False  # set by load_agent
        self.encoder = encoder
        self.value_encoder = value_encoder
        self.critic = critic
        self.selector = selector
        self.termination = termination
        self.execution = CallAndReturn(self.num_options, keys=self.tensor_keys)
        self.policy = policy

        parts = dict(self.named_children())
        self.writers = {key: name for name, part in parts.items() for key in part.out_keys}
        reads = dict.fromkeys(key for part in parts.values() for key in part.in_keys)
        self.in_keys = [key for key in reads if key not in self.writers]
        self.out_keys = [*self.execution.out_keys, *policy.out_keys]
        self._check_wiring([*reads, self.tensor_keys.option_values])

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        outputs = AgentPass(self, tensordict)
        for key in self.out_keys:
            tensordict.set(key, outputs[key])
        return tensordict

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


class AgentPass:
    """One forward pass of an agent. Each part runs at most once, and only if something reads it.

    So acting skips a critic that the selector does not need, and a value update skips the policy
    network. Whatever the input holds under a part's output key is ignored, and left as it is.

    Examples:
        >>> import torchrl_options as tro
        >>> env = tro.make_env("FourRooms", num_envs=2)
        >>> agent = tro.make_agent(env.observation_spec, env.action_spec, num_options=4)
        >>> AgentPass(agent, env.reset()).termination.shape
        torch.Size([2, 4])
    """

    def __init__(self, agent: OptionAgent, tensordict: TensorDictBase) -> None:
        self.agent = agent
        self._keys = agent.tensor_keys
        self._scratch = tensordict.exclude("next").copy()
        self._finished: list[str] = []
        self._policies: ActionDistribution | None = None

    def __getitem__(self, key: NestedKey) -> Tensor:
        """The tensor that some part of the agent writes under ``key``."""
        self._compute(unravel_key(key))
        return self._scratch[key]

    @property
    def features(self) -> Tensor:
        """The policy encoder's output, ``[*batch, width]``."""
        return self[self._keys.features]

    @property
    def option_values(self) -> Tensor:
        """Q(s, ω), ``[*batch, K]``."""
        return self[self._keys.option_values]

    @property
    def option_probs(self) -> Tensor:
        """μ(ω | s), ``[*batch, K]``."""
        return self[self._keys.option_probs]

    @property
    def termination(self) -> Tensor:
        """β(s, ω), ``[*batch, K]``."""
        return self[self._keys.termination]

    @property
    def state_value(self) -> Tensor:
        """V(s), the mean of Q under μ, ``[*batch]``."""
        if self.agent.num_options == 1:
            return self.option_values.squeeze(-1)
        return (self.option_probs * self.option_values).sum(-1)

    @property
    def policies(self) -> ActionDistribution:
        """The action distributions of all options."""
        if self._policies is None:
            self._compute(self._keys.features)
            self._policies = self.agent.policy.get_dist(self._scratch)
        return self._policies

    def pairwise_hellinger(self) -> Tensor:
        """The distance between each pair of options, ``[*batch, K(K-1)/2]``."""
        first, second = self.policies.pairs()
        return first.hellinger(second)

    def choice_probs(self, previous_option: Tensor, is_init: Tensor) -> Tensor:
        """Each option's probability of running here, whether kept or drawn, ``[*batch, K]``."""
        termination = functional.pick(self.termination, previous_option).masked_fill(is_init, 1.0)
        return functional.choice_probs(self.option_probs, termination, previous_option)

    def arrival_value(self, option: Tensor, cost: float) -> Tensor:
        """U(s, ω), the value of reaching these states with ``option`` running, ``[*batch]``."""
        option_value = functional.pick(self.option_values, option)
        if self.agent.num_options == 1:
            return option_value
        termination = functional.pick(self.termination, option)
        return functional.arrival_value(option_value, self.state_value, termination, cost)

    def _compute(self, key: NestedKey) -> None:
        name = self.agent.writers.get(key)
        if name is None or name in self._finished:
            return
        self._finished.append(name)
        part = getattr(self.agent, name)
        for needed in part.in_keys:
            self._compute(needed)
        self._scratch = part(self._scratch)
