"""Chooses the normaliser, the encoder and the policy that fit an environment's specs."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from tensordict import NestedKey
from torchrl.data import (
    Binary,
    Bounded,
    Categorical,
    Composite,
    MultiCategorical,
    MultiOneHot,
    NonTensor,
    OneHot,
    TensorSpec,
    Unbounded,
)

from torchrl_options.envs.layout import ObservationLayout
from torchrl_options.envs.specs import LARGE_IMAGE_SIDE, HintedSpec, asks_for_statistics, hints_of
from torchrl_options.errors import UsageError, check_choice
from torchrl_options.keys import (
    GAME_OVER,
    GIVEN_STATE,
    RAW_RETURN,
    RAW_REWARD,
    STEPS_TO_NEXT,
    SUCCESS,
    Keys,
    key_path,
)
from torchrl_options.modules import encoders, image_encoders, policies
from torchrl_options.modules.normalizer import Normalizer

IMAGE_ENCODERS = {
    "nature": image_encoders.NatureEncoder,
    "impala": image_encoders.ImpalaEncoder,
    "impoola": image_encoders.ImpoolaEncoder,
    "small": image_encoders.SmallImageEncoder,
}
MOST_CHOICES = 2**16  # of one entry of an integer action
# What TorchRL's transforms and this library's envs add to an observation spec.
_COUNTERS = ("step_count", "episode_reward", "traj_count")
_BOOKKEEPING = (RAW_RETURN, RAW_REWARD, GAME_OVER, SUCCESS, STEPS_TO_NEXT)
_STATE_ENDINGS = ("recurrent_state", "recurrent_state_h", "recurrent_state_c")


def observed_entries(
    spec: Composite, keys: Keys, in_keys: Sequence[NestedKey] | None
) -> dict[NestedKey, TensorSpec]:
    """The tensors that an agent reads: ``in_keys``, else the observation, else all that fit."""
    leaves = dict(spec.items(True, True))
    if in_keys is None:
        in_keys = measurements(spec, keys)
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
    return entries_under(spec, in_keys)


def measurements(spec: Composite, keys: Keys) -> list[NestedKey]:
    """Every entry of ``spec`` but masks, counters, carried state and text."""
    skipped = (*_COUNTERS, keys.action_mask, keys.option_mask)
    kept = [key for key in _of_the_task(spec, keys) if key not in skipped]
    return _without_text(kept, dict(spec.items(True, True)))


def visible_entries(spec: Composite, keys: Keys) -> dict[NestedKey, TensorSpec]:
    """What the functions of an option may read: measurements, masks and counters."""
    leaves = {key: spec[key] for key in _of_the_task(spec, keys)}
    return {key: each for key, each in leaves.items() if not isinstance(each, NonTensor)}


def layout_behind(spec: Composite) -> ObservationLayout | None:
    """How ``make_env`` joined and stacked the entries of ``spec``, unless they have changed."""
    described = hints_of(spec.get(RAW_RETURN, None)).layout
    if described is None:
        return None
    layout, leaves = ObservationLayout.from_dict(described), dict(spec.items(True, True))
    own = layout.spec().items(True, True)
    return layout if all(k in leaves and leaves[k].shape == each.shape for k, each in own) else None


def entries_under(spec: Composite, parents: Sequence[NestedKey]) -> dict[NestedKey, TensorSpec]:
    """The tensors of ``spec`` that are ``parents``, or lie under one of them."""
    leaves = dict(spec.items(True, True))
    return {key: leaves[key] for parent in parents for key in leaves if _is_under(key, parent)}


def fitting_normalizer(
    spec: Composite,
    entries: dict[NestedKey, TensorSpec],
    normalize: bool | None,
    takes_bytes: bool | None,
    keys: Keys,
) -> Normalizer | None:
    """A normaliser for the measurements among ``entries``; by default, for those that ask for one.

    Args:
        takes_bytes: whether a user's encoder accepts uint8; None for a built-in one. If it does,
            it gets them as they are by default. If not, they are at least scaled to [0, 1].
    """
    measured = {k: each for k, each in entries.items() if isinstance(each, Bounded | Unbounded)}
    in_bytes = [key for key, each in measured.items() if each.dtype == torch.uint8]
    if normalize is None:
        # An entry that a transform has made anew follows its env, whose wish raw_return carries.
        env = spec.get(RAW_RETURN, None)
        own = {k: each if isinstance(each, HintedSpec) else env for k, each in measured.items()}
        asking = [key for key in measured if hints_of(own[key]).normalize]
        running = [key for key in asking if not (takes_bytes and key in in_bytes)]
    else:
        hinted = {k: (each.shape, hints_of(each), k in in_bytes) for k, each in measured.items()}
        running = [key for key in measured if normalize and asks_for_statistics(*hinted[key])]
    fixed = [key for key in in_bytes if takes_bytes is False and key not in running]
    specs = {key: measured[key] for key in (*running, *fixed)}
    return Normalizer(specs, fixed, keys=keys) if specs else None


def fitting_encoder(
    entries: dict[NestedKey, TensorSpec],
    name: str | None,
    hidden_sizes: Sequence[int],
    width: float,
    out_key: NestedKey,
) -> encoders.Encoder | encoders.JointEncoder:
    """The encoder ``name``; by default ``nature`` or ``small`` for images, and else ``mlp``."""
    if name is not None:
        check_choice("encoder", name, ["mlp", *IMAGE_ENCODERS])

    def branch(key: NestedKey, spec: TensorSpec, sizes: Sequence[int]) -> encoders.Encoder:
        if not isinstance(spec, Bounded | Unbounded | Categorical | OneHot):
            raise UsageError(
                f"Unsupported observation spec: {key!r} is {type(spec).__name__}. Leave it out of "
                "in_keys or, for a Tuple of unlike spaces, flatten it with Gymnasium's "
                "FlattenObservation, as make_env does."
            )
        hints, wants_image = hints_of(spec), name in IMAGE_ENCODERS and len(entries) == 1
        if wants_image or (name != "mlp" and hints.image):
            large = min(spec.shape[hints.side_axes], default=0) >= LARGE_IMAGE_SIDE
            kind = IMAGE_ENCODERS[name or ("nature" if large else "small")]
            return kind(spec.shape, width, hints.channels_last, in_key=key, out_key=out_key)
        categories = None if isinstance(spec, Binary) else categories_of(spec)
        return encoders.MLPEncoder(spec.shape, sizes, categories, in_key=key, out_key=out_key)

    if len(entries) == 1:
        return branch(*next(iter(entries.items())), hidden_sizes)
    branches = [branch(key, spec, ()) for key, spec in entries.items()]
    return encoders.JointEncoder(branches, hidden_sizes, out_key=out_key)


def fitting_policy(
    spec: TensorSpec, min_prob: float | None, gaussian: dict[str, Any], **common: Any
) -> policies.OptionPolicy:
    """The policy for one environment's action ``spec``."""
    kind = type(spec)
    one_index = kind is Categorical and spec.ndim == 0 and spec.dtype == torch.int64
    if one_index or (kind is OneHot and spec.ndim == 1):
        one_hot_dtype = spec.dtype if kind is OneHot else None
        return policies.CategoricalOptionPolicy(
            num_actions=int(spec.n), min_prob=min_prob, one_hot_dtype=one_hot_dtype, **common
        )
    if (kind, spec.ndim) == (MultiOneHot, 1):
        return policies.MultiCategoricalOptionPolicy(
            sizes=list(spec.nvec), min_prob=min_prob, one_hot=True, dtype=spec.dtype, **common
        )
    common |= {"shape": None if spec.ndim == 1 else spec.shape, "dtype": spec.dtype}
    if sizes := categories_of(spec):
        return policies.MultiCategoricalOptionPolicy(sizes=sizes, min_prob=min_prob, **common)
    if isinstance(spec, Bounded | Unbounded) and spec.dtype.is_floating_point:
        bounds = (spec.low, spec.high) if isinstance(spec, Bounded) else None
        return policies.GaussianOptionPolicy(
            action_size=spec.shape.numel(), bounds=bounds, **gaussian, **common
        )
    if isinstance(spec, Bounded):
        starts, ends = spec.low.flatten().tolist(), spec.high.flatten().tolist()
        sizes = [end - start + 1 for start, end in zip(starts, ends, strict=True)]
        if max(sizes) <= MOST_CHOICES:
            return policies.MultiCategoricalOptionPolicy(
                sizes=sizes, starts=starts, min_prob=min_prob, **common
            )
    raise UsageError(
        f"Unsupported action spec: {kind.__name__} of shape {list(spec.shape)} per env. An action "
        "must be one tensor of real numbers, of integers within bounds, or of one-hot vectors. "
        "For a Gymnasium task, use make_env or GymEnv(..., categorical_action_encoding=True)."
    )


