"""Starts an agent from the weights of another run, for ``init_from`` and ``options_from``."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from torchrl_options.errors import UsageError
from torchrl_options.modules.agent import OPTION_PARTS, OptionAgent
from torchrl_options.objectives.loss import AgentLoss
from torchrl_options.runs.widening import widened

_SCHEDULES = ("selector.epsilon", "selector.frames")  # they follow the new run's settings
_GIVEN = ("given.policies.", "given.functions.")
_SPREAD = 0.01  # options that start equal would get no Hellinger gradient


def take_options(source: str, states: Mapping[str, Any], agent: OptionAgent) -> None:
    """Give ``agent`` the options of a checkpoint, and the statistics that they rely on."""
    if states["recipe"]["arguments"]["num_options"] == 1:
        raise UsageError(
            f"{source} trained a flat agent, so it has no options to choose among. To start from "
            "its weights, use init_from."
        )
    stored = within_own_bounds(agent, states["agent"]).items()
    try:
        options = {key: value for key, value in stored if key.split(".")[0] in OPTION_PARTS}
        agent.option_parts().load_state_dict(options)
    except RuntimeError as error:
        raise UsageError(
            f"The options of {source} do not fit this run. Keep its observations, actions, "
            "encoder, number of options and agent.shared_heads. For a task with further entries, "
            f"use agent.options=[{{policy: {source}, index: 0}}, ...]."
        ) from error


def take_weights(source: str, states: Mapping[str, Any], loss: AgentLoss) -> None:
    """Give the agent and the terms of ``loss`` every weight and statistic that they share with it.

    Each option starts as a flat agent's one policy, and a critic that has newly got an encoder of
    its own starts with a copy of the shared one. Parts that the source lacks stay as they are.
    """
    agent = loss.agent
    stored = widened(within_own_bounds(agent, states["agent"]), states["recipe"], agent)
    weights = agent.state_dict()
    copies = agent.num_options if states["recipe"]["arguments"]["num_options"] == 1 else 1
    parts = {key.split(".")[0] for key in stored}
    if "normalizer" in parts and agent.normalizer is None:
        raise UsageError(f"{source} normalised its observations. Keep task.normalize_observations.")
    for key, own in weights.items():
        part = key.split(".")[0]
        copied = part == "value_encoder" and part not in parts
        value = stored.get(key.removeprefix("value_") if copied else key)
        optional = part == "selector" or (part == "termination" and part not in parts)
        optional |= part == "given"
        fixed = key in _SCHEDULES or key.startswith(_GIVEN)
        if fixed or (value is None and optional):
            continue
        if value is not None and value.ndim and len(own) == copies * len(value) > len(value):
            value = _for_each_option(value, own, copies)
        if value is None or value.shape != own.shape:
            raise UsageError(
                f"The weights of {source} do not fit this run, at {key}. The task may differ and "
                "add entries, but keep the sizes of the others and the agent's settings."
            )
        weights[key] = value
    agent.load_state_dict(weights)
    for index, name in enumerate(states["term_names"]):
        prefix = f"{index}."
        own = {
            k.removeprefix(prefix): v for k, v in states["terms"].items() if k.startswith(prefix)
        }
        if name in loss.terms.names and _shapes(own) == _shapes(loss.terms[name].state_dict()):
            loss.terms[name].load_state_dict(own)


def take_given_parts(states: Mapping[str, Any], agent: OptionAgent) -> None:
    """Give ``agent``, which has a checkpoint's options, the weights of their given parts."""
    given = {key: value for key, value in states["agent"].items() if key.startswith(_GIVEN)}
    agent.load_state_dict(given, strict=False)


def within_own_bounds(agent: OptionAgent, weights: Mapping[str, Any]) -> dict[str, Any]:
    """The ``weights``, but with the agent's own action bounds and units where those differ."""
    own, stored = agent.state_dict().get("policy.bounds"), weights.get("policy.bounds")
    if own is None or stored is None or own.shape != stored.shape or own.allclose(stored.to(own)):
        return dict(weights)
    return {**weights, "policy.bounds": own, "policy.units": agent.policy.units}


def _for_each_option(value: Tensor, fresh: Tensor, copies: int) -> Tensor:
    """``value`` once for each option, with the small differences that ``fresh`` has among them."""
    tiled = value.to(fresh).repeat(copies, *[1] * (value.ndim - 1))
    noise = fresh - fresh.mean()
    return tiled + _SPREAD * value.to(fresh).abs().mean() * noise / noise.abs().mean().clamp(
        min=1e-9
    )


def _shapes(weights: Mapping[str, Any]) -> dict[str, Any]:
    return {name: getattr(value, "shape", None) for name, value in weights.items()}
