"""Builds a run's parts from its config."""

import random
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from torchrl_options.envs.factory import make_env
from torchrl_options.envs.layout import ObservationLayout
from torchrl_options.envs.tasks import Request, Task, find_task
from torchrl_options.envs.vector import VectorEnv
from torchrl_options.errors import UsageError
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.objectives.auxiliary import (
    AdvantagePrediction,
    OrderInvariance,
    ValuePrediction,
)
from torchrl_options.objectives.balanced import balancing_terms
from torchrl_options.objectives.option_critic import OptionCriticLoss
from torchrl_options.objectives.terms import Term
from torchrl_options.ranks import Ranks
from torchrl_options.training import loading, plugins
from torchrl_options.training.config import Config
from torchrl_options.training.distributed import cores_per_rank
from torchrl_options.training.optimizers import FlatOptimizer
from torchrl_options.training.phases import Learner, Phase

# Convolutions on a CPU are fastest when their activations stay in the cache.
CPU_CHUNK_PIXELS = 64 * 64 * 64
SMALLEST_CPU_CHUNK = 80  # one 16 x 5 rollout, which then needs a single pass
GPU_CHUNK = 2048
GRID_PIXELS = 10 * 10  # up to here, a picture costs about as little as a vector
STEPS_THAT_REPAY_COMPILING = 30_000


def choose_device(name: str) -> torch.device:
    """The device called ``name``; ``auto`` is CUDA when present."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.empty(0, device=name)
        return torch.device(name)
    except (AssertionError, RuntimeError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise UsageError(f"Cannot use device={name}: {reason}. Try device=auto.") from error


def derived_seed(*sources: int) -> int:
    """A seed that is unrelated to that of any other ``sources``."""
    return int(np.random.SeedSequence(sources).generate_state(1)[0])


def build_env(
    config: Config,
    frames: int = 0,
    *,
    evaluation: bool = False,
    ranks: Ranks | None = None,
    layout: ObservationLayout | None = None,
) -> VectorEnv:
    """This rank's envs. Evaluation, each rank and each start at ``frames`` get their own seeds.

    An agent that has been trained already needs the ``layout`` that it was trained on.
    """
    ranks, task = ranks or Ranks(), config.task
    count = min(config.num_envs, config.eval_episodes) if evaluation else config.num_envs
    return make_env(
        config.env,
        count // ranks.size,
        derived_seed(config.seed, frames, evaluation, ranks.rank),
        backend=config.backend,
        device=choose_device(config.device),
        frame_stack=task.frame_stack,
        normalize_observations=task.normalize_observations,
        rewards=task.rewards,
        gamma=config.loss.gamma,
        evaluation=evaluation,
        num_threads=_threads(config) or 0,
        entries=task.entries,
        wrappers=[plugins.instantiate(plugins.as_call(each)) for each in task.wrappers],
        observation_layout=layout,
        task_options=task.options,
    )


def task_of(config: Config) -> Task:
    """The task's family and backends, which depend on its options and on its having wrappers."""
    return find_task(config.env, Request(config.task.options, config.task.wrappers))


def seed_everything(seed: int) -> None:
    """Seed the global generators, which a user's own modules and terms may draw from."""
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    torch.manual_seed(seed)


def set_threads(config: Config, env: VectorEnv) -> None:
    """Only convolutions on a CPU gain from torch's threads, which compete with the simulator's."""
    threaded = env.image_pixels > GRID_PIXELS and env.device.type == "cpu"
    torch.set_num_threads((_threads(config) or torch.get_num_threads()) if threaded else 1)


def agent_arguments(config: Config, env: VectorEnv) -> dict[str, Any]:
    """The settings of ``make_agent``, with none left to the task."""
    shared = config.agent.shared_encoder
    return asdict(config.agent) | {
        "shared_encoder": env.image_pixels > 0 if shared is None else shared
    }


def build_agent(config: Config, env: VectorEnv) -> OptionAgent:
    """A new agent, whose options are frozen if they are to come from another run."""
    # The one case in which a learning curve has shown bfloat16 to do no harm.
    checked = config.agent.encoder == "impala" and env.device.type == "cuda"
    automatic = config.precision == "auto" and checked and torch.cuda.is_bf16_supported(False)
    agent = loading.agent_from_settings(
        env.observation_spec,
        env.action_spec,
        agent_arguments(config, env),
        autocast_dtype=torch.bfloat16 if automatic or config.precision == "bfloat16" else None,
    )
    return agent if config.options_from is None else agent.freeze_options()


