"""The env, agent, collector and learner of one rank, and the state that they save."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDictBase
from torchrl.checkpoint import GlobalRNGState

from torchrl_options.errors import UsageError
from torchrl_options.ranks import Ranks
from torchrl_options.training import build, loading
from torchrl_options.training.checkpoints import read_checkpoint
from torchrl_options.training.collector import LeanCollector
from torchrl_options.training.config import Config
from torchrl_options.training.distributed import SharedMoments
from torchrl_options.training.memory import check_rollout_fits
from torchrl_options.training.monitor import Monitor


class Parts:
    """Built from ``config``, and brought to the ``saved`` checkpoint if there is one."""

    def __init__(
        self, config: Config, ranks: Ranks, saved: Mapping[str, Any] | None, cleanup: ExitStack
    ) -> None:
        self.ranks = ranks
        frames = saved["progress"]["frames"] if saved else 0
        source = None
        if config.options_from is not None and not saved:
            source = read_checkpoint(Path(config.options_from))
        layout = loading.read_layout(saved) if saved else None
        if source is not None and loading.read_layout(source).flattened:
            layout = loading.read_layout(source)  # no setting would give this one
        backend = "auto" if config.backend == "parallel" else config.backend
        alone = replace(config, num_envs=1, backend=backend)
        with closing(build.build_env(alone, layout=layout)) as sample:
            check_rollout_fits(config.frames_per_batch // ranks.size, sample)

        env = build.build_env(config, frames, ranks=ranks, layout=sample.layout)
        self.env = cleanup.enter_context(closing(env))
        build.set_threads(config, self.env)
        build.seed_everything(config.seed)  # the same in every rank, and so are the first weights
        self.agent = build.build_agent(config, self.env)
        if source is not None:
            loading.take_options(str(config.options_from), source, self.agent)
            self.env.load_state_dict(source["env"])
        self.learner = build.build_learner(config, self.env, self.agent, ranks)
        self.monitor = Monitor(self.agent, ranks.size)
        self._recipe = loading.describe_agent(self.env, build.agent_arguments(config, self.env))
        if ranks.rank or frames:
            build.seed_everything(build.derived_seed(config.seed, frames, ranks.rank))

        if saved:
            self.agent.load_state_dict(saved["agent"])
            self.learner.loss.terms.load_state_dict(saved["terms"])
            self.learner.load_state_dict(saved["learner"])
            self.env.load_state_dict(saved["env"])
        self._moments = SharedMoments(self.env.stream.return_moments, ranks)
        size, compile = (
            config.frames_per_batch // ranks.size,
            build.should_compile(config, self.env),
        )
        self.collector = LeanCollector(self.env, self.agent, size, compile=compile)
        if saved:
            self._load_own_state(saved)

    def learn(self, progress: float) -> TensorDictBase:
        """Collect a rollout and update from it, at the fraction ``progress`` of the run."""
        rollout = self.collector.rollout()
        self._moments.merge()
        self.monitor.add(rollout)
        self.learner.update(rollout, progress)
        return rollout

    @contextmanager
    def making_room(self, seed: int) -> Iterator[None]:
        """Inside this context another env of the task can be open.

        A lone Gymnasium env may be all that its simulator allows. So it is closed meanwhile, and
        then starts a new episode from ``seed``.
        """
        if self.env.backend != "gymnasium" or self.env.batch_size[0] > 1:
            yield
            return
        with self.env.released(seed):
            yield
        self.collector.reset()
        self.monitor.drop_running_games()

    def state_dict(self) -> dict[str, Any]:
        """What the ranks share, and each one's own state. Every rank must call it."""
        self.learner.check_finite()
        if not all(weight.isfinite().all() for weight in self.learner.loss.parameters()):
            raise UsageError("The weights have overflowed, and were not saved. Lower optimizer.lr.")
        own = {
            "rng": GlobalRNGState().state_dict(),
            "monitor": self.monitor.state_dict(),
            "collector": self.collector.state_dict(),
        }
        return {
            "recipe": self._recipe,
            "agent": self.agent.state_dict(),
            "terms": self.learner.loss.terms.state_dict(),
            "learner": self.learner.state_dict(),
            "env": self.env.state_dict(),
            "ranks": self.ranks.gather(own),
        }

    def _load_own_state(self, saved: Mapping[str, Any]) -> None:
        """With as many ranks and envs as before, go on with the same randomness and episodes."""
        same_ranks = len(saved["ranks"]) == self.ranks.size
        own = saved["ranks"][self.ranks.rank % len(saved["ranks"])]
        running = len(own["collector"]["trajectory"]) if own["collector"] else None
        same_episodes = same_ranks and running == self.collector.num_envs
        self.monitor.load_state_dict(own["monitor"], same_episodes)
        if same_episodes:
            self.collector.load_state_dict(own["collector"])
        if same_ranks:
            rng = dict(own["rng"])
            if len(rng.get("torch_cuda", ())) != torch.cuda.device_count():
                rng.pop("torch_cuda", None)  # the run has moved to another kind of machine
            GlobalRNGState().load_state_dict(rng)
