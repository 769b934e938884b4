"""AntMaze_UMaze, with a random start and goal. The score is the share of goals reached."""

from functools import partial
from pathlib import Path

from gymnasium.wrappers import StickyAction

import torchrl_options as tro
from benchmarks.hierarchy.contest import Contender, Contest, Outcome, fit
from examples import ant_maze as recipe

FRAMES, FINDING_FRAMES = 1_600_000, 1_000_000
EPISODES, SWAPPED_EPISODES = 64, 12
RANDOM = 0.02  # of 200 episodes with uniformly random actions


def in_maze(
    seed: int, folder: Path, spent: int, algo: str, wrappers: tuple = (), **settings
) -> Outcome:
    """Train on the task for the frames that have not been ``spent``. All agents get a compass."""
    task = {"options": recipe.UNTIL_THE_GOAL, "wrappers": [tro.GoalCompass, *wrappers]}
    settings |= {"env": recipe.SMALL_MAZE, "task": task}
    settings |= {"total_frames": FRAMES - spent, "log_every": 32_768}
    games = {"episodes": EPISODES, "swapped_episodes": SWAPPED_EPISODES}
    return fit(algo, seed=seed, folder=folder, spent=spent, **games, **settings)


def found(
    seed: int, folder: Path, practice: int, cap: float, entropy: float, steps: int
) -> Outcome:
    """The example's three stages, each cut short. The first ends before its rate would fall.

    Args:
        practice: the frames among walls, which the selector then lacks.
        cap: the limit of the skills' reward there.
        entropy: the weight of the selector's.
        steps: of each env in one of the selector's rollouts.
    """
    first, skills = folder / "found", folder / "skills"
    finding = recipe.finding() | {"optimizer": {"anneal": False}}
    tro.train(**finding, seed=seed, total_frames=FINDING_FRAMES, run_dir=first)
    practising = recipe.practising(first)
    practising["loss"] |= {"reward_cap": cap}
    tro.train(**practising, seed=seed, total_frames=practice, run_dir=skills)
    steering = recipe.steering(skills, recipe.SMALL_MAZE) | {"rollout_length": steps}
    steering["loss"] |= {"selector_entropy_coeff": entropy}
    return in_maze(seed, folder, FINDING_FRAMES + practice, **steering)


def flat(seed: int, folder: Path, log_scale: float, lr: float, wrappers: tuple = ()) -> Outcome:
    settings = {
        "agent": {"hidden_sizes": [128, 128], "initial_log_scale": log_scale},
        "loss": {"lmbda": 0.95, "entropy_coeff": 0.0, "clip_value": None},
        "optimizer": {"lr": lr},
    }
    return in_maze(seed, folder, 0, "ppo", wrappers, **settings)


held = partial(flat, wrappers=[partial(StickyAction, repeat_action_probability=0.5)])

SPLITS = [
    {"practice": 250_000, "cap": 0.35, "entropy": 8e-3, "steps": 256},
    {"practice": 400_000, "cap": 0.6, "entropy": 3e-3, "steps": 128},
]
TRIALS = [{"log_scale": -1.0, "lr": 5e-4}, {"log_scale": 0.0, "lr": 1e-3}]
CONTEST = Contest(
    "Ant maze",
    floor=RANDOM,
    best=1.0,
    random=RANDOM,
    recipes={"found skills": Contender(found, SPLITS)},
    controls={"PPO": Contender(flat, TRIALS), "PPO, held actions": Contender(held, TRIALS)},
    pilot=True,
    seeds=range(1, 6),  # seed 0 has shown the recipe at full size
    tuning_seeds=range(100, 101),
)