def build_loss(config: Config, agent: OptionAgent) -> OptionCriticLoss:
    """The loss, with each auxiliary term that has a weight."""
    weights = config.auxiliary
    extra: list[Term] = []
    if weights.advantage_coeff is not None:
        extra.append(AdvantagePrediction(agent, weights.advantage_coeff))
    if weights.value_coeff is not None:
        extra.append(ValuePrediction(agent, weights.value_coeff))
    if weights.order_coeff is not None:
        extra.append(OrderInvariance(agent, weights.order_coeff, weights.discriminator_hidden_size))
    clip = config.loss.clip_epsilon
    extra += balancing_terms(
        agent, weights.balance_coeff, weights.duration_coeff, weights.target_duration, clip
    )
    for name, settings in config.extra_terms.items():
        extra.append(plugins.instantiate(settings, agent=agent))
        if not isinstance(extra[-1], Term):
            raise UsageError(f"extra_terms.{name} needs a _target_ that is a subclass of Term.")
    return OptionCriticLoss(agent, **asdict(config.loss), extra_terms=extra)


def build_learner(
    config: Config, env: VectorEnv, agent: OptionAgent, ranks: Ranks | None = None
) -> Learner:
    """One joint phase, or a policy phase and then a value phase."""
    loss, update = build_loss(config, agent), config.update
    loss.ranks = ranks or Ranks()
    if agent.recurrent and config.num_envs // loss.ranks.size % update.minibatches:
        raise UsageError(
            f"A recurrent agent's minibatches hold whole envs, so update.minibatches="
            f"{update.minibatches} must divide the {config.num_envs // loss.ranks.size} envs."
        )
    optimizers = _optimizers(config, loss)
    if update.value_epochs is None:
        phases = [Phase(loss, optimizers, update.epochs, update.minibatches)]
    else:
        value = {"value": optimizers.pop("value")}
        phases = [
            Phase(loss.policy_loss, optimizers, update.epochs, update.minibatches),
            Phase(
                loss.value_loss, value, update.value_epochs, update.minibatches, update.value_every
            ),
        ]
    chunk_size = update.chunk_size or _chunk_size(config, env)
    if agent.recurrent:
        chunk_size = max(chunk_size // config.rollout_length, 1) * config.rollout_length
    return Learner(loss, phases, chunk_size, compile=should_compile(config, env))


def should_compile(config: Config, env: VectorEnv) -> bool:
    """Unless the config says, compile where overhead dominates and the run repays the wait."""
    if config.compile is not None:
        return config.compile
    if config.agent.recurrent or any(plugins.targets([asdict(config.agent), config.extra_terms])):
        return False  # a trace cannot follow episode ends, or whatever a user's module does
    long_run = config.total_frames / config.num_envs >= STEPS_THAT_REPAY_COMPILING
    small_on_cpu = env.device.type == "cpu" and env.image_pixels <= GRID_PIXELS
    return long_run and (small_on_cpu or env.device.type == "cuda")


def _optimizers(config: Config, loss: OptionCriticLoss) -> dict[str, FlatOptimizer]:
    groups, update = loss.parameter_groups(), config.update
    settings = {"value": config.value_optimizer, "discriminator": config.discriminator_optimizer}
    if not update.uses_value_optimizer:
        groups["policy"] = groups.get("policy", []) + groups.pop("value")
    termination = loss.agent.termination
    ending = [] if termination is None else [p for p in termination.parameters() if p.requires_grad]
    if update.termination_lr is not None and ending:
        groups["policy"] = [p for p in groups["policy"] if not any(p is q for q in ending)]
        groups["termination"] = ending
        settings["termination"] = replace(config.optimizer, lr=update.termination_lr)
    return {
        name: FlatOptimizer(group, settings.get(name, config.optimizer))
        for name, group in groups.items()
    }


def _threads(config: Config) -> int | None:
    return config.threads or cores_per_rank()


def _chunk_size(config: Config, env: VectorEnv) -> int:
    if not env.image_pixels:
        return config.frames_per_batch
    if env.device.type != "cpu":
        return GPU_CHUNK
    return max(CPU_CHUNK_PIXELS // env.image_pixels, SMALLEST_CPU_CHUNK) // 2 * 2
