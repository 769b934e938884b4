"""The arguments of ``make_agent`` as plain data, so that an agent can be stored without pickle."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchrl import data
from torchrl.data import Composite, TensorSpec

from torchrl_options import plugins
from torchrl_options.envs.specs import HintedSpec, Hints, hints_of, with_hints
from torchrl_options.keys import Keys, key_path
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.option import Option

# In a description of options: a policy that is an agent, and one that an earlier option has too.
STORED_AGENT, SAME_AS = "_agent_", "_same_as_"


def write_recipe(
    entries: Mapping[Any, TensorSpec], action_spec: TensorSpec, arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """One env's specs and the other arguments. Objects that have no name are only marked."""
    plain = dict(arguments)
    described = {"options": plain.pop("options")} if "options" in plain else {}
    plain["keys"] = asdict(plain["keys"])
    if plain.get("autocast_dtype") is not None:
        plain["autocast_dtype"] = _dtype_name(plain["autocast_dtype"])
    return {
        "observations": [
            [list(key_path(key)), describe_spec(each)] for key, each in entries.items()
        ],
        "action": describe_spec(action_spec),
        "arguments": plugins.describe(plain) | described,
    }


def describe_options(options: Sequence[Option]) -> list[dict[str, Any]]:
    """Each option's arguments. An agent among them goes by its own recipe, stored once."""
    described = [plugins.describe(vars(option)) for option in options]
    policies = [id(option.policy) for option in options]
    for place, (option, own) in enumerate(zip(options, described, strict=True)):
        # The names of the weights count the policies by identity, fixed actions included.
        if option.policy is not None and (first := policies.index(policies[place])) < place:
            own["policy"] = {SAME_AS: first}
        elif isinstance(option.policy, Tensor | np.ndarray):
            own["policy"] = option.policy.tolist()
        elif isinstance(option.policy, OptionAgent) and option.policy.recipe:
            whole = option.policy.preprocessor is not None
            own["policy"] = {STORED_AGENT: option.policy.recipe, "whole": whole}
    return described


def read_recipe(recipe: Mapping[str, Any]) -> tuple[Composite, TensorSpec, dict[str, Any]]:
    """The observation spec, the action spec and the other arguments, some still described."""
    spec, arguments = Composite(), dict(recipe["arguments"])
    for path, described in recipe["observations"]:
        spec[tuple(path)] = read_spec(described)
    arguments["keys"] = Keys(**{name: _key(key) for name, key in arguments["keys"].items()})
    if arguments.get("in_keys") is not None:
        arguments["in_keys"] = list(map(_key, arguments["in_keys"]))
    if arguments.get("autocast_dtype") is not None:
        arguments["autocast_dtype"] = _dtype(arguments["autocast_dtype"])
    return spec, read_spec(recipe["action"]), arguments


def describe_spec(spec: TensorSpec) -> dict[str, Any]:
    """A spec of one tensor, as plain data and tensors."""
    kinds = ("Binary", "MultiCategorical", "MultiOneHot", "Categorical", "OneHot", "Bounded")
    kind = next((kind for kind in kinds if isinstance(spec, getattr(data, kind))), "Unbounded")
    described = {"kind": kind, "shape": list(spec.shape), "dtype": _dtype_name(spec.dtype)}
    if kind == "Bounded":
        return described | {"bounds": torch.stack([spec.low, spec.high]).cpu()}
    if kind in ("MultiCategorical", "MultiOneHot"):
        return described | {"counts": torch.as_tensor(spec.nvec).tolist()}
    if kind in ("Categorical", "OneHot"):
        return described | {"counts": int(spec.space.n)}
    return described | {"hints": asdict(hints_of(spec)) if isinstance(spec, HintedSpec) else None}


def read_spec(described: Mapping[str, Any]) -> TensorSpec:
    """The inverse of :func:`describe_spec`."""
    kind, form = (
        described["kind"],
        {"shape": described["shape"], "dtype": _dtype(described["dtype"])},
    )
    form["shape"] = torch.Size(form["shape"])
    if kind == "Bounded":
        return data.Bounded(*described["bounds"], **form)
    if kind == "MultiCategorical":
        return data.MultiCategorical(described["counts"], remove_singleton=False, **form)
    if kind in ("MultiOneHot", "Categorical", "OneHot"):
        return getattr(data, kind)(described["counts"], **form)
    if kind == "Binary":
        return data.Binary(**form)
    hints = described["hints"]
    return with_hints(data.Unbounded(**form), Hints(**hints)) if hints else data.Unbounded(**form)


def _key(key: Any) -> Any:
    return key if isinstance(key, str) else tuple(key)


def _dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _dtype(name: str) -> torch.dtype:
    dtype = vars(torch)[name]
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"{name!r} is not a type of tensor")
    return dtype
