"""Stable-Baselines3 and its relatives, with the same envs, rollouts and network sizes."""

import os
import sys
from functools import partial
from importlib import import_module

import ale_py  # noqa: F401  (registers the games)
import torch
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecFrameStack,
    VecNormalize,
)

from benchmarks.meter import Tick


class _Ticker(BaseCallback):
    def __init__(self, tick: Tick) -> None:
        super().__init__()
        self.tick = tick

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps:
            self.tick(self.model.num_timesteps)

    def _on_step(self) -> bool:
        return True


def train(
    tick: Tick, algo: str, env: str, threads: int, processes: bool, frames: int = 10**9
) -> None:
    """``algo`` is SB3's ``a2c`` or ``ppo``, SBX's ``sbx``, or sb3-contrib's ``recurrent``."""
    torch.set_num_threads(threads)
    vector = partial(SubprocVecEnv, start_method="fork") if processes else DummyVecEnv
    atari = "NoFrameskip" in env
    envs = (make_atari_env if atari else make_vec_env)(env, 16, seed=0, vec_env_cls=vector)
    try:
        _model(algo, envs if atari else VecNormalize(envs), atari).learn(frames, _Ticker(tick))
    finally:
        envs.close()


def _model(algo: str, envs: VecEnv, atari: bool) -> BaseAlgorithm:
    policy = "CnnPolicy" if atari else "MlpPolicy"
    if algo == "a2c":
        return A2C(policy, VecFrameStack(envs, 4), n_steps=5, ent_coef=0.01, device="cpu")
    epochs = {"n_steps": 128, "n_epochs": 10, "batch_size": 256, "device": "cpu"}
    if algo == "sbx":
        os.environ["JAX_PLATFORMS"] = "cpu"
        return import_module("sbx").PPO(policy, envs, **epochs)
    if algo == "recurrent":
        recurrent = import_module("sb3_contrib").RecurrentPPO
        return recurrent("MlpLstmPolicy", envs, policy_kwargs={"lstm_hidden_size": 64}, **epochs)
    return PPO(policy, envs, **epochs)


if __name__ == "__main__":  # a whole command: ALGO ENV FRAMES
    train(lambda _: None, *sys.argv[1:3], threads=1, processes=False, frames=int(sys.argv[3]))
