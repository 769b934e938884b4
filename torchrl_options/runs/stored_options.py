"""Builds a list of :class:`Option` from settings, or from the recipe of a stored agent."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import cache
from inspect import isclass
from typing import Any

from torchrl_options import plugins
from torchrl_options.errors import UsageError, check_choice
from torchrl_options.modules.option import Option
from torchrl_options.modules.recipe import SAME_AS, STORED_AGENT

_FIELDS = [field.name for field in fields(Option)]


def read_options(
    described: Any, load: Callable[[str], Any], rebuild: Callable[[Mapping[str, Any], bool], Any]
) -> list[Option]:
    """Options, from a list of them or of their arguments.

    Args:
        described: in the arguments, a ``_target_`` is a function or a module's class, and a
            ``policy`` that is text is the path of a stored agent.
        load: gives the agent at such a path. Options that name one path share it.
        rebuild: gives an agent from its recipe, with or without its preprocessing.
    """
    if isinstance(described, str) or not isinstance(described, Sequence):
        raise UsageError("agent.options must be a list, such as [{termination: 8}, {}].")
    options: list[Option] = []
    load = cache(load)
    for place, node in enumerate(described):
        if not isinstance(node, Option | Mapping | None):
            raise UsageError(f"agent.options[{place}] must hold settings by name, got {node!r}.")
        if isinstance(node, Option):
            options.append(node)
            continue
        parts = dict(node or {})
        for name in parts:
            check_choice(f"setting of agent.options[{place}]:", name, _FIELDS)
        policy = parts.pop("policy", None)
        if isinstance(policy, str):
            policy = load(policy)
        elif isinstance(policy, Mapping) and STORED_AGENT in policy:
            policy = rebuild(policy[STORED_AGENT], policy["whole"])
        elif isinstance(policy, Mapping) and SAME_AS in policy:
            policy = options[policy[SAME_AS]].policy
        else:
            policy = _built(policy)
        options.append(Option(policy, **{name: _built(part) for name, part in parts.items()}))
    return options


def with_named_parts(recipe: Sequence[dict], settings: Sequence[Any]) -> list[dict]:
    """A recipe's options, in which each part that has no name is as the ``settings`` built it."""
    return [
        {
            name: node[name] if _is_nameless(part) and name in (node or {}) else part
            for name, part in own.items()
        }
        for own, node in zip(recipe, settings, strict=True)
    ]


def with_stored_agents(settings: Sequence[Any], recipe: Sequence[dict], trust: bool) -> list[Any]:
    """The ``settings`` of options, with each path replaced by that agent's part of a ``recipe``."""
    replaced = list(settings)
    for place, (node, own) in enumerate(zip(settings, recipe, strict=True)):
        if isinstance(node, Mapping) and isinstance(node.get("policy"), str):
            plugins.check_trust(plugins.marked(own["policy"]), trust)
            replaced[place] = {**node, "policy": own["policy"]}
    return replaced


def _is_nameless(part: Any) -> bool:
    return isinstance(part, Mapping) and any(plugins.marked(part, plugins.GIVEN))


def _built(part: Any) -> Any:
    """A class is built at once, and a function is called later, with the steps."""
    if not isinstance(part, Mapping):
        return part
    node = plugins.as_call(part)
    at_once = "_partial_" not in part and isclass(plugins.find(node["_target_"]))
    return plugins.instantiate(dict(part) if at_once else node)
