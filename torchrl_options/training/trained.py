"""A run's newest agent, put back into its task to be watched."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrl_options.envs.layout import Entry
from torchrl_options.envs.parallel import count_workers
from torchrl_options.envs.vector import VectorEnv
from torchrl_options.errors import UsageError
from torchrl_options.keys import GAME_OVER
from torchrl_options.training import checkpoints, loading
from torchrl_options.training.build import build_env, choose_device, set_threads, task_of
from torchrl_options.training.config import Config
from torchrl_options.training.evaluation import forced


class TrainedRun:
    """The agent of the newest checkpoint in ``run_dir``."""

    def __init__(self, run_dir: Path, config: Config, trust: bool = False) -> None:
        self.config = config
        states = checkpoints.read_checkpoint(run_dir)
        self.frames = states["progress"]["frames"]
        self._layout = loading.read_layout(states)
        with self.env(1) as env:
            self.agent = loading.read_agent(states, trust, env).to(choose_device(config.device))

    @contextmanager
    def env(
        self, num_envs: int, *, detailed: bool = False, render: bool = False
    ) -> Iterator[VectorEnv]:
        """An evaluation env on the fastest backend, seeded by the config.

        Args:
            num_envs: how many, unless the run had only one in each process, as its simulator may
                demand.
            detailed: use Gymnasium where it runs the task, for its complete reward components.
            render: let Gymnasium draw, too.
        """
        processes = count_workers(self.config.num_envs) if self.config.backend == "parallel" else 1
        has_gymnasium = "gymnasium" in task_of(self.config).simulators
        if has_gymnasium and self.config.num_envs == processes:
            num_envs = 1
        config = replace(self.config, num_envs=num_envs, eval_episodes=num_envs, threads=None)
        if config.backend == "parallel":
            config.backend = "auto"
        if detailed and has_gymnasium:
            options = config.task.options | ({"render_mode": "rgb_array"} if render else {})
            config.backend, config.task = "gymnasium", replace(config.task, options=options)
        with closing(build_env(config, self.frames, evaluation=True, layout=self._layout)) as env:
            set_threads(config, env)
            torch.manual_seed(config.seed)
            yield env

    def sample(self, num_envs: int, steps: int) -> tuple[TensorDictBase, list[np.ndarray]]:
        """A batch with ``("next", "reward_components")``, and any pictures of its first env."""
        with self.env(num_envs, detailed=True) as env:
            watched = list(islice(self._watch(env, None), steps))
        batch: TensorDictBase = torch.cat([step for step, _, _ in watched], 1)
        # A task may name a part of its reward at some steps only.
        absent = np.full(len(batch), np.nan)
        for name in dict.fromkeys(name for _, _, parts in watched for name in parts):
            values = torch.tensor(np.stack([parts.get(name, absent) for _, _, parts in watched], 1))
            batch["next", "reward_components", name] = values.float().nan_to_num(*[torch.nan] * 3)
        return batch, [picture for _, picture, _ in watched if picture is not None]

    def film(self, option: int | None, max_steps: int) -> Iterator[tuple[np.ndarray, int]]:
        """The pictures of one game, each with the option that acts on it."""
        with self.env(1, detailed=True, render=True) as env:
            for step, picture, _ in islice(self._watch(env, option), max_steps):
                if picture is None:
                    raise UsageError(f"{self.config.env} cannot be drawn, so it has no video.")
                yield picture, int(step["option"])
                if step["next", GAME_OVER]:
                    return

    def _watch(
        self, env: VectorEnv, option: int | None
    ) -> Iterator[tuple[TensorDictBase, np.ndarray | None, dict[str, np.ndarray]]]:
        """Each step, the picture before it, and the parts of its reward."""
        collector, simulator = forced(self.agent, env, option, steps=1), env.stream.simulator
        image = next((entry for entry in env.layout.entries if entry.hints.image), None)
        while True:
            picture = simulator.render()
            step = collector.rollout().exclude(("next", "observation"))
            if picture is None and image is not None:
                picture = _newest_frame(step[image.key][0, 0].cpu(), image)
            yield step, picture, simulator.reward_components()


def _newest_frame(stack: Tensor, entry: Entry) -> np.ndarray:
    """As RGB bytes: the last three channels of a colour picture, and else the last in grey."""
    planes = stack.movedim(-1, -3) if entry.hints.channels_last else stack
    planes = planes.reshape(-1, *planes.shape[-2:])
    colour = len(planes) % 3 == 0 and (entry.hints.channels_last or entry.shape[0] == 3)
    picture = planes[-3:] if colour else planes[-1].expand(3, -1, -1)
    if entry.hints.normalize or not entry.uint8:  # its values may have any range
        picture = picture.double() - picture.min()
        picture = 255 * picture / picture.max().clamp(min=1e-12)
    return picture.movedim(0, -1).byte().contiguous().numpy()
