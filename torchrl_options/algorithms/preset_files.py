"""Reads settings files, and the presets that ``algo=`` names."""

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from torchrl_options.errors import UsageError, check_choice

_FOLDER = Path(__file__).parent
ALGORITHMS = sorted(path.stem for path in (_FOLDER / "presets").glob("*.yaml"))


def is_settings_file(name: str) -> bool:
    """Whether ``name`` ends as a YAML file does."""
    return name.lower().endswith((".yaml", ".yml"))


def task_key(name: str) -> str:
    """A task's name as presets know it: in lower case, without its source and its version."""
    return re.sub(r"^(procgen/|envpool/|[\w.]+:)|-v\d+$", "", name.lower())


def read_settings_file(path: Path) -> dict[str, Any]:
    """A YAML file's settings, with any interpolations left as they are."""
    try:
        with path.expanduser().open("rb") as file:  # from bytes, YAML tells UTF-8 from UTF-16
            content = OmegaConf.load(file)
    except (YAMLError, OmegaConfBaseException) as error:
        problem = " ".join(str(error).split())
        advice = "Indent with spaces, and save it as UTF-8."
        raise UsageError(f"Cannot read {path}: {problem}. {advice}") from error
    if not isinstance(content, DictConfig):
        raise UsageError(f"{path} must hold settings by name, such as 'algo: oc_hd'.")
    settings: Any = OmegaConf.to_container(content)
    return settings


_built_in = cache(read_settings_file)  # a sweep composes hundreds of configs from them


def preset_layers(algo: str, family: str, task: str) -> list[dict[str, Any]]:
    """The settings of ``algo``, a built-in name or a file, in the order in which they apply.

    A file's layers are those of the one that it ``extends``, its own settings, and its entries
    for the task's family and for the task. What the family sets for all algorithms comes before
    a user's files and after the built-in ones.
    """
    families = deepcopy(_built_in(_FOLDER / "families.yaml"))
    built_in: list[dict[str, Any]] = []
    own: list[dict[str, Any]] = []
    for path, content in reversed(list(_ancestry(algo, Path()))):
        by_family, by_task = (content.pop(key, None) or {} for key in ("families", "tasks"))
        if not (isinstance(by_family, Mapping) and isinstance(by_task, Mapping)):
            raise UsageError(f"In {path}, write families and tasks as <name>: <its settings>.")
        for name in by_family:
            check_choice(f"family in {path}:", name, families)
        by_task = {task_key(str(name)): settings for name, settings in by_task.items()}
        layers = [content, by_family.get(family) or {}, by_task.get(task) or {}]
        if not all(isinstance(layer, Mapping) for layer in layers):
            raise UsageError(f"In {path}, each family and task must hold settings by name.")
        (built_in if path.parent == _FOLDER / "presets" else own).extend(layers)
    return [*built_in, families[family], *own]


def _ancestry(
    algo: str, folder: Path, seen: tuple[Path, ...] = ()
) -> Iterator[tuple[Path, dict[str, Any]]]:
    if is_settings_file(algo):
        path = (folder / Path(algo).expanduser()).resolve()
    else:
        check_choice("algo", algo, ALGORITHMS)
        path = _FOLDER / "presets" / f"{algo}.yaml"
    if path in seen:
        raise UsageError(f"{path} extends itself. Let it extend a built-in algo, such as ppo.")
    content = read_settings_file(path) if is_settings_file(algo) else deepcopy(_built_in(path))
    parent = content.pop("extends", None)
    yield path, content
    if parent is not None:
        yield from _ancestry(str(parent), path.parent, (*seen, path))
