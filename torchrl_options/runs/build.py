"""Builds a run's agent, loss and learner from its config."""

import random
import warnings
from collections.abc import Mapping
from dataclasses import asdict
from inspect import signature
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import nn
from torchrl.envs import EnvBase

from torchrl_options import plugins
from torchrl_options.cores import usable_cores
from torchrl_options.envs.simulator import SUCCESS_NAMES
from torchrl_options.envs.specs import image_pixels
from torchrl_options.errors import UsageError
from torchrl_options.keys import RAW_RETURN, Keys, key_path
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.factory import make_agent
from torchrl_options.modules.group import find_group
from torchrl_options.modules.image_encoders import ImageEncoder
from torchrl_options.modules.recipe import read_recipe
from torchrl_options.modules.spaces import measurements
from torchrl_options.modules.threaded import Threaded, keep_freed_memory
from torchrl_options.objectives.loss import AgentLoss
from torchrl_options.objectives.terms import Term
from torchrl_options.runs import environments
from torchrl_options.runs.config import Config
from torchrl_options.runs.loading import agent_parts
from torchrl_options.runs.stored_options import with_named_parts, with_stored_agents
from torchrl_options.training.learner import Learner
from torchrl_options.training.traceable import why_untraceable

# Convolutions on a CPU are fastest when their activations stay in the cache.
CPU_CHUNK_PIXELS = 64 * 64 * 64
SMALLEST_CPU_CHUNK = 80  # one 16 x 5 rollout, which then needs a single pass
GPU_CHUNK = 2048
GRID_PIXELS = 10 * 10  # up to here, a picture costs about as little as a vector
STEPS_THAT_REPAY_COMPILING = 6_000


def seed_everything(seed: int) -> None:
    """Seed the global generators, which a user's own modules and terms may draw from."""
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    torch.manual_seed(seed)


def set_threads(config: Config, agent: OptionAgent) -> list[Threaded]:
    """Only convolutions on a CPU gain from threads. Return those of the built-in encoders."""
    threaded = _pixels(agent) > GRID_PIXELS and agent.unit.is_cpu
    threads = environments.threads_of(config) or min(torch.get_num_threads(), usable_cores())
    threads = threads if threaded else 1
    built_in = [part for part in agent.modules() if isinstance(part, ImageEncoder)]
    encoders = built_in if threaded and not config.compile else []
    for encoder in encoders:
        encoder.threaded = Threaded(threads)
    if threaded:
        keep_freed_memory()
    torch.set_num_threads(1 if encoders else threads)
    return [encoder.threaded for encoder in encoders if encoder.threaded]


def build_agent(
    config: Config, env: EnvBase, recipe: Mapping[str, Any] | None = None
) -> OptionAgent:
    """A new agent, whose options are frozen if they are to come from another run.

    With the ``recipe`` of a run that it goes on from, it does not need that run's given agents.
    """
    device, arguments = environments.choose_device(config.device), config.live("agent")
    arguments |= _reading(config, env)
    if recipe and arguments.get("options") and (stored := recipe["arguments"].get("options")):
        arguments["options"] = with_stored_agents(arguments["options"], stored, config.trust)
    agent = make_agent(
        env.observation_spec,
        env.full_action_spec,
        **agent_parts(arguments, config.trust),
        autocast_dtype=_autocast_dtype(config.precision, arguments["encoder"], device),
    ).to(device)
    assert agent.recipe is not None
    named: dict[str, Any] = {
        name: value for name, value in config.agent.items() if isinstance(value, dict)
    }
    if (options := agent.recipe["arguments"]["options"]) is not None:
        named["options"] = with_named_parts(options, config.agent["options"])
    agent.recipe["arguments"] |= named | {"autocast_dtype": None}
    if (layout := environments.layout_of(env)) is not None:
        agent.recipe["layout"] = asdict(layout)
    return agent if config.options_from is None else agent.freeze_options()


def build_loss(config: Config, agent: OptionAgent) -> AgentLoss:
    """The algorithm's own class, with the terms that the run replaces or adds."""
    kind = config.live("algorithm")
    kind = plugins.find(kind) if isinstance(kind, str) else kind
    arguments = plugins.instantiate(config.live("loss"))
    try:
        signature(kind.__init__).bind(None, agent, **arguments)
    except TypeError as error:
        raise UsageError(f"Cannot build {kind.__name__} from the loss settings: {error}") from error
    loss = kind(agent, **arguments)
    for name, node in config.live("terms").items():
        loss.replace_term(name, None if node is None else _term(f"terms.{name}", node, agent))
    for name, node in config.live("extra_terms").items():
        if node is not None:
            loss.add_term(_term(f"extra_terms.{name}", node, agent), name)
    return loss


