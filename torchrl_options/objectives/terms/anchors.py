"""The terms that hold one output of a network still while another is trained."""

import torch
from torch import Tensor

from torchrl_options import functional
from torchrl_options.modules.agent_pass import AgentPass
from torchrl_options.objectives.batch import Batch
from torchrl_options.objectives.terms.base import Term, has_parameters

_LEAST_PROB = 1e-6  # a sigmoid can round to 0 or 1, from which the divergence is infinite


class PolicyAnchor(Term):
    """KL(old ‖ new) of the agent's behaviour, with the weight ``coeff`` (Cobbe et al. 2021).

    "Old" is the agent as the term last remembered it. With options, the term is the sum of three
    divergences: that of a learned selector, and the means over the options of their policies' and
    of their terminations'. Idle options count too, since they share the features that move.

    Args:
        coeff: its weight.
    """

    name, in_keys, out_keys = "policy_anchor", (), ("loss_policy_anchor",)

    def remember(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        return {"old_policies": outputs.policies.parameters(), **_choices(outputs)}

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        policies = outputs.policies
        drift = policies.with_parameters(batch.old_policies).kl(policies).mean(-1)
        for name, probs in _choices(outputs).items():
            drift = drift + functional.kl_categorical(getattr(batch, name), probs).mean(-1)
        return {"loss_policy_anchor": self.coeff * drift}


class ValueAnchor(Term):
    """The squared change of the critic's values, with the weight ``coeff`` (Moon et al. 2022).

    It is the mean over the options, measured from the values that the term last remembered.

    Args:
        coeff: its weight.
    """

    name, in_keys, out_keys = "value_anchor", (), ("loss_value_anchor",)

    def remember(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        return {"old_option_values": outputs.option_values}

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        drift = functional.squared_error(outputs.option_values, batch.old_option_values)
        return {"loss_value_anchor": self.coeff * drift.mean(-1)}


def _choices(outputs: AgentPass) -> dict[str, Tensor]:
    """What the agent learns to draw besides its actions, each ``[*batch, draws, outcomes]``."""
    choices = {}
    if has_parameters(outputs.agent.selector):
        choices["old_option_probs"] = outputs.option_probs.unsqueeze(-2)
    if has_parameters(outputs.agent.termination):
        ending = outputs.termination.clamp(_LEAST_PROB, 1 - _LEAST_PROB)
        choices["old_endings"] = torch.stack([ending, 1 - ending], -1)
    return choices
