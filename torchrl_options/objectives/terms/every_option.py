"""The terms that train every option from each step (Klissarov and Precup 2021)."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchrl_options import functional
from torchrl_options.errors import UsageError
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.agent_pass import AgentPass
from torchrl_options.objectives.batch import Batch
from torchrl_options.objectives.terms.base import Term
from torchrl_options.objectives.terms.value import ValueRegression


class EveryOptionGradient(Term):
    """The policy gradient of all options, each weighted by its chance of having run.

    A ratio corrects for another option having taken the action and led to the next option. It
    stores ``[*batch, K]`` entries that :class:`EveryOptionRegression` reads too.

    Args:
        eta: the share of rollouts that train every option. The others train only the one that ran.
        coeff: its weight.
        clip_epsilon: use PPO's surrogate, with the correction inside the clip.
    """

    name, in_keys, out_keys = "objective", (), ("loss_objective",)
    settings: ClassVar = {"clip_epsilon": "clip_epsilon", "eta": "eta"}

    def __init__(self, eta: float, coeff: float = 1.0, clip_epsilon: float | None = None) -> None:
        super().__init__(coeff)
        self.eta, self.clip_epsilon = eta, clip_epsilon

    def check_agent(self, agent: OptionAgent) -> None:
        if agent.num_options == 1 or agent.given is not None:
            raise UsageError(
                "To train every option from each step, the agent needs num_options of 2 or more, "
                "and no given parts. For those, use algo=ppoc or dac."
            )

    def remember(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        running = functional.one_hot(batch.option, outputs.agent.num_options).to(
            outputs.termination
        )
        drawn = functional.pick(outputs.option_probs, batch.option)[..., None]
        return {
            "every_log_prob": _log_probs(outputs, batch),
            "every_old_value": outputs.option_values,
            "every_chance": outputs.choice_probs(batch.previous_option, batch.is_init),
            "every_lead": torch.lerp(running, drawn, outputs.termination),  # to the running option
            "every_arrival": _arrivals(outputs, batch.targets.deliberation_cost),
        }

    def prepare(self, rollout: Batch, cut: Tensor) -> None:
        targets, option, cost = rollout.targets, rollout.option, rollout.targets.deliberation_cost

        def relative(values: Tensor) -> Tensor:
            return values - functional.pick(values, option)[..., None]

        arrival = targets.at_next_states(
            rollout.agent, rollout, cut, rollout.every_arrival, lambda out, _: _arrivals(out, cost)
        )
        # Within a rollout, the ratio is right only for a return from the option that came next.
        sampled = pad(rollout.old_value - cost * rollout.option_started, (-1, 1))
        within = (1 - targets.lmbda) * (sampled - functional.pick(arrival, option))
        change = relative(arrival).where(cut[..., None], within[..., None])
        change = change.masked_fill(rollout.terminated[..., None], 0.0)
        lead = pad(rollout.every_lead, (0, 0, -1, 1)).masked_fill(cut[..., None], 1.0)
        ratio = relative(rollout.every_log_prob + lead.clamp(min=1e-30).log()).exp()

        every = torch.rand((), device=cut.device) < self.eta
        running = functional.one_hot(option, ratio.shape[-1]).to(ratio)
        discount = targets.discount(rollout) * torch.ones_like(within)
        target = rollout.value_target[..., None] + every * discount[..., None] * change
        advantage = target - rollout.every_old_value
        if targets.normalize_advantage:
            advantage = functional.standardize(
                advantage, lambda values: rollout.mean(functional.pick(values, option))
            )
        rollout.write(
            every_weight=rollout.every_chance.where(every, running),
            every_ratio=ratio.where(every, 1.0),
            every_target=target,
            every_advantage=advantage,
        )

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        log_probs, advantage = _log_probs(outputs, batch), batch.every_advantage
        if self.clip_epsilon is None:
            loss = batch.every_ratio * functional.policy_gradient_loss(log_probs, advantage)
        else:
            # An unlikely action of a distant option must not overflow the ratio.
            ratio = batch.every_ratio * (log_probs - batch.every_log_prob).clamp(max=20.0).exp()
            loss = functional.clipped_surrogate_loss(ratio, advantage, self.clip_epsilon)
        return {"loss_objective": self.coeff * (batch.every_weight * loss).sum(-1)}


class EveryOptionRegression(ValueRegression):
    """Regression of every option's value, with the weights of :class:`EveryOptionGradient`.

    Args:
        coeff: its weight.
        clip: as for :class:`ValueRegression`.
    """

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        error = self.error(outputs.option_values, batch.every_old_value, batch.every_target)
        return {
            "loss_critic": self.coeff * (batch.every_weight * batch.every_ratio * error).sum(-1)
        }


def _log_probs(outputs: AgentPass, batch: Batch) -> Tensor:
    """Of each step's action under every option, ``[*batch, K]``."""
    action, axis = batch.action, batch.option.ndim
    repeated = action.unsqueeze(axis).repeat_interleave(outputs.agent.num_options, axis)
    return outputs.policies.log_prob(repeated)


def _arrivals(outputs: AgentPass, cost: float) -> Tensor:
    values = outputs.option_values
    state_value = outputs.state_value[..., None].expand_as(values)
    return functional.arrival_value(values, state_value, outputs.termination, cost)
