"""The error that bad input raises."""

from collections.abc import Collection
from difflib import get_close_matches


class UsageError(ValueError):
    """Input that the caller can fix. The message says how, so commands print it alone."""


def check_choice(what: str, value: str, choices: Collection[str]) -> None:
    """Raise unless ``value`` is one of ``choices``, suggesting the nearest."""
    if value not in choices:
        near = [name for name in choices if name.endswith(f".{value}")]
        near += get_close_matches(value, choices, 1)
        hint = f" Did you mean {near[0]!r}?" if near else ""
        listing = "" if near and len(choices) > 20 else f" Choose from: {', '.join(choices)}."
        raise UsageError(f"Unknown {what} {value!r}.{hint}{listing}")


def check_positive(name: str, value: float | None) -> None:
    """Raise unless ``value`` is above zero, or absent."""
    if value is not None and not value > 0:
        raise UsageError(f"{name} must be positive, got {value}.")


def install_hint(extra: str) -> str:
    """How to install one of this package's extras."""
    return f'In the torchrl_options folder, run: pip install ".[{extra}]"'
