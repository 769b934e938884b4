"""A run's newest agent, put back into its task to be watched."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from tensordict import TensorDictBase

from torchrl_options.envs.tasks import find_task
from torchrl_options.envs.vector import VectorEnv
from torchrl_options.errors import UsageError
from torchrl_options.keys import GAME_OVER
from torchrl_options.training import checkpoints, loading
from torchrl_options.training.build import build_env, choose_device, set_threads
from torchrl_options.training.config import Config
from torchrl_options.training.evaluation import forced


class TrainedRun:
    """The agent and normalisers of the newest checkpoint in ``run_dir``."""

    def __init__(self, run_dir: Path, config: Config, trust: bool = False) -> None:
        self.config = config
        states = checkpoints.read_checkpoint(run_dir)
        self.frames = states["progress"]["frames"]
        self.agent = loading.read_agent(states, trust).to(choose_device(config.device))
        self._statistics = states["env"]

    @contextmanager
    def env(
        self, num_envs: int, *, detailed: bool = False, render: bool = False
    ) -> Iterator[VectorEnv]:
        """An evaluation env on the fastest backend, seeded by the config.

        Args:
            detailed: use Gymnasium where it runs the task, for its complete reward components.
            render: let Gymnasium draw, too.
        """
        config = replace(self.config, num_envs=num_envs, eval_episodes=num_envs, threads=None)
        if config.backend == "parallel":
            config.backend = "auto"
        if detailed and "gymnasium" in find_task(config.env).simulators:
            options = config.task.options | ({"render_mode": "rgb_array"} if render else {})
            config.backend, config.task = "gymnasium", replace(config.task, options=options)
        with closing(build_env(config, self.frames, evaluation=True)) as env:
            env.load_state_dict(self._statistics)
            set_threads(config, env)
            torch.manual_seed(config.seed)
            yield env

    def sample(self, num_envs: int, steps: int) -> tuple[TensorDictBase, list[np.ndarray]]:
        """A batch with ``("next", "reward_components")``, and any pictures of its first env."""
        with self.env(num_envs, detailed=True) as env:
            watched = list(islice(self._watch(env, None), steps))
        batch = torch.cat([step for step, _ in watched], 1)
        return batch, [picture for _, picture in watched if picture is not None]

    def film(self, option: int | None, max_steps: int) -> Iterator[tuple[np.ndarray, int]]:
        """The pictures of one game, each with the option that acts on it."""
        with self.env(1, detailed=True, render=True) as env:
            for step, picture in islice(self._watch(env, option), max_steps):
                if picture is None:
                    raise UsageError(f"{self.config.env} cannot be drawn, so it has no video.")
                yield picture, int(step["option"])
                if step["next", GAME_OVER]:
                    return

    def _watch(
        self, env: VectorEnv, option: int | None
    ) -> Iterator[tuple[TensorDictBase, np.ndarray | None]]:
        collector, simulator = forced(self.agent, env, option, steps=1), env.stream.simulator
        while True:
            picture = simulator.render()
            step = collector.rollout().exclude(("next", "observation"))
            for name, part in simulator.reward_components().items():
                step["next", "reward_components", name] = torch.tensor(part).float().unsqueeze(1)
            if picture is None and env.has_images:
                picture = _newest_frame(step["observation"][0, 0].numpy(force=True))
            yield step, picture


def _newest_frame(image: np.ndarray) -> np.ndarray:
    """As RGB: the last of Atari's grey frames, or the last three channels of a colour image."""
    channels_first = image.shape[0] < image.shape[-1]
    return image[-1, :, :, None].repeat(3, -1) if channels_first else image[..., -3:]
