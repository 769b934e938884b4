"""Builds an agent that fits an environment's specs."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, cast

import torch
from tensordict import NestedKey
from tensordict.nn import TensorDictModuleBase, TensorDictSequential
from torch import nn
from torchrl.data import Composite, TensorSpec
from torchrl.modules import GRUModule, LSTMModule

from torchrl_options.errors import UsageError, check_choice
from torchrl_options.keys import Keys
from torchrl_options.modules import spaces
from torchrl_options.modules.adapter import ModuleEncoder
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.critics import OptionValueCritic
from torchrl_options.modules.encoders import Encoder
from torchrl_options.modules.own_encoder import adopt
from torchrl_options.modules.selectors import EpsilonGreedySelector, SoftmaxSelector
from torchrl_options.modules.termination import Termination

RECURRENCES = {"gru": GRUModule, "lstm": LSTMModule}


def make_agent(
    observation_spec: Composite,
    action_spec: TensorSpec,
    num_options: int = 1,
    *,
    in_keys: Sequence[NestedKey] | None = None,
    normalize_observations: bool | None = None,
    encoder: str | nn.Module | None = None,
    recurrent: str | None = None,
    shared_encoder: bool = False,
    shared_heads: bool = False,
    hidden_sizes: Sequence[int] = (64, 64),
    width: float = 1.0,
    selector: str | Callable[[int, int], TensorDictModuleBase] = "epsilon_greedy",
    eps_init: float = 0.01,
    eps_end: float | None = None,
    annealing_num_steps: int = 1_000_000,
    min_prob: float | None = None,
    state_dependent_scale: bool = False,
    initial_log_scale: float = -0.5,
    autocast_dtype: torch.dtype | None = None,
    keys: Keys | None = None,
) -> OptionAgent:
    """Wire an :class:`OptionAgent` from the public modules, on the device of the specs.

    Args:
        observation_spec: ``env.observation_spec``, batched or not.
        action_spec: ``env.action_spec``.
        num_options: one gives a flat agent.
        in_keys: the entries to read. By default that is ``observation`` if there is one, and
            else every entry but masks and counters.
        normalize_observations: give the agent a :class:`Normalizer`. By default it gets one if
            the specs come from :func:`make_env` and ask for it.
        encoder: ``mlp``, ``small``, ``nature``, ``impala`` or ``impoola``. By default images get
            ``nature``, or ``small`` if a side is under 36, and all else gets ``mlp``. Or your
            own: an ``nn.Module`` from a batch of observations to vectors, or a TensorDictModule
            whose last output is that vector.
        recurrent: ``gru`` or ``lstm`` adds such a layer after the encoder.
        shared_encoder: let the critic read the policy's features. Otherwise it has its own
            encoder, which for one of yours is a copy.
        shared_heads: make each option's policy and value an offset from a common one.
        hidden_sizes: the layers of ``mlp``.
        width: scales the channels of the image encoders.
        selector: ``epsilon_greedy``, with the next three arguments, or ``softmax``. Or your own
            module, or its class, which is called with the feature and option counts.
        min_prob: the least probability of a discrete action; by default 1e-4, or less if there
            are over 100 actions.
        state_dependent_scale: compute a Gaussian policy's scale from the features.
        initial_log_scale: the logarithm of that scale at the start, where the bounds are ±1.
        autocast_dtype: run the encoders in this precision, such as ``torch.bfloat16``.

    Examples:
        >>> from torchrl_options import make_env
        >>> env = make_env("FourRooms", num_envs=2)
        >>> make_agent(env.observation_spec, env.action_spec, num_options=4).num_options
        4
    """
    if num_options < 1:
        raise UsageError(f"num_options must be at least 1 (a flat agent), got {num_options}.")
    if not isinstance(observation_spec, Composite):
        raise UsageError("Pass the whole env.observation_spec, not one of its entries.")
    keys = keys or Keys()
    if shared_encoder:
        keys = replace(keys, value_features=keys.features)
    one_env = (0,) * observation_spec.ndim
    spec = (observation_spec[one_env] if one_env else observation_spec).clone().to("cpu")
    action_spec = action_spec[one_env] if one_env else action_spec
    if isinstance(encoder, TensorDictModuleBase):
        entries = spaces.entries_under(spec, encoder.in_keys)
    else:
        entries = spaces.observed_entries(spec, keys, in_keys)
    own = adopt(encoder, spec, entries) if isinstance(encoder, nn.Module) else None

    def make_encoder(out_key: NestedKey, prefix: str) -> tuple[TensorDictModuleBase, int]:
        if own is not None:
            network = deepcopy(own.module) if prefix else own.module
            module, size = (
                ModuleEncoder(network, out_key, state_prefix=prefix, keys=keys),
                own.width,
            )
        else:
            name = cast(str | None, encoder)
            module = spaces.fitting_encoder(entries, name, hidden_sizes, width, out_key)
            size = module.out_features
        if recurrent is not None:
            check_choice("recurrent layer", recurrent, RECURRENCES)
            layer = RECURRENCES[recurrent](size, size, in_key=out_key, out_key="memory")
            stack = TensorDictSequential(module, layer)
            module = ModuleEncoder(stack, out_key, state_prefix=prefix, keys=keys)
        return module, size

    takes_bytes = None if own is None else own.takes_bytes
    normalizer = spaces.fitting_normalizer(spec, entries, normalize_observations, takes_bytes, keys)
    parts: dict[str, Any] = {"normalizer": normalizer}
    parts["encoder"], size = make_encoder(keys.features, "")
    gaussian = {
        "state_dependent_scale": state_dependent_scale,
        "initial_log_scale": initial_log_scale,
    }
    heads = {"num_options": num_options, "shared_head": shared_heads, "keys": keys}
    parts["policy"] = spaces.fitting_policy(
        action_spec, min_prob, gaussian, in_features=size, **heads
    )
    parts["critic"] = OptionValueCritic(size, num_options, shared_head=shared_heads, keys=keys)
    if not shared_encoder:
        parts["value_encoder"], _ = make_encoder(keys.value_features, "value_")
    if num_options > 1:
        parts["termination"] = Termination(size, num_options, keys=keys)
        schedule = (eps_init, eps_end, annealing_num_steps)
        parts["selector"] = _make_selector(selector, size, num_options, schedule, keys)
    # Masks are read wherever they appear; as declared inputs they also survive a ``select``.
    built_in = parts.get("selector") if isinstance(selector, str) else None
    for part, mask in [(parts["policy"], keys.action_mask), (built_in, keys.option_mask)]:
        if part is not None and mask in spec.keys(True):
            part.in_keys = [*part.in_keys, mask]
    agent = OptionAgent(**parts)
    agent.repeatable = own is None or own.repeatable
    for module in agent.modules():
        if isinstance(module, Encoder) and autocast_dtype is not None:
            module.autocast_dtype = autocast_dtype
    return agent.to(action_spec.device)


def _make_selector(
    selector: Any, size: int, num_options: int, schedule: tuple, keys: Keys
) -> TensorDictModuleBase:
    if isinstance(selector, TensorDictModuleBase):
        return selector
    if callable(selector):
        return selector(size, num_options)
    check_choice("selector", selector, ["epsilon_greedy", "softmax"])
    if selector == "softmax":
        return SoftmaxSelector(size, num_options, keys=keys)
    return EpsilonGreedySelector(*schedule, keys=keys)
