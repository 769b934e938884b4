"""Brings what earlier formats stored, in a checkpoint or in ``config.json``, to the present one."""

from dataclasses import asdict
from typing import Any

import torch
from torchrl.data import Categorical

from torchrl_options.envs import atari, catalog
from torchrl_options.envs.action_specs import bounded_spec
from torchrl_options.envs.layout import Entry, Leaf, ObservationLayout
from torchrl_options.envs.simulator import UNREPORTED
from torchrl_options.envs.specs import Hints
from torchrl_options.keys import Keys
from torchrl_options.modules.recipe import write_recipe

FORMAT_VERSION = 3
# By algo: its class, and the auxiliary terms that this has.
_CLASSES: dict[str, tuple[str, tuple[str, ...]]] = {
    "balanced_options": ("BalancedOptionsLoss", ("balance", "duration")),
    "aac": ("AACLoss", ("advantage",)),
    "dvac": ("DVACLoss", ("value",)),
    **dict.fromkeys(["daac", "option_daac"], ("DAACLoss", ("advantage",))),
    **dict.fromkeys(["idaac", "option_idaac"], ("IDAACLoss", ("advantage", "order"))),
}
_DECOUPLED = ("DAACLoss", "IDAACLoss", "DVACLoss")
_SIGNED = {"entropy": "EntropyBonus", "hellinger": "HellingerBonus"}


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
        own |= {"attributes": {}, "kept": []}
        if recipe["normalize_observations"]:
            own["collector"] = None  # it has only the normalised observations
    layout = _layout_of_2(recipe)
    entries = dict(layout.spec().items())
    if recipe["action_mask"]:
        entries["action_mask"] = Categorical(2, (int((high + 1).sum()),), dtype=torch.bool)
    arguments = {**recipe["arguments"], "keys": Keys()}
    described = write_recipe(entries, bounded_spec(low, high), arguments)
    states["recipe"] = described | {"layout": asdict(layout), "members": None}
    names = dict.fromkeys(int(key.split(".")[0]) for key in states["terms"])
    states["term_names"] = [
        _term_name(states["terms"], i) for i in range(max(names, default=-1) + 1)
    ]
    return states | {"rewards": states["env"]["_extra_state"]["returns"]}


def _term_name(weights: dict[str, Any], index: int) -> str:
    """Format 2 stored no names, but the built-in terms with weights can be told by those."""
    own = {key.partition(".")[2] for key in weights if key.startswith(f"{index}.")}
    if any(key.startswith("discriminator.") for key in own):
        return "order"
    return {("head.weight",): "advantage", ("head.bias", "head.weight"): "value"}.get(
        tuple(sorted(own)), ""
    )


def config_from_2(config: dict[str, Any]) -> dict[str, Any]:
    """The settings of a run of format 1 or 2, under the present names."""
    config["agent"] |= dict.fromkeys(["value_encoder", "policy", "critic", "termination", "group"])
    return _with_exact_task(_with_optimizers(_with_algorithm(config)))


def _with_algorithm(config: dict[str, Any]) -> dict[str, Any]:
    """One class served every ``algo``, with further terms by their ``auxiliary`` weights."""
    weights, agent, loss = config.pop("auxiliary"), config["agent"], config["loss"]
    clip, several = loss["clip_epsilon"], agent["num_options"] > 1
    extras = {
        "advantage": ("AdvantagePrediction", {}),
        "value": ("ValuePrediction", {}),
        "order": ("OrderInvariance", {"hidden_size": weights.get("discriminator_hidden_size")}),
        "balance": ("OccupancyBalance", {"clip_epsilon": clip}),
        "duration": (
            "TargetDuration",
            {"steps": weights.get("target_duration"), "clip_epsilon": clip},
        ),
    }
    present = [name for name in extras if weights.get(f"{name}_coeff") is not None]
    present = [name for name in present if several or name not in ("balance", "duration")]
    kind, own = _CLASSES.get(config["algo"], ("OptionCriticLoss", ()))
    greedy = several and agent.get("selector") == "epsilon_greedy"
    shared = kind in _DECOUPLED and agent["shared_encoder"] is not False
    # The class must give the same terms in the same order, and must accept the agent.
    if present[: len(own)] != list(own) or (own and kind != "AACLoss" and (greedy or shared)):
        kind, own = "OptionCriticLoss", ()
    for name in own:
        loss[f"{name}_coeff"] = weights[f"{name}_coeff"]
    further = {"order": "discriminator_hidden_size", "duration": "target_duration"}
    loss |= {further[name]: weights[further[name]] for name in own if name in further}
    loss |= {"advantage_coeff": None} if kind == "DVACLoss" else {}
    added = {
        name: {"_target_": f"torchrl_options.{term}", "coeff": weights[f"{name}_coeff"], **more}
        for name, (term, more) in extras.items()
        if name in present[len(own) :]
    }
    users = {f"{k}_2" if k in added else k: v for k, v in config.get("extra_terms", {}).items()}
    config["terms"] = {}
    for name, term in _SIGNED.items():  # a negative weight now needs a term of its own
        if loss.get(f"{name}_coeff", 0) < 0 and (several or name == "entropy"):
            config["terms"][name] = {
                "_target_": f"torchrl_options.{term}",
                "coeff": loss[f"{name}_coeff"],
            }
        loss |= {f"{name}_coeff": 0.0} if loss.get(f"{name}_coeff", 0) < 0 else {}
    loss |= {"hellinger_target": 1.0} if loss.get("hellinger_target", 1) > 1 else {}
    return config | {"algorithm": f"torchrl_options.{kind}", "extra_terms": added | users}


def _with_optimizers(config: dict[str, Any]) -> dict[str, Any]:
    """The critic and the terminations had settings of their own for getting an optimiser."""
    update = config["update"]
    separate, rate = update.pop("separate_critic", False), update.pop("termination_lr", None)
    if not separate and update["value_epochs"] is None:
        del config["value_optimizer"]
    for name in ("value_optimizer", "discriminator_optimizer"):
        own = config.pop(name, {}).items()
        changes = {key: value for key, value in own if value != config["optimizer"][key]}
        config |= (
            {name: changes} if changes or (own and name == "value_optimizer" and separate) else {}
        )
    if update["value_epochs"] is None and not config["algorithm"].endswith(_DECOUPLED):
        del update["value_epochs"], update["value_every"]
    config["update"] = {k: v for k, v in update.items() if k != "chunk_size" or v is not None}
    return config | ({} if rate is None else {"termination_optimizer": {"lr": rate}})


def _with_exact_task(config: dict[str, Any]) -> dict[str, Any]:
    """An id could mean another task on another backend. Name the one that ran."""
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
