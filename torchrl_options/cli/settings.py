"""Reads settings from the command line and from a user's YAML file."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from torchrl_options.algorithms.preset_files import is_settings_file, read_settings_file
from torchrl_options.errors import UsageError, check_choice
from torchrl_options.runs.config import PATHS, flatten, set_dotted
from torchrl_options.runs.validation import Settings, as_dataclass

_LISTS = ("agent.hidden_sizes", "task.entries", "task.wrappers", "position")


def read_arguments(arguments: Sequence[str]) -> dict[str, list[Any]]:
    """By dotted name, each setting's value, or the values that it sweeps. Later ones win."""
    choices: dict[str, list[Any]] = {}
    for argument in arguments:
        if is_settings_file(argument) and ("=" not in argument or Path(argument).is_file()):
            given = {k: [v] for k, v in flatten(read_settings_file(Path(argument))).items()}
        else:
            given = _read_override(argument)
        for key, values in given.items():
            if key in _LISTS and not isinstance(values[0], list | None):
                raise UsageError(f"{key} is a list. Write {key}=[{','.join(map(str, values))}].")
            if key in PATHS:
                values = [value and str(Path(str(value)).expanduser()) for value in values]
            choices[key] = values
    return choices


def read_settings(kind: type[Settings], arguments: Sequence[str]) -> Settings:
    """A dataclass's defaults, changed by ``key=value`` arguments."""
    names, nested = [*flatten(asdict(kind()))], dict[str, Any]()  # type: ignore[call-overload]
    for key, values in read_arguments(arguments).items():
        if not (key.startswith("task.options") and hasattr(kind(), "task")):
            check_choice("setting", key, names)
        if len(values) > 1:
            raise UsageError(f"{key} takes one value.")
        set_dotted(nested, key, values[0])
    return as_dataclass(kind, nested)


def _read_override(argument: str) -> dict[str, list[Any]]:
    key, equals, text = argument.partition("=")
    if not equals or not text:
        raise UsageError(f"Cannot read {argument!r}. Write key=value, or name a .yaml file.")
    key = key.lstrip("+")
    # A path is text, whatever Hydra's grammar would make of its characters.
    if key in PATHS or (key == "algo" and Path(text).expanduser().is_file()):
        return {key: [text]}
    parse = OverridesParser.create().parse_override
    try:
        override = parse(f"setting={text}")
        texts = override.sweep_string_iterator() if override.is_sweep_override() else [text]
        return {key: [parse(f"setting={each}").value() for each in texts]}
    except HydraException as error:
        advice = "Write lists as [1,2], and quote text that has other punctuation."
        raise UsageError(f"Cannot read the value of {argument!r}. {advice}") from error
