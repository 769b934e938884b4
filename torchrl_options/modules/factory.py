"""Builds an agent that fits an environment's specs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from tensordict import NestedKey
from tensordict.nn import TensorDictModuleBase
from torch import nn
from torchrl.data import Composite, TensorSpec

from torchrl_options.errors import UsageError, check_choice
from torchrl_options.keys import RAW_RETURN, Keys, key_path
from torchrl_options.modules import spaces
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.columns import Blinkers, find_columns
from torchrl_options.modules.critics import OptionValueCritic
from torchrl_options.modules.encoder_maker import EncoderMaker
from torchrl_options.modules.encoders import Encoder
from torchrl_options.modules.given import GivenOptions
from torchrl_options.modules.group import GroupAgent, find_group, keys_within, within
from torchrl_options.modules.option import Option, choices_of
from torchrl_options.modules.recipe import describe_options, write_recipe
from torchrl_options.modules.selectors import (
    EpsilonGreedySelector,
    InterestSelector,
    SoftmaxSelector,
    UniformSelector,
)
from torchrl_options.modules.termination import ConstantTermination, Termination

# A module, or what builds one from the numbers of features and options.
type Part = TensorDictModuleBase | Callable[[int, int], TensorDictModuleBase]
PARTS = ("selector", "policy", "critic", "termination")
LEARNED_SELECTORS = {"softmax": SoftmaxSelector, "interest": InterestSelector}


def make_agent(
    observation_spec: Composite,
    action_spec: TensorSpec,
    num_options: int = 1,
    *,
    options: Sequence[Option] | None = None,
    in_keys: Sequence[NestedKey] | None = None,
    ignore: Sequence[str] | None = None,
    normalize_observations: bool | None = None,
    encoder: str | nn.Module | None = None,
    value_encoder: str | nn.Module | None = None,
    recurrent: str | None = None,
    shared_encoder: bool = False,
    shared_heads: bool = False,
    detach_choice: bool = False,
    hidden_sizes: Sequence[int] = (64, 64),
    width: float = 1.0,
    selector: str | Part = "epsilon_greedy",
    policy: Part | None = None,
    critic: Part | None = None,
    termination: Part | float | None = None,
    eps_init: float = 0.01,
    eps_end: float | None = None,
    annealing_num_steps: int = 1_000_000,
    min_prob: float | None = None,
    state_dependent_scale: bool = False,
    initial_log_scale: float = -0.5,
    autocast_dtype: torch.dtype | None = None,
    group: str | None = None,
    keys: Keys | None = None,
) -> OptionAgent:
    """Wire an :class:`OptionAgent` from the public modules, on the device of the specs.

    Args:
        observation_spec: ``env.observation_spec``, batched or not.
        action_spec: ``env.action_spec``.
        num_options: how many options to learn; one gives a flat agent.
        options: in place of that number, a list of :class:`Option`, whose parts may be given.
        in_keys: the entries to read. By default that is ``observation`` if there is one, and
            else every entry but masks and counters.
        ignore: numbers among those that the networks must not see, by the task's names, such as
            ``["goal", "observation[0:2]"]``. Terms and options' functions still get them.
        normalize_observations: give the agent a :class:`Normalizer`. By default it gets one if
            the specs come from :func:`make_env` and ask for it. Large uint8 pictures are only
            scaled to [0, 1].
        encoder: ``mlp``, ``small``, ``nature``, ``impala`` or ``impoola``. By default images get
            ``nature``, or ``small`` if a side is under 36, and all else gets ``mlp``. Or your
            own: an ``nn.Module`` from a batch of observations to vectors, or a TensorDictModule
            whose last output is that vector.
        value_encoder: likewise, for the critic; by default it has one like ``encoder``.
        recurrent: ``gru`` or ``lstm`` adds such a layer after the encoder.
        shared_encoder: let the critic read the policy's features. Otherwise it has its own
            encoder, which for one of yours is a copy.
        shared_heads: make each option's policy and value an offset from a common one.
        detach_choice: keep the gradients of the built-in selector and terminations out of the
            encoder, as PPOC does.
        hidden_sizes: the layers of ``mlp``.
        width: scales the channels of the image encoders.
        selector: ``epsilon_greedy``, ``softmax``, ``interest`` or ``uniform``. Or your own module,
            or its class, which is called with the numbers of features and options.
        policy: your own :class:`OptionPolicy`, given in either of those ways.
        critic: likewise, a module that writes ``option_values``.
        termination: likewise, a module that writes ``termination``; or a fixed probability.
        eps_init: the ε of ``epsilon_greedy`` at the start.
        eps_end: its ε after ``annealing_num_steps`` frames; by default ε stays as it is.
        annealing_num_steps: see ``eps_end``.
        min_prob: the least probability of a discrete action; by default 1e-4, or less if there
            are over 100 actions.
        state_dependent_scale: compute a Gaussian policy's scale from the features.
        initial_log_scale: the logarithm of that scale at the start, where the bounds are ±1.
        autocast_dtype: run the encoders in this precision, such as ``torch.bfloat16``.
        group: in a multi-agent env, the group to act for; by default its only one. The members
            share the weights, and each runs an option of its own.
        keys: other names for the entries that the agent reads and writes.

    Returns:
        The agent, which is a policy for TorchRL's collectors.

    Examples:
        >>> from torchrl_options import make_env
        >>> env = make_env("FourRooms", num_envs=2)
        >>> make_agent(env.observation_spec, env.action_spec, num_options=4).num_options
        4
    """
    arguments = {name: value for name, value in locals().items() if not name.endswith("_spec")}
    choices, firsts = ([], []) if options is None else choices_of(options)
    if options is not None:
        if num_options not in (1, len(options), len(choices)):
            raise UsageError(f"There are {len(options)} options, so leave num_options out.")
        num_options = len(choices)
        arguments |= {"num_options": num_options, "options": describe_options(options)}
    if num_options < 1:
        raise UsageError(f"num_options must be at least 1 (a flat agent), got {num_options}.")
    if width <= 0 or any(size < 1 for size in hidden_sizes):
        raise UsageError(f"width and hidden_sizes must be positive: {width}, {list(hidden_sizes)}.")
    spec, action_spec, keys, in_keys, members = _one_actor(
        observation_spec, action_spec, keys or Keys(), in_keys, group
    )
    arguments |= {"keys": keys, "in_keys": in_keys, "group": None}
    if shared_encoder:
        keys = replace(keys, value_features=keys.features)
        if value_encoder is not None:
            raise UsageError("With shared_encoder=True there is no value_encoder. Leave one out.")
    fitted = EncoderMaker(spec, keys, in_keys, hidden_sizes, width, recurrent)
    parts: dict[str, Any] = {}
    parts["encoder"], size = fitted.make(encoder, keys.features, "")

    heads = {"num_options": num_options, "shared_head": shared_heads, "keys": keys}
    gaussian = {
        "state_dependent_scale": state_dependent_scale,
        "initial_log_scale": initial_log_scale,
    }
    parts["policy"] = _own_part(policy, size, num_options) or spaces.fitting_policy(
        action_spec, min_prob, gaussian, in_features=size, **heads
    )
    value_size = size
    if value_encoder is not None:
        parts["value_encoder"], value_size = fitted.make(
            value_encoder, keys.value_features, "value_"
        )
    parts["critic"] = _own_part(critic, value_size, num_options) or OptionValueCritic(
        value_size, num_options, shared_head=shared_heads, keys=keys
    )
    if value_encoder is None and not shared_encoder:
        parts["value_encoder"], _ = fitted.make(encoder, keys.value_features, "value_")
    if num_options > 1:
        if not choices or any(choice.termination is None for choice in choices):
            if isinstance(termination, int | float):
                termination = ConstantTermination(termination, num_options, keys=keys)
            ending = _own_part(termination, size, num_options)
            parts["termination"] = ending or Termination(size, num_options, keys=keys)
        schedule = (eps_init, eps_end, annealing_num_steps)
        parts["selector"] = _make_selector(selector, size, num_options, schedule, keys)
        for part in (parts["selector"], parts.get("termination")) if detach_choice else ():
            if isinstance(part, SoftmaxSelector | Termination):
                part.detached = True
    if ignore:
        parts["blinkers"] = Blinkers(
            find_columns(ignore, fitted.entries, spaces.layout_behind(spec))
        )
    if choices:
        seen = spaces.visible_entries(spec, keys), spaces.layout_behind(spec)
        parts["given"] = GivenOptions(choices, firsts, *seen, action_spec, value_size, keys)
        if len(set(firsts)) < num_options:
            parts["policy"].heads = torch.tensor(firsts)
    parts["normalizer"] = spaces.fitting_normalizer(
        spec, fitted.entries, normalize_observations, fitted.takes_bytes, keys
    )
    # Masks are read wherever they appear; as declared inputs they also survive a ``select``.
    built_in = parts.get("selector") if isinstance(selector, str) else None
    for part, mask in [(parts["policy"], keys.action_mask), (built_in, keys.option_mask)]:
        if part is not None and mask in spec.keys(True):
            part.in_keys = [*part.in_keys, mask]

    parts["keys"] = keys
    agent = OptionAgent(**parts) if members is None else GroupAgent(*members, **parts)
    agent.repeatable = fitted.repeatable
    read = spaces.entries_under(spec, [*fitted.entries, *agent.state_keys, RAW_RETURN])
    agent.recipe = write_recipe(read, action_spec, arguments) | {"members": members}
    for module in agent.modules():
        if isinstance(module, Encoder) and autocast_dtype is not None:
            module.autocast_dtype = autocast_dtype
    return agent.to(action_spec.device)


def _one_actor(
    observation_spec: Composite,
    action_spec: TensorSpec,
    keys: Keys,
    in_keys: Sequence[NestedKey] | None,
    group: str | None,
) -> tuple[Composite, TensorSpec, Keys, Sequence[NestedKey] | None, tuple[str, int] | None]:
    """The specs and keys of one env, or of one member of its group; and that group and its size."""
    if not isinstance(observation_spec, Composite):
        raise UsageError("Pass the whole env.observation_spec, not one of its entries.")
    one_env = (0,) * observation_spec.ndim
    spec = (observation_spec[one_env] if one_env else observation_spec).clone().to("cpu")
    action_spec = action_spec[one_env] if one_env else action_spec
    group = find_group(spec, action_spec, [keys.observation, keys.action, *(in_keys or ())], group)
    if isinstance(action_spec, Composite):
        own = [key for key in action_spec.keys(True, True) if group in (None, key_path(key)[0])]
        if len(own) == 1:
            keys, action_spec = replace(keys, action=own[0]), action_spec[own[0]]
    if group is None:
        return spec, action_spec, keys, in_keys, None
    in_keys = in_keys and [within(group, key) for key in in_keys]
    member, size = spec[group][0], spec[group].shape[0]
    member.pop("mask", None)  # which says who is present
    return member, action_spec[0], keys_within(group, keys), in_keys, (group, size)


def _own_part(part: Any, size: int, num_options: int) -> Any:
    """A user's module, given as itself or as what builds it from these two counts."""
    if part is None or isinstance(part, TensorDictModuleBase):
        return part
    built = None if isinstance(part, nn.Module) or not callable(part) else part(size, num_options)
    if not isinstance(built, TensorDictModuleBase):
        raise UsageError(
            "A part of an agent must be a TensorDictModule, or build one from the numbers of "
            f"features and options. {part!r} is neither."
        )
    return built


def _make_selector(
    selector: Any, size: int, num_options: int, schedule: tuple, keys: Keys
) -> TensorDictModuleBase:
    if not isinstance(selector, str):
        return _own_part(selector, size, num_options)
    check_choice("selector", selector, ["epsilon_greedy", *LEARNED_SELECTORS, "uniform"])
    if selector in LEARNED_SELECTORS:
        return LEARNED_SELECTORS[selector](size, num_options, keys=keys)
    if selector == "uniform":
        return UniformSelector(num_options, keys=keys)
    return EpsilonGreedySelector(*schedule, keys=keys)
