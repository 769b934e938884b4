"""Raises where an agent, a batch or a term would give a wrong loss without a sign."""

from collections.abc import Collection, Mapping, Sequence

import torch
from tensordict import unravel_key
from torch import Tensor

from torchrl_options.errors import UsageError
from torchrl_options.keys import Keys
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.agent_pass import AgentPass
from torchrl_options.objectives.batch import Batch
from torchrl_options.objectives.terms import Term
from torchrl_options.objectives.terms.base import losses_among
from torchrl_options.tracing import is_readable, parameters_behind


def check_repeatable(agent: OptionAgent) -> None:
    """Raise if learning would not see the features that acting saw."""
    if not agent.repeatable:
        raise UsageError(
            "Even in evaluation mode, the encoder's features vary at random or with the rest "
            "of the batch, so the loss would not see the policy that acted. Remove its noise, "
            "or its normalisation over the batch; LayerNorm is safe."
        )


def check_own_play(batch: Batch, keys: Keys) -> None:
    """Raise if something else took an action or an option, or limited it unseen by the targets."""
    steps = batch.tensordict
    if not is_readable(batch.option):
        return
    chosen = steps.get(batch.key("chosen_action"), None)
    action = None if chosen is None else batch.action
    if action is not None and chosen.shape == action.shape and not chosen.to(action).equal(action):
        raise UsageError(
            "The batch has actions that the agent did not choose, as after a collector's "
            "init_random_frames or an exploration module. The losses are on-policy: remove that "
            "setting or module. If you have set action_log_prob to match them, drop "
            f"{batch.key('chosen_action')!r} from the batch."
        )
    if (forced := steps.get(keys.forced_option, None)) is not None:
        steered = forced >= 0 if batch.valid is None else (forced >= 0) & batch.valid
        if steered.any():
            raise UsageError(
                f"The batch was steered by {keys.forced_option!r}, and the losses would credit the "
                "agent with those choices. Collect without it. To train with only some options "
                f"allowed, use {keys.option_mask!r}."
            )
    stored = steps.keys(True)
    if "next" in stored and keys.option_mask in stored and ("next", keys.option_mask) not in stored:
        raise UsageError(
            f'The batch has {keys.option_mask!r}, but not under "next", where the targets need it. '
            "Have the env or one of its transforms write the mask, rather than the policy."
        )


def checked_entries(
    term: Term, outputs: AgentPass, batch: Batch, taken: Collection[str]
) -> dict[str, Tensor]:
    """What ``term`` returns on a batch, if it has its inputs and gives one value for each step."""
    steps, kind = batch.tensordict, type(term).__name__
    for key in term.in_keys or ():
        if unravel_key(key) not in steps.keys(True):
            raise UsageError(f"{kind} reads {key!r}, which the batch does not have.")
    entries = term(outputs, batch)
    if not isinstance(entries, Mapping):
        raise UsageError(f"{kind} must return a dictionary, such as {{'loss_mine': values}}.")
    for name, value in entries.items():
        if name in taken:
            raise UsageError(f"Two terms return {name!r}. Rename one, or leave it out.")
        if value.shape != steps.shape:
            raise UsageError(
                f"{kind} returned {name!r} with shape {list(value.shape)}. A term's entries need "
                f"the shape {list(steps.shape)}."
            )
    return dict(entries)


def check_remembered(
    part: object, name: str, value: Tensor, batch: Batch, taken: Collection[str]
) -> None:
    """Raise unless ``value`` has a row for each step, and a name of its own."""
    shape = batch.tensordict.shape
    if name in taken:
        raise UsageError(f"Two terms remember {name!r}. Rename that of {type(part).__name__}.")
    if value.shape[: len(shape)] != shape:
        raise UsageError(
            f"{type(part).__name__} remembers {name!r} with shape {list(value.shape)}, which must "
            f"start with the batch's, {list(shape)}."
        )


def checked_reward(term: Term, batch: Batch, reward: Tensor) -> Tensor:
    """The reward after ``term`` has adjusted a copy of it."""
    adjusted = term.adjust_reward(batch, reward.clone())
    if not isinstance(adjusted, Tensor) or adjusted.shape != reward.shape:
        raise UsageError(
            f"{type(term).__name__}.adjust_reward must return a tensor of shape "
            f"{list(reward.shape)}, as it was given."
        )
    return adjusted.detach()


def check_reward_kept(term: Term, before: Tensor | None, batch: Batch) -> None:
    """Raise if ``term`` has changed the reward after the targets were computed from it."""
    if before is not None and not before.allclose(batch.reward.to(before), 0, 0, equal_nan=True):
        raise UsageError(
            f"{type(term).__name__} changed the reward in prepare, which comes after the targets. "
            "Return the new reward from adjust_reward instead."
        )


def still_unproven(
    unproven: Sequence[Term], ran: Sequence[Term], results: Mapping[str, Tensor], agent: OptionAgent
) -> list[Term]:
    """Those terms that have not run. Raise if one that has run leaves a parameter untrained."""
    losses = losses_among(results)
    if not (losses and torch.is_grad_enabled() and is_readable(losses[0])):
        return list(unproven)
    reached = parameters_behind(losses) | set(agent.parameters())
    for term in unproven:
        if term in ran:
            named = term.named_parameters(prefix=type(term).__name__)
            check_trained([name for name, p in named if p.requires_grad and p not in reached])
    return [term for term in unproven if term not in ran]


def check_trained(untrained: Sequence[str]) -> None:
    """Raise if there are any of these parameters."""
    if untrained:
        raise UsageError(
            f"No loss_ entry depends on {', '.join(untrained[:6])}, so nothing would train "
            f"{'it' if len(untrained) == 1 else 'them'}. Return a loss that does, or freeze "
            "what is to stay as it is with requires_grad_(False)."
        )
