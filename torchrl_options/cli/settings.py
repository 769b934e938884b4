"""Reads settings from the command line and from a user's YAML file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import OmegaConf

from torchrl_options.algorithms.preset_files import is_settings_file, read_settings_file
from torchrl_options.cli.saved_settings import under_algorithm
from torchrl_options.errors import UsageError, check_choice
from torchrl_options.runs.config import PATHS, flatten, set_dotted
from torchrl_options.runs.validation import as_dataclass, explained

# A word of the command line, or settings that have been read already.
Argument = str | Mapping[str, Any]
_LISTS = ("agent.hidden_sizes", "task.entries", "task.wrappers", "position")
# Hydra's grammar would leave these as text, which a task takes for true.
_WORDS = {"yes": "true", "on": "true", "no": "false", "off": "false", "none": "null"}
_QUOTED_OR_WORD = re.compile(
    r"""'(?:\\.|[^'])*'|"(?:\\.|[^"])*"|(?:^|(?<=[\[,:(]))\s*((?i:yes|no|on|off)|None)\s*(?=$|[\],})])"""
)


def read_runs(arguments: Sequence[Argument]) -> list[dict[str, Any]]:
    """The settings, by dotted name, of each run that the arguments ask for. Later ones win."""
    runs: list[dict[str, Any]] = []
    for layers in product(*map(_alternatives, arguments)):
        algo = next((layer["algo"] for layer in reversed(layers) if "algo" in layer), None)
        settings: dict[str, Any] = {}
        for layer in layers:
            for key, value in under_algorithm(layer, algo).items():
                settings.pop(key, None)
                is_path = key in PATHS and value
                settings[key] = str(Path(str(value)).expanduser()) if is_path else value
        runs += [settings] * (settings not in runs)
    return runs


def varied(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """The settings that differ among these runs."""
    keys = dict.fromkeys(key for run in runs for key in run)
    return [key for key in keys if any(run.get(key) != runs[0].get(key) for run in runs[1:])]


def read_settings[Settings](kind: type[Settings], arguments: Sequence[str]) -> Settings:
    """A dataclass's defaults, changed by ``key=value`` arguments."""
    names, nested = [*flatten(asdict(kind()))], dict[str, Any]()  # type: ignore[call-overload]
    runs = read_runs(arguments)
    for key, value in runs[0].items():
        if not (key.startswith("task.options") and hasattr(kind(), "task")):
            check_choice("setting", key, names)
        set_dotted(nested, key, value)
    if several := varied(runs):
        raise UsageError(f"{several[0]} takes one value.")
    return as_dataclass(kind, nested)


def take(arguments: Sequence[str], key: str) -> tuple[list[str], list[str]]:
    """The text of every ``key=`` among the arguments, as it was typed; and the other arguments."""
    own = [word for word in arguments if word.startswith(f"{key}=")]
    return [word.partition("=")[2] for word in own], [word for word in arguments if word not in own]


def parse(argument: str) -> tuple[str, Override | None]:
    """The key of ``key=value``, and what Hydra makes of the value; None for a path or a file."""
    key, equals, text = argument.partition("=")
    if _is_file(argument):
        return argument, None
    if not equals or not text:
        raise UsageError(f"Cannot read {argument!r}. Write key=value, or name a .yaml file.")
    key = key.lstrip("+")
    # A path is text, whatever Hydra's grammar would make of its characters.
    if key in PATHS or (key == "algo" and Path(text).expanduser().is_file()):
        return key, None
    text = _QUOTED_OR_WORD.sub(
        lambda found: _WORDS[found[1].lower()] if found[1] else found[0], text
    )
    try:
        return key, OverridesParser.create().parse_override(f"setting={text}")
    except HydraException as error:
        advice = "Write lists as [1,2], and quote text that has other punctuation."
        raise UsageError(f"Cannot read the value of {argument!r}. {advice}") from error


def values_of(key: str, override: Override) -> list[Any]:
    """The one value of an override, or those that it sweeps."""
    if not override.is_sweep_override():
        return [override.value()]
    if not override.is_discrete_sweep():
        raise UsageError(
            f"{key} needs a list of values here. To search an interval, add --multirun "
            "hydra/sweeper=optuna."
        )
    read = OverridesParser.create().parse_override
    if not (values := [read(f"x={each}").value() for each in override.sweep_string_iterator()]):
        raise UsageError(f"The range of {key} is empty. It stops before its second number.")
    return values


def _alternatives(argument: Argument) -> list[Mapping[str, Any]]:
    if not isinstance(argument, str):
        return [argument]
    key, override = parse(argument)
    if _is_file(argument):
        layers = [flatten(each) for each in _documents(Path(argument).expanduser())]
    else:
        values = [argument.partition("=")[2]] if override is None else values_of(key, override)
        layers = [{key: value} for value in values]
    for name in _LISTS:
        given = [layer[name] for layer in layers if name in layer]
        if given and not isinstance(given[0], list | None):
            raise UsageError(f"{name} is a list. Write {name}=[{','.join(map(str, given))}].")
    return list(layers)


def _is_file(argument: str) -> bool:
    return is_settings_file(argument) and ("=" not in argument or Path(argument).is_file())


def _documents(path: Path) -> list[dict[str, Any]]:
    """A file's settings. What ``--cfg`` prints for a sweep has a document for each run."""
    try:
        nodes = [
            node for node in yaml.compose_all(path.read_bytes(), yaml.SafeLoader) if node.value
        ]
        if len(nodes) < 2:
            return [read_settings_file(path)]
        with explained():
            documents: Any = [OmegaConf.create(yaml.serialize(node)) for node in nodes]
    except yaml.YAMLError:
        return [read_settings_file(path)]  # which explains
    if not all(map(OmegaConf.is_dict, documents)):
        raise UsageError(f"Each part of {path} must hold settings by name, such as 'algo: oc_hd'.")
    return [dict(OmegaConf.to_container(each)) for each in documents]  # type: ignore[arg-type]
