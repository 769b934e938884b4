"""Checks settings against the signature that takes them, so that no schema repeats it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import make_dataclass
from inspect import Parameter, isclass, signature
from typing import Any, get_type_hints

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from torchrl_options.errors import UsageError

_SCALARS = (int, float, bool, str)
_CHECKED: dict[Any, Any] = {kind: kind for base in _SCALARS for kind in (base, base | None)}
_CHECKED[Sequence[int]] = list[int]


@contextmanager
def explained(section: str = "") -> Iterator[None]:
    """Turn OmegaConf's errors into one line."""
    try:
        yield
    except OmegaConfBaseException as error:
        where = f"{section}{error.full_key}" if error.full_key else "a setting"
        raise UsageError(f"Bad value for {where}: {str(error).splitlines()[0]}") from error


def as_dataclass[Settings](
    kind: type[Settings], values: Mapping[str, Any], section: str = ""
) -> Settings:
    """``kind`` with these nested ``values``, each converted to its field's type."""
    hints = get_type_hints(kind)
    counts = {name for name in values if hints.get(name) in (int, int | None)}
    tidy = {name: as_count(value) if name in counts else value for name, value in values.items()}
    with explained(section):
        result: Any = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(kind), tidy))
    return result


def as_count(value: Any) -> Any:
    """A count may be written as 2e6."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def parameters_of(target: Any, skipped: Collection[str]) -> dict[str, Parameter]:
    """The named parameters of a function or class, with those that its ``**options`` pass on.

    Behind a user's ``**options`` the defaults are left out, since that class may set its own.
    """
    found: dict[str, Parameter] = {}
    owners = (
        [each for each in target.__mro__ if "__init__" in vars(each)] if isclass(target) else []
    )
    known_defaults = True
    for function in [each.__init__ for each in owners] or [target]:  # type: ignore[misc]
        listed = list(signature(function).parameters.values())[bool(owners) :]
        for each in listed:
            if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD):
                default = each.default if known_defaults else each.empty
                found.setdefault(each.name, each.replace(default=default))
        if not any(each.kind is each.VAR_KEYWORD for each in listed):
            break
        known_defaults &= str(function.__module__).startswith("torchrl_options.")
    return {name: each for name, each in found.items() if name not in skipped}


def defaults_of(parameters: Mapping[str, Parameter]) -> dict[str, Any]:
    """Those defaults that a settings file can hold."""
    plain = (*_SCALARS, type(None))
    defaults = {name: each.default for name, each in parameters.items()}
    lists = {k: list(v) for k, v in defaults.items() if parameters[k].annotation == Sequence[int]}
    return {k: lists.get(k, v) for k, v in defaults.items() if isinstance(v, plain) or k in lists}


def typed(
    values: Mapping[str, Any], parameters: Mapping[str, Parameter], section: str
) -> dict[str, Any]:
    """``values``, each converted to its parameter's type where that is a plain one."""
    annotations = {name: parameters[name].annotation for name in values}
    kinds = {name: _CHECKED.get(kind, Any) for name, kind in annotations.items()}
    schema: Any = make_dataclass("Section", list(kinds.items()))
    return vars(as_dataclass(schema, values, f"{section}."))
