"""Fits stored weights to a task whose observation has further entries, such as a goal."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from torchrl_options.envs.layout import ObservationLayout
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.columns import find_columns, named_places
from torchrl_options.modules.recipe import read_recipe

# The stored statistics count as this many steps at most, so that the new entries' catch up.
MOST_STEPS = 1000


def widened(
    weights: Mapping[str, Any], recipe: Mapping[str, Any], agent: OptionAgent
) -> dict[str, Any]:
    """The ``weights`` of ``recipe``, with inputs for the numbers that only ``agent`` reads.

    Those inputs start at zero, so the agent acts as the stored one did. Entries are matched by
    name, and a plain vector is the entry ``observation``. Weights that cannot be matched so stay
    as they are.
    """
    assert agent.recipe is not None
    before, after = _places(recipe), _places(agent.recipe)
    if before is None or after is None or _is_same(before, after):
        return dict(weights)
    pairs = [(places, after[1].get(name)) for name, places in before[1].items() if places.numel()]
    if any(new is None or new.shape != old.shape for old, new in pairs):
        return dict(weights)
    old, new = (torch.cat([each.flatten() for each in side]) for side in zip(*pairs, strict=True))
    fitted, own = dict(weights), agent.state_dict()
    firsts = {key.partition(".")[0]: key for key in reversed([*weights]) if key.endswith("weight")}
    for key in (firsts[part] for part in ("encoder", "value_encoder") if part in firsts):
        fitted[key] = weights[key].new_zeros(len(weights[key]), after[0])
        fitted[key][:, new] = weights[key][:, old]
    for key in (key for key in weights if key.startswith("normalizer.") and key in own):
        if weights[key].ndim:
            fitted[key] = own[key].cpu().index_copy(-1, new, weights[key][:, old])
        else:
            fitted[key] = weights[key].clamp(max=MOST_STEPS)
    return fitted


def _is_same(first: tuple[int, dict[str, Tensor]], second: tuple[int, dict[str, Tensor]]) -> bool:
    listed = [(size, {k: v.tolist() for k, v in own.items()}) for size, own in (first, second)]
    return listed[0] == listed[1]


def _places(recipe: Mapping[str, Any]) -> tuple[int, dict[str, Tensor]] | None:
    """If an agent reads one vector: its size, and by name the places that it does not ignore."""
    if not recipe.get("layout"):
        return None
    layout = ObservationLayout.from_dict(recipe["layout"])
    entries = dict(layout.spec().items(True, True))
    if list(entries) != ["observation"] or entries["observation"].ndim != 1:
        return None
    ignored = find_columns(read_recipe(recipe)[2].get("ignore") or (), entries, layout)
    seen = ~ignored.get("observation", torch.zeros(entries["observation"].shape, dtype=torch.bool))
    named = named_places(entries, layout).items()
    return len(seen), {name: places[:, seen[places[0]]] for name, (_, places) in named}
