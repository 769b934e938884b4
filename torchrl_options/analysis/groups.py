"""Sorts runs into groups that differ only in their seeds, and names each group."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torchrl_options.analysis.curves import Curve

LONGEST_VALUE = 32  # characters in a label


@dataclass
class RunResult:
    """One run.

    Attributes:
        settings: those that could change its result, by dotted name.
        score: its value of the metric that is compared; None if it has none yet.
        given: the names of the settings that its user gave.
    """

    algo: str
    env: str
    seed: int
    settings: Mapping[str, Any]
    metrics: Mapping[str, Curve]
    summary: Mapping[str, Any] | None
    score: float | None = None
    given: Collection[str] = ()


Groups = dict[tuple[str, str], list[RunResult]]


def group_runs(runs: Sequence[RunResult]) -> Groups:
    """Runs by task and label. The label is the algorithm, and the settings that the user varied."""
    families: dict[tuple[str, str], list[RunResult]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.env, run.algo, run.seed, run.score is None)):
        families[run.env, run.algo].append(run)
    groups: Groups = defaultdict(list)
    for (env, algo), family in families.items():
        texts = {name: _texts(name, family) for name in _telling_names(family)}
        for run in sorted(family, key=lambda run: [_order(run.settings.get(n)) for n in texts]):
            own = {name: text[repr(run.settings.get(name))] for name, text in texts.items()}
            parts = [f"{name}={text}" for name, text in own.items() if text is not None]
            group = groups[env, " ".join([algo, *parts])]
            # A repeated seed is no new evidence; counting it would fake a small deviation.
            if all(run.seed != other.seed for other in group):
                group.append(run)
    return dict(groups)


def _telling_names(runs: Sequence[RunResult]) -> list[str]:
    """The settings that vary and were given; and any other that is needed to tell runs apart."""

    def kinds(names: Sequence[str]) -> int:
        return len({repr([_order(run.settings.get(name)) for name in names]) for run in runs})

    everything = dict.fromkeys(name for run in runs for name in run.settings)
    varying = [name for name in everything if kinds([name]) > 1]
    names = [name for name in varying if any(name in run.given for run in runs)]
    for name in varying:
        names += [name] * (kinds([*names, name]) > kinds(names))
    return [name for name in varying if name in names]


def _texts(name: str, runs: Sequence[RunResult]) -> Mapping[str, str | None]:
    """By its ``repr``, each value of a setting as briefly as still tells it from the others.

    A null that nobody gave is only the setting's absence, and has no text.
    """
    nulled = any(name in run.given and run.settings.get(name) is None for run in runs)
    values = {repr(value): value for value in (run.settings.get(name) for run in runs)}
    distinct = len({repr(_order(value)) for value in values.values()})
    for detail in range(3, 18):
        texts = {key: _brief(value, detail) for key, value in values.items()}
        if len(set(texts.values())) >= distinct:
            break
    else:
        texts = {key: key for key in values}
    return texts if nulled else {**texts, repr(None): None}


def _brief(value: Any, detail: int) -> str:
    if isinstance(value, float) and not value.is_integer():
        return f"{value:.{detail}g}"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if isinstance(value, list):
        return f"[{','.join(_brief(item, detail) for item in value)}]"
    text, room = (
        str(int(value) if isinstance(value, float) else value),
        LONGEST_VALUE * (detail - 2),
    )
    return text if len(text) <= room else f"...{text[3 - room :]}"


def _order(value: Any) -> tuple[bool, float, str]:
    """Numbers sort by size and before all else, and 1 is 1.0."""
    return (False, float(value), "") if isinstance(value, int | float) else (True, 0, repr(value))
