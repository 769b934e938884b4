"""The env, agent, collector and learner of one rank, and the state that they save."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDictBase
from torchrl.checkpoint import GlobalRNGState

from torchrl_options.errors import UsageError
from torchrl_options.ranks import Ranks
from torchrl_options.training import build, loading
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
        backend = "auto" if config.backend == "parallel" else config.backend
        with closing(build.build_env(replace(config, num_envs=1, backend=backend))) as sample:
            check_rollout_fits(config.frames_per_batch // ranks.size, sample)

        self.env = cleanup.enter_context(closing(build.build_env(config, frames, ranks=ranks)))
        build.set_threads(config, self.env)
        torch.manual_seed(config.seed)  # the same in every rank, and so are the first weights
        self.agent = build.build_agent(config, self.env)
        if config.options_from is not None and not saved:
            loading.take_options(Path(config.options_from), self.agent, self.env)
        self.learner = build.build_learner(config, self.env, self.agent, ranks)
        self.monitor = Monitor(self.agent, ranks.size)
        self._recipe = loading.describe_agent(self.env, build.agent_arguments(config, self.env))
        if ranks.rank or frames:
            torch.manual_seed(build.derived_seed(config.seed, frames, ranks.rank))

        if saved:
            self.agent.load_state_dict(saved["agent"])
            self.learner.loss.terms.load_state_dict(saved["terms"])
            self.learner.load_state_dict(saved["learner"])
            self.env.load_state_dict(saved["env"])
        self._moments = SharedMoments(list(self.env.stream.moments().values()), ranks)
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
        """With as many ranks as before, go on with the same random numbers and episodes."""
        same_ranks = len(saved["ranks"]) == self.ranks.size
        own = saved["ranks"][self.ranks.rank % len(saved["ranks"])]
        same_episodes = same_ranks and own["collector"] is not None
        self.monitor.load_state_dict(own["monitor"], same_episodes)
        if same_episodes:
            self.collector.load_state_dict(own["collector"])
            self.env.load_state_dict(saved["env"])  # without the collector's first reset
        if same_ranks:
            rng = dict(own["rng"])
            if len(rng.get("torch_cuda", ())) != torch.cuda.device_count():
                rng.pop("torch_cuda", None)  # the run has moved to another kind of machine
            GlobalRNGState().load_state_dict(rng)
