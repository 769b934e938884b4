"""The terms that shape the policy encoder in DAAC and IDAAC (Raileanu and Fergus 2021)."""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import binary_cross_entropy_with_logits

from torchrl_options import functional
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.agent_pass import AgentPass
from torchrl_options.modules.base import orthogonal
from torchrl_options.modules.discriminator import OrderDiscriminator
from torchrl_options.objectives.batch import Batch
from torchrl_options.objectives.terms.base import Term


class AdvantagePrediction(Term):
    """A linear head predicts the advantage from the policy's features, the option and action.

    Args:
        agent: the agent to train.
        coeff: its weight.
    """

    name, in_keys, out_keys = "advantage", (), ("loss_advantage",)

    def __init__(self, agent: OptionAgent, coeff: float) -> None:
        super().__init__(coeff)
        inputs = agent.policy.in_features + agent.num_options + agent.policy.action_size
        self.head = orthogonal(nn.Linear(inputs, 1, bias=False), gain=1.0)  # one bias per option

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        option = functional.one_hot(batch.option, outputs.agent.num_options)
        parts = [outputs.features, option, outputs.policies.as_vector(batch.action)]
        # Joining tensors of different types is many times slower.
        inputs = torch.cat([part.to(outputs.features.dtype) for part in parts], -1)
        error = functional.squared_error(self.head(inputs).squeeze(-1), batch.advantage)
        return {"loss_advantage": self.coeff * error}


class ValuePrediction(Term):
    """A linear head predicts the value target from the policy's features, as in DVAC and PPG.

    Args:
        agent: the agent to train.
        coeff: its weight.
        standardize: standardise the target over each rollout, as the advantage is.
    """

    name, in_keys, out_keys = "value", (), ("loss_value_prediction",)

    def __init__(self, agent: OptionAgent, coeff: float, standardize: bool = False) -> None:
        super().__init__(coeff)
        self.standardize = standardize
        self.head = orthogonal(nn.Linear(agent.policy.in_features, agent.num_options), gain=1.0)

    def prepare(self, rollout: Batch, cut: Tensor) -> None:
        if self.standardize:
            rollout.write(standard_value=functional.standardize(rollout.value_target, rollout.mean))

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        value = functional.pick(self.head(outputs.features), batch.option)
        target = batch.standard_value if self.standardize else batch.value_target
        return {"loss_value_prediction": self.coeff * functional.squared_error(value, target)}


class OrderInvariance(Term):
    """A discriminator learns which of two steps came first; the encoder learns to hide it.

    Steps are paired within the minibatch at hand, so no observation is encoded twice and any
    way of splitting the rollout works. A step with no partner adds zero to both losses.

    Args:
        agent: the agent to train.
        coeff: its weight.
        hidden_size: the units of the discriminator's ReLU layer; by default it is linear.
    """

    name, optimizer, in_keys = "order", "discriminator", ()
    out_keys = ("loss_discriminator", "loss_confusion", "discriminator_accuracy")

    def __init__(self, agent: OptionAgent, coeff: float, hidden_size: int | None = None) -> None:
        super().__init__(coeff)
        self.discriminator = OrderDiscriminator(agent.policy.in_features, hidden_size)

    def prepare(self, rollout: Batch, cut: Tensor) -> None:
        rollout.number_steps(cut)
        # No episode leaves its row, so draws need to differ only within one.
        draws = rollout.ranks.shuffles(cut.numel() // cut.shape[-1], cut.shape[-1], cut.device)
        rollout.write(pair_draw=draws.view(cut.shape))

    def arrange(self, minibatch: Batch) -> Tensor:
        return functional.partners_adjacent(_partners(minibatch))

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        step, own = batch.step_index, outputs.features
        partner = _partners(batch).view(step.shape)
        other, other_step = own.flatten(0, -2)[partner], step.flatten()[partner]
        paired, came_first = step != other_step, step < other_step

        guess = self.discriminator(own.detach(), other.detach())
        frozen = {name: weight.detach() for name, weight in self.discriminator.named_parameters()}
        leak = functional_call(self.discriminator, frozen, (own, other))
        correct = ((guess > 0) == came_first).to(guess.dtype)
        return {
            "loss_discriminator": paired * _cross_entropy(guess, came_first.to(guess.dtype)),
            "loss_confusion": self.coeff
            * paired
            * _cross_entropy(leak, torch.full_like(leak, 0.5)),
            "discriminator_accuracy": correct.where(paired, torch.nan),
        }


def _partners(batch: Batch) -> Tensor:
    return functional.order_partners(batch.episode_index.flatten(), batch.pair_draw.flatten())


def _cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, target, reduction="none")
