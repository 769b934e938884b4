"""Skills that an ant finds, and their use in two mazes: python -m benchmarks.ant_maze [SEED]

It runs the stages of examples/ant_maze.py. Finished ones are skipped, and others continue.
"""

import argparse
import json
from functools import partial
from pathlib import Path

import torch
from tensordict import TensorDictBase

import torchrl_options as tro
from benchmarks.digests import RESULTS
from examples import ant_maze as recipe
from torchrl_options.files import write_text

FOLDER = RESULTS / "ant_maze"
FINDING_FRAMES, PRACTICE_FRAMES = 2_000_000, 1_000_000
MAZE_FRAMES = {"AntMaze_UMaze-v5": 1_200_000, "AntMaze_Medium-v5": 3_000_000}
NO_WALLS = {"maze_map": [["r", "g"]], "max_episode_steps": 2000, **recipe.SAME_SENSES}
STEP_SECONDS, ANTS, SHOWN = 0.05, 64, 4


def load(part: str) -> list[dict]:
    """The results for ``skills`` or for a maze, in order of seed."""
    return [json.loads(path.read_text()) for path in sorted(FOLDER.glob(f"{part}-*.json"))]


def trained(run_dir: Path, seed: int, frames: int, settings: dict) -> Path:
    """Train, or go on. A finished run is left as it is, and refuses other settings."""
    resume = (run_dir / "config.json").exists()
    tro.train(**settings, total_frames=frames, seed=seed, threads=1, run_dir=run_dir, resume=resume)
    return run_dir


def path_of(steps: TensorDictBase, places: torch.Tensor) -> list[list]:
    """A place and the option at every fifth step of the first episode, and at its last."""
    length = int((steps["next", "done"][:, 0].cumsum(0) == 0).sum())
    times = [*range(0, length, 5), min(length, len(steps) - 1)]
    return [[*(round(x, 2) for x in places[t].tolist()), int(steps["option"][t])] for t in times]


def on_open_ground(skills: tro.OptionAgent, seed: int) -> dict:
    """Each skill's velocity over 100 steps, and how many ants stay up under random changes."""
    env = tro.make_env(recipe.SMALL_MAZE, ANTS, seed=seed, **NO_WALLS)
    collector = tro.LeanCollector(env, skills, ANTS * 100)
    collector.steering["forced_option"] = torch.arange(ANTS) % recipe.SKILLS
    steps = collector.rollout()
    places = env.layout.unpack(steps)["achieved_goal"]
    places = places - places[:, :1]
    velocities = places[:, -1].view(-1, recipe.SKILLS, 2).mean(0) / (99 * STEP_SECONDS)
    collector = tro.LeanCollector(env, skills, ANTS * 10)
    for _ in range(100):
        collector.steering["forced_option"] = torch.randint(recipe.SKILLS, [ANTS])
        last = env.layout.unpack(collector.rollout())["observation"][:, -1]
    upright = last[:, 2:4].square().sum(-1) < 0.5  # by the torso's quaternion
    paths = [path_of(steps[ant], places[ant]) for ant in range(SHOWN * recipe.SKILLS)]
    return {
        "velocities": velocities.tolist(),
        "upright": upright.float().mean().item(),
        "paths": paths,
    }


def in_maze(run_dir: Path, maze: str, seed: int) -> dict:
    """The share of goals reached with each way of choosing, and the first few episodes."""
    agent = tro.load_agent(run_dir)
    make = partial(tro.make_env, maze, seed=10_000 + seed, **recipe.UNTIL_THE_GOAL)

    def success(episodes: int, **how) -> float:
        return tro.evaluate(agent, make(episodes), episodes, **how)["success_rate"]

    env = make(SHOWN)
    steps = tro.LeanCollector(env, agent, SHOWN * 1000).rollout()
    seen, walls = env.layout.unpack(steps), env.stream.simulator.maze()
    return {
        "success": json.loads((run_dir / "summary.json").read_text())["success_rate"],
        "uniform": success(100, uniform=True),
        "single": max(success(25, option=k) for k in range(recipe.SKILLS)),
        "paths": [*map(path_of, steps, seen["achieved_goal"])],
        "goals": seen["desired_goal"][:, 0].tolist(),
        "walls": walls.walls.astype(int).tolist(),
        "extent": walls.extent,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int, nargs="?", default=0)
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where the runs are kept")
    parser.add_argument("--only", choices=["skills", *MAZE_FRAMES], help="measure only this part")
    arguments = parser.parse_args()
    seed, runs = arguments.seed, arguments.runs / FOLDER.name / str(arguments.seed)
    for part in [arguments.only] if arguments.only else ["skills", *MAZE_FRAMES]:
        if (path := FOLDER / f"{part}-{seed}.json").exists():
            continue
        found = trained(runs / "found", seed, FINDING_FRAMES, recipe.finding())
        skills = trained(runs / "skills", seed, PRACTICE_FRAMES, recipe.practising(found))
        if part == "skills":
            result = on_open_ground(tro.load_agent(skills), seed)
        else:
            settings = recipe.steering(skills, part) | {"eval_episodes": 200}
            result = in_maze(trained(runs / part, seed, MAZE_FRAMES[part], settings), part, seed)
        write_text(path, json.dumps({"seed": seed} | result) + "\n")


if __name__ == "__main__":
    main()
