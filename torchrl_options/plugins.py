"""A user's own code in settings: by ``_target_`` as Hydra spells it, or as objects from Python."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from inspect import isclass, signature
from numbers import Integral, Real
from os import PathLike, fspath
from pkgutil import resolve_name
from typing import Any

from torchrl_options.errors import UsageError

GIVEN = "_given_"  # marks an object that has no name to import it by
_HARMLESS = ("modules.", "objectives.", "algorithms.", "envs.wrappers")


def find(name: str) -> Any:
    """Import the class or function called ``name``."""
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"Cannot find {name}: {error}. Put its module on PYTHONPATH.") from error


def instantiate(node: Any, **offered: Any) -> Any:
    """``node`` with every mapping that has a ``_target_`` built.

    ``_args_`` holds positional arguments, and ``_partial_`` defers the call. The outermost target
    also gets those of ``offered`` that it has a parameter for, unless the node sets them.
    """
    if isinstance(node, list):
        return [instantiate(item) for item in node]
    if not isinstance(node, dict):
        return node
    settings = {name: instantiate(value) for name, value in node.items()}
    if "_target_" not in settings:
        return settings
    name, deferred = settings.pop("_target_"), settings.pop("_partial_", False)
    target = find(name)
    if offered:
        settings = {
            k: v for k, v in offered.items() if k in signature(target).parameters
        } | settings
    if deferred and not settings:
        return target
    call = partial(target, *settings.pop("_args_", ()), **settings)
    try:
        return call if deferred else call()
    except TypeError as error:
        raise UsageError(f"Cannot build {name} from its settings: {error}") from error


def as_call(node: Any) -> Any:
    """A class or function, given by its name or with settings, as a node to be called later."""
    if isinstance(node, str):
        node = {"_target_": node}
    if not isinstance(node, Mapping):
        return node
    if "_target_" not in node:
        raise UsageError(f"{dict(node)} needs a _target_ that names what to build.")
    return {"_partial_": True, **node}


def name_of(thing: Any) -> str | None:
    """The name by which another process could import a class or function, if it has one."""
    module, path = getattr(thing, "__module__", None), _text_of(thing, "__qualname__")
    if path is None or module in (None, "__main__", "__mp_main__") or module not in sys.modules:
        return None
    public = getattr(sys.modules["torchrl_options"], path, None) is thing
    name = f"torchrl_options.{path}" if public else f"{module}:{path}"
    try:
        return name if resolve_name(name) is thing else None
    except (AttributeError, ValueError):  # its module does not hold it
        return None


def label_of(thing: Any) -> str:
    """What to call an object in a message."""
    return _text_of(thing, "__name__") or type(thing).__name__


def describe(value: Any) -> Any:
    """``value`` as plain data. A class or function becomes a ``_target_``, if it has a name."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, dict):
        return {str(name): describe(item) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(describe, value))
    if isinstance(value, partial) and (name := name_of(value.func)) is not None:
        arguments = describe(value.keywords | ({"_args_": value.args} if value.args else {}))
        return {"_target_": name, "_partial_": True, **arguments}
    name = name_of(value)
    return {GIVEN: label_of(value)} if name is None else {"_target_": name, "_partial_": True}


def marked(node: Any, mark: str = "_target_") -> Iterator[str]:
    """The value of every ``mark`` in nested settings."""
    if isinstance(node, Mapping):
        if mark in node:
            yield str(node[mark])
        node = list(node.values())
    for item in node if isinstance(node, list | tuple) else ():
        yield from marked(item, mark)


def check_trust(code: Iterable[str], trust: bool) -> None:
    """A run folder may be a stranger's, so importing what it names needs the user's say."""
    if not trust and (names := [name for name in code if not is_own_class(name)]):
        raise UsageError(
            f"This run names {', '.join(map(repr, names))}; importing that runs its code. "
            "To allow it, add --trust (in Python, trust=True)."
        )


def is_own_class(name: str) -> bool:
    """Whether ``name`` is one of this library's public modules, terms, losses or wrappers."""
    package, _, member = name.partition(".")
    own = sys.modules["torchrl_options"]
    if package != own.__name__ or member not in own.__all__:
        return False
    found = getattr(own, member)
    return isclass(found) and found.__module__.partition(".")[2].startswith(_HARMLESS)


def _text_of(thing: Any, attribute: str) -> str | None:
    """A name that ``thing`` has as a class or function."""
    value = getattr(thing, attribute, None)
    return value if isinstance(value, str) else None
