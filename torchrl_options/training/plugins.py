"""A user's own classes, named in a config by ``_target_`` as Hydra spells it."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from inspect import signature
from pkgutil import resolve_name
from typing import Any

from torchrl_options.errors import UsageError


def instantiate(node: Any, **offered: Any) -> Any:
    """``node`` with every mapping that has a ``_target_`` built.

    ``_args_`` holds positional arguments, and ``_partial_`` defers the call. The outermost target
    also gets those of ``offered`` that it has a parameter for.
    """
    if isinstance(node, list):
        return [instantiate(item) for item in node]
    if not isinstance(node, Mapping):
        return node
    settings = {name: instantiate(value) for name, value in node.items()}
    if "_target_" not in settings:
        return settings
    name, deferred = settings.pop("_target_"), settings.pop("_partial_", False)
    try:
        target = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"Cannot find {name}: {error}. Put its module on PYTHONPATH.") from error
    settings |= {
        key: value for key, value in offered.items() if key in signature(target).parameters
    }
    call = partial(target, *settings.pop("_args_", ()), **settings)
    try:
        return call if deferred else call()
    except TypeError as error:
        raise UsageError(f"Cannot build {name} from its settings: {error}") from error


def as_call(node: Any) -> dict[str, Any]:
    """A class or function, given by its name or with settings, as a node to be called later."""
    if not isinstance(node, Mapping):
        node = {"_target_": node}
    if "_target_" not in node:
        raise UsageError(f"{dict(node)} needs a _target_ that names what to build.")
    return {"_partial_": True, **node}


def targets(node: Any) -> Iterator[str]:
    """Every ``_target_`` in nested settings."""
    if isinstance(node, Mapping):
        if "_target_" in node:
            yield str(node["_target_"])
        node = list(node.values())
    for item in node if isinstance(node, list) else ():
        yield from targets(item)


def check_trust(code: Iterable[str], trust: bool) -> None:
    """A run folder may be a stranger's, so importing what it names needs the user's say."""
    if (names := list(code)) and not trust:
        raise UsageError(
            f"This run names {', '.join(map(repr, names))}; importing that runs its code. "
            "To allow it, add --trust (in Python, trust=True)."
        )
