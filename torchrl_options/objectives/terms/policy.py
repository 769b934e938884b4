"""The terms that train the options' policies."""

from contextlib import nullcontext
from typing import ClassVar

import torch
from torch import Tensor

from torchrl_options import functional
from torchrl_options.errors import UsageError, check_positive
from torchrl_options.modules.action_distribution import pair_distances
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.agent_pass import AgentPass
from torchrl_options.objectives.batch import Batch
from torchrl_options.objectives.ranges import check_settings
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
        if (given := outputs.agent.given) is None:
            distances = outputs.pairwise_hellinger()
        elif len(given.diverse) > 1:
            diverse = outputs.policies.select(given.firsts.new_tensor(given.diverse))
            distances = pair_distances(diverse)
        else:
            nothing = torch.zeros_like(batch.old_value)
            return {"loss_hellinger": nothing, "hellinger": nothing + torch.nan}
        bonus = distance = distances.mean(-1)
        if isinstance(self.target, Tensor) or self.target < 1:
            bonus = distances.clamp(max=self.target).mean(-1)
        return {"loss_hellinger": -self.coeff * bonus, "hellinger": distance}


class HellingerFloor(Term):
    """Rewards the options' distance just enough to keep its use-weighted mean at ``distance``.

    The reward's weight starts at zero. It grows after each rollout in which the options were closer
    than that, and shrinks after the others. A fixed weight that is as strong would keep parting
    them while a task pays nothing yet, and so spoil their exploration.

    Args:
        num_options: the agent's.
        distance: the Hellinger distance to keep.
        coeff: the most that the weight may reach.

    Examples:
        >>> extra_terms = [HellingerFloor(num_options=4, distance=0.55)]
    """

    name, in_keys, out_keys = "floor", (), ("loss_floor", "floor_weight")
    settings: ClassVar = {"hellinger_floor": "distance"}
    RATE = 0.05  # the weight's change per rollout and unit of distance
    FAR_ENOUGH = 0.9  # in one state; beyond it, policies would only lose their last randomness
    weight: Tensor
    pair_weights: Tensor

    def __init__(self, num_options: int, distance: float, coeff: float = 0.6) -> None:
        super().__init__(coeff)
        check_positive("The coeff of HellingerFloor", coeff)
        check_settings(hellinger_floor=distance)
        self.num_options, self.distance = num_options, distance
        self.register_buffer("weight", torch.zeros(()))
        self.register_buffer("pair_weights", functional.pair_weights(torch.ones(num_options)))

    def check_agent(self, agent: OptionAgent) -> None:
        if not 1 < agent.num_options == self.num_options or agent.plain_options() is not None:
            raise UsageError(
                "HellingerFloor needs two or more options that are learned in every part, and "
                f"their number as num_options. The agent has {agent.num_options} options."
            )

    def remember(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        return {"floor_distances": outputs.pairwise_hellinger()}

    def prepare(self, rollout: Batch, cut: Tensor) -> None:
        running = functional.one_hot(rollout.option, self.num_options).to(self.weight)
        self.pair_weights.copy_(functional.pair_weights(rollout.mean(running)))
        shortfalls = self.distance - rollout.mean(rollout.floor_distances)
        wanted = self.weight + self.RATE * (self.pair_weights * shortfalls).sum()
        self.weight.copy_(wanted.clamp(min=0).clamp(max=self.coeff))

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        distances = outputs.pairwise_hellinger().clamp(max=self.FAR_ENOUGH)
        # A product and a copy, since the next rollout overwrites both buffers.
        bonus = (self.weight * self.pair_weights * distances).sum(-1)
        return {"loss_floor": -bonus, "floor_weight": self.weight.clone().expand_as(bonus)}


def of_learned_policies(batch: Batch, entries: dict[str, Tensor]) -> dict[str, Tensor]:
    """A term's ``entries``, without the steps at which a given policy acted."""
    if (given := batch.agent.given) is None or given.policies is None:
        return entries
    learned = given.learned_policy[batch.option]
    return {
        name: value.where(learned, 0.0 if name.startswith("loss_") else torch.nan)
        for name, value in entries.items()
    }
