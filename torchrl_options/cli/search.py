"""A sweep whose settings Hydra's Optuna sweeper chooses.

It needs no database to continue. A seeded sampler that is told the same scores proposes the same
trials again, and those that have finished answer from their folders.
"""

import math
import shlex
import shutil
import sys
import warnings
from collections.abc import Mapping, Sequence
from hashlib import sha256
from statistics import fmean
from typing import Any, cast

from filelock import FileLock
from hydra.core.override_parser.types import IntervalSweep, Override

from torchrl_options import files
from torchrl_options.analysis.scores import final_score
from torchrl_options.cli import settings, sweeps
from torchrl_options.cli.jobs import how_to_go_on, run_among_others
from torchrl_options.cli.launch import Launcher
from torchrl_options.cli.main import INTERRUPTED
from torchrl_options.errors import UsageError, check_choice
from torchrl_options.runs import folder
from torchrl_options.runs.compose import Request
from torchrl_options.runs.config import flatten
from torchrl_options.runs.metrics_log import read_metrics

TRIALS_FILE, _SWEEPERS_FILE = "trials.csv", "optimization_results.yaml"


class Search:
    """Optimises ``metric`` over the arguments that have several values, apart from ``seed``.

    A trial trains every seed, and its score is their mean.
    """

    def __init__(self, arguments: Sequence[str], metric: str, report: bool, trust: bool) -> None:
        self.metric, self.report, self.trust = metric, report, trust
        parsed = {word: settings.parse(word) for word in arguments}
        space = {
            key: override
            for key, override in sorted(dict(parsed.values()).items())
            if override is not None and override.is_sweep_override() and key != "seed"
        }
        if not space:
            raise UsageError(
                "There is nothing to search. Give a setting several values, or an interval as in "
                "'optimizer.lr=tag(log,interval(1e-4,1e-2))'."
            )
        self.space = {key: str(each.input_line).partition("=")[2] for key, each in space.items()}
        self.fixed = [word for word in arguments if parsed[word][0] not in space]
        examples = [{key: _examples(key, space[key])[at] for key in space} for at in (0, -1)]
        runs = [run for example in examples for run in settings.read_runs([*self.fixed, example])]
        if runs[0].get("resume"):
            raise UsageError("A search continues when you repeat its command. Leave resume out.")
        config = sweeps.checked_configs(runs, trust)[0]
        self.folder = folder.run_dir_of(config)
        if (self.folder / folder.CONFIG_FILE).exists():
            raise UsageError(f"{self.folder} holds a single run. Choose another run_dir.")
        self._advice = how_to_go_on(sweeps.Job(config, False, self.folder))
        self._outcomes = self.folder / ".trials"  # through which jobs on any machine answer

    def run(self, launcher: Launcher) -> int:
        """Run the trials, write ``trials.csv`` and print the best; return an exit status."""
        sweeper = _configure(launcher)
        shutil.rmtree(files.not_a_link(self._outcomes), ignore_errors=True)
        (self.folder / _SWEEPERS_FILE).unlink(missing_ok=True)
        try:
            stopped = launcher.launch(self.trial, self.space, self.folder, sweeper.n_jobs)
        except ValueError:  # Optuna has no best trial
            if not (trials := self._trials()) or any(t[self.metric] is not None for t in trials):
                raise
            raise UsageError(f"No trial has a score. {trials[0]['error']}") from None
        trials = self._trials()
        shutil.rmtree(self._outcomes, ignore_errors=True)
        if stopped:
            (self.folder / _SWEEPERS_FILE).unlink(missing_ok=True)  # it would name a best too soon
            print(f"The search has stopped after {len(trials)} trials. {self._advice}")
            return INTERRUPTED
        files.write_csv(self.folder / TRIALS_FILE, trials)
        scored = [trial for trial in trials if trial[self.metric] is not None]
        pick = min if getattr(sweeper.direction, "name", sweeper.direction) == "minimize" else max
        best = pick(scored, key=lambda trial: trial[self.metric])
        words = [f"{key}={best[key]}" for key in self.space]
        print(
            f"Best of {len(scored)} trials: trial {best['trial']}, with "
            f"{self.metric} {best[self.metric]:.6g}\n"
            f"Settings: {shlex.join(words)}\n"
            f"Saved in {best['run_dir']}\nAll trials: {self.folder / TRIALS_FILE}"
        )
        if failed := len(trials) - len(scored):
            print(f"warning: {failed} trials have failed; {TRIALS_FILE} says why.", file=sys.stderr)
        return 0

    def trial(self, chosen: dict[str, Any], number: int) -> float | None:
        """The score of these values; None if they fail."""
        if (self._outcomes / "hopeless").exists():
            return None
        outcome = {"trial": number, **chosen, self.metric: None, "run_dir": None, "error": None}
        self._outcomes.mkdir(parents=True, exist_ok=True)
        # Two trials that run side by side may have drawn the same values.
        with FileLock(self._outcomes / sha256(repr(chosen).encode()).hexdigest()):
            try:
                jobs = self._jobs(chosen)
                outcome["run_dir"] = " ".join(str(job.config.run_dir) for job in jobs)
                scores = []
                for job in jobs:
                    run_among_others(job, self.report, self.trust)
                    scores.append(self._score(job))
                outcome[self.metric] = fmean(scores)
            except UsageError as error:
                outcome["error"] = str(error)
                print(f"error: trial {number}: {error}", file=sys.stderr)
        files.write_json(self._outcomes / f"{number:09d}.json", outcome)
        return outcome[self.metric]

    def _jobs(self, chosen: Mapping[str, Any]) -> list[sweeps.Job]:
        runs = settings.read_runs([*self.fixed, chosen])
        place = sweeps.SweepFolder(self.folder, [*chosen, *settings.varied(runs)])
        return [place.job(Request(flatten(run), trust=self.trust).config(), run) for run in runs]

    def _score(self, job: sweeps.Job) -> float:
        run_dir = folder.run_dir_of(job.config)
        if (summary := job.result()) is None:
            raise UsageError(f"{run_dir} did not finish; its output says why.")
        metrics = read_metrics(run_dir) if self.metric not in summary else {}
        if self.metric not in [*summary, *metrics]:
            (self._outcomes / "hopeless").touch()  # so that no other trial trains in vain
            check_choice("metric", self.metric, [*summary, *metrics])
        score = final_score(self.metric, summary, metrics)
        if score is None or not math.isfinite(score):
            raise UsageError(f"{run_dir} ended without a finite {self.metric}.")
        return score

    def _trials(self) -> list[dict[str, Any]]:
        return [
            files.read_json(path, self._advice) for path in sorted(self._outcomes.glob("*.json"))
        ]


