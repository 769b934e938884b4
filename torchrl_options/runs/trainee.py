"""The env, agent, collector and learner of one rank, and the state that they save."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDictBase
from torchrl.checkpoint import GlobalRNGState
from torchrl.envs import EnvBase

from torchrl_options.analysis.evaluation import evaluate
from torchrl_options.analysis.monitor import Monitor
from torchrl_options.collectors.choose import envs_to_evaluate, make_collector
from torchrl_options.envs.rewards import RewardTreatment
from torchrl_options.envs.vector import VectorEnv
from torchrl_options.errors import UsageError
from torchrl_options.keys import RAW_RETURN
from torchrl_options.ranks import Ranks
from torchrl_options.runs import (
    build,
    checkpoints,
    environments,
    loading,
    memory_check,
    task_checks,
    transfer,
)
from torchrl_options.runs.config import Config
from torchrl_options.runs.environments import open_env, opened
from torchrl_options.runs.signals import Abandoned, StopRequest
from torchrl_options.training.attributes import Attributes
from torchrl_options.training.distributed import SharedMoments
from torchrl_options.training.plan import plan_phases

EXAMPLE_STEPS = 2


class Trainee:
    """Built from ``config``, and brought to the ``saved`` checkpoint if there is one."""

    def __init__(
        self,
        config: Config,
        ranks: Ranks,
        saved: Mapping[str, Any] | None,
        cleanup: ExitStack,
        signals: StopRequest,
    ) -> None:
        self.config, self.ranks, self._signals = config, ranks, signals
        frames = saved["progress"]["frames"] if saved else 0
        origin = None if saved else config.init_from or config.options_from
        source = _read_source(Path(origin), config.checkpoint) if origin else None
        layout = loading.read_layout(saved) if saved else None
        if source is not None and getattr(loading.read_layout(source), "flattened", False):
            layout = loading.read_layout(source)  # no setting would give this one

        # A checkpoint holds the agents that were given as options, which may since have changed.
        with_options = saved or (None if "agent.options" in config.given else source)

        task_checks.check_switches(config)
        # One env shows the specs and a few steps, before the run asks for the memory of all.
        backend = "auto" if config.backend == "parallel" else config.backend
        with opened(
            open_env(replace(config, num_envs=1, backend=backend), layout=layout)
        ) as sample:
            example = self._build_on(sample, with_options and with_options["recipe"])
            self.layout = environments.layout_of(sample)
        task_checks.check_evaluation(replace(config, backend=backend), self.layout)
        if source is not None and config.init_from:
            transfer.take_weights(config.init_from, source, self.loss)
        elif source is not None:
            transfer.take_options(str(origin), source, self.agent)
        if source is not None and with_options is source:
            transfer.take_given_parts(source, self.agent)
        self.learner = build.build_learner(config, self.loss, example, strict=not saved)
        self._attributes = Attributes(self.loss)
        self._first_marks = self._attributes.marks()

        gamma = config.task.reward_gamma
        gamma = self.loss.targets.gamma if gamma is None else gamma
        with torch.random.fork_rng(devices=[]):  # a TorchRL env may seed torch itself
            env = open_env(config, frames, ranks=ranks, layout=self.layout, gamma=gamma)
        self.env: EnvBase = env
        cleanup.callback(self._close)
        self.rewards = self._treatment(gamma)
        if config.task.reward_gamma is not None and self.rewards.kind != "scaled":
            kind = self.rewards.kind
            warnings.warn(f"task.reward_gamma does nothing with {kind} rewards.", stacklevel=2)
        self.monitor = Monitor(self.agent, ranks.size)
        if ranks.rank or frames:
            build.seed_everything(environments.derived_seed(config.seed, frames, ranks.rank))
        if earlier := saved or source:
            self.rewards.moments.load_state_dict(earlier["rewards"])
            environments.load_env_state(self.env, earlier["env"], statistics_only=not saved)
        if saved:
            self._load_weights(saved)
        self._moments = SharedMoments(self.rewards.moments, ranks)
        compile = build.should_compile(config, self.loss)
        self.collector = make_collector(
            self.env, self.agent, config.rollout_length, compile=compile, rewards=self.rewards
        )
        if saved:
            self._load_own_state(saved)
        self._env_state = self.env.state_dict()

    def collect(self, undisturbed: bool) -> TensorDictBase:
        """The next rollout. It is ``undisturbed`` if nothing will run before its update."""
        with ExitStack() as collecting:
            if self.ranks.size == 1:  # other ranks would wait for this one
                collecting.enter_context(self._signals.excusing())
            if undisturbed and self.learner.takes_at_once(self.collector.frames_per_batch):
                for threaded in self._threaded:
                    collecting.enter_context(threaded.recording())
            rollout = self.collector.rollout()
        self._moments.merge()
        self.monitor.add(rollout)
        return rollout

    def evaluate(self, frames: int, env_state: Mapping[str, Any]) -> dict[str, Any]:
        """An evaluation, which leaves the training's random numbers as they were.

        Raises:
            Abandoned: at the first step after a signal, since a scheduler soon kills the process.
        """
        count = envs_to_evaluate(self.env, self.collector.num_envs, self.config.eval_episodes)
        config = replace(self.config, num_envs=count)
        device = self.agent.unit.device
        with (
            self._signals.excusing(),
            self.agent.register_forward_pre_hook(self._signals.check),
            torch.random.fork_rng([device] * (device.type == "cuda")),
            opened(open_env(config, frames, evaluation=True, layout=self.layout)) as env,
        ):
            environments.load_env_state(env, deepcopy(env_state))
            return evaluate(self.agent, env, config.eval_episodes)

    def env_state(self) -> Mapping[str, Any]:
        """The env's state; or the last that it gave, if a signal has killed its workers."""
        with suppress(Abandoned), self._signals.excusing():
            self._env_state = self.env.state_dict()
        return self._env_state

    @contextmanager
    def making_room(self, seed: int) -> Iterator[None]:
        """Inside this context another env of the task can be open.

        A lone Gymnasium env may be all that its simulator allows. So it is closed meanwhile, and
        then starts a new episode from ``seed``.
        """
        env = self.env
        if not isinstance(env, VectorEnv) or env.backend != "gymnasium" or env.batch_size[0] > 1:
            yield
            return
        with env.released(seed):
            yield
        self.collector.reset()
        self.monitor.drop_running_games()

    def state_dict(self) -> dict[str, Any]:
        """What the ranks share, and each one's own state. Every rank must call it."""
        self.learner.check_finite()
        if not all(weight.isfinite().all() for weight in self.loss.parameters()):
            raise UsageError("The weights have overflowed, and were not saved. Lower optimizer.lr.")
        own = {
            "rng": GlobalRNGState().state_dict(),
            "monitor": self.monitor.state_dict(),
            "collector": self.collector.state_dict(),
            "attributes": self._attributes.state_dict(self._first_marks),
            "kept": self.learner.kept_rollouts(),
        }
        return {
            "recipe": self.agent.recipe,
            "agent": self.agent.state_dict(),
            "terms": self.loss.terms.state_dict(),
            "term_names": self.loss.terms.names,
            "learner": self.learner.state_dict(),
            "rewards": self.rewards.moments.state_dict(),
            "env": self.env_state(),
            "ranks": self.ranks.gather(own),
        }

    def _build_on(self, sample: EnvBase, recipe: Mapping[str, Any] | None) -> TensorDictBase:
        """Build the agent and the loss; return a few steps with as many rows as a rollout has."""
        config, envs = self.config, self.config.num_envs // self.ranks.size
        if (
            sample.batch_size.numel() != envs
            and environments.is_users(sample)
            and sample.batch_size
        ):
            raise UsageError(
                f"The env's function makes a batch of {sample.batch_size.numel()} envs, so "
                f"num_envs cannot be {config.num_envs}. Leave that setting out."
            )
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # so that the first weights do not depend on their number
        build.seed_everything(config.seed)  # the same in every rank, and so are the first weights
        with memory_check.weights_limited(config, environments.choose_device(config.device)):
            self.agent = build.build_agent(config, sample, recipe)
        self.loss = build.build_loss(config, self.agent)
        self.loss.ranks = self.ranks
        torch.set_num_threads(threads)
        self._threaded = build.set_threads(config, self.agent)
        device = self.agent.unit.device
        with (
            task_checks.blaming_options(config),
            Attributes(self.agent).preserved(),
            torch.random.fork_rng([device] * (device.type == "cuda")),
        ):
            steps = min(EXAMPLE_STEPS, config.rollout_length)
            example = make_collector(sample, self.agent, steps).rollout()
        kept = max(phase.keep for phase in plan_phases(self.loss, config.update))
        memory_check.check_rollout_fits(envs * config.rollout_length, example, kept, device)
        memory_check.check_pairs_fit(config, self.loss, sample, device)
        return example[torch.arange(envs) % len(example)]

    def _treatment(self, gamma: float) -> RewardTreatment:
        if isinstance(self.env, VectorEnv):
            return self.env.stream.rewards
        treated = RAW_RETURN in self.env.observation_spec.keys()  # noqa: SIM118
        return RewardTreatment(self.config.task.rewards or ("raw" if treated else "scaled"), gamma)

    def _close(self) -> None:
        with suppress(Abandoned), self._signals.excusing():
            self.env.close(raise_if_closed=False)

    def _load_weights(self, saved: Mapping[str, Any]) -> None:
        try:
            self.agent.load_state_dict(saved["agent"])
            self.loss.terms.load_state_dict(saved["terms"])
        except RuntimeError as error:
            reason = str(error).splitlines()[-1].strip()
            raise UsageError(
                f"The checkpoint of {self.config.run_dir} does not fit its settings. Undo any "
                f"change to its config.json or to your own modules. ({reason})"
            ) from error
        self.learner.load_state_dict(saved["learner"])

    def _load_own_state(self, saved: Mapping[str, Any]) -> None:
        """With as many ranks and envs as before, go on with the same randomness and episodes."""
        same_ranks = len(saved["ranks"]) == self.ranks.size
        own = saved["ranks"][self.ranks.rank % len(saved["ranks"])]
        running = len(own["collector"]["trajectory"]) if own["collector"] else None
        same_episodes = same_ranks and running == self.collector.num_envs
        self.monitor.load_state_dict(own["monitor"], same_episodes)
        self._attributes.load_state_dict(own["attributes"], self.agent.unit.device)
        self.learner.load_kept_rollouts(own["kept"])
        if same_episodes:
            self.collector.load_state_dict(own["collector"])
        if same_ranks:
            rng = dict(own["rng"])
            if len(rng.get("torch_cuda", ())) != torch.cuda.device_count():
                rng.pop("torch_cuda", None)  # the run has moved to another kind of machine
            GlobalRNGState().load_state_dict(rng)


def _read_source(run_dir: Path, checkpoint: str | None) -> dict[str, Any]:
    states = checkpoints.read_any(run_dir, checkpoint)
    if "progress" not in states:
        path = checkpoint or run_dir
        raise UsageError(f"{path} is a saved agent. A run starts from a run's checkpoint.")
    return states
