"""AntMaze_UMaze, with a random start and goal. The score is the share of goals reached."""

from functools import partial
from pathlib import Path

from gymnasium.wrappers import StickyAction

import torchrl_options as tro
from benchmarks.hierarchy.contest import Contender, Contest, Outcome, every, fit
from examples import ant_maze as recipe

FRAMES, FINDING_FRAMES, PRACTICE_FRAMES = 2_200_000, 1_200_000, 400_000
EPISODES, SWAPPED_EPISODES = 64, 16
RANDOM = 0.02  # of 200 episodes with uniformly random actions


def in_maze(seed: int, folder: Path, spent: int, algo: str, env: str, **settings) -> Outcome:
    settings |= {"total_frames": FRAMES - spent, "log_every": 32_768}
    agent, curve, score = fit(algo, env, seed, folder, EPISODES, spent, **settings)
    return Outcome(agent, curve, lambda **how: score(SWAPPED_EPISODES, **how) if how else score())


def found(seed: int, folder: Path, cap: float) -> Outcome:
    """The example's three stages, each cut short. ``cap`` limits the reward among the walls."""
    first, skills = folder / "found", folder / "skills"
    tro.train(**recipe.finding(), seed=seed, total_frames=FINDING_FRAMES, run_dir=first)
    practising = recipe.practising(first)
    practising["loss"] |= {"reward_cap": cap}
    tro.train(**practising, seed=seed, total_frames=PRACTICE_FRAMES, run_dir=skills)
    steering = recipe.steering(skills, recipe.SMALL_MAZE)
    return in_maze(seed, folder, FINDING_FRAMES + PRACTICE_FRAMES, **steering)


def flat(seed: int, folder: Path, log_scale: float, wrappers: tuple = ()) -> Outcome:
    settings = {
        "task": {"options": recipe.UNTIL_THE_GOAL, "wrappers": [*wrappers]},
        "agent": {"hidden_sizes": [128, 128], "initial_log_scale": log_scale},
        "loss": {"gamma": 0.998, "lmbda": 0.97, "entropy_coeff": 0.0, "clip_value": None},
        "optimizer": {"lr": 6e-4},
    }
    return in_maze(seed, folder, 0, "ppo", recipe.SMALL_MAZE, **settings)


held = partial(flat, wrappers=[partial(StickyAction, repeat_action_probability=0.5)])

NOISES = every(log_scale=[-1.4, -0.5])
CONTEST = Contest(
    "Ant maze",
    floor=RANDOM,
    best=1.0,
    random=RANDOM,
    recipes={"found skills": Contender(found, every(cap=[0.35, 0.6]))},
    controls={"PPO": Contender(flat, NOISES), "PPO, held actions": Contender(held, NOISES)},
    pilot=True,
    seeds=range(1, 6),  # seed 0 has shown the recipe at full size
    tuning_seeds=range(100, 101),
)
