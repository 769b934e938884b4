"""Chooses the encoder and the policy that fit an environment's specs."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from tensordict import NestedKey, unravel_key
from torchrl.data import (
    Binary,
    Bounded,
    Categorical,
    Composite,
    MultiCategorical,
    MultiOneHot,
    OneHot,
    TensorSpec,
    Unbounded,
)

from torchrl_options.errors import UsageError, check_choice
from torchrl_options.keys import GAME_OVER, RAW_RETURN, Keys
from torchrl_options.modules import encoders, policies

IMAGE_ENCODERS = {
    "nature": encoders.NatureEncoder,
    "impala": encoders.ImpalaEncoder,
    "impoola": encoders.ImpoolaEncoder,
}
# What TorchRL's transforms and this library's envs add to an observation spec.
_BOOKKEEPING = ("step_count", "episode_reward", "traj_count", RAW_RETURN, GAME_OVER)
_STATE_ENDINGS = ("recurrent_state", "recurrent_state_h", "recurrent_state_c")


def observed_entries(
    spec: Composite, keys: Keys, in_keys: Sequence[NestedKey] | None
) -> dict[NestedKey, TensorSpec]:
    """The tensors that an agent reads: ``in_keys``, else the observation, else all that fit."""
    leaves = dict(spec.items(True, True))
    if in_keys is None:
        own = (keys.is_init, keys.previous_option, keys.forced_option)
        skipped = (*_BOOKKEEPING, *own, keys.action_mask, keys.option_mask)
        in_keys = [k for k in leaves if k not in skipped and not _name(k).endswith(_STATE_ENDINGS)]
        if keys.observation != Keys.observation:
            in_keys = [keys.observation]
        elif named := [key for key in in_keys if _is_under(key, keys.observation)]:
            if ignored := [key for key in in_keys if key not in named]:
                advice = "Pass in_keys to make_agent to say what it should read."
                warnings.warn(f"The agent will not read {ignored}. {advice}", stacklevel=3)
            in_keys = named
    missing = [key for key in in_keys if not any(_is_under(leaf, key) for leaf in leaves)]
    if missing or not in_keys:
        raise UsageError(
            f"The observation spec has no entry {(missing or [keys.observation])[0]!r}; it has "
            f"{list(leaves)}. Name what the agent should read with in_keys."
        )
    return {k: leaves[k] for key in in_keys for k in leaves if _is_under(k, key)}


def fitting_encoder(
    entries: dict[NestedKey, TensorSpec],
    name: str | None,
    hidden_sizes: Sequence[int],
    width: float,
    out_key: NestedKey,
) -> encoders.Encoder | encoders.JointEncoder:
    """The encoder ``name``; by default ``nature`` for images, and ``mlp`` for all else."""
    if name is not None:
        check_choice("encoder", name, ["mlp", *IMAGE_ENCODERS])

    def branch(key: NestedKey, spec: TensorSpec, sizes: Sequence[int]) -> encoders.Encoder:
        if not isinstance(spec, Bounded | Unbounded | Categorical | OneHot):
            raise UsageError(
                f"Unsupported observation spec: {key!r} is {type(spec).__name__}. Leave it out of "
                "in_keys or, for a Tuple of unlike spaces, flatten it with Gymnasium's "
                "FlattenObservation, as make_env does."
            )
        wants_image = name in IMAGE_ENCODERS and len(entries) == 1
        if wants_image or (name != "mlp" and _is_image(spec)):
            kind = IMAGE_ENCODERS[name or "nature"]
            return kind(spec.shape, width, in_key=key, out_key=out_key)
        categories = None if isinstance(spec, Binary) else _categories(spec)
        return encoders.MLPEncoder(spec.shape, sizes, categories, in_key=key, out_key=out_key)

    if len(entries) == 1:
        return branch(*next(iter(entries.items())), hidden_sizes)
    branches = [branch(key, spec, ()) for key, spec in entries.items()]
    return encoders.JointEncoder(branches, hidden_sizes, out_key=out_key)


def fitting_policy(
    spec: TensorSpec, min_prob: float, gaussian: dict[str, Any], **common: Any
) -> policies.OptionPolicy:
    """The policy for one environment's action ``spec``."""
    kind = type(spec)
    if (kind, spec.ndim) in [(Categorical, 0), (OneHot, 1)]:
        one_hot_dtype = spec.dtype if kind is OneHot else None
        return policies.CategoricalOptionPolicy(
            num_actions=int(spec.n), min_prob=min_prob, one_hot_dtype=one_hot_dtype, **common
        )
    if kind in (Categorical, Binary, MultiCategorical, MultiOneHot) and spec.ndim == 1:
        return policies.MultiCategoricalOptionPolicy(
            sizes=_categories(spec) or list(spec.nvec),
            min_prob=min_prob,
            one_hot=kind is MultiOneHot,
            dtype=spec.dtype,
            **common,
        )
    if isinstance(spec, Bounded | Unbounded) and spec.dtype.is_floating_point and spec.ndim == 1:
        bounds = (spec.low, spec.high) if isinstance(spec, Bounded) else None
        return policies.GaussianOptionPolicy(
            action_size=spec.shape[0], bounds=bounds, **gaussian, **common
        )
    raise UsageError(
        f"Unsupported action spec: {kind.__name__} of shape {list(spec.shape)} per env. Actions "
        "must be one index, or one vector that is one-hot, of indices, binary or continuous."
    )


def _categories(spec: TensorSpec) -> list[int] | None:
    """How many values each entry takes, if the entries are indices."""
    if not isinstance(spec, Categorical):
        return None
    if isinstance(spec, Binary):
        return [2] * spec.shape.numel()
    counts = spec.nvec if isinstance(spec, MultiCategorical) else torch.tensor(spec.space.n)
    return counts.expand(spec.shape).flatten().tolist()


def _is_image(spec: TensorSpec) -> bool:
    return spec.ndim == 3 and isinstance(spec, Bounded | Unbounded)


def _path(key: NestedKey) -> tuple:
    key = unravel_key(key)
    return (key,) if isinstance(key, str) else key


def _name(key: NestedKey) -> str:
    return _path(key)[-1]


def _is_under(key: NestedKey, parent: NestedKey) -> bool:
    return _path(key)[: len(_path(parent))] == _path(parent)
