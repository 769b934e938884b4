"""The training loop of every algorithm."""

import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDictBase
from torchrl.checkpoint import StopOnSignal
from tqdm import tqdm

from torchrl_options.errors import UsageError
from torchrl_options.ranks import Ranks
from torchrl_options.training import build, checkpoints, run_folder
from torchrl_options.training.config import Config
from torchrl_options.training.distributed import join_ranks, mean_metrics
from torchrl_options.training.evaluation import evaluate
from torchrl_options.training.logging import MetricsLog, check_logger
from torchrl_options.training.parts import Parts


class Interrupted(Exception):
    """A signal stopped the run in this folder, after it had saved a checkpoint."""


def train(config: Config, *, resume: bool = False) -> dict[str, Any] | None:
    """Run ``config`` to its end, or continue the run in its ``run_dir``; return the summary.

    Under ``torchrun``, the first rank alone writes files and returns the summary.
    """
    ranks = join_ranks(build.choose_device(config.device), config.seed)
    config.check(ranks.size)
    check_logger(config.logger)
    run_dir = run_folder.run_dir_of(config)
    summary = ranks.gather(run_folder.read_summary(run_dir) if resume else None)[0]
    if summary and 0 <= summary["frames"] - config.total_frames < config.frames_per_batch:
        return summary if ranks.rank == 0 else None  # a finished run stays as it is
    with ExitStack() as cleanup:
        cleanup.callback(torch.set_num_threads, torch.get_num_threads())
        return Run(config, run_dir, resume, cleanup, ranks).train()


