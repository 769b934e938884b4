"""Reads settings from the command line and from a user's YAML file."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from torchrl_options.errors import UsageError, check_choice
from torchrl_options.training.config import flatten

PATHS = ("run_dir", "resume", "options_from")
# Sections whose names are the user's own.
_OPEN = ("task.options.", "extra_terms.", "agent.encoder.", "agent.selector.")


def read_arguments(arguments: Sequence[str], kind: type) -> dict[str, list[Any]]:
    """By dotted name, each setting's value, or the values that it sweeps. Later ones win."""
    defaults = flatten(asdict(kind()))
    names = [*defaults, *["resume"] * ("run_dir" in defaults)]
    open_sections = tuple(start for start in _OPEN if hasattr(kind(), start.partition(".")[0]))
    choices: dict[str, list[Any]] = {}
    for argument in arguments:
        is_file = argument.lower().endswith((".yaml", ".yml")) and not _is_override(argument)
        given = _read_file(Path(argument).expanduser()) if is_file else _read_override(argument)
        for key, values in given.items():
            if not key.startswith(open_sections):
                check_choice("setting", key, names)
                is_list = isinstance(defaults.get(key), list) or key == "task.entries"
                if is_list and not isinstance(values[0], list | None):
                    listed = ",".join(map(str, values))
                    raise UsageError(f"{key} is a list. Write {key}=[{listed}].")
            choices[key] = [_tidy(key, value) for value in values]
    return choices


def _is_override(argument: str) -> bool:
    return "=" in argument and not Path(argument).is_file()


def _read_override(argument: str) -> dict[str, list[Any]]:
    key, equals, text = argument.partition("=")
    if not equals or not text:
        raise UsageError(f"Cannot read {argument!r}. Write key=value, or name a .yaml file.")
    key = key.lstrip("+")
    if key in PATHS:  # a path is text, whatever Hydra's grammar would make of its characters
        return {key: [text]}
    parse = OverridesParser.create().parse_override
    try:
        override = parse(f"setting={text}")
        texts = override.sweep_string_iterator() if override.is_sweep_override() else [text]
        return {key: [parse(f"setting={each}").value() for each in texts]}
    except HydraException as error:
        advice = "Write lists as [1,2], and quote text that has other punctuation."
        raise UsageError(f"Cannot read the value of {argument!r}. {advice}") from error


def _read_file(path: Path) -> dict[str, list[Any]]:
    try:
        with path.open("rb") as file:  # from bytes, YAML tells UTF-8 from UTF-16 by itself
            content = OmegaConf.load(file)
    except (YAMLError, OmegaConfBaseException) as error:
        problem = " ".join(str(error).split())
        advice = "Indent with spaces, and save it as UTF-8."
        raise UsageError(f"Cannot read {path}: {problem}. {advice}") from error
    if not isinstance(content, DictConfig):
        raise UsageError(f"{path} must hold settings by name, such as 'algo: oc_hd'.")
    settings: Any = OmegaConf.to_container(content)
    return {key: [value] for key, value in flatten(settings).items()}


def _tidy(key: str, value: Any) -> Any:
    if key in PATHS:
        return value and str(Path(str(value)).expanduser())
    # A count may be written 2e6. A float setting takes the integer too.
    whole = isinstance(value, float) and value.is_integer() and not key.startswith(_OPEN)
    return int(value) if whole else value
