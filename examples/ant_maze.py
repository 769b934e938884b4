"""An ant finds four ways to walk without any reward, and then learns to steer through a maze.

The maze pays only at the goal. Each episode draws a new start and a new goal.
"""

from pathlib import Path

import torchrl_options as tro

SKILLS, SMALL_MAZE = 4, "AntMaze_UMaze-v5"
# The position is observed, for METRA to read. Lying on its back ends the ant's episode.
OPEN_GROUND = {
    "exclude_current_positions_from_observation": False,
    "use_contact_force": False,
    "healthy_z_min": 0.3,
}
SAME_SENSES = {"include_cfrc_ext_in_observation": False}
UNTIL_THE_GOAL = SAME_SENSES | {"continuing_task": False}


def finding():
    """METRA pays the skills for changes of position, which they do not see themselves."""
    return {
        "algo": "metra",
        "env": "envpool/Ant-v5",
        "task": {"options": OPEN_GROUND},
        "agent": {"num_options": SKILLS, "ignore": ["observation[0:2]"]},
        "loss": {"entries": ["observation[0:2]"], "dimensions": 2},
        "eval_episodes": 1,
    }


def practising(skills):
    """METRA goes on among walls, which would otherwise turn the ant round or tip it over."""
    loss = {"entries": ["achieved_goal"], "dimensions": 2, "reward_cap": 0.35}
    return {
        "algo": "metra",
        "init_from": skills,
        "env": SMALL_MAZE,
        "task": {"options": SAME_SENSES | {"max_episode_steps": 300}},
        "agent": {"ignore": ["achieved_goal", "desired_goal"]},
        "loss": loss | {"entropy_coeff": 0.0, "gamma": 0.99, "lmbda": 0.95},
        "optimizer": {"lr": 4e-4},
        "update": {"minibatches": 8},
        "eval_episodes": 1,
    }


def steering(skills, maze):
    """A selector picks a skill every 10 steps. It sees the goal and the torso, but not the legs."""
    options = [{"policy": str(skills), "index": k, "termination": 10} for k in range(SKILLS)]
    return {
        "algo": "dac",
        "env": maze,
        "task": {"options": UNTIL_THE_GOAL},
        "agent": {"options": options, "ignore": ["observation[5:27]"], "hidden_sizes": [128, 128]},
        "loss": {"gamma": 0.998, "lmbda": 0.98, "clip_value": None, "selector_entropy_coeff": 8e-3},
        "optimizer": {"lr": 3e-3},
        "update": {"epochs": 6, "minibatches": 4},
        "num_envs": 32,
        "rollout_length": 256,
    }


def main(frames=1_000_000, episodes=100):
    found, skills, goals = (Path("runs/ant", stage) for stage in ("found", "skills", "goals"))
    tro.train(**finding(), total_frames=2 * frames, run_dir=found)
    tro.train(**practising(found), total_frames=frames, run_dir=skills)
    settings = steering(skills, SMALL_MAZE) | {"eval_episodes": episodes}
    summary = tro.train(**settings, total_frames=frames, run_dir=goals)
    print(f"return {summary['eval_return']:.2f}, which is the share of goals reached")


if __name__ == "__main__":
    main()