def _configure(launcher: Launcher) -> Any:
    """The sweeper's settings, with the defaults that suit a search of runs."""
    with warnings.catch_warnings(action="ignore"):  # about its own use of SQLAlchemy
        import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sweeper = launcher.settings.sweeper
    for name in ("storage", "search_space", "custom_search_space"):
        if sweeper[name] is not None:
            raise UsageError(
                f"hydra.sweeper.{name} is not supported. A search takes its settings as arguments, "
                "and continues from its run_dir."
            )
    launcher.set_default("hydra.sweeper.direction", "maximize")
    launcher.set_default("hydra.sweeper.max_failure_rate", 1.0)
    if "seed" in sweeper.sampler:
        launcher.set_default("hydra.sweeper.sampler.seed", 0)
    direction = getattr(sweeper.direction, "name", sweeper.direction)
    check_choice("hydra.sweeper.direction", str(direction), ["maximize", "minimize"])
    if min(sweeper.n_trials, sweeper.n_jobs) < 1:
        raise UsageError("hydra.sweeper.n_trials and hydra.sweeper.n_jobs must be positive.")
    return sweeper


def _examples(key: str, override: Override) -> list[Any]:
    """Values that the sweeper might choose, with which to check the settings beforehand."""
    interval = override.value()
    if not isinstance(interval, IntervalSweep):
        return settings.values_of(key, override)
    low, high = cast(float, interval.start), cast(float, interval.end)
    if not low < high or ("log" in interval.tags and low <= 0):
        raise UsageError(f"The interval of {key} must rise, and with tag(log) start above zero.")
    if isinstance(low, int):
        return [low, high]
    return [low + share * (high - low) for share in (1 / math.e, 1 - 1 / math.e)]
