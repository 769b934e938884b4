"""The terms that train the options' policies."""

from contextlib import nullcontext
from typing import ClassVar

import torch
from torch import Tensor

from torchrl_options import functional
from torchrl_options.modules.agent_pass import AgentPass
from torchrl_options.objectives.batch import Batch
from torchrl_options.objectives.terms.base import Term


class PolicyGradient(Term):
    """The policy gradient of the running option.

    Args:
        coeff: its weight.
        clip_epsilon: use PPO's surrogate, whose ratio is clipped to this distance from one.
    """

    name, in_keys = "objective", ()
    settings: ClassVar = {"clip_epsilon": "clip_epsilon"}

    def __init__(self, coeff: float = 1.0, clip_epsilon: float | None = None) -> None:
        super().__init__(coeff)
        self.clip_epsilon = clip_epsilon

    @property
    def out_keys(self) -> list[str]:  # type: ignore[override]
        return ["loss_objective", *["kl_approx", "clip_fraction"] * (self.clip_epsilon is not None)]

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        log_prob = outputs.policy_of(batch.option).log_prob(batch.action)
        if self.clip_epsilon is None:
            loss = functional.policy_gradient_loss(log_prob, batch.advantage)
            return of_learned_policies(batch, {"loss_objective": self.coeff * loss})
        log_ratio = log_prob - batch.action_log_prob.detach()
        if outputs.agent.given is not None:  # a given action may be as unlikely as it likes
            log_ratio = log_ratio.where(outputs.agent.given.learned_policy[batch.option], 0.0)
        ratio = log_ratio.exp()
        loss = functional.clipped_surrogate_loss(ratio, batch.advantage, self.clip_epsilon)
        entries = {
            "loss_objective": self.coeff * loss,
            "kl_approx": ratio - 1 - log_ratio,
            "clip_fraction": ((ratio - 1).abs() > self.clip_epsilon).to(ratio.dtype),
        }
        return of_learned_policies(batch, entries)


class EntropyBonus(Term):
    """Rewards the entropy of the running option's policy, with the weight ``coeff``.

    Args:
        coeff: its weight.
    """

    name, in_keys, out_keys = "entropy", (), ("loss_entropy", "entropy")

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        policy = outputs.policy_of(batch.option)
        with nullcontext() if isinstance(self.coeff, Tensor) or self.coeff else torch.no_grad():
            entropy = policy.entropy()
        return of_learned_policies(
            batch, {"loss_entropy": -self.coeff * entropy, "entropy": entropy}
        )


class HellingerBonus(Term):
    """Rewards the mean Hellinger distance between the options' policies (Hyun et al. 2019).

    It leaves out the options whose policy or reward is given.

    Args:
        coeff: its weight.
        target: the distance beyond which a pair of options earns nothing more.
    """

    name, in_keys, out_keys = "hellinger", (), ("loss_hellinger", "hellinger")
    settings: ClassVar = {"hellinger_target": "target"}

    def __init__(self, coeff: float, target: float = 1.0) -> None:
        super().__init__(coeff)
        self.target = target

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        policies, given = outputs.policies, outputs.agent.given
        if given is not None:
            if len(given.diverse) < 2:
                nothing = torch.zeros_like(batch.old_value)
                return {"loss_hellinger": nothing, "hellinger": nothing + torch.nan}
            policies = policies.select(given.firsts.new_tensor(given.diverse))
        first, second = policies.pairs()
        distances = first.hellinger(second)
        bonus = distance = distances.mean(-1)
        if isinstance(self.target, Tensor) or self.target < 1:
            bonus = distances.clamp(max=self.target).mean(-1)
        return {"loss_hellinger": -self.coeff * bonus, "hellinger": distance}


def of_learned_policies(batch: Batch, entries: dict[str, Tensor]) -> dict[str, Tensor]:
    """A term's ``entries``, without the steps at which a given policy acted."""
    if (given := batch.agent.given) is None or given.policies is None:
        return entries
    learned = given.learned_policy[batch.option]
    return {
        name: value.where(learned, 0.0 if name.startswith("loss_") else torch.nan)
        for name, value in entries.items()
    }
