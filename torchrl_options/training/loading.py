"""Rebuilds a checkpoint's agent without its simulator."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torchrl.data import Bounded, Categorical, Composite, MultiCategorical, TensorSpec, Unbounded

from torchrl_options.envs.normalization import CLIP, RunningMoments
from torchrl_options.envs.vector import VectorEnv
from torchrl_options.errors import UsageError
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.factory import make_agent
from torchrl_options.modules.preprocessor import Preprocessor
from torchrl_options.training import plugins
from torchrl_options.training.checkpoints import read_checkpoint


def describe_agent(env: VectorEnv, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The recipe that :func:`read_agent` needs, as plain data."""
    spec, preprocessing = env.action_spec[0], env.stream.preprocessing
    if isinstance(spec, MultiCategorical):
        action = ["indices", spec.nvec.tolist()]
    else:
        action = (
            ["index", int(spec.n)] if isinstance(spec, Categorical) else ["vector", *spec.shape]
        )
    return {
        "arguments": dict(arguments),
        "observation_shape": list(env.stream.shape),
        "pixels": env.observation_spec["observation"].dtype == torch.uint8,
        "frame_stack": preprocessing.frame_stack,
        "normalize_observations": bool(preprocessing.normalize_observations),
        "action": action,
        "action_mask": env.stream.simulator.action_mask is not None,
    }


def agent_from_settings(
    observation_spec: Composite, action_spec: TensorSpec, arguments: Mapping[str, Any], **more: Any
) -> OptionAgent:
    """:func:`make_agent`, with any ``_target_`` among the ``arguments`` built."""
    arguments = dict(arguments)
    if isinstance(arguments["selector"], Mapping):
        arguments["selector"] = {"_partial_": True, **arguments["selector"]}
    return make_agent(observation_spec, action_spec, **plugins.instantiate(arguments), **more)


def read_agent(states: Mapping[str, Any], trust: bool) -> OptionAgent:
    """A checkpoint's agent as it was trained, which expects preprocessed observations."""
    recipe = states["recipe"]
    arguments = dict(recipe["arguments"])
    plugins.check_trust(plugins.targets(arguments), trust)
    kind, size = recipe["action"]
    spec = Composite(observation=_observation_spec(recipe))
    if kind == "vector":
        action_spec = Bounded(-1, 1, (size,))  # the true bounds are loaded with the weights
    elif kind == "indices":
        action_spec, size = MultiCategorical(size, remove_singleton=False), sum(size)
    else:
        action_spec = Categorical(size)
    if recipe["action_mask"]:
        spec["action_mask"] = Categorical(2, (size,), dtype=torch.bool)
    with torch.random.fork_rng(devices=[]):
        agent = agent_from_settings(spec, action_spec, arguments)
    agent.load_state_dict(states["agent"])
    return agent


def take_options(run_dir: Path, agent: OptionAgent, env: VectorEnv) -> None:
    """Give ``agent`` the options of a run, and ``env`` the statistics that they were trained on."""
    states, parts = read_checkpoint(run_dir), agent.option_parts()
    if states["recipe"]["arguments"]["num_options"] == 1:
        raise UsageError(f"{run_dir} trained a flat agent, so it has no options to choose among.")
    weights = {key: value for key, value in states["agent"].items() if key.split(".")[0] in parts}
    try:
        parts.load_state_dict(weights)
    except RuntimeError as error:
        raise UsageError(
            f"The options of {run_dir} do not fit this run. Keep its observations, actions, "
            "encoder, number of options and agent.shared_heads."
        ) from error
    env.load_state_dict(states["env"])


def load_agent(
    run_dir: str | Path, device: torch.device | str = "cpu", *, trust: bool = False
) -> OptionAgent:
    """The agent of a run's newest checkpoint, which normalises and stacks raw observations itself.

    Args:
        trust: import the classes that the run names by ``_target_``, which runs their code.
    """
    states = read_checkpoint(Path(run_dir))
    recipe = states["recipe"]
    stack, normalizer = recipe["frame_stack"], None
    if stack == 1 and not recipe["normalize_observations"]:
        return read_agent(states, trust).to(device)
    if recipe["normalize_observations"]:
        moments = RunningMoments()
        moments.load_state_dict(states["env"]["_extra_state"]["observations"])
        mean, scale = (torch.from_numpy(value).float() for value in (moments.mean, moments.scale))
        normalizer = (mean, scale, CLIP)
    parts: dict[str, Any] = dict(read_agent(states, trust).named_children())
    parts["preprocessor"] = Preprocessor(_observation_spec(recipe), stack, normalizer)
    del parts["execution"]
    return OptionAgent(**parts).to(device)


def _observation_spec(recipe: Mapping[str, Any]) -> TensorSpec:
    dtype = torch.uint8 if recipe["pixels"] else torch.float32
    return Unbounded(recipe["observation_shape"], dtype=dtype)
