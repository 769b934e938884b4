"""What a term is, and the terms that train the options' policies and the critic."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from torchrl_options import functional
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.agent_pass import AgentPass
from torchrl_options.objectives.batch import Batch


class Term(nn.Module):
    """One part of a loss. ``forward(outputs, batch)`` returns named tensors of shape ``[*batch]``.

    Names that start with ``loss_`` are minimised. The others are metrics: they are averaged,
    skipping NaN, and carry no gradient.

    Attributes:
        coeff: the term's weight. Assign to it to schedule it.
        phase: ``policy`` or ``value``: whether ``policy_loss`` or ``value_loss`` includes it.
        optimizer: the entry of ``loss.parameter_groups()`` that gets the term's own parameters.

    Examples:
        >>> class LateTermination(Term):
        ...     def forward(self, outputs, batch):
        ...         return {"loss_late": self.coeff * outputs.termination.mean(-1)}
        >>> extra_terms = [LateTermination(coeff=0.01)]
    """

    phase = "policy"
    optimizer = "policy"

    def __init__(self, coeff: float = 1.0) -> None:
        super().__init__()
        self.coeff = coeff

    def check_agent(self, agent: OptionAgent) -> None:
        """Raise if the term cannot train ``agent``. The loss calls it when it is built."""

    def remember(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        """Values of the networks before the update, which ``batch`` then has by these names."""
        return {}

    def prepare(self, rollout: Batch, cut: Tensor) -> None:
        """Store what needs the whole rollout. ``cut`` marks where episodes break off."""

    def arrange(self, minibatch: Batch) -> Tensor | None:
        """If the term couples steps: a row order that keeps them together in even-sized chunks."""
        return None


class PolicyGradient(Term):
    """The intra-option policy gradient."""

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        log_prob = outputs.policies.of_option(batch.option).log_prob(batch.action)
        loss = functional.policy_gradient_loss(log_prob, batch.advantage)
        return {"loss_objective": self.coeff * loss}


class ClippedSurrogate(Term):
    """PPO's surrogate for the running option's policy."""

    def __init__(self, clip_epsilon: float, coeff: float = 1.0) -> None:
        super().__init__(coeff)
        self.clip_epsilon = clip_epsilon

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        log_prob = outputs.policies.of_option(batch.option).log_prob(batch.action)
        log_ratio = log_prob - batch.action_log_prob.detach()
        ratio = log_ratio.exp()
        loss = functional.clipped_surrogate_loss(ratio, batch.advantage, self.clip_epsilon)
        return {
            "loss_objective": self.coeff * loss,
            "kl_approx": ratio - 1 - log_ratio,
            "clip_fraction": ((ratio - 1).abs() > self.clip_epsilon).to(ratio.dtype),
        }


class ValueRegression(Term):
    """Regression of Q(s, option) on the value target, clipped as in PPO if ``clip`` is given."""

    phase = "value"

    def __init__(self, coeff: float, clip: float | None = None) -> None:
        super().__init__(coeff)
        self.clip = clip

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        value, target = functional.pick(outputs.option_values, batch.option), batch.value_target
        if self.clip is None:
            error = functional.squared_error(value, target)
        else:
            error = functional.clipped_squared_error(value, batch.old_value, target, self.clip)
        return {"loss_critic": self.coeff * error}


class EntropyBonus(Term):
    """Rewards the entropy of the running option's policy."""

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        policies = outputs.policies
        with nullcontext() if self.coeff else torch.no_grad():
            entropy = policies.of_option(batch.option).entropy()
        return {"loss_entropy": -self.coeff * entropy, "entropy": entropy}


class HellingerBonus(Term):
    """Rewards the mean Hellinger distance between the options' policies (Hyun et al. 2019).

    A pair earns nothing more beyond the distance ``target``.
    """

    def __init__(self, coeff: float, target: float = 1.0) -> None:
        super().__init__(coeff)
        self.target = target

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        distances = outputs.pairwise_hellinger()
        bonus = distance = distances.mean(-1)
        if self.target < 1:
            bonus = distances.clamp(max=self.target).mean(-1)
        return {"loss_hellinger": -self.coeff * bonus, "hellinger": distance}
