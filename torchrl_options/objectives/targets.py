"""Value targets and advantages for a rollout."""

from dataclasses import dataclass

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.nn.functional import pad

from torchrl_options import functional
from torchrl_options.errors import UsageError
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.agent_pass import AgentPass
from torchrl_options.objectives.batch import Batch


@dataclass
class OptionTargets:
    """The option-aware lambda-return. With one option it is the usual GAE target.

    Args:
        deliberation_cost: charged once for each option that ends within an episode.
        normalize_advantage: standardise the advantages over the rollout.
        fixed_shapes: evaluate every next state, not just those that the rollout does not
            continue from. A traced graph needs that; ``torch.compile`` gets it unasked.
    """

    gamma: float = 0.99
    lmbda: float = 0.95
    deliberation_cost: float = 0.0
    normalize_advantage: bool = False
    fixed_shapes: bool = False

    def __post_init__(self) -> None:
        if not (0 <= self.gamma <= 1 and 0 <= self.lmbda <= 1):
            raise UsageError(f"gamma and lmbda must be in [0, 1], got {self.gamma}, {self.lmbda}.")

    def remember(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        """Each step's Q(s, option), and the value of arriving there with the previous option."""
        return {
            "old_value": functional.pick(outputs.option_values, batch.option),
            "arrival_value": outputs.arrival_value(batch.previous_option, self.deliberation_cost),
        }

    @torch.no_grad()
    def write(self, agent: OptionAgent, batch: Batch, cut: Tensor) -> None:
        """Store ``value_target`` and ``advantage`` in a batch that has :meth:`remember`'s."""
        value = batch.old_value
        # Within an episode the next state is the next column, so its value is already known.
        next_value = pad(batch.arrival_value[..., 1:], (0, 1))
        next_value = self._bootstrap(agent, batch, cut & ~batch.terminated, next_value)
        target = functional.option_lambda_return(
            batch.reward.to(value.dtype),
            next_value,
            batch.option_started,
            batch.terminated,
            cut,
            gamma=self.gamma,
            lmbda=self.lmbda,
            cost=self.deliberation_cost,
        )
        advantage = target - value
        if self.normalize_advantage:
            advantage = functional.standardize(advantage, batch.mean)
        batch.write(value_target=target, advantage=advantage)

    def _bootstrap(self, agent: OptionAgent, batch: Batch, needed: Tensor, known: Tensor) -> Tensor:
        """Fill in the arrival values of the next states that the batch does not continue from."""
        keys = agent.tensor_keys
        inputs = [*agent.in_keys, keys.option_mask]
        after: TensorDictBase = batch.tensordict["next"].select(*inputs, strict=False)
        if keys.is_init not in after.keys(True):
            after.set(keys.is_init, torch.zeros_like(needed).unsqueeze(-1))
        if (count := batch.tensordict.get(keys.statistics_count, None)) is not None:
            after.set(keys.statistics_count, count)
        cost = self.deliberation_cost
        if self.fixed_shapes or torch.compiler.is_compiling():
            return AgentPass(agent, after).arrival_value(batch.option, cost).where(needed, known)
        outputs = AgentPass(agent, after[needed])
        return known.masked_scatter(needed, outputs.arrival_value(batch.option[needed], cost))
