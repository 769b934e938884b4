"""The training loop of every algorithm."""

import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDictBase
from torchrl.checkpoint import StopOnSignal
from torchrl.envs import EnvBase
from tqdm import tqdm

from torchrl_options import plugins
from torchrl_options.analysis.evaluation import evaluate
from torchrl_options.envs.vector import VectorEnv
from torchrl_options.errors import UsageError
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.objectives.loss import AgentLoss
from torchrl_options.ranks import Ranks
from torchrl_options.runs import checkpoints, environments, folder
from torchrl_options.runs.callbacks import as_callback
from torchrl_options.runs.config import Config
from torchrl_options.runs.metrics_log import MetricsLog, check_logger
from torchrl_options.runs.trainee import Trainee
from torchrl_options.training.distributed import join_ranks, mean_metrics


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run in this folder, after it had saved a checkpoint."""


def train(
    config: Config, *, resume: bool = False, callbacks: Sequence[Any] = ()
) -> dict[str, Any] | None:
    """Run ``config`` to its end, or continue the run in its ``run_dir``; return the summary.

    Under ``torchrun``, the first rank alone writes files and returns the summary.
    """
    ranks = join_ranks(environments.choose_device(config.device), config.seed)
    config.check(ranks.size)
    check_logger(config.logger)
    run_dir = folder.run_dir_of(config)
    summary = ranks.gather(folder.read_summary(run_dir) if resume else None)[0]
    if summary and 0 <= summary["frames"] - config.total_frames < config.frames_per_batch:
        return summary if ranks.rank == 0 else None  # a finished run stays as it is
    with ExitStack() as cleanup:
        cleanup.callback(torch.set_num_threads, torch.get_num_threads())
        return Run(config, run_dir, resume, cleanup, ranks, callbacks).train()


class Run:
    """A run in progress, as a :class:`Callback` gets it.

    Attributes:
        agent: the agent in training.
        loss: its loss, whose settings take effect when assigned.
        env: the training env.
        config: the run's settings.
        run_dir: its folder.
        frames: how many it has trained on.
        metrics: those that it logged last, by name.
    """

    def __init__(
        self,
        config: Config,
        run_dir: Path,
        resume: bool,
        cleanup: ExitStack,
        ranks: Ranks,
        callbacks: Sequence[Any] = (),
    ) -> None:
        self.config, self.run_dir, self.ranks = config, run_dir, ranks
        self.metrics: dict[str, Any] = {}
        self._writes, self._stopped = ranks.rank == 0, False
        named = plugins.instantiate(config.live("callbacks")).values()
        self._callbacks = [as_callback(each) for each in (*named, *callbacks)]
        saved = ranks.gather(self._open(resume, cleanup) if self._writes else None)[0]
        progress = {"frames": 0, "seconds": 0.0, "training_seconds": 0.0, "metrics_bytes": 0}
        progress = saved["progress"] if saved else progress
        self.frames = self._saved_frames = int(progress["frames"])
        if self.frames >= config.total_frames + config.frames_per_batch:
            raise UsageError(
                f"{run_dir} already has {self.frames:,} frames. total_frames counts from the "
                "start of the run, so give a larger one."
            )
        self._training_seconds = progress["training_seconds"]
        self._start = time.perf_counter() - progress["seconds"]
        self._trainee = trainee = Trainee(config, ranks, saved, cleanup)
        self.agent: OptionAgent = trainee.agent
        self.loss: AgentLoss = trainee.loss
        self.env: EnvBase = trainee.env

        # Only a config that has built all of its parts gets to change the disk.
        if self._writes:
            if not resume:
                cleanup.enter_context(folder.claim(run_dir, resume=False))
            (run_dir / folder.SUMMARY_FILE).unlink(missing_ok=True)  # an extended run's
            backend = self.env.backend if isinstance(self.env, VectorEnv) else "torchrl"
            folder.write_config(run_dir, config, backend, str(self.agent.unit.device), ranks.size)
            log = MetricsLog(run_dir, config.logger, keep=int(progress["metrics_bytes"]))
            self._metrics_log = cleanup.enter_context(closing(log))

    def log(self, metrics: Mapping[str, Any]) -> None:
        """Add numbers to the run's metrics, at the present frame count."""
        self.metrics |= metrics
        if self._writes:
            self._metrics_log.write(self.frames, metrics)

    def stop(self) -> None:
        """Finish after this update: save, evaluate and write the summary."""
        self._stopped = True

    def train(self) -> dict[str, Any] | None:
        """Collect and update until ``total_frames``, then evaluate and write the summary."""
        self._call("on_start")
        with StopOnSignal() as stop, closing(self.updates()) as updates:
            for _ in updates:
                if self.ranks.any(stop.requested or self._stopped):
                    break
            self._save()
        if self.ranks.any(stop.requested):
            raise Interrupted(self.run_dir)
        games = self._recent_games()
        return self._finish(games) if self._writes else None

    def updates(self) -> Generator[int, None, None]:
        """Train, log, evaluate and save on schedule; yield the frame count after each rollout."""
        config, total = self.config, self.config.total_frames
        style: dict[str, Any] = {"unit": " frames", "unit_scale": True, "smoothing": 0.05}
        hidden = None if self._writes else True
        with tqdm(total=total, initial=self.frames, disable=hidden, **style) as bar:
            while self.frames < total:
                self._learn(bar)
                self._call("on_update")
                if config.eval_every and self._due(config.eval_every) and self.frames < total:
                    games = self._recent_games()
                    if self._writes:
                        seed = environments.derived_seed(config.seed, self.frames)
                        with self._trainee.making_room(seed):
                            self._evaluate(games, self.env.state_dict())
                if self._due(config.checkpoint_every):
                    self._save()
                yield self.frames

    def _call(self, event: str, *arguments: Any) -> None:
        for callback in self._callbacks:
            getattr(callback, event)(self, *arguments)

    def _open(self, resume: bool, cleanup: ExitStack) -> dict[str, Any] | None:
        """The checkpoint to go on from. A run that was killed before its first starts again."""
        if not resume:
            folder.check_unused(self.run_dir)
            return None
        cleanup.enter_context(folder.claim(self.run_dir, resume=True))
        if checkpoints.list_checkpoints(self.run_dir) or folder.read_summary(self.run_dir):
            return checkpoints.read_checkpoint(self.run_dir, tidy=True)
        return None

    def _learn(self, bar: tqdm) -> None:
        config, learner, start = self.config, self._trainee.learner, time.perf_counter()
        rollout = self._trainee.collect()
        self._call("on_rollout", rollout)
        learner.update(rollout, self.frames / config.total_frames)
        self.frames += config.frames_per_batch
        logging = self.frames >= config.total_frames or self._due(config.log_every)
        if logging or self.agent.unit.is_cpu:  # on a GPU, each look is a wait
            learner.check_finite()
        bar.update(min(self.frames, config.total_frames) - bar.n)
        if logging:
            self._log_update(rollout, bar)
        self._training_seconds += time.perf_counter() - start

    def _due(self, period: int) -> bool:
        return self.frames % period < self.config.frames_per_batch

    def _recent_games(self) -> dict[str, Any]:
        return mean_metrics(self.ranks.gather(self._trainee.monitor.recent_games()))

    def _log_update(self, rollout: TensorDictBase, bar: tqdm) -> None:
        own = self._trainee.learner.pop_metrics() | self._trainee.monitor.pop_metrics(rollout)
        metrics = mean_metrics(self.ranks.gather(own))
        self.log(metrics | {"seconds": time.perf_counter() - self._start})
        if metrics["train_return"] is not None:
            text = f"return {metrics['train_return']:.4g}, length {metrics['train_length']:.0f}"
            if "success_rate" in metrics:
                text += f", success {metrics['success_rate']:.0%}"
            bar.set_postfix_str(text, refresh=False)

    def _evaluate(self, games: dict[str, Any], env_state: Mapping[str, Any]) -> dict[str, Any]:
        """Log and return an evaluation. It leaves the training's random numbers as they were."""
        config = replace(self.config, num_envs=self._trainee.collector.num_envs)
        device, layout = self.agent.unit.device, self._trainee.layout
        with torch.random.fork_rng([device] * (device.type == "cuda")):
            env = environments.open_env(config, self.frames, evaluation=True, layout=layout)
            with environments.opened(env):
                environments.load_env_state(env, deepcopy(env_state))
                result = evaluate(self.agent, env, config.eval_episodes)
        trained = games["train_return"]
        gap = None if trained is None else trained - result["eval_return"]
        logged = {"eval_return": result["eval_return"], "return_gap": gap}
        self.log(logged | {"eval_success_rate": result.get("success_rate")})
        self._call("on_evaluation", result)
        return result

    def _finish(self, games: dict[str, Any]) -> dict[str, Any]:
        env_state = self.env.state_dict()
        self.env.close(raise_if_closed=False)  # its simulator may be open only once
        result = self._evaluate(games, env_state)
        if "success_rate" in games:
            games["train_success_rate"] = games.pop("success_rate")
        summary = {
            "run_dir": str(self.run_dir),
            "frames": self.frames,
            "wall_seconds": time.perf_counter() - self._start,
            "frames_per_second": self.frames / self._training_seconds,
            **games,
            **result,
        }
        folder.write_json(self.run_dir / folder.SUMMARY_FILE, summary)
        self._call("on_end", summary)
        return summary

    def _save(self) -> None:
        if self.frames == self._saved_frames:
            return
        states = self._trainee.state_dict()
        if self._writes:
            progress = {
                "frames": self.frames,
                "seconds": time.perf_counter() - self._start,
                "training_seconds": self._training_seconds,
                "metrics_bytes": self._metrics_log.size(),
            }
            checkpoints.save_checkpoint(self.run_dir, self.frames, states | {"progress": progress})
        self._saved_frames = self.frames
