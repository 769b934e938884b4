"""Builds a run's parts from its config."""

from dataclasses import asdict, replace

import numpy as np
import torch

from torchrl_options.envs.factory import make_env
from torchrl_options.envs.vector import VectorEnv
from torchrl_options.errors import UsageError
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.objectives.auxiliary import (
    AdvantagePrediction,
    OrderInvariance,
    ValuePrediction,
)
from torchrl_options.objectives.choice import OccupancyBalance, TargetDuration
from torchrl_options.objectives.option_critic import OptionCriticLoss
from torchrl_options.objectives.terms import Term
from torchrl_options.training.config import Config
from torchrl_options.training.optimizers import FlatOptimizer
from torchrl_options.training.phases import Learner, Phase

# Convolutions on a CPU are fastest when their activations stay in the cache.
CPU_CHUNK_PIXELS = 64 * 64 * 64
SMALLEST_CPU_CHUNK = 80  # one 16 x 5 rollout, which then needs a single pass
GPU_CHUNK = 2048
STEPS_THAT_REPAY_COMPILING = 30_000


def choose_device(name: str) -> torch.device:
    """The device called ``name``; ``auto`` is CUDA when present."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (AssertionError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise UsageError(f"Cannot use device={name}: {reason}. Try device=auto.") from error


def build_env(config: Config, frames: int = 0, *, evaluation: bool = False) -> VectorEnv:
    """The run's env. Evaluation, and each start at ``frames`` above zero, get their own seeds."""
    seed = np.random.SeedSequence([config.seed, frames, evaluation]).generate_state(1)[0]
    settings = asdict(config.task)
    options = settings.pop("options")
    return make_env(
        config.env,
        min(config.num_envs, config.eval_episodes) if evaluation else config.num_envs,
        int(seed),
        backend=config.backend,
        device=choose_device(config.device),
        gamma=config.loss.gamma,
        frozen_statistics=config.options_from is not None,
        evaluation=evaluation,
        num_threads=config.threads or 0,
        **settings,
        **options,
    )


def set_threads(config: Config, env: VectorEnv) -> None:
    """Only convolutions on a CPU gain from torch's threads, which compete with the simulator's."""
    threaded = env.has_images and env.device.type == "cpu"
    torch.set_num_threads((config.threads or torch.get_num_threads()) if threaded else 1)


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
    if weights.balance_coeff is not None and agent.num_options > 1:
        extra.append(OccupancyBalance(agent.num_options, weights.balance_coeff, clip))
    if weights.duration_coeff is not None and agent.num_options > 1:
        extra.append(TargetDuration(weights.target_duration, weights.duration_coeff, clip))
    return OptionCriticLoss(agent, **asdict(config.loss), extra_terms=extra)


def build_learner(config: Config, env: VectorEnv, agent: OptionAgent) -> Learner:
    """One joint phase, or a policy phase and then a value phase."""
    loss, update = build_loss(config, agent), config.update
    groups = loss.parameter_groups()
    if update.value_epochs is None:
        groups["policy"] = groups.get("policy", []) + groups.pop("value")
    settings = {
        "policy": config.optimizer,
        "value": config.value_optimizer,
        "discriminator": config.discriminator_optimizer,
    }
    ending = [] if agent.termination is None else list(agent.termination.parameters())
    if update.termination_lr is not None and any(p.requires_grad for p in ending):
        groups["policy"] = [p for p in groups["policy"] if not any(p is q for q in ending)]
        groups["termination"] = ending
        settings["termination"] = replace(config.optimizer, lr=update.termination_lr)
    optimizers = {name: FlatOptimizer(group, settings[name]) for name, group in groups.items()}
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
    return Learner(loss, phases, chunk_size, compile=should_compile(config, env))


def should_compile(config: Config, env: VectorEnv) -> bool:
    """Unless the config says, compile where overhead dominates and the run repays the wait."""
    if config.compile is not None:
        return config.compile
    long_run = config.total_frames / config.num_envs >= STEPS_THAT_REPAY_COMPILING
    return long_run and (
        env.device.type == "cuda" or (env.device.type == "cpu" and not env.has_images)
    )


def _chunk_size(config: Config, env: VectorEnv) -> int:
    if not env.has_images:
        return config.frames_per_batch
    if env.device.type != "cpu":
        return GPU_CHUNK
    _, height, width = sorted(env.stream.shape)
    return max(CPU_CHUNK_PIXELS // (height * width), SMALLEST_CPU_CHUNK) // 2 * 2
