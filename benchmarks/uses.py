"""What people do beside plain training. Each is a contender of benchmarks.speed."""

import subprocess
import sys
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

import torchrl_options as tro
from benchmarks.meter import Tick


def own_encoder(inputs: int) -> nn.Module:
    """A user's network, of the built-in one's size."""
    return nn.Sequential(nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh())


def lean_back(steps: TensorDictBase) -> Tensor:
    """A scripted policy for HalfCheetah."""
    return -steps["observation"][:, 2:8].tanh()


def whole_command(tick: Tick, words: str, frames: int) -> None:
    """``python <words>``, which trains on ``frames``, from the interpreter's start to its exit."""
    for runs in count(1):
        with TemporaryDirectory() as folder:
            arguments = words.format(frames=frames, folder=folder).split()
            subprocess.run([sys.executable, *arguments], check=True)
        tick(runs * frames)


def option_env(tick: Tick, env: str, num_envs: int) -> None:
    """Random choices among four learned options of 2 or 8 steps, in steps of the task."""
    torch.set_num_threads(1)
    envs, options = tro.make_env(env, num_envs), [tro.Option(termination=[2, 8])] * 4
    agent = tro.make_agent(envs.observation_spec, envs.action_spec, options=options)
    macro, frames = tro.OptionEnv(envs, agent), 0
    while True:
        frames += int(macro.rollout(8, break_when_any_done=False)["steps_to_next_obs"].sum())
        tick(frames)


def evaluation(tick: Tick, env: str, episodes: int) -> None:
    """``evaluate`` on a task's name, in steps of its episodes."""
    agent, frames = _agent(env), 0
    while True:
        frames += round(episodes * tro.evaluate(agent, env, episodes)["eval_length"])
        tick(frames)


def report(tick: Tick, env: str, num_options: int) -> None:
    """``write_report``; a report counts as one frame."""
    agent = _agent(env, num_options)
    with TemporaryDirectory() as folder:
        for reports in count(1):
            tro.write_report(agent, env, Path(folder, "report.html"))
            tick(reports)


def _agent(name: str, num_options: int = 4) -> tro.OptionAgent:
    env = tro.make_env(name)
    return tro.make_agent(env.observation_spec, env.action_spec, num_options)
