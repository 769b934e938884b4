"""The targets and gradients, in expectation, against the exact solution of a small MDP.

Every possible path is enumerated with its probability, so nothing here is sampled. The oracle
solves the Bellman equations as a linear system and differentiates the solution.
"""

from itertools import product

import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close

import torchrl_options as tro
from tests.helpers import gradients
from tests.objectives.solved import END, GAMMA, OPTIONS, STATES, Solved

pytestmark = pytest.mark.usefixtures("float64")
COSTS = pytest.mark.parametrize("cost", [0.0, 0.3])


@COSTS
@pytest.mark.parametrize("lmbda", [0.0, 0.6, 1.0])
@pytest.mark.parametrize("truncated", [False, True])
def test_the_expected_target_is_the_true_option_value(cost, lmbda, truncated):
    mdp = Solved(cost)
    loss = tro.OptionCriticLoss(mdp.agent, gamma=GAMMA, lmbda=lmbda, deliberation_cost=cost)
    for state, option in product(range(STATES), range(OPTIONS)):
        paths = [([step], chance) for step, chance in mdp.steps(state, None, option, True)]
        for time in (1, 2):
            longer = []
            for path, chance in paths:
                *_, running, _, _, reached = path[-1]
                restart = reached == END or (truncated and time == 1)
                here, previous = (0, None) if restart else (reached, running)
                for chosen, started, choice in mdp.choices(here, previous):
                    for step, move in mdp.steps(here, previous, chosen, started):
                        longer.append(([*path, step], chance * choice * move))
            paths = longer
        batch = loss.add_targets(mdp.batch([path for path, _ in paths], truncated))
        chances = torch.tensor([chance for _, chance in paths])
        assert_close(chances @ batch["value_target"][:, 0, 0], mdp.q[state, option].detach())
        assert_close(chances @ batch["advantage"][:, 0, 0], torch.tensor(0.0))


def check_gradient(mdp, term, part, **settings):
    batch, weights = mdp.visited_steps()
    loss = tro.OptionCriticLoss(mdp.agent, gamma=GAMMA, reduction="none", **settings)
    parameters = list(getattr(mdp.agent, part).parameters())
    truth = gradients(-mdp.performance, parameters)
    assert truth[0].abs().max() > 1e-3
    assert_close(gradients(weights @ loss(batch)[term][:, 0], parameters), truth)


@COSTS
@pytest.mark.parametrize("clip_epsilon", [None, 0.2])
@pytest.mark.parametrize(
    ("term", "part"),
    [
        ("loss_objective", "policy"),
        ("loss_termination", "termination"),
        ("loss_selector", "selector"),
    ],
)
def test_the_expected_gradient_is_that_of_the_true_return(cost, clip_epsilon, term, part):
    check_gradient(Solved(cost), term, part, deliberation_cost=cost, clip_epsilon=clip_epsilon)


@pytest.mark.parametrize("clip_epsilon", [None, 0.2])
@pytest.mark.parametrize("part", ["termination", "selector"])
def test_so_is_that_of_dac(clip_epsilon, part):
    check_gradient(Solved(0.0), "loss_choice", part, double_actor=True, clip_epsilon=clip_epsilon)


def test_the_high_level_policy_adds_up_every_way_to_an_option():
    mdp = Solved(0.0)
    for state, previous in product(range(STATES), [None, *range(OPTIONS)]):
        expected = torch.zeros(OPTIONS)
        for option, _, chance in mdp.choices(state, previous):
            expected[option] += chance
        outputs = tro.AgentPass(mdp.agent, TensorDict(observation=torch.eye(STATES)[state]))
        probs = outputs.choice_probs(torch.tensor(previous or 0), torch.tensor(previous is None))
        assert_close(probs, expected)


def test_the_high_level_advantage_averages_to_zero_after_each_previous_option():
    mdp = Solved(0.0)
    batch, weights = mdp.visited_steps()
    tro.OptionCriticLoss(mdp.agent, gamma=GAMMA, double_actor=True).add_targets(batch)
    batch = batch[:, 0]
    advantage = weights * batch["choice_advantage"]
    assert advantage.abs().max() > 1e-3
    for state, previous in product(range(STATES), range(OPTIONS)):
        here = (batch["observation"][:, state] == 1) & (batch["previous_option"] == previous)
        assert_close(advantage[here & ~batch["is_init"][:, 0]].sum(), torch.tensor(0.0))
