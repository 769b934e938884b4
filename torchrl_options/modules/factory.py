"""Builds an agent that fits an environment's specs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from tensordict import NestedKey
from torchrl.data import Bounded, Categorical, Composite, OneHot, TensorSpec, UnboundedContinuous

from torchrl_options.errors import UsageError, check_choice
from torchrl_options.keys import Keys
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.critics import OptionValueCritic
from torchrl_options.modules.encoders import (
    Encoder,
    ImpalaEncoder,
    ImpoolaEncoder,
    MLPEncoder,
    NatureEncoder,
)
from torchrl_options.modules.policies import (
    CategoricalOptionPolicy,
    GaussianOptionPolicy,
    OptionPolicy,
)
from torchrl_options.modules.selectors import EpsilonGreedySelector, SoftmaxSelector
from torchrl_options.modules.termination import Termination

IMAGE_ENCODERS = {"nature": NatureEncoder, "impala": ImpalaEncoder, "impoola": ImpoolaEncoder}


def make_agent(
    observation_spec: Composite,
    action_spec: TensorSpec,
    num_options: int = 1,
    *,
    encoder: str | None = None,
    shared_encoder: bool = False,
    shared_heads: bool = False,
    hidden_sizes: Sequence[int] = (64, 64),
    width: float = 1.0,
    selector: str = "epsilon_greedy",
    eps_init: float = 0.01,
    eps_end: float | None = None,
    annealing_num_steps: int = 1_000_000,
    min_prob: float = 1e-4,
    state_dependent_scale: bool = False,
    initial_log_scale: float = -0.5,
    autocast_dtype: torch.dtype | None = None,
    keys: Keys | None = None,
) -> OptionAgent:
    """Wire an :class:`OptionAgent` from the public modules, on the device of the specs.

    Args:
        observation_spec: ``env.observation_spec``, batched or not.
        action_spec: ``env.action_spec``: categorical, one-hot or a continuous vector.
        num_options: one gives a flat agent.
        encoder: ``mlp``, ``nature``, ``impala`` or ``impoola``. By default images get ``nature``
            and all else ``mlp``.
        shared_encoder: let the critic read the policy's features instead of its own encoder's.
        shared_heads: make each option's policy and value an offset from a common one.
        hidden_sizes: the layers of ``mlp``.
        width: scales the channels of the image encoders.
        selector: ``epsilon_greedy``, with the next three arguments, or ``softmax``.
        min_prob: the least probability of a discrete action.
        state_dependent_scale: compute a Gaussian policy's scale from the features.
        initial_log_scale: the logarithm of that scale at the start.
        autocast_dtype: run the encoders in this precision, such as ``torch.bfloat16``.

    Examples:
        >>> from torchrl_options import make_env
        >>> env = make_env("FourRooms", num_envs=2)
        >>> make_agent(env.observation_spec, env.action_spec, num_options=4).num_options
        4
    """
    if num_options < 1:
        raise UsageError(f"num_options must be at least 1 (a flat agent), got {num_options}.")
    check_choice("selector", selector, ["epsilon_greedy", "softmax"])
    keys = keys or Keys()
    if shared_encoder:
        keys = replace(keys, value_features=keys.features)
    shape = _observation_shape(observation_spec, keys.observation)

    def make_encoder(out_key: NestedKey) -> Encoder:
        module = _make_encoder(encoder, shape, hidden_sizes, width, keys.observation, out_key)
        module.autocast_dtype = autocast_dtype
        return module

    policy_encoder = make_encoder(keys.features)
    size = policy_encoder.out_features
    action_spec = (
        action_spec[(0,) * observation_spec.ndim] if observation_spec.ndim else action_spec
    )
    gaussian = {
        "state_dependent_scale": state_dependent_scale,
        "initial_log_scale": initial_log_scale,
    }
    policy = _make_policy(action_spec, size, num_options, min_prob, gaussian, shared_heads, keys)
    parts: dict[str, Any] = {
        "critic": OptionValueCritic(size, num_options, shared_head=shared_heads, keys=keys)
    }
    if not shared_encoder:
        parts["value_encoder"] = make_encoder(keys.value_features)
    if num_options > 1:
        parts["termination"] = Termination(size, num_options, keys=keys)
        parts["selector"] = (
            SoftmaxSelector(size, num_options, keys=keys)
            if selector == "softmax"
            else EpsilonGreedySelector(eps_init, eps_end, annealing_num_steps, keys=keys)
        )
    # Masks are read wherever they appear; as declared inputs they also survive a ``select``.
    for part, mask in [(policy, keys.action_mask), (parts.get("selector"), keys.option_mask)]:
        if part is not None and mask in observation_spec.keys(True):
            part.in_keys = [*part.in_keys, mask]
    return OptionAgent(encoder=policy_encoder, policy=policy, **parts).to(action_spec.device)


def _observation_shape(spec: Composite, key: NestedKey) -> torch.Size:
    names = list(spec.keys(True, True)) if isinstance(spec, Composite) else []
    if key not in names:
        raise UsageError(
            f"The observation spec has no entry {key!r}; it has {names}. Pass the whole "
            "env.observation_spec, and name the entry with keys=Keys(observation=...)."
        )
    shape = spec[key].shape[spec.ndim :]
    if not shape:
        raise UsageError(
            f"The observation {key!r} is a scalar. Make it a vector, one-hot if it is an index."
        )
    return shape


def _make_encoder(
    name: str | None,
    shape: Sequence[int],
    hidden_sizes: Sequence[int],
    width: float,
    in_key: NestedKey,
    out_key: NestedKey,
) -> Encoder:
    name = name or ("nature" if len(shape) == 3 else "mlp")
    check_choice("encoder", name, ["mlp", *IMAGE_ENCODERS])
    if name == "mlp":
        return MLPEncoder(shape, hidden_sizes, in_key=in_key, out_key=out_key)
    return IMAGE_ENCODERS[name](shape, width, in_key=in_key, out_key=out_key)


def _make_policy(
    spec: TensorSpec,
    in_features: int,
    num_options: int,
    min_prob: float,
    gaussian: dict[str, Any],
    shared_head: bool,
    keys: Keys,
) -> OptionPolicy:
    one_hot = type(spec) is OneHot and spec.ndim == 1
    if one_hot or (type(spec) is Categorical and spec.ndim == 0):
        return CategoricalOptionPolicy(
            in_features,
            num_options,
            int(spec.n),
            min_prob=min_prob,
            one_hot_dtype=spec.dtype if one_hot else None,
            shared_head=shared_head,
            keys=keys,
        )
    continuous = isinstance(spec, Bounded | UnboundedContinuous) and spec.dtype.is_floating_point
    if continuous and spec.ndim == 1:
        return GaussianOptionPolicy(
            in_features,
            num_options,
            spec.shape[0],
            bounds=(spec.low, spec.high) if isinstance(spec, Bounded) else None,
            shared_head=shared_head,
            keys=keys,
            **gaussian,
        )
    raise UsageError(
        f"Unsupported action spec: {type(spec).__name__} of shape {list(spec.shape)} per env. "
        "Actions must be one Categorical index, one OneHot vector or one continuous vector."
    )
