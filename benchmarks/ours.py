"""This library's contenders, and the floors that it is compared with."""

from contextlib import ExitStack
from itertools import count, repeat
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import nn
from torchrl.collectors import Collector
from torchrl.envs.utils import make_composite_from_td

import torchrl_options as tro
from benchmarks.meter import Tick
from torchrl_options.cli.sweeps import compose_config
from torchrl_options.runs.build import build_learner, build_loss, set_threads
from torchrl_options.runs.environments import open_env
from torchrl_options.runs.loop import Run


def command(tick: Tick, overrides: str) -> None:
    """The loop of ``torchrl-options train``, logging included."""
    with TemporaryDirectory() as folder, ExitStack() as cleanup:
        run = Run(compose_config(*overrides.split()), Path(folder), False, cleanup, tro.Ranks())
        for frames in run.updates():
            tick(frames)


def update_alone(tick: Tick, overrides: str, image_size: int) -> None:
    """The update on one fixed rollout, whose images are enlarged to ``image_size``."""
    config = compose_config(*overrides.split())
    env = open_env(config)
    small = tro.make_agent(env.observation_spec, env.action_spec, encoder="impala")
    rollout = tro.LeanCollector(env, small, config.frames_per_batch).rollout()
    zoom = image_size // env.layout.entries[0].shape[0]
    for key in ("observation", ("next", "observation")):
        rollout[key] = rollout[key].repeat_interleave(zoom, 2).repeat_interleave(zoom, 3)
    spec = make_composite_from_td(rollout[:, 0].select("observation"), unsqueeze_null_shapes=False)
    dtype = torch.bfloat16 if config.precision == "bfloat16" else None
    agent = tro.make_agent(spec, env.action_spec, encoder="impala", autocast_dtype=dtype)
    set_threads(config, agent)
    learner = build_learner(config, build_loss(config, agent), rollout[:, :2])
    for updates in count(1):
        learner.update(rollout, 0.0)
        learner.pop_metrics()  # waits for the device
        tick(updates * rollout.numel())


def on_stock_collector(
    tick: Tick, env: str, loss_alone: bool = False, accelerate: bool = False, lean: bool = False
) -> None:
    """OC+HD in a user's own loop."""
    torch.set_num_threads(1)
    envs = tro.make_env(env, 16, frame_stack=4)
    agent = tro.make_agent(envs.observation_spec, envs.action_spec, num_options=4)
    loss = tro.OptionCriticLoss(agent, hellinger_coeff=0.01, deliberation_cost=0.01)
    if accelerate:
        tro.accelerate(loss)
    if lean:
        collector = tro.LeanCollector(envs, agent, 80)
    else:
        collector = Collector(
            envs, agent, frames_per_batch=80, auto_register_policy_transforms=True
        )
    train(tick, collector, loss, loss, loss_alone)


def idaac_loss_alone(tick: Tick, env: str) -> None:
    """``IDAACLoss`` with its targets, forward and backward, on a 16 x 128 batch."""
    torch.set_num_threads(1)
    envs = tro.make_env(env, 16, frame_stack=4)
    agent = tro.make_agent(envs.observation_spec, envs.action_spec)
    loss = tro.IDAACLoss(agent)
    train(tick, tro.LeanCollector(envs, agent, 2048), loss, loss, loss_alone=True)


def train(tick: Tick, collector, module: nn.Module, evaluate, loss_alone: bool) -> None:
    """A plain A2C loop or, with ``loss_alone``, forward and backward passes on one batch."""
    optimizer = torch.optim.RMSprop(module.parameters(), lr=7e-4, eps=1e-5)
    batches = repeat(next(iter(collector))) if loss_alone else collector
    for updates, batch in enumerate(batches, 1):
        terms = evaluate(batch)
        optimizer.zero_grad()
        sum(value for key, value in terms.items() if key.startswith("loss_")).backward()
        if not loss_alone:
            nn.utils.clip_grad_norm_(module.parameters(), 0.5)
            optimizer.step()
        tick(updates * batch.numel())


def simulator(tick: Tick, env: str, num_envs: int = 16) -> None:
    """The simulator with random actions and nothing else."""
    envs = tro.make_env(env, num_envs)
    actions = envs.action_spec.rand((100,)).numpy()
    pool = envs.stream.simulator
    pool.reset()
    for steps in count(1):
        step = pool.step(np.ascontiguousarray(actions[steps % 100]))
        if (ended := step.terminated | step.truncated).any():
            pool.reset(np.flatnonzero(ended))
        tick(steps * num_envs)


def plain_impala(tick: Tick, passes: int) -> None:
    """An ordinary float32 IMPALA network at batch 256; a frame takes ``passes`` of it."""
    network = tro.ImpalaEncoder((3, 64, 64)).network[1:]  # without the channels-last conversion
    images = torch.rand(256, 3, 64, 64)
    for batches in count(1):
        network(images).sum().backward()
        tick(batches * 256 / passes)
