"""Builds an agent that fits an environment's specs."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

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
from torchrl_options.modules.base import carried_spec
from torchrl_options.modules.critics import OptionValueCritic
from torchrl_options.modules.encoders import Encoder
from torchrl_options.modules.selectors import EpsilonGreedySelector, SoftmaxSelector
from torchrl_options.modules.termination import Termination

RECURRENCES = {"gru": GRUModule, "lstm": LSTMModule}


def make_agent(
    observation_spec: Composite,
    action_spec: TensorSpec,
    num_options: int = 1,
    *,
    in_keys: Sequence[NestedKey] | None = None,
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
    min_prob: float = 1e-4,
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
        encoder: ``mlp``, ``nature``, ``impala`` or ``impoola``; by default images get ``nature``
            and all else ``mlp``. Or your own: an ``nn.Module`` from a batch of observations to
            vectors, or a TensorDictModule whose last output is that vector.
        recurrent: ``gru`` or ``lstm`` adds such a layer after the encoder.
        shared_encoder: let the critic read the policy's features. Otherwise it has its own
            encoder, which for one of yours is a copy.
        shared_heads: make each option's policy and value an offset from a common one.
        hidden_sizes: the layers of ``mlp``.
        width: scales the channels of the image encoders.
        selector: ``epsilon_greedy``, with the next three arguments, or ``softmax``. Or your own
            module, or its class, which is called with the feature and option counts.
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
    if not isinstance(observation_spec, Composite):
        raise UsageError("Pass the whole env.observation_spec, not one of its entries.")
    keys = keys or Keys()
    if shared_encoder:
        keys = replace(keys, value_features=keys.features)
    one_env = (0,) * observation_spec.ndim
    spec = (observation_spec[one_env] if one_env else observation_spec).clone().to("cpu")
    action_spec = action_spec[one_env] if one_env else action_spec
    entries = {}
    if not isinstance(encoder, TensorDictModuleBase):
        entries = spaces.observed_entries(spec, keys, in_keys)

    def make_encoder(out_key: NestedKey, prefix: str) -> tuple[TensorDictModuleBase, int]:
        if isinstance(encoder, nn.Module):
            own = _adopt(deepcopy(encoder) if prefix else encoder, spec, entries)
            module, size = ModuleEncoder(own[0], out_key, state_prefix=prefix, keys=keys), own[1]
        else:
            module = spaces.fitting_encoder(entries, encoder, hidden_sizes, width, out_key)
            size = module.out_features
        if recurrent is not None:
            check_choice("recurrent layer", recurrent, RECURRENCES)
            layer = RECURRENCES[recurrent](size, size, in_key=out_key, out_key="memory")
            stack = TensorDictSequential(module, layer)
            module = ModuleEncoder(stack, out_key, state_prefix=prefix, keys=keys)
        return module, size

    parts: dict[str, Any] = {}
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
    for module in agent.modules():
        if isinstance(module, Encoder) and autocast_dtype is not None:
            module.autocast_dtype = autocast_dtype
    return agent.to(action_spec.device)


@torch.no_grad()
def _adopt(
    network: nn.Module, spec: Composite, entries: dict[NestedKey, TensorSpec]
) -> tuple[TensorDictModuleBase, int]:
    """A user's network as a TensorDictModule, and its width, which a trial run shows."""
    if not isinstance(network, TensorDictModuleBase) and len(entries) > 1:
        raise UsageError(
            f"A plain nn.Module reads one entry, not {list(entries)}. Choose it with in_keys, or "
            "wrap the network in a TensorDictModule."
        )
    device = next(network.parameters(), torch.empty(0)).device
    sample = spec.zero((2,)).update(carried_spec(network).zero((2,)))
    sample = sample.set("is_init", torch.ones(2, 1, dtype=torch.bool)).to(device)
    modes = {module: module.training for module in network.modules()}
    network.eval()  # so that the trial leaves no trace in running statistics
    if isinstance(network, TensorDictModuleBase):
        if missing := [key for key in network.in_keys if key not in sample.keys(True)]:
            names = list(spec.keys(True, True))
            raise UsageError(f"The encoder reads {missing}, but the observation spec has {names}.")
        features = ModuleEncoder(network)(sample)["features"]
    else:
        ((key, entry),) = entries.items()
        features = network(sample[key])
        network = Encoder(network, entry.shape, features.shape[-1], in_key=key)
    for module, mode in modes.items():
        module.training = mode
    if features.ndim != 2:
        raise UsageError(
            f"The encoder must give one vector per observation, not {list(features.shape[1:])}. "
            "End it with nn.Flatten()."
        )
    return network, features.shape[-1]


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
