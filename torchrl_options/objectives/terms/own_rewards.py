"""The second stream: options that act for rewards of their own (Henaff et al. 2025)."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchrl_options import functional
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.agent_pass import AgentPass
from torchrl_options.objectives.batch import Batch
from torchrl_options.objectives.terms.base import Term
from torchrl_options.objectives.terms.return_scale import ReturnScale


class OwnRewards(Term):
    """Trains the critic W(s, ω) of the options' own rewards, and gives those options its advantage.

    A loss adds it by itself if the agent has such options. An option's return is cut where another
    takes over, and bootstraps there from W, unless its subgoal is reached. The choice of option
    still follows the task's reward.

    Args:
        agent: whose options they are.
        coeff: weight of the critic's squared error.

    Attributes:
        scaled: divide each reward by a running estimate of the size of its return. True by default.
    """

    name, phase = "own_critic", "value"
    in_keys, out_keys = (), ("loss_own_critic", "own_reward")
    settings: ClassVar = {"critic_coeff": "coeff"}

    def __init__(self, agent: OptionAgent, coeff: float = 0.5) -> None:
        super().__init__(coeff)
        self.scaled = True
        self.scale = ReturnScale(agent.num_options)

    def remember(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        arrival = _arrival(outputs, batch.previous_option)
        return {"own_value": outputs.own_value_of(batch.option), "own_arrival": arrival}

    def prepare(self, rollout: Batch, cut: Tensor) -> None:
        agent, targets, steps = rollout.agent, rollout.targets, rollout.tensordict
        assert agent.given is not None
        policy = agent.given.firsts[rollout.option]
        arrival = targets.at_next_states(agent, rollout, cut, rollout.own_arrival, _arrival)
        next_value, reached = arrival.unbind(-1)
        ended = rollout.terminated | (reached > 0)
        reward = agent.own_rewards(steps)
        running = functional.one_hot(policy, agent.num_options).to(reward.dtype)
        scale = self.scale(rollout, running, reward, ended)[policy] if self.scaled else 1.0
        target = functional.option_lambda_return(
            reward / scale,
            next_value,
            torch.zeros_like(cut),
            ended,
            cut | (pad(policy, (-1, 1)) != policy),
            gamma=targets.discount(rollout),
            lmbda=targets.lmbda,
        )
        own = agent.given.own_reward[rollout.option]
        advantage = torch.where(own, target - rollout.own_value, rollout.advantage)
        if targets.normalize_advantage:
            share = rollout.mean(running).clamp(min=1e-12)
            advantage = functional.standardize(
                advantage, lambda x: (rollout.mean(running * x[..., None]) / share)[policy]
            )
        rollout.write(advantage=advantage, own_target=target, own_reward=reward)

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        assert outputs.agent.given is not None
        own = outputs.agent.given.own_reward[batch.option]
        error = functional.squared_error(outputs.own_value_of(batch.option), batch.own_target)
        return {
            "loss_own_critic": self.coeff * error.where(own, 0.0),
            "own_reward": batch.own_reward.where(own, torch.nan),
        }


def _arrival(outputs: AgentPass, option: Tensor) -> Tensor:
    """W(s, option) on arriving in these states, and whether that reaches its subgoal."""
    value = outputs.own_value_of(option)
    reached = functional.pick(outputs[outputs.agent.tensor_keys.subgoal_reached], option)
    return torch.stack([value, reached.to(value)], -1)