def build_learner(
    config: Config, loss: AgentLoss, example: TensorDictBase, strict: bool = True
) -> Learner:
    """The learner of ``loss``, for rollouts of which ``example`` has the rows and a few steps."""
    agent, length = loss.agent, config.rollout_length
    rows = agent.per_member(example[:, 0]).numel()
    chunk_size = config.update.get("chunk_size") or _chunk_size(agent, rows * length)
    if agent.recurrent:
        chunk_size = max(chunk_size // length, 1) * length
    optimizers = config.optimizers | {"optimizer": config.optimizer}
    compile = should_compile(config, loss)
    learner = Learner(
        loss, example, config.update, optimizers, chunk_size, compile=compile, strict=strict
    )
    rollouts = -(-config.total_frames // config.frames_per_batch)
    for index, phase in enumerate(stage.phase for stage in learner.stages):
        if phase.keep > rollouts:
            warnings.warn(
                f"The {phase.name} phase starts after {phase.keep} rollouts, and this run has only "
                f"{rollouts}. Raise total_frames, or lower update.{phase.name}_keep.",
                stacklevel=2,
            )
        units = phase.keep * rows * (1 if agent.recurrent else length)
        if units % (phase.minibatches or 1):
            whole = "envs, since a recurrent agent's minibatches hold whole envs"
            setting = f"update.{phase.name}_minibatches" if index else "update.minibatches"
            raise UsageError(
                f"The {phase.minibatches} minibatches of the {phase.name} phase must divide its "
                f"{units} {whole if agent.recurrent else 'steps'}. Change {setting}."
            )
    return learner


def should_compile(config: Config, loss: AgentLoss) -> bool:
    """Unless the config says, compile where overhead dominates and the run repays the wait."""
    if config.compile is not None:
        return config.compile
    agent = loss.agent
    long_run = config.total_frames / config.num_envs >= STEPS_THAT_REPAY_COMPILING
    small_on_cpu = agent.unit.is_cpu and _pixels(agent) <= GRID_PIXELS
    return long_run and (small_on_cpu or agent.unit.is_cuda) and not why_untraceable(loss)


def has_bfloat16(device: torch.device) -> bool:
    """Whether ``device`` has the instructions that are known to make bfloat16 fast."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu.get_capabilities().get("avx512_bf16", False)


def _autocast_dtype(precision: str, encoder: Any, device: torch.device) -> torch.dtype | None:
    if precision == "auto":
        # The one encoder for which a learning curve has shown bfloat16 to do no harm.
        return torch.bfloat16 if encoder == "impala" and has_bfloat16(device) else None
    if precision == "float32":
        return None
    if not has_bfloat16(device):
        warnings.warn(
            "Without a recent GPU or a CPU with AVX512-BF16, bfloat16 can take ten times as long. "
            "Set precision=float32.",
            stacklevel=2,
        )
    return torch.bfloat16


def _reading(config: Config, env: EnvBase) -> dict[str, Any]:
    """The arguments of ``make_agent`` that follow from what the env shows."""
    one_env = (0,) * len(env.batch_size)
    spec, actions = (
        s[one_env] if one_env else s for s in (env.observation_spec, env.full_action_spec)
    )
    if (group := find_group(spec, actions, [], config.agent["group"])) is not None:
        spec = spec[group][0]
    arguments: dict[str, Any] = {}
    if environments.layout_of(env) is None:
        others = ("mask", "info", *SUCCESS_NAMES)
        everything = [key for key in measurements(spec, Keys()) if key_path(key)[0] not in others]
        chosen = [tuple(name.split(".")) for name in config.task.entries or ()]
        arguments["in_keys"] = chosen or everything
        # An env of make_env's says for itself.
        usual = None if RAW_RETURN in spec.keys() else True  # noqa: SIM118
        wanted = config.task.normalize_observations
        arguments["normalize_observations"] = usual if wanted is None else wanted
    if config.agent["shared_encoder"] is None:
        alone = config.agent["value_encoder"] is None
        arguments["shared_encoder"] = alone and image_pixels(spec) > 0
    return arguments


def _term(setting: str, node: Any, agent: OptionAgent) -> Term:
    """From a term itself, or from its class, which also gets the agent if it asks for that."""
    offered = {"agent": agent, "num_options": agent.num_options}
    term = plugins.instantiate({"_target_": node} if isinstance(node, str) else node, **offered)
    if callable(term) and not isinstance(term, nn.Module):
        term = term(**{k: v for k, v in offered.items() if k in signature(term).parameters})
    if not isinstance(term, Term):
        raise UsageError(f"{setting} needs a _target_ that is a subclass of Term.")
    return term


def _pixels(agent: OptionAgent) -> int:
    return 0 if agent.recipe is None else image_pixels(read_recipe(agent.recipe)[0])


def _chunk_size(agent: OptionAgent, steps: int) -> int:
    if not (pixels := _pixels(agent)):
        return steps + steps % 2
    if not agent.unit.is_cpu:
        return GPU_CHUNK
    return max(CPU_CHUNK_PIXELS // pixels, SMALLEST_CPU_CHUNK) // 2 * 2
