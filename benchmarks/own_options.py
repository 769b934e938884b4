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

GOAL, NEAR_ENOUGH, PRACTICE_FRAMES, MOST_FRAMES = tuple(hallways.NEW_GOAL), 1.5, 60_000, 50_000
TUNING_SEEDS = (100, 101)
# Each is a learning rate, a rollout's length and the epochs on it. The best were these.
GRID = list(product((1e-3, 3e-3, 1e-2), (4, 16), (4, 12)))
BEST = {"flat": GRID[0], "options": GRID[0]}


@cache
def practised(seed: int) -> tro.OptionAgent:
    with TemporaryDirectory() as folder:
        return hallways.learn_hallways(PRACTICE_FRAMES, folder, seed)


def frames_to_learn(kind: str, seed: int, settings: tuple, trained: tro.OptionAgent) -> int:
    """Until the expected steps to the new goal are within ``NEAR_ENOUGH`` times the optimum."""
    limit, (rate, length, epochs) = NEAR_ENOUGH * rooms.optimal_steps(GOAL), settings
    options = [*hallways.hallway_options(trained), *tro.Option.primitives(4)]
    moves = torch.eye(4).expand(len(rooms.CELLS), 4, 4)
    given = torch.cat([rooms.policy_table(trained), moves], 1)

    def check(run: tro.Run) -> None:
        if run.frames % 256 == 0:
            policies = rooms.policy_table(run.agent) if kind == "flat" else given
            if rooms.expected_steps(run.agent, policies, GOAL) <= limit:
                run.stop()

    with TemporaryDirectory() as folder:
        summary = tro.train(
            "ppo" if kind == "flat" else "dac",
            "FourRooms",
            task={"options": {"goal": list(GOAL)}},
            agent={} if kind == "flat" else {"options": options},
            loss={"gamma": 0.95},
            optimizer={"lr": rate, "anneal": False},
            rollout_length=length,
            update={"epochs": epochs, "minibatches": 1},
            **{"total_frames": MOST_FRAMES, "seed": seed, "run_dir": folder, "eval_episodes": 1},
            callbacks=[check],
        )
    return summary["frames"]


def hallway_tuning(index: int) -> dict:
    trained = practised(TUNING_SEEDS[0])
    frames = {k: [frames_to_learn(k, s, GRID[index], trained) for s in TUNING_SEEDS] for k in BEST}
    return {"settings": GRID[index], **frames}


def hallway(seed: int) -> dict:
    trained = practised(seed)
    subgoals = [hallways.HALLWAYS[name.split()[-1]] for name in trained.option_names]
    frames = {kind: frames_to_learn(kind, seed, best, trained) for kind, best in BEST.items()}
    return {"arrival": rooms.arrival_rates(trained, subgoals), **frames}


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


EXPERIMENTS = {hallway_tuning: len(GRID), hallway: 10, mixed: 3, taxi: 3}


def load(name: str) -> list[dict]:
    """The results of an experiment, in order."""
    return [json.loads(path.read_text()) for path in sorted((RESULTS / name).glob("*.json"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    names = parser.parse_args().names
    torch.set_num_threads(1)
    for experiment, count in EXPERIMENTS.items():
        for index in range(count) if experiment.__name__ in names or not names else ():
            path = RESULTS / experiment.__name__ / f"{index:02}.json"
            if not path.exists():
                result = experiment(index)
                path.parent.mkdir(exist_ok=True)
                path.write_text(json.dumps(result) + "\n")


if __name__ == "__main__":
    main()
