"""What a loss writes into a new rollout, before any term trains on it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from torchrl_options.modules.agent_pass import AgentPass
from torchrl_options.objectives import checks
from torchrl_options.objectives.batch import Batch
from torchrl_options.objectives.targets import OptionTargets, write_stock_targets
from torchrl_options.objectives.terms import Term
from torchrl_options.tracing import is_readable

if TYPE_CHECKING:
    from torchrl_options.objectives.loss import AgentLoss


@torch.no_grad()
def remember(
    loss: "AgentLoss",
    batch: Batch,
    parts: Sequence[Term | OptionTargets],
    chunk_size: int | None = None,
) -> None:
    """Store what ``parts`` remember of the networks, ``chunk_size`` steps at a time."""
    reads_on = any(isinstance(part, Term) and not part.is_built_in for part in parts)
    steps = (batch.tensordict if reads_on else batch.tensordict.exclude("next")).reshape(-1)
    results = [
        remembered(parts, AgentPass(loss.agent, chunk), loss.view(chunk))
        for chunk in steps.split(chunk_size or len(steps))
    ]
    for name in results[0]:
        joined = torch.cat([result[name] for result in results])
        batch.write(**{name: joined.unflatten(0, batch.tensordict.shape)})


def write_targets(loss: "AgentLoss", batch: Batch, cut: Tensor) -> None:
    """Adjust the rewards, store the targets, and let each term prepare."""
    reward = batch.reward
    for term in loss.terms:
        if term.overrides("adjust_reward"):
            reward = checks.checked_reward(term, batch, reward)
    next_value = loss.targets.next_values(loss.agent, batch, cut)
    if loss.value_estimator is loss.targets:
        loss.targets.write(batch, reward, next_value, cut)
    else:
        write_stock_targets(loss.value_estimator, batch, reward, next_value, cut)
    for term in loss.terms:
        if term.overrides("prepare"):
            watched = not term.is_built_in and is_readable(reward)
            before = batch.reward.clone() if watched else None
            term.prepare(batch, cut)
            checks.check_reward_kept(term, before, batch)


def remembered(
    parts: Sequence[Term | OptionTargets], outputs: AgentPass, batch: Batch
) -> dict[str, Tensor]:
    """What ``parts`` remember of one pass, by name."""
    values: dict[str, Tensor] = {}
    for part in parts:
        for name, value in part.remember(outputs, batch).items():
            checks.check_remembered(part, name, value, batch, values)
            values[name] = value.detach()
    return values
