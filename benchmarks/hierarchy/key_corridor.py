"""MiniGrid's KeyCorridorS3R3: find a key, unlock a door, drop the key and pick up a ball.

The score is the task's return, which falls from 1 with the time taken, and is 0 for a failure.
"""

from functools import partial
from pathlib import Path

import torch
from tensordict import TensorDictBase

import torchrl_options as tro
from benchmarks.hierarchy.contest import Contender, Contest, Outcome, ReleaseHold, every, fit

ACTIONS = ["left", "right", "forward", "pick up", "drop", "toggle", "done"]
LEFT, RIGHT, FORWARD, PICK_UP, DROP, TOGGLE, _ = range(len(ACTIONS))
EMPTY, DOOR, KEY, BALL = 1, 4, 5, 6
# The view is indexed by column and row. The agent stands in the last row, and faces the first.
COLUMN, ROW, SIDE = 3, 6, 7
DISTANCES = (torch.arange(SIDE)[:, None] - COLUMN).abs() + ROW - torch.arange(SIDE)
GIVE_UP = 0.1  # at each step, since a script may stand before a locked door

TASK, RANDOM = "MiniGrid-KeyCorridorS3R3-v0", 0.0
SHARED = {"num_envs": 64, "rollout_length": 32, "total_frames": 196_608, "log_every": 8192}
SHARED |= {"update": {"epochs": 4, "minibatches": 4}}


def kinds(td: TensorDictBase) -> torch.Tensor:
    """What each cell of the view holds. An open door and the agent's own cell count as empty."""
    kind, _, state = td["image"].unbind(-1)
    return kind.masked_fill((kind == DOOR) & (state == 0) | (DISTANCES == 0), EMPTY)


def in_view(kind: int, td: TensorDictBase) -> torch.Tensor:
    return (kinds(td) == kind).flatten(1).any(1)


def approach(kind: int, finish: int, td: TensorDictBase) -> torch.Tensor:
    """Walk level with the nearest thing of this ``kind``, turn, walk up to it and ``finish``."""
    cells = kinds(td)
    nearest = DISTANCES.where(cells == kind, SIDE**2).flatten(1).argmin(1)
    column, row, ahead = nearest // SIDE, nearest % SIDE, cells[:, COLUMN, ROW - 1]
    turn = torch.where(column < COLUMN, LEFT, RIGHT)
    move = turn.masked_fill((ahead == EMPTY) & (row < ROW), FORWARD)
    return move.masked_fill(ahead == kind, finish)


def errand(name: str, kind: int, finish: int) -> tro.Option:
    """It runs only while such a thing is in view, so it does not search for one."""
    return tro.Option(
        policy=partial(approach, kind, finish),
        initiation=partial(in_view, kind),
        termination=lambda td: torch.where(in_view(kind, td), GIVE_UP, 1.0),
        name=name,
    )


def train(algo: str, seed: int, folder: Path, lr: float, agent: dict, **settings) -> Outcome:
    settings |= SHARED | {"agent": agent | {"shared_encoder": True}, "optimizer": {"lr": lr}}
    return fit(algo, TASK, seed, folder, episodes=256, **settings)


def scripted(seed: int, folder: Path, lr: float) -> Outcome:
    moves = tro.Option.primitives(ACTIONS)
    options = [
        errand("fetch key", KEY, PICK_UP),
        errand("open door", DOOR, TOGGLE),
        errand("fetch ball", BALL, PICK_UP),
        *(moves[action] for action in (LEFT, RIGHT, FORWARD, DROP)),
    ]
    return train("dac", seed, folder, lr, {"options": options})


def flat(seed: int, folder: Path, lr: float) -> Outcome:
    return train("ppo", seed, folder, lr, {})


def held(seed: int, folder: Path, lr: float) -> Outcome:
    hold = ReleaseHold(2)
    return train("dac", seed, folder, lr, hold.agent(len(ACTIONS)), callbacks=[hold])


TRIALS = every(lr=[7e-4, 2e-3])
CONTEST = Contest(
    "Key corridor",
    floor=RANDOM,
    best=1.0,  # a bound, since every step costs something
    random=RANDOM,
    recipes={"scripted errands": Contender(scripted, TRIALS)},
    controls={"PPO": Contender(flat, TRIALS), "PPO, held actions": Contender(held, TRIALS)},
    pilot=True,
)
