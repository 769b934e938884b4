"""The eight hallway options of Sutton, Precup and Singh 1999, learned from subgoal rewards.

They are trained in Four Rooms without a goal. A new agent then chooses among them and the four
moves, to reach a goal that they have never seen.
"""

from functools import partial
from tempfile import TemporaryDirectory

import torch

import torchrl_options as tro
from torchrl_options.envs.four_rooms import CELLS

HALLWAYS = {"north": (3, 6), "west": (6, 2), "east": (7, 9), "south": (10, 6)}
ROOMS = {  # the first and last cell of each, and its two hallways
    "NW": ((1, 1), (5, 5), "north", "west"),
    "NE": ((1, 7), (6, 11), "north", "east"),
    "SW": ((7, 1), (11, 5), "south", "west"),
    "SE": ((8, 7), (11, 11), "south", "east"),
}
PLACES, NEW_GOAL = torch.tensor(CELLS), [9, 9]
SMALL_STEPS = {"num_envs": 16, "rollout_length": 8, "update": {"epochs": 4, "minibatches": 1}}


def within(td, first, last):
    place = PLACES[td["observation"].argmax(-1)]
    return ((place >= torch.tensor(first)) & (place <= torch.tensor(last))).all(-1)


def has_left(td, room):
    return ~within(td, *ROOMS[room][:2])


def may_start(td, room, entrance):
    return ~has_left(td, room) | within(td, HALLWAYS[entrance], HALLWAYS[entrance])


def arrives(td, hallway):
    return within(td["next"], HALLWAYS[hallway], HALLWAYS[hallway]).float()


def hallway_options(trained=None):
    """With subgoal rewards; or, given a ``trained`` agent, with that one's policies."""
    routes = [(room, *way) for room, (*_, a, b) in ROOMS.items() for way in ((a, b), (b, a))]
    return [
        tro.Option(
            policy=trained,
            index=k if trained else None,
            reward=None if trained else partial(arrives, hallway=hallway),
            termination=partial(has_left, room=room),
            initiation=partial(may_start, room=room, entrance=entrance),
            name=f"{room} to {hallway}",
        )
        for k, (room, entrance, hallway) in enumerate(routes)
    ]


def learn_hallways(total_frames, run_dir, seed=0):
    """The options are drawn evenly, so that each is practised."""
    agent = {"options": hallway_options(), "selector": "uniform"}
    task = {"options": {"goal": None, "max_steps": 30}}
    settings = {"loss": {"gamma": 0.98}, "optimizer": {"lr": 3e-3}, "rollout_length": 32}
    settings |= {"total_frames": total_frames, "run_dir": run_dir, "seed": seed, "eval_episodes": 1}
    tro.train("ppo", "FourRooms", agent=agent, task=task, update={"minibatches": 2}, **settings)
    return tro.load_agent(run_dir, options=agent["options"])


def main(total_frames=60_000):
    with TemporaryDirectory() as folder:
        trained = learn_hallways(total_frames, f"{folder}/hallways")
        options = [
            *hallway_options(trained),
            *tro.Option.primitives(["up", "down", "left", "right"]),
        ]
        summary = tro.train(
            "dac",
            "FourRooms",
            task={"options": {"goal": NEW_GOAL, "max_steps": 200}},
            agent={"options": options, "hidden_sizes": [256], "shared_heads": True},
            loss={"gamma": 0.9, "lmbda": 0.9},
            optimizer={"lr": 3e-3},
            total_frames=total_frames // 3,
            eval_episodes=16,
            run_dir=f"{folder}/goal",
            **SMALL_STEPS,
        )
    print(f"return {summary['eval_return']:.2f} in {summary['eval_length']:.1f} steps")


if __name__ == "__main__":
    main()
