"""The terms that train the choice of option: the terminations and the selector."""

from typing import ClassVar

import torch
from torch import Tensor

from torchrl_options import functional
from torchrl_options.errors import UsageError, check_positive
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.agent_pass import AgentPass
from torchrl_options.objectives.batch import Batch
from torchrl_options.objectives.terms.base import Term


class TerminationGradient(Term):
    """Trains the previous option's termination by its advantage plus the deliberation cost.

    Args:
        margin: like that cost, but only here and not in the returns.
        coeff: its weight.
    """

    name, in_keys, out_keys = "termination", (), ("loss_termination",)
    settings: ClassVar = {"termination_margin": "margin"}

    def __init__(self, margin: float = 0.0, coeff: float = 1.0) -> None:
        super().__init__(coeff)
        self.margin = margin

    def remember(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        value = outputs.value_of(batch.previous_option)
        return {"staying_advantage": value - outputs.state_value}

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        termination = outputs.termination_of(batch.previous_option)
        margin = batch.targets.deliberation_cost + self.margin
        loss = functional.termination_loss(termination, batch.staying_advantage, margin)
        return {"loss_termination": self.coeff * loss.masked_fill(batch.is_init, 0.0)}


class SelectorEntropy(Term):
    """Rewards the entropy of a learned selector, with the weight ``coeff``.

    Args:
        coeff: its weight.
    """

    name, in_keys = "selector_entropy", ()
    out_keys = ("loss_selector_entropy", "selector_entropy")

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        probs = outputs.option_probs
        entropy = -(probs * _log(probs)).sum(-1)
        return {"loss_selector_entropy": -self.coeff * entropy, "selector_entropy": entropy}


class ChoiceGradient(Term):
    """A policy gradient on the option that ran, clipped as in PPO if ``clip_epsilon`` is given.

    The policy is DAC's high-level one: keep the previous option, or end it and draw. So the
    gradient reaches both the termination and the selector. A subclass gives :meth:`advantage`.

    Args:
        coeff: its weight.
        clip_epsilon: clip the ratio of probabilities to this distance from one, as PPO does; None
            gives the plain policy gradient.

    Attributes:
        name: the term returns ``loss_<name>``, and stores two entries that start with ``name``.
    """

    in_keys = ()
    settings: ClassVar[dict[str, str]] = {"clip_epsilon": "clip_epsilon"}

    def __init__(self, coeff: float = 1.0, clip_epsilon: float | None = None) -> None:
        super().__init__(coeff)
        self.clip_epsilon = clip_epsilon

    @property
    def out_keys(self) -> list[str]:  # type: ignore[override]
        return [f"loss_{self.name}"]

    def check_agent(self, agent: OptionAgent) -> None:
        if not self.name:
            raise UsageError(f"{type(self).__name__} needs a name, as in: name = 'mine'.")
        if agent.num_options == 1:
            raise UsageError(f"{type(self).__name__} needs an agent with num_options of 2 or more.")

    def advantage(self, rollout: Batch) -> Tensor:
        """How good each step's choice was, given the whole rollout.

        Args:
            rollout: ``[*batch, time]`` steps, which have their targets.

        Returns:
            The advantages, ``[*batch, time]``.
        """
        raise NotImplementedError

    def log_prob(self, outputs: AgentPass, batch: Batch) -> Tensor:
        """How likely each step's choice of option is.

        Args:
            outputs: the agent's pass over the batch.
            batch: the steps, ``[*batch]``.

        Returns:
            The log-probabilities, ``[*batch]``.
        """
        probs = outputs.choice_probs(batch.previous_option, batch.is_init)
        return _log(functional.pick(probs, batch.option))

    def remember(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        return {f"{self.name}_log_prob": self.log_prob(outputs, batch)}

    def prepare(self, rollout: Batch, cut: Tensor) -> None:
        rollout.write(**{f"{self.name}_advantage": self.advantage(rollout)})

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        log_prob = self.log_prob(outputs, batch)
        advantage = getattr(batch, f"{self.name}_advantage")
        if self.clip_epsilon is None:
            loss = functional.policy_gradient_loss(log_prob, advantage)
        else:
            ratio = (log_prob - getattr(batch, f"{self.name}_log_prob")).exp()
            loss = functional.clipped_surrogate_loss(ratio, advantage, self.clip_epsilon)
        return {f"loss_{self.name}": self.coeff * loss}


class HighLevelGradient(ChoiceGradient):
    """DAC's update of the high-level policy (Zhang and Whiteson 2019).

    Args:
        coeff: its weight.
        clip_epsilon: clip the ratio of probabilities to this distance from one, as PPO does; None
            gives the plain policy gradient.
    """

    name = "choice"

    def baseline(self, outputs: AgentPass, batch: Batch) -> Tensor:
        """The value of each state before the choice.

        Args:
            outputs: the agent's pass over the batch.
            batch: the steps, ``[*batch]``.

        Returns:
            What :meth:`advantage` subtracts from the value target, ``[*batch]``.
        """
        arrival = outputs.arrival_value(batch.previous_option, cost=0.0)
        return outputs.state_value.where(batch.is_init, arrival)

    def remember(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        baseline = {f"{self.name}_baseline": self.baseline(outputs, batch)}
        return super().remember(outputs, batch) | baseline

    def advantage(self, rollout: Batch) -> Tensor:
        advantage = rollout.value_target - getattr(rollout, f"{self.name}_baseline")
        if rollout.targets.normalize_advantage:
            return functional.standardize(advantage, rollout.mean)
        return advantage


class SelectorGradient(HighLevelGradient):
    """The policy gradient of a learned selector alone, at the steps where it chose.

    Args:
        coeff: its weight.
        clip_epsilon: clip the ratio of probabilities to this distance from one, as PPO does; None
            gives the plain policy gradient.
    """

    name = "selector"

    def log_prob(self, outputs: AgentPass, batch: Batch) -> Tensor:
        prob = functional.pick(outputs.option_probs, batch.option)
        # A running option may lie outside the initiation set, where its probability is zero.
        return _log(prob.where(batch.option_started, 1.0))

    def baseline(self, outputs: AgentPass, batch: Batch) -> Tensor:
        return outputs.state_value

    def advantage(self, rollout: Batch) -> Tensor:
        return super().advantage(rollout).where(rollout.option_started, 0.0)


class OccupancyBalance(ChoiceGradient):
    """Rewards a change to an option that took fewer of the rollout's steps, and vice versa.

    The reward is the logarithm of the ratio of their shares. It acts on the terminations too, so
    a favourite cannot escape it by never ending. An option keeps about ``exp(a / coeff)`` times
    the share of another if choosing it is better by an advantage of ``a``. It acts only
    among the options that are learned in every part.

    Args:
        num_options: the agent's.
        coeff: its weight.
        clip_epsilon: as for :class:`ChoiceGradient`.

    Examples:
        >>> extra_terms = [OccupancyBalance(num_options=4, coeff=0.3, clip_epsilon=0.2)]
    """

    name = "balance"

    def __init__(self, num_options: int, coeff: float, clip_epsilon: float | None = None) -> None:
        super().__init__(coeff, clip_epsilon)
        self.num_options = num_options

    def check_agent(self, agent: OptionAgent) -> None:
        super().check_agent(agent)
        if agent.num_options != self.num_options:
            raise UsageError(f"Give OccupancyBalance the agent's num_options, {agent.num_options}.")

    def advantage(self, rollout: Batch) -> Tensor:
        running = functional.one_hot(rollout.option, self.num_options).to(rollout.advantage.dtype)
        share, plain = rollout.mean(running), rollout.agent.plain_options()
        fair = 1 / self.num_options if plain is None else (share * plain).sum() / plain.sum()
        # The floor bounds the reward for leaving an unused option.
        log_share = (share / fair).clamp(min=0.01).log()
        left = log_share[rollout.previous_option].masked_fill(rollout.is_init, 0.0)
        if plain is None:
            return left - log_share[rollout.option]
        before = plain[rollout.previous_option].where(~rollout.is_init, plain.all())
        return (left - log_share[rollout.option]).where(before & plain[rollout.option], 0.0)


class TargetDuration(ChoiceGradient):
    """Charges each change of option while options last under ``steps``, and pays it while over.

    The charge is the logarithm of ``steps`` over the rollout's mean duration. Unlike a fixed
    deliberation cost, it does not depend on the scale of the task's rewards. It acts only on the
    options that are learned in every part.

    Args:
        steps: the mean duration to aim for.
        coeff: its weight.
        clip_epsilon: clip the ratio of probabilities to this distance from one, as PPO does; None
            gives the plain policy gradient.

    Examples:
        >>> extra_terms = [TargetDuration(steps=10, coeff=1.0, clip_epsilon=0.2)]
    """

    name = "duration"
    settings: ClassVar = ChoiceGradient.settings | {"target_duration": "steps"}

    def __init__(self, steps: float, coeff: float, clip_epsilon: float | None = None) -> None:
        super().__init__(coeff, clip_epsilon)
        check_positive("The target duration", steps)
        self.steps = steps

    def advantage(self, rollout: Batch) -> Tensor:
        changed = (rollout.option != rollout.previous_option) & ~rollout.is_init
        starts, plain = (
            (changed | rollout.is_init).to(rollout.advantage),
            rollout.agent.plain_options(),
        )
        if plain is None:
            rate = rollout.mean(starts)
        else:
            running, changed = (
                plain[rollout.option].to(starts),
                changed & plain[rollout.previous_option],
            )
            rate = rollout.mean(starts * running).clamp(min=1e-6) / rollout.mean(running).clamp(
                min=1e-6
            )
        return torch.where(changed, -(self.steps * rate).log(), 0.0)


def _log(probs: Tensor) -> Tensor:
    """A logarithm that stays finite, in value and slope, at zero."""
    return probs.clamp(min=1e-30).log()
