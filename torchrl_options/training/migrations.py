"""Brings what earlier formats stored, in a checkpoint or in ``config.json``, to the present one."""

from dataclasses import asdict
from typing import Any

import torch

from torchrl_options.envs import atari, catalog
from torchrl_options.envs.layout import Entry, Leaf, ObservationLayout
from torchrl_options.envs.simulator import UNREPORTED
from torchrl_options.envs.specs import Hints

FORMAT_VERSION = 3


def checkpoint_from_1(states: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """Format 1 was a folder, from one process, and knew only two kinds of action."""
    recipe = states["recipe"]
    shape = recipe["observation_shape"]
    stack = config["task"]["frame_stack"] or 1
    stacked_by_atari = len(shape) == 3 and shape[0] == stack
    recipe["frame_stack"] = 1 if stacked_by_atari else stack
    recipe["action"] = ["index" if recipe.pop("discrete") else "vector", recipe.pop("action_size")]
    recipe["action_mask"] = False
    recipe["pixels"] = len(shape) == 3 and not recipe["normalize_observations"]
    alone = {"rng": states.pop("rng"), "monitor": states.pop("monitor"), "collector": None}
    return states | {"ranks": [alone]}


def checkpoint_from_2(states: dict[str, Any]) -> dict[str, Any]:
    """In format 2 the env kept the observation statistics, and policies knew no units."""
    recipe, agent = states["recipe"], states["agent"]
    moments = states["env"]["_extra_state"].pop("observations")
    if recipe["normalize_observations"]:
        scale = (moments["squares"] / moments["count"] + 1e-8).sqrt()
        for name in ("count", "previous_count"):
            agent[f"normalizer.{name}"] = moments["count"].round().long()
        for name, values in {"mean": moments["mean"], "scale": scale}.items():
            stacked = values.tile(recipe["frame_stack"]).float()
            agent[f"normalizer.moments.0.{name}"] = torch.stack([stacked, stacked])
    kind, size = recipe["action"]
    if kind == "vector":
        low, high = agent["policy.bounds"].float()
        agent["policy.units"] = torch.stack([torch.zeros(size), torch.ones(size)])
    else:
        low, high = 0 * torch.tensor(size), torch.tensor(size) - 1
    for own in states["ranks"]:
        own["monitor"]["games"] = [(*game, UNREPORTED) for game in own["monitor"]["games"]]
        if recipe["normalize_observations"]:
            own["collector"] = None  # it has only the normalised observations
    states["recipe"] = {
        "arguments": recipe["arguments"],
        "layout": asdict(_layout_of_2(recipe)),
        "action_bounds": torch.stack([low, high]),
        "action_mask": recipe["action_mask"],
    }
    return states


def config_from_2(config: dict[str, Any]) -> dict[str, Any]:
    """Until format 3, an id could mean another task on another backend. Name the one that ran."""
    env_id, options = config["env"].rpartition(":")[2], config["task"]["options"]
    spec = catalog.find_registration(env_id)
    if spec is None:
        return config
    if str(spec.entry_point).startswith("ale_py"):
        ours = {pooled: name for name, (_, pooled, _) in atari.SETTINGS.items() if pooled}
        renamed = {ours.get(name, name): value for name, value in options.items()}
        if isinstance(spec.kwargs.get("frameskip"), tuple):
            renamed.setdefault("frameskip", 4)
        config["task"]["options"] = {k: v for k, v in renamed.items() if k in atari.OPTIONS}
    elif config["backend"] == "envpool" and not catalog.is_same_in_envpool(env_id):
        config["env"] = f"envpool/{env_id}"
    return config


def _layout_of_2(recipe: dict[str, Any]) -> ObservationLayout:
    """One array, stacked along its last axis; a picture if it had three axes."""
    stacked, count = recipe["observation_shape"], recipe["frame_stack"]
    frame = (*stacked[:-1], stacked[-1] // count)
    image = len(stacked) == 3
    normalize = "numbers" if recipe["normalize_observations"] else None
    hints = Hints(normalize, image, channels_last=image and stacked[-1] < stacked[0])
    # An MLP took bytes unscaled, as it now takes floats.
    encoder = recipe["arguments"]["encoder"]
    in_bytes = recipe["pixels"] and not (encoder == "mlp" or (encoder is None and not image))
    entry = Entry((), (Leaf((), frame),), frame, hints, in_bytes)
    return ObservationLayout((entry,), count, flattened=True)
