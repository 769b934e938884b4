"""A run's agent, put back into its task to be watched."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from torchrl.envs import EnvBase

from torchrl_options.envs.parallel import count_workers
from torchrl_options.runs import checkpoints, environments, loading, retention
from torchrl_options.runs.build import set_threads
from torchrl_options.runs.config import Config


class StoredRun:
    """The agent of a ``checkpoint`` of the run in ``run_dir``; by default of its newest.

    Attributes:
        frames: how many it had trained on; 0 for a file of ``save_agent``, which does not say.
        suffix: ends the names of files about it, so that they replace no other checkpoint's.
    """

    def __init__(
        self, run_dir: Path, config: Config, trust: bool = False, checkpoint: str | None = None
    ) -> None:
        self.config = config
        states = checkpoints.read_any(run_dir, checkpoint)
        self.frames = int(states["progress"]["frames"]) if "progress" in states else 0
        self.suffix = ""
        if checkpoint is not None:
            path = retention.choose_checkpoint(run_dir, checkpoint)
            self.suffix = f"-{path.stem.removeprefix('checkpoint-').lstrip('0')}"
        self._layout, self._env_state = loading.read_layout(states), states.get("env")
        actions = None
        if self._layout is not None:
            with self.env(1) as env:
                actions = env.action_spec[0].to("cpu")
        device = environments.choose_device(config.device)
        self.agent = loading.read_agent(states, trust, actions=actions).to(device)
        set_threads(config, self.agent)

    @contextmanager
    def env(
        self, num_envs: int, *, detailed: bool = False, render: bool = False
    ) -> Iterator[EnvBase]:
        """An evaluation env on the fastest backend, seeded by the config.

        Args:
            num_envs: how many. A user's TorchRL env has as many as in training. So does a run that
                had only one in each process, as its simulator may demand.
            detailed: use Gymnasium where it runs the task, for its complete ``info``.
            render: let Gymnasium draw, too.
        """
        config = replace(self.config, threads=None)
        processes = count_workers(config.num_envs) if config.backend == "parallel" else 1
        if self._layout is not None:
            has_gymnasium = "gymnasium" in environments.task_of(config).simulators
            count = 1 if has_gymnasium and config.num_envs == processes else num_envs
            config.num_envs = config.eval_episodes = count
            if detailed and has_gymnasium:
                options = config.task.options | ({"render_mode": "rgb_array"} if render else {})
                config.backend, config.task = "gymnasium", replace(config.task, options=options)
        if config.backend == "parallel":
            config.backend = "auto"
        env = environments.open_env(config, self.frames, evaluation=True, layout=self._layout)
        with environments.opened(env):
            if self._env_state is not None:
                environments.load_env_state(env, self._env_state)
            torch.manual_seed(config.seed)
            yield env
