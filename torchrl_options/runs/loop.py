"""The training loop of every algorithm."""

import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDictBase
from torchrl.envs import EnvBase
from tqdm import tqdm

from torchrl_options import plugins
from torchrl_options.envs.vector import VectorEnv
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.objectives.loss import AgentLoss
from torchrl_options.ranks import Ranks
from torchrl_options.runs import environments, folder
from torchrl_options.runs.callbacks import as_callback
from torchrl_options.runs.config import Config
from torchrl_options.runs.records import Records, check_not_past, finished_summary
from torchrl_options.runs.signals import Abandoned, StopRequest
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
    run_dir = folder.run_dir_of(config)
    if summary := ranks.gather(finished_summary(config, run_dir) if resume else None)[0]:
        return summary if ranks.rank == 0 else None  # a finished run stays as it is
    with ExitStack() as holding, ExitStack() as cleanup:
        cleanup.callback(torch.set_num_threads, torch.get_num_threads())
        run = Run(config, run_dir, resume, cleanup, ranks, callbacks)
        holding.enter_context(run.signals)  # until the env and the logger have closed
        summary = run.train()
    if run.signals.requested or run.interrupted:
        run.signals.pass_on()
        raise Interrupted(run_dir)
    return summary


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
        self.signals, self.interrupted, self._stopped = StopRequest(), False, False
        named = plugins.instantiate(config.live("callbacks")).values()
        self._callbacks = [as_callback(each) for each in (*named, *callbacks)]
        self._records = records = None if ranks.rank else Records(config, run_dir, resume, cleanup)
        saved = ranks.gather(records and records.newest_checkpoint())[0]
        progress = {"frames": 0, "seconds": 0.0, "training_seconds": 0.0}
        progress = saved["progress"] if saved else progress
        self.frames = self._saved_frames = int(progress["frames"])
        check_not_past(config, self.frames, config.frames_per_batch)
        self._evaluation: dict[int, float] = {}  # the latest, by its frame count
        self._training_seconds = progress["training_seconds"]
        self._start = time.perf_counter() - progress["seconds"]
        self._trainee = trainee = Trainee(config, ranks, saved, cleanup, self.signals)
        self.agent: OptionAgent = trainee.agent
        self.loss: AgentLoss = trainee.loss
        self.env: EnvBase = trainee.env

        # Only a config that has built all of its parts gets to change the disk.
        if records:
            backend = self.env.backend if isinstance(self.env, VectorEnv) else "torchrl"
            records.begin(self.frames, backend, str(self.agent.unit.device), ranks.size)

    def log(self, metrics: Mapping[str, Any]) -> None:
        """Add numbers to the run's metrics, at the present frame count.

        Args:
            metrics: the numbers, by name.
        """
        self.metrics |= metrics
        if self._records:
            self._records.log(self.frames, metrics)

    def stop(self) -> None:
        """Finish after this update: save, evaluate and write the summary."""
        self._stopped = True

    def train(self) -> dict[str, Any] | None:
        """Collect and update until ``total_frames``, then evaluate and write the summary."""
        self._call("on_start")
        with suppress(Abandoned), closing(self.updates()) as updates:
            for _ in updates:
                if self.ranks.any(self.signals.requested or self._stopped):
                    break
        self._save()
        self.interrupted = self.ranks.any(self.signals.requested)
        if self.interrupted:
            return None
        games = self._recent_games()
        return self._finish(games) if self._records else None

    def updates(self) -> Generator[int, None, None]:
        """Train, log, evaluate and save on schedule; yield the frame count after each rollout."""
        config, total, records = self.config, self.config.total_frames, self._records
        style: dict[str, Any] = {"unit": " frames", "unit_scale": True, "smoothing": 0.05}
        hidden = None if records else True
        # A signal may have cut short the evaluation that was due when the run stopped.
        if self.frames and not self.ranks.any(
            bool(records and records.has_evaluation(self.frames))
        ):
            self._evaluate_if_due()
            if self.ranks.any(self.signals.requested):
                return
        with tqdm(total=total, initial=self.frames, disable=hidden, **style) as bar:
            while self.frames < total:
                self._learn(bar)
                self._call("on_update")
                self._evaluate_if_due()
                if self._due(config.checkpoint_every):
                    self._save()
                yield self.frames

    def _call(self, event: str, *arguments: Any) -> None:
        for callback in self._callbacks:
            getattr(callback, event)(self, *arguments)

    def _learn(self, bar: tqdm) -> None:
        config, learner, start = self.config, self._trainee.learner, time.perf_counter()
        rollout = self._trainee.collect(undisturbed=not self._callbacks)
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

    def _evaluate_if_due(self) -> None:
        config = self.config
        if config.eval_every and self._due(config.eval_every) and self.frames < config.total_frames:
            games, result = self._recent_games(), None
            if self._records:
                state = self._trainee.env_state()
                with self._trainee.making_room(environments.derived_seed(config.seed, self.frames)):
                    result = self._evaluate(games, state)
            best = self._records and result and self._records.is_among_best(result["eval_return"])
            if self.ranks.any(bool(best)):
                self._save()

    def _evaluate(
        self, games: dict[str, Any], env_state: Mapping[str, Any]
    ) -> dict[str, Any] | None:
        """Log and return an evaluation; or None, at once, when a signal arrives."""
        try:
            result = self._trainee.evaluate(self.frames, env_state)
        except Abandoned:
            return None
        trained = games["train_return"]
        gap = None if trained is None else trained - result["eval_return"]
        logged = {"eval_return": result["eval_return"], "return_gap": gap}
        self.log(logged | {"eval_success_rate": result.get("success_rate")})
        self._evaluation = {self.frames: result["eval_return"]}
        self._call("on_evaluation", result)
        return result

    def _finish(self, games: dict[str, Any]) -> dict[str, Any] | None:
        assert self._records is not None
        env_state = self._trainee.env_state()
        self.env.close(raise_if_closed=False)  # its simulator may be open only once
        if (result := self._evaluate(games, env_state)) is None:
            return None
        self._records.save(self.frames, self._returns(games), None)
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
        self._records.finish(summary)
        self._call("on_end", summary)
        return summary

    def _save(self) -> None:
        """Save a checkpoint with its returns; if there is one already, only any new evaluation."""
        games, states = self._recent_games(), None
        if self.frames != self._saved_frames:
            progress = {
                "frames": self.frames,
                "seconds": time.perf_counter() - self._start,
                "training_seconds": self._training_seconds,
            }
            states = self._trainee.state_dict() | {"progress": progress}
        if self._records and (states or self.frames in self._evaluation):
            self._records.save(self.frames, self._returns(games), states)
        self._saved_frames = self.frames

    def _returns(self, games: Mapping[str, Any]) -> dict[str, Any]:
        evaluated = self._evaluation.get(self.frames)
        return {"train_return": games["train_return"], "eval_return": evaluated}