def categories_of(spec: TensorSpec) -> list[int] | None:
    """How many values each entry takes, if the entries are indices."""
    if not isinstance(spec, Categorical):
        return None
    if isinstance(spec, Binary):
        return [2] * spec.shape.numel()
    counts = spec.nvec if isinstance(spec, MultiCategorical) else torch.tensor(spec.space.n)
    return counts.expand(spec.shape).flatten().tolist()


def _of_the_task(spec: Composite, keys: Keys) -> list[NestedKey]:
    own = (*_BOOKKEEPING, keys.is_init, keys.previous_option, keys.forced_option, keys.option_steps)
    return [
        key
        for key in spec.keys(True, True)
        if key not in own
        and not (_name(key).endswith(_STATE_ENDINGS) or _name(key).startswith(GIVEN_STATE))
    ]


def _without_text(keys: list[NestedKey], leaves: dict[NestedKey, TensorSpec]) -> list[NestedKey]:
    """If text is all there is, it stays, and is refused by name later."""
    text = [key for key in keys if isinstance(leaves[key], NonTensor)]
    if not text or text == keys:
        return keys
    warnings.warn(f"The agent reads only tensors, so it leaves out {text}.", stacklevel=4)
    return [key for key in keys if key not in text]


def _name(key: NestedKey) -> str:
    return key_path(key)[-1]


def _is_under(key: NestedKey, parent: NestedKey) -> bool:
    return key_path(key)[: len(key_path(parent))] == key_path(parent)
