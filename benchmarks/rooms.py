"""Exact figures for an agent in Four Rooms, from its tables and the task's transition matrix."""

import torch
from tensordict import TensorDict
from torch import Tensor

import torchrl_options as tro
from torchrl_options.envs.four_rooms import CELLS, MOVES

EVERY_CELL = TensorDict(observation=torch.eye(len(CELLS)), batch_size=[len(CELLS)])


def transitions() -> Tensor:
    """``[cell, move, next cell]``: the chosen move two times in three, else any other."""
    moved = torch.zeros(len(CELLS), len(MOVES), len(CELLS), dtype=torch.float64)
    for cell, (row, column) in enumerate(CELLS):
        for move, (down, right) in enumerate(MOVES):
            target = (row + down, column + right)
            moved[cell, move, CELLS.index(target) if target in CELLS else cell] = 1
    return moved * (2 / 3 - 1 / 9) + moved.sum(1, keepdim=True) / 9


def optimal_steps(goal: tuple[int, int]) -> float:
    """The least expected steps from a random cell, by value iteration."""
    steps, end, matrix = torch.zeros(len(CELLS)).double(), CELLS.index(goal), transitions()
    for _ in range(300):
        steps = 1 + (matrix @ steps).amin(-1)
        steps[end] = 0
    return steps.sum().item() / (len(CELLS) - 1)


def random_steps(goal: tuple[int, int]) -> float:
    """The expected steps of random play from a random cell."""
    elsewhere = torch.arange(len(CELLS)) != CELLS.index(goal)
    chain = transitions().mean(1)[elsewhere][:, elsewhere]
    return torch.linalg.inv(torch.eye(len(chain)) - chain).sum(1).mean().item()


@torch.no_grad()
def policy_table(agent: tro.OptionAgent) -> Tensor:
    """``[cell, option, move]``, for an agent whose policies are all learned."""
    return tro.AgentPass(agent, EVERY_CELL).policies.log_probs.exp().double()


@torch.no_grad()
def expected_steps(agent: tro.OptionAgent, policies: Tensor, goal: tuple[int, int]) -> float:
    """The agent's expected steps from a random cell, if its options follow ``policies``."""
    count, outputs = agent.num_options, tro.AgentPass(agent, EVERY_CELL)
    choice = ending = torch.ones(len(CELLS), 1).double()
    if count > 1:
        choice, ending = outputs.option_probs.double(), outputs.termination.double()
    elsewhere = torch.arange(len(CELLS)) != CELLS.index(goal)
    arrive = torch.einsum("ska,sat->skt", policies, transitions()) * elsewhere
    switch = (1 - ending[..., None]) * torch.eye(count) + ending[..., None] * choice[:, None]
    chain = torch.einsum("skt,tkv->sktv", arrive, switch).reshape(len(CELLS) * count, -1)
    steps = torch.linalg.solve(torch.eye(len(chain)) - chain, torch.ones(len(chain)).double())
    return (choice * steps.view(-1, count)).sum(-1)[elsewhere].mean().item()


@torch.no_grad()
def arrival_rates(agent: tro.OptionAgent, subgoals: list[tuple[int, int]]) -> list[float]:
    """Each option's chance of ending at its subgoal, from a random cell where it may start."""
    outputs, rates = tro.AgentPass(agent, EVERY_CELL), []
    arrive = torch.einsum("ska,sat->kst", policy_table(agent), transitions())
    for k, subgoal in enumerate(subgoals):
        going_on = arrive[k] * (1 - outputs.termination[:, k])
        chance = torch.linalg.solve(
            torch.eye(len(CELLS)) - going_on, arrive[k, :, CELLS.index(subgoal)]
        )
        rates.append(chance[outputs["option_mask"][:, k]].mean().item())
    return rates
