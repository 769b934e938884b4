"""The experiments on options that a user gives: python -m benchmarks.own_options [NAME ...]

Each seed leaves one file in benchmarks/results, and is skipped if that exists.
"""

import argparse
import json
from functools import cache
from itertools import product
from statistics import fmean
from tempfile import TemporaryDirectory

import torch

import torchrl_options as tro
from benchmarks import rooms
from benchmarks.digests import RESULTS
from examples import hallway_options as hallways
from examples import mixed_options, option_env_taxi
from torchrl_options.files import write_text

FOLDER = RESULTS / "own_options"
GOALS = {"in a hallway": (7, 9), "in a room": (9, 9)}  # the two of Sutton, Precup and Singh
KINDS, NEAR_ENOUGH = ("flat", "options"), 1.5
PRACTICE_FRAMES, MOST_FRAMES, TUNING_FRAMES, TUNING_SEEDS = 60_000, 50_000, 14_000, range(100, 105)
FIRST_SEED = 10
TRIALS = [
    {"lr": lr, "entropy": entropy, "epochs": epochs}
    for lr, entropy, epochs in product((1.5e-3, 3e-3), (0.01, 0.04), (4, 8))
]


@cache
def practised(seed: int) -> tro.OptionAgent:
    with TemporaryDirectory() as folder:
        return hallways.learn_hallways(PRACTICE_FRAMES, folder, seed)


def frames_to_learn(
    kind: str, goal: tuple[int, int], trial: dict, trained: tro.OptionAgent, seed: int, limit: int
) -> int:
    """Until the expected steps to ``goal`` are within ``NEAR_ENOUGH`` times the optimum."""
    enough, flat = NEAR_ENOUGH * rooms.optimal_steps(goal), kind == "flat"
    bonus = "entropy_coeff" if flat else "selector_entropy_coeff"
    options = [*hallways.hallway_options(trained), *tro.Option.primitives(4)]
    given = torch.cat([rooms.policy_table(trained), torch.eye(4).expand(len(rooms.CELLS), 4, 4)], 1)

    def check(run: tro.Run) -> None:
        if run.frames % 256 == 0:
            policies = rooms.policy_table(run.agent) if flat else given
            if rooms.expected_steps(run.agent, policies, goal) <= enough:
                run.stop()

    with TemporaryDirectory() as folder:
        summary = tro.train(
            "ppo" if flat else "dac",
            "FourRooms",
            task={"options": {"goal": list(goal)}},
            agent={"hidden_sizes": [256]}
            | ({} if flat else {"options": options, "shared_heads": True}),
            loss={"gamma": 0.95, "lmbda": 0.9, bonus: trial["entropy"]},
            optimizer={"lr": trial["lr"], "anneal": False},
            update={"epochs": trial["epochs"], "minibatches": 1},
            rollout_length=8,
            total_frames=limit,
            seed=seed,
            run_dir=folder,
            eval_episodes=1,
            callbacks=[check],
        )
    return summary["frames"]


def hallway_tuning(index: int) -> dict:
    trial, trained = TRIALS[index], practised(TUNING_SEEDS[0])
    frames = {
        f"{kind} {place}": [
            frames_to_learn(kind, goal, trial, trained, seed, TUNING_FRAMES)
            for seed in TUNING_SEEDS
        ]
        for kind, (place, goal) in product(KINDS, GOALS.items())
    }
    return {"settings": trial, **frames}


def hallway(index: int) -> dict:
    seed = FIRST_SEED + index
    trained = practised(seed)
    subgoals = [hallways.HALLWAYS[name.split()[-1]] for name in trained.option_names]
    result = {"seed": seed, "arrival": rooms.arrival_rates(trained, subgoals)}
    for kind, (place, goal) in product(KINDS, GOALS.items()):
        name = f"{kind} {place}"
        result[name] = frames_to_learn(kind, goal, best_for(name), trained, seed, MOST_FRAMES)
    return result


def best_for(name: str) -> dict:
    return min(load("hallway_tuning"), key=lambda trial: sum(trial[name]))["settings"]


def mixed(seed: int) -> dict:
    return {name: each["eval_return"] for name, each in mixed_options.main(seed=seed).items()}


def taxi(seed: int) -> dict:
    steps = {name: steps for name, (_, steps) in option_env_taxi.main(seed=seed).items()}
    return steps | {"optimal": optimal_taxi_steps()}


def optimal_taxi_steps() -> float:
    """From a random start, by value iteration over the task's own table."""
    task = option_env_taxi.TAXI
    steps = [0] * len(task.P)
    for _ in range(40):
        steps = [
            1
            + min(0 if done else steps[after] for ((_, after, _, done),) in task.P[state].values())
            for state in task.P
        ]
    return fmean(steps, task.initial_state_distrib.tolist())


EXPERIMENTS = {hallway_tuning: len(TRIALS), hallway: 10, mixed: 3, taxi: 3}


def load(name: str) -> list[dict]:
    """The results of an experiment, in order."""
    return [json.loads(path.read_text()) for path in sorted((FOLDER / name).glob("*.json"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=[each.__name__ for each in EXPERIMENTS])
    names = parser.parse_args().names
    torch.set_num_threads(1)
    for experiment, count in EXPERIMENTS.items():
        for index in range(count) if experiment.__name__ in names or not names else ():
            path = FOLDER / experiment.__name__ / f"{index:02}.json"
            if not path.exists():
                write_text(path, json.dumps(experiment(index)) + "\n")


if __name__ == "__main__":
    main()
