"""Four Rooms, whose goal moves from the east doorway to a random cell of the lower right room.

The score is the goals per 1,000 steps, shortly after the move.
"""

from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

import torchrl_options as tro
from benchmarks import rooms
from benchmarks.hierarchy.contest import SEEDS, Contender, Contest, Outcome, ReleaseHold, every
from torchrl_options.envs.four_rooms import CELLS

FRAMES_BEFORE, FRAMES_AFTER = 30_720, 12_288
ROOM = [(row, column) for row, column in CELLS if row > 7 and column > 6]
SHARED = {"num_envs": 16, "rollout_length": 16, "eval_episodes": 1}
SHARED |= {"update": {"epochs": 6, "minibatches": 1}}
NETWORK = {"hidden_sizes": [256]}


def goal_of(seed: int) -> tuple[int, int]:
    return ROOM[np.random.default_rng(seed).integers(len(ROOM))]


class Pace(tro.Callback):
    """Notes the agent, and the goals per 1,000 steps in every 1,024 frames."""

    def on_start(self, run: tro.Run) -> None:
        self.agent, self.rates = run.agent, {}

    def on_rollout(self, run: tro.Run, rollout) -> None:
        end = run.frames // 1024 * 1024 + 1024
        self.rates[end] = self.rates.get(end, 0) + rollout["next", "reward"].sum().item() / 1.024


def settings_of(algo: str, lr: float, entropy: float, **agent) -> dict:
    loss = {"gamma": 0.95, "lmbda": 0.9, "entropy_coeff": entropy}
    optimizer = {"lr": lr, "anneal": False}
    return {"algo": algo, "agent": NETWORK | agent, "loss": loss, "optimizer": optimizer, **SHARED}


def after_move(seed: int, folder: Path, callbacks: tuple = (), **settings) -> Outcome:
    goal, pace = goal_of(seed), Pace()
    run = {"seed": seed, "run_dir": folder / "after", "total_frames": FRAMES_AFTER}
    task = {"options": {"goal": list(goal)}}
    tro.train(env="FourRooms", task=task, callbacks=[pace, *callbacks], **run, **settings)

    def score(**how) -> float:
        env = tro.make_env("FourRooms", 128, goal=goal, max_steps=200)
        played = tro.evaluate(pace.agent, env, 128, **how)
        return 1000 * played["eval_return"] / played["eval_length"]

    return Outcome(pace.agent, pace.rates, score)


def restarted(seed: int, folder: Path, **trial) -> Outcome:
    return after_move(seed, folder, **settings_of("ppo", **trial))


def held(seed: int, folder: Path, lr: float, steps: float) -> Outcome:
    hold = ReleaseHold(steps)
    settings = settings_of("dac", lr, 0.01, shared_heads=True, **hold.agent(4))
    return after_move(seed, folder, (hold,), **settings)


def before_move(seed: int, folder: Path, settings: dict) -> Path:
    run_dir = folder / "before"
    tro.train(env="FourRooms", seed=seed, run_dir=run_dir, total_frames=FRAMES_BEFORE, **settings)
    return run_dir


def continued(algo: str, seed: int, folder: Path, **trial) -> Outcome:
    settings = settings_of(algo, **trial, **{} if algo == "ppo" else {"shared_heads": True})
    return after_move(seed, folder, init_from=before_move(seed, folder, settings), **settings)


def choosing(options: list, seed: int, folder: Path, lr: float, entropy: float) -> Outcome:
    """A new selector learns when to follow these ``options``, and when to take single moves."""
    options = [*options, *tro.Option.primitives(4)]
    settings = settings_of("dac", lr, 0.01, shared_heads=True, options=options)
    settings["loss"] |= {"selector_entropy_coeff": entropy}
    return after_move(seed, folder, **settings)


def reused(seed: int, folder: Path, **trial) -> Outcome:
    """The flat agent of the first goal becomes an option."""
    first = tro.load_agent(before_move(seed, folder, settings_of("ppo", 1.5e-3, 0.02)))
    return choosing([tro.Option(first, 4, name="old goal")], seed, folder, **trial)


def found(seed: int, folder: Path, **trial) -> Outcome:
    """METRA spends the frames before the move."""
    finding = settings_of("metra", 3e-3, 0.01, num_options=4, termination=0.1)
    finding["loss"] |= {"dimensions": 2}
    skills = tro.load_agent(before_move(seed, folder, finding))
    return choosing([tro.Option(skills, 3, index=k) for k in range(4)], seed, folder, **trial)


RATES = [1.5e-3, 4e-3]
TRIALS = every(lr=RATES, entropy=[0.02, 0.08])
CONTEST = Contest(
    "Four Rooms, moved goal",
    floor=(random := fmean(1000 / rooms.random_steps(goal_of(seed)) for seed in SEEDS)),
    best=fmean(1000 / rooms.optimal_steps(goal_of(seed)) for seed in SEEDS),
    random=random,
    recipes={
        "MOC": Contender(partial(continued, "moc"), TRIALS),
        "balanced options": Contender(partial(continued, "balanced_options"), TRIALS),
        "old policy as an option": Contender(reused, TRIALS),
        "found options": Contender(found, TRIALS),
    },
    controls={
        "PPO, continued": Contender(partial(continued, "ppo"), TRIALS),
        "PPO, restarted": Contender(restarted, TRIALS),
        "PPO, held actions": Contender(held, every(lr=RATES, steps=[2, 4])),
    },
)
