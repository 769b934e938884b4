import time
from contextlib import suppress
from pathlib import Path

import psutil

import torchrl_options as tro
from torchrl_options.cli.sweeps import compose_config
from torchrl_options.runs.loop import train

FIXTURES = Path(__file__).parent / "fixtures"
SMALL = ("num_envs=2", "rollout_length=16", "total_frames=96", "log_every=32", "eval_episodes=2")


def run(run_dir, *overrides, resume=False):
    config = compose_config(*SMALL, "env=CartPole-v1", f"run_dir={run_dir}", *overrides)
    return train(config, resume=resume)


def weights(run_dir):
    return tro.load_agent(run_dir).state_dict()


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.002)


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
