"""The settings file that ``--cfg`` prints, in which the presets have been filled in."""

from collections.abc import Mapping
from typing import Any

from omegaconf import OmegaConf

from torchrl_options.runs.compose import PRESETS_OF, Request, is_of_task
from torchrl_options.runs.config import BOOKKEEPING, OPTIMIZER_SUFFIX, PATHS, Config, flatten

_ESCAPE = ("${", r"\${")  # a path is never an interpolation
_OF_THE_RUN = ("total_frames", "seed", *BOOKKEEPING)


def as_yaml(config: Config) -> str:
    """A file that gives ``config`` again."""
    plain = config.to_plain()
    presets = _presets(config.algo, flatten(plain))
    # Left out, these would come back with the presets.
    removed = {key.partition(".")[0] for key in presets} - plain.keys()
    plain |= {key: None for key in sorted(removed) if key.endswith(OPTIMIZER_SUFFIX)}
    plain |= {key: plain[key].replace(*_ESCAPE) for key in PATHS if plain.get(key)}
    return OmegaConf.to_yaml({"algo": config.algo, PRESETS_OF: config.algo} | plain)


def under_algorithm(settings: Mapping[str, Any], algo: str | None) -> dict[str, Any]:
    """``settings`` for a run of ``algo``. Those saved for another lose that one's presets."""
    own = dict(settings)
    if PRESETS_OF in own:
        own |= {key: str(own[key]).replace(*_ESCAPE[::-1]) for key in PATHS if own.get(key)}
    saved_for = own.pop(PRESETS_OF, own.get("algo") if "algorithm" in own else None)
    if saved_for in (None, algo):
        return own
    presets = _presets(saved_for, own)
    return {
        key: value
        for key, value in own.items()
        if key == "algo" or key in _OF_THE_RUN or is_of_task(key) or value != presets.get(key, ...)
    }


def _presets(algo: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    task = {key: value for key, value in settings.items() if is_of_task(key)}
    return flatten(Request({"algo": algo, **task}).config().to_plain())
