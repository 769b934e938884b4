"""One lazy forward pass through an agent."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import torch
from tensordict import NestedKey, TensorDictBase, unravel_key
from tensordict.nn.probabilistic import InteractionType, set_interaction_type
from torch import Tensor

from torchrl_options import functional
from torchrl_options.errors import UsageError
from torchrl_options.modules.action_distribution import ActionDistribution, pair_distances
from torchrl_options.modules.given_choices import GivenPart
from torchrl_options.modules.steady import evaluation_mode

if TYPE_CHECKING:
    from torchrl_options.modules.agent import OptionAgent


class AgentPass:
    """One forward pass of an agent. Each part runs at most once, and only if something reads it.

    So acting skips a critic that the selector does not need, and a value update skips the policy
    network. Whatever the input holds under a part's output key is ignored, and left as it is.

    Args:
        agent: whose parts to run.
        tensordict: steps of any batch shape. Stored ones are normalised as when they were taken.
        acting: the steps are new, whatever is left in ``tensordict`` from the one before.

    Attributes:
        standardized: holds the observations after the agent's normaliser, with none hidden.

    Examples:
        >>> import torchrl_options as tro
        >>> env = tro.make_env("FourRooms", num_envs=2)
        >>> agent = tro.make_agent(env.observation_spec, env.action_spec, num_options=4)
        >>> AgentPass(agent, env.reset()).termination.shape
        torch.Size([2, 4])
    """

    def __init__(
        self, agent: "OptionAgent", tensordict: TensorDictBase, *, acting: bool = False
    ) -> None:
        self.agent = agent
        self._keys = agent.tensor_keys
        self._like = like = agent.unit
        self._autocast = not like.is_meta and torch.is_autocast_enabled(like.device.type)
        stale = [self._keys.statistics_count] * acting
        scratch = agent.per_member(tensordict).exclude("next", "collector", *stale)
        # What is left shares only its nested parts, and a lock, with the input. Copying is slow.
        flat = not scratch.is_locked and all(type(value) is Tensor for value in scratch.values())
        self._scratch = scratch if flat else scratch.copy()
        if agent.preprocessor is not None:
            self._scratch = agent.preprocessor(self._scratch)
        self.view = None if agent.given is None else agent.given.view(self._scratch, like)
        self._cast(agent.inputs)
        if agent.normalizer is not None:
            self._scratch = agent.normalizer(self._scratch)
        self.standardized = self._scratch
        if agent.blinkers is not None:
            self._scratch = agent.blinkers(self._scratch.copy())
        self._finished: list[str] = []
        self._policies: ActionDistribution | None = None
        self._state_value: Tensor | None = None
        self._distances: Tensor | None = None
        self._picked: list[tuple[Any, Tensor, Any]] = []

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
        if self.agent.num_options == 1:
            raise UsageError("A flat agent has no terminations. Give it num_options of 2 or more.")
        return self[self._keys.termination]

    @property
    def state_value(self) -> Tensor:
        """V(s), the mean of Q under μ, ``[*batch]``."""
        if self.agent.num_options == 1:
            return self.option_values.squeeze(-1)
        if self._state_value is None or not self._state_value.requires_grad:
            self._state_value = (self.option_probs * self.option_values).sum(-1)
        return self._state_value

    @property
    def policies(self) -> ActionDistribution:
        """The action distributions of all options. Those of given policies mean nothing."""
        if self._policies is None:
            self._compute(self._keys.features)
            self._policies = self._run("policy", self.agent.policy.distributions)
        return self._policies

    def policy_of(self, option: Tensor) -> ActionDistribution:
        """The action distribution of one option at each step.

        Args:
            option: which one, ``[*batch]``.

        Returns:
            Its entry of :attr:`policies`, without the dimension of the options.
        """
        return self._pick(self.policies, option)

    def value_of(self, option: Tensor, started: Tensor | None = None) -> Tensor:
        """The value of one option at each step. A timed option's depends on the steps it has left.

        Args:
            option: which one, ``[*batch]``.
            started: where it has just started, ``[*batch]``. Elsewhere, and by default everywhere,
                a timed option is taken to go on from the step before.

        Returns:
            Q(s, ω), ``[*batch]``.
        """
        value = self._pick(self.option_values, option)
        if self._keys.elapsed_values not in self.agent.writers:
            return value
        change = self._pick(self[self._keys.elapsed_values], option)
        return value + (change if started is None else change.masked_fill(started, 0.0))

    def own_value_of(self, option: Tensor) -> Tensor:
        """The value of an option's own reward. Some :class:`Option` must have a ``reward``.

        Args:
            option: which one at each step, ``[*batch]``.

        Returns:
            W(s, ω), ``[*batch]``.
        """
        assert self.agent.given is not None
        return functional.pick(self[self._keys.own_values], self.agent.given.firsts[option])

    def shown_policies(self) -> ActionDistribution:
        """As :attr:`policies`, but a given one all but always takes its greedy action."""
        policies, given = self.policies, self.agent.given
        if given is not None and given.policies is not None and self.view is not None:
            with set_interaction_type(InteractionType.DETERMINISTIC):
                for option, action in given.policies.proposals(self._scratch, self.view).items():
                    policies = policies.with_certain(option, action)
        return policies

    def impose(self, option: Tensor, started: Tensor) -> None:
        """Take ``option`` to be running, in place of any termination and choice.

        Args:
            option: the one at each step, ``[*batch]``.
            started: True where it starts anew, ``[*batch]``.
        """
        keys = self._keys
        self._finished.append("execution")
        self._scratch.set(keys.option, option.clone()).set(keys.option_started, started[..., None])
        self._scratch.set(("next", keys.previous_option), option.clone())

    def termination_of(self, option: Tensor) -> Tensor:
        """The probability that one option ends, at each step.

        Args:
            option: which one, ``[*batch]``.

        Returns:
            β(s, ω), ``[*batch]``.
        """
        return self._pick(self.termination, option)

    def pairwise_hellinger(self) -> Tensor:
        """The distance between each pair of options, ``[*batch, K(K-1)/2]``."""
        if self._distances is None or not self._distances.requires_grad:
            self._distances = pair_distances(self.shown_policies())
        return self._distances

    def choice_probs(self, previous_option: Tensor, is_init: Tensor) -> Tensor:
        """Each option's probability of running here, whether kept or drawn.

        Args:
            previous_option: the one that ran at the step before, ``[*batch]``.
            is_init: True where an episode starts, so that an option is always drawn, ``[*batch]``.

        Returns:
            Probabilities that sum to one, ``[*batch, K]``.
        """
        termination = self.termination_of(previous_option).masked_fill(is_init, 1.0)
        return functional.choice_probs(self.option_probs, termination, previous_option)

    def arrival_value(self, option: Tensor, cost: float) -> Tensor:
        """The value of reaching these states with an option still running.

        Args:
            option: which one, ``[*batch]``.
            cost: the deliberation cost, paid only if it ends.

        Returns:
            U(s, ω) = (1 - β) Q + β (V - cost), ``[*batch]``. For a flat agent it is Q.
        """
        option_value = self.value_of(option)
        if self.agent.num_options == 1:
            return option_value
        termination = self.termination_of(option)
        return functional.arrival_value(option_value, self.state_value, termination, cost)

    def _pick(self, of_all: Any, option: Tensor) -> Any:
        """Several terms ask for the same ones, and on a small batch each operation counts."""
        for source, index, picked in self._picked:
            if source is of_all and index is option:
                return picked
        is_tensor = isinstance(of_all, Tensor)
        picked = functional.pick(of_all, option) if is_tensor else of_all.of_option(option)
        if torch.is_grad_enabled():  # or a later term would get it without its gradient
            self._picked.append((of_all, option, picked))
        return picked

    def _compute(self, key: NestedKey) -> None:
        for name in self.agent.writers.get(key, ()):
            if name not in self._finished:
                self._finished.append(name)
                part = attrgetter(name)(self.agent)
                for needed in part.in_keys:
                    self._compute(needed)
                if name in ("selector", "execution"):  # they read it wherever it appears
                    self._compute(self._keys.option_mask)
                function = partial(part, view=self.view) if isinstance(part, GivenPart) else part
                self._scratch = self._run(name, function)

    def _run(self, name: str, function: Callable[[TensorDictBase], Any]) -> Any:
        layers = self.agent.mode_dependent[name]
        if not (layers or self._autocast):
            return function(self._scratch)
        # Only encoders gain from a low precision; probabilities and values would suffer.
        encoding = name.endswith("encoder")
        exact = self._autocast and not encoding
        precision = (
            torch.autocast(self._like.device.type, enabled=False) if exact else nullcontext()
        )
        with evaluation_mode(layers), precision:
            result = function(self._scratch)
        if encoding:
            self._scratch = result
            self._cast(getattr(self.agent, name).out_keys)
        return result

    def _cast(self, keys: Iterable[NestedKey]) -> None:
        dtype = self._like.dtype
        for key in keys:
            value = self._scratch.get(key, None)
            if isinstance(value, Tensor) and value.dtype != dtype and value.is_floating_point():
                self._scratch.set(key, value.to(dtype))
