"""How options and flat controls compete on a task: tuning, reporting and the stored results."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch

import torchrl_options as tro
from benchmarks.digests import RESULTS
from torchrl_options.files import write_text

FOLDER = RESULTS / "hierarchy"
SEEDS = range(10)


class Outcome(NamedTuple):
    """A trained agent, its scores in training by frame count, and what scores it afresh."""

    agent: tro.OptionAgent
    curve: dict[int, float]
    score: Callable[..., float]  # takes the keyword arguments of ``evaluate``


class Contender(NamedTuple):
    """``train(seed, folder, **trial)`` gives an Outcome. Each of ``trials`` is tried in tuning."""

    train: Callable[..., Outcome]
    trials: list[dict]


@dataclass(frozen=True)
class Contest:
    """One task. Contenders are compared by their scores after the same number of frames.

    Attributes:
        floor: the score from which gains are measured.
        best: the best possible score.
        random: the score of random play.
        pilot: report only the control that did best in tuning.
    """

    name: str
    floor: float
    best: float
    random: float
    recipes: Mapping[str, Contender]
    controls: Mapping[str, Contender]
    pilot: bool = False
    seeds: range = SEEDS
    tuning_seeds: range = range(100, 102)

    def __post_init__(self) -> None:
        assert len({len(each.trials) for each in self.contenders.values()}) == 1, "unequal tuning"

    @property
    def contenders(self) -> dict[str, Contender]:
        return {**self.recipes, **self.controls}

    def tuning_runs(self) -> Iterator["Entry"]:
        for name, contender in self.contenders.items():
            for (index, trial), seed in product(enumerate(contender.trials), self.tuning_seeds):
                yield Entry(self, f"tuning/{name} {index}", name, trial, seed)

    def reporting_runs(self) -> Iterator["Entry"]:
        """With each contender's best trial, so tuning must have finished."""
        for seed, name in product(self.seeds, [*self.recipes, *self.reported_controls()]):
            yield Entry(self, name, name, self.tuned(name), seed)

    def is_finished(self) -> bool:
        stages = self.tuning_runs(), self.reporting_runs()
        return all(entry.path.exists() for stage in stages for entry in stage)

    def reported_controls(self) -> list[str]:
        if not self.pilot:
            return [*self.controls]
        return [max(self.controls, key=lambda name: max(self.tuning_scores(name)))]

    def tuned(self, name: str) -> dict:
        scores = self.tuning_scores(name)
        return self.contenders[name].trials[scores.index(max(scores))]

    def tuning_scores(self, name: str) -> list[float]:
        indices = range(len(self.contenders[name].trials))
        return [fmean(run["score"] for run in self.results(f"tuning/{name} {i}")) for i in indices]

    def path(self, label: str) -> Path:
        return FOLDER / re.sub(r"[^\w/]+", "-", f"{self.name}/{label}".lower())

    def results(self, label: str) -> list[dict]:
        """The finished runs of a contender or a trial, in order of seed."""
        return [json.loads(path.read_text()) for path in sorted(self.path(label).glob("*.json"))]


class Entry(NamedTuple):
    """One run of a contest."""

    contest: Contest
    label: str
    contender: str
    trial: dict
    seed: int

    @property
    def path(self) -> Path:
        return self.contest.path(self.label) / f"{self.seed}.json"

    def matches(self, pattern: str) -> bool:
        return re.search(pattern, str(self.path.relative_to(FOLDER))) is not None

    def run(self) -> None:
        torch.set_num_threads(1)
        train = self.contest.contenders[self.contender].train
        with TemporaryDirectory() as folder:
            agent, curve, score = train(self.seed, Path(folder), **self.trial)
        torch.manual_seed(self.seed)
        result = {"seed": self.seed, "settings": self.trial, "score": score()}
        if reported := self.seed in self.contest.seeds:
            result["curve"] = [(frames, round(value, 2)) for frames, value in curve.items()]
        if reported and self.contender in self.contest.recipes:
            result["uniform"] = score(uniform=True)
            result["single"] = max(score(option=k) for k in range(agent.num_options))
        write_text(self.path, json.dumps(result) + "\n")


def fit(
    algo: str,
    env: str,
    seed: int,
    folder: Path,
    episodes: int,
    spent: int = 0,
    swapped_episodes: int = 0,
    **settings,
) -> Outcome:
    """Train after ``spent`` frames of pretraining. The score is the return of some ``episodes``.

    With another way of choosing options, it plays ``swapped_episodes``, if those are given.
    """
    agents = []
    settings["callbacks"] = [lambda run: agents.append(run.agent), *settings.get("callbacks", [])]
    tro.train(algo, env, seed=seed, run_dir=folder / "task", eval_episodes=1, **settings)
    returns = tro.read_metrics(folder / "task").get("train_return", {})

    def score(**how) -> float:
        games = swapped_episodes if how and swapped_episodes else episodes
        task = settings.get("task", {})
        copies = tro.make_env(
            env, games, wrappers=task.get("wrappers", ()), **task.get("options", {})
        )
        return tro.evaluate(agents[0], copies, games, **how)["eval_return"]

    return Outcome(agents[0], {spent + frames: each for frames, each in returns.items()}, score)


def every(**choices: list) -> list[dict]:
    """Each combination of the ``choices``, as trials."""
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


class ReleaseHold(tro.Callback):
    """Holds a flat agent's actions for ``steps`` on average at first, and by half-time for one.

    Each action is an option that ends by chance, so PPO credits only the steps that chose.
    """

    def __init__(self, steps: float) -> None:
        self.steps = steps

    def agent(self, actions: int) -> dict:
        """The agent's settings."""
        options = [tro.Option(policy=action) for action in range(actions)]
        return {"options": options, "termination": 1 / self.steps}

    def on_update(self, run: tro.Run) -> None:
        left = max(1 - 2 * run.frames / run.config.total_frames, 0)
        run.agent.termination.probability = self.steps**-left