class Run:
    """A run's progress, and when it logs, evaluates and saves. ``cleanup`` closes what it opens."""

    def __init__(
        self, config: Config, run_dir: Path, resume: bool, cleanup: ExitStack, ranks: Ranks
    ) -> None:
        self.config, self.run_dir, self.ranks = config, run_dir, ranks
        self.writes = ranks.rank == 0
        saved = ranks.gather(self._open(resume, cleanup) if self.writes else None)[0]
        progress = {"frames": 0, "seconds": 0.0, "training_seconds": 0.0, "metrics_bytes": 0}
        progress = saved["progress"] if saved else progress
        self.frames = self._saved_frames = int(progress["frames"])
        if self.frames >= config.total_frames + config.frames_per_batch:
            raise UsageError(
                f"{run_dir} already has {self.frames:,} frames. total_frames counts from the "
                "start of the run, so give a larger one."
            )
        self.training_seconds = progress["training_seconds"]
        self._start = time.perf_counter() - progress["seconds"]
        self.parts = Parts(config, ranks, saved, cleanup)

        # Only a config that has built all of its parts gets to change the disk.
        if self.writes:
            if not resume:
                cleanup.enter_context(run_folder.claim(run_dir, resume=False))
            (run_dir / run_folder.SUMMARY_FILE).unlink(missing_ok=True)  # an extended run's
            run_folder.write_config(run_dir, config, self.parts.env, ranks.size)
            log = MetricsLog(run_dir, config.logger, keep=int(progress["metrics_bytes"]))
            self.log = cleanup.enter_context(closing(log))

    def train(self) -> dict[str, Any] | None:
        """Collect and update until ``total_frames``, then evaluate and write the summary."""
        with StopOnSignal() as stop, closing(self.updates()) as updates:
            for _ in updates:
                if self.ranks.any(stop.requested):
                    break
            self._save()
        if self.ranks.any(stop.requested):
            raise Interrupted(self.run_dir)
        games = self._recent_games()
        return self._finish(games) if self.writes else None

    def updates(self) -> Generator[int, None, None]:
        """Train, log, evaluate and save on schedule; yield the frame count after each rollout."""
        config, total = self.config, self.config.total_frames
        style: dict[str, Any] = {"unit": " frames", "unit_scale": True, "smoothing": 0.05}
        hidden = None if self.writes else True
        with tqdm(total=total, initial=self.frames, disable=hidden, **style) as bar:
            while self.frames < total:
                self._learn(bar)
                if config.eval_every and self._due(config.eval_every) and self.frames < total:
                    games = self._recent_games()
                    if self.writes:
                        with self.parts.making_room(build.derived_seed(config.seed, self.frames)):
                            self._evaluate(games)
                if self._due(config.checkpoint_every):
                    self._save()
                yield self.frames

    def _open(self, resume: bool, cleanup: ExitStack) -> dict[str, Any] | None:
        """The checkpoint to go on from. A run that was killed before its first starts again."""
        if not resume:
            run_folder.check_unused(self.run_dir)
            return None
        cleanup.enter_context(run_folder.claim(self.run_dir, resume=True))
        if checkpoints.list_checkpoints(self.run_dir) or run_folder.read_summary(self.run_dir):
            return checkpoints.read_checkpoint(self.run_dir, tidy=True)
        return None

    def _learn(self, bar: tqdm) -> None:
        config, start = self.config, time.perf_counter()
        rollout = self.parts.learn(self.frames / config.total_frames)
        self.frames += config.frames_per_batch
        logging = self.frames >= config.total_frames or self._due(config.log_every)
        if logging or self.parts.env.device.type == "cpu":  # on a GPU, each look is a wait
            self.parts.learner.check_finite()
        bar.update(min(self.frames, config.total_frames) - bar.n)
        if logging:
            self._log(rollout, bar)
        self.training_seconds += time.perf_counter() - start

    def _due(self, period: int) -> bool:
        return self.frames % period < self.config.frames_per_batch

    def _recent_games(self) -> dict[str, Any]:
        return mean_metrics(self.ranks.gather(self.parts.monitor.recent_games()))

    def _log(self, rollout: TensorDictBase, bar: tqdm) -> None:
        own = self.parts.learner.pop_metrics() | self.parts.monitor.pop_metrics(rollout)
        metrics = mean_metrics(self.ranks.gather(own))
        if self.writes:
            self.log.write(self.frames, metrics | {"seconds": time.perf_counter() - self._start})
        if metrics["train_return"] is not None:
            text = f"return {metrics['train_return']:.4g}, length {metrics['train_length']:.0f}"
            if "success_rate" in metrics:
                text += f", success {metrics['success_rate']:.0%}"
            bar.set_postfix_str(text, refresh=False)

    def _evaluate(self, games: dict[str, Any]) -> dict[str, Any]:
        """Log and return an evaluation. It leaves the training's random numbers as they were."""
        config = replace(self.config, num_envs=self.parts.collector.num_envs)
        env = build.build_env(config, self.frames, evaluation=True, layout=self.parts.env.layout)
        with closing(env), torch.random.fork_rng([env.device] * (env.device.type == "cuda")):
            result = evaluate(self.parts.agent, env, self.config.eval_episodes)
        trained = games["train_return"]
        gap = None if trained is None else trained - result["eval_return"]
        logged = {"eval_return": result["eval_return"], "return_gap": gap}
        self.log.write(self.frames, logged | {"eval_success_rate": result.get("success_rate")})
        return result

    def _finish(self, games: dict[str, Any]) -> dict[str, Any]:
        self.parts.env.close()  # its simulator may be open only once
        result = self._evaluate(games)
        if "success_rate" in games:
            games["train_success_rate"] = games.pop("success_rate")
        summary = {
            "run_dir": str(self.run_dir),
            "frames": self.frames,
            "wall_seconds": time.perf_counter() - self._start,
            "frames_per_second": self.frames / self.training_seconds,
            **games,
            **result,
        }
        run_folder.write_json(self.run_dir / run_folder.SUMMARY_FILE, summary)
        return summary

    def _save(self) -> None:
        if self.frames == self._saved_frames:
            return
        states = self.parts.state_dict()
        if self.writes:
            progress = {
                "frames": self.frames,
                "seconds": time.perf_counter() - self._start,
                "training_seconds": self.training_seconds,
                "metrics_bytes": self.log.size(),
            }
            checkpoints.save_checkpoint(self.run_dir, self.frames, states | {"progress": progress})
        self._saved_frames = self.frames
