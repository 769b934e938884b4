"""Rebuilds a checkpoint's agent without its simulator."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torchrl.data import Categorical, Composite, TensorSpec

from torchrl_options.envs.actions import bounded_spec
from torchrl_options.envs.layout import ObservationLayout
from torchrl_options.envs.vector import VectorEnv
from torchrl_options.errors import UsageError
from torchrl_options.modules.agent import OPTION_PARTS, OptionAgent
from torchrl_options.modules.factory import make_agent
from torchrl_options.modules.preprocessor import Preprocessor
from torchrl_options.training import plugins
from torchrl_options.training.checkpoints import read_checkpoint


def describe_agent(env: VectorEnv, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The recipe that :func:`read_agent` needs, as plain data."""
    return {
        "arguments": dict(arguments),
        "layout": asdict(env.layout),
        "action_bounds": torch.stack(env.stream.actions.tensor_bounds()),
        "action_mask": env.stream.action_mask is not None,
    }


def read_layout(states: Mapping[str, Any]) -> ObservationLayout:
    """How the agent of a checkpoint reads its task's observations."""
    return ObservationLayout.from_dict(states["recipe"]["layout"])


def agent_from_settings(
    observation_spec: Composite, action_spec: TensorSpec, arguments: Mapping[str, Any], **more: Any
) -> OptionAgent:
    """:func:`make_agent`, with any ``_target_`` among the ``arguments`` built."""
    arguments = dict(arguments)
    if isinstance(arguments["selector"], Mapping):
        arguments["selector"] = plugins.as_call(arguments["selector"])
    return make_agent(observation_spec, action_spec, **plugins.instantiate(arguments), **more)


def read_agent(states: Mapping[str, Any], trust: bool, env: VectorEnv | None = None) -> OptionAgent:
    """A checkpoint's agent as it was trained, which takes the entries of its layout, stacked.

    With an ``env``, it gives that env's actions, whose bounds may differ from those in training.
    """
    recipe = states["recipe"]
    arguments = dict(recipe["arguments"])
    plugins.check_trust(plugins.targets(arguments), trust)
    spec = read_layout(states).spec()
    low, high = recipe["action_bounds"] if env is None else env.stream.actions.tensor_bounds()
    if recipe["action_mask"]:
        choices = int((high.long() - low.long() + 1).sum())
        spec["action_mask"] = Categorical(2, (choices,), dtype=torch.bool)
    with torch.random.fork_rng(devices=[]):
        agent = agent_from_settings(spec, bounded_spec(low, high), arguments)
    try:
        agent.load_state_dict(_within_own_bounds(agent, states["agent"]))
    except RuntimeError as error:
        raise UsageError(
            "The stored weights do not fit the agent that this task and these settings give. Keep "
            f"the run's observations and number of actions. ({str(error).splitlines()[-1].strip()})"
        ) from error
    return agent


def _within_own_bounds(agent: OptionAgent, weights: Mapping[str, Any]) -> dict[str, Any]:
    """The ``weights``, but with the agent's own action bounds and units where those differ."""
    own, stored = agent.state_dict().get("policy.bounds"), weights.get("policy.bounds")
    if own is None or stored is None or own.shape != stored.shape or own.allclose(stored.to(own)):
        return dict(weights)
    return {**weights, "policy.bounds": own, "policy.units": agent.policy.units}


def take_options(run_dir: str, states: Mapping[str, Any], agent: OptionAgent) -> None:
    """Give ``agent`` the options of a run's checkpoint, and the statistics that they rely on."""
    parts = agent.option_parts()
    if states["recipe"]["arguments"]["num_options"] == 1:
        raise UsageError(f"{run_dir} trained a flat agent, so it has no options to choose among.")
    stored = _within_own_bounds(agent, states["agent"]).items()
    try:
        parts.load_state_dict({k: v for k, v in stored if k.split(".")[0] in OPTION_PARTS})
    except RuntimeError as error:
        raise UsageError(
            f"The options of {run_dir} do not fit this run. Keep its observations, actions, "
            "encoder, number of options and agent.shared_heads."
        ) from error


def load_agent(
    run_dir: str | Path, device: torch.device | str = "cpu", *, trust: bool = False
) -> OptionAgent:
    """The agent of a run's newest checkpoint.

    Args:
        run_dir: the run's folder.
        device: where to put the agent.
        trust: import the classes that the run names by ``_target_``, which runs their code.

    Returns:
        An agent that takes its task's own observations, and joins, stacks and normalises them
        itself. It gives its actions in the task's own units.
    """
    states = read_checkpoint(Path(run_dir))
    trained = read_agent(states, trust)
    parts: dict[str, Any] = dict(trained.named_children())
    del parts["execution"]
    agent = OptionAgent(preprocessor=Preprocessor(read_layout(states)), **parts)
    agent.repeatable = trained.repeatable
    return agent.to(device)
