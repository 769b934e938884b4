"""MOC and interest functions, against the exact solution of a small MDP."""

from copy import deepcopy

import pytest
import torch
from torch.testing import assert_close

import torchrl_options as tro
from tests.helpers import agent_and_rollout, gradients, parts_reached, scramble, total
from tests.objectives.solved import END, GAMMA, OPTIONS, STATES, Solved

pytestmark = pytest.mark.usefixtures("float64")


def visited_pairs(mdp, truncated):
    """Each visited step followed by every second one, and how often the pair is expected."""
    first, weights = mdp.visited_steps()
    first, paths, chances = first[:, 0], [], []
    for row, weight in zip(first, weights.tolist(), strict=True):
        state, option = int(row["observation"].argmax()), int(row["option"])
        reached = END if row["next", "terminated"] else int(row["next", "observation"].argmax())
        previous = None if row["is_init"] else int(row["previous_option"])
        step = (state, previous, option, bool(row["option_started"]), int(row["action"]), reached)
        arrival = (0, None) if truncated or reached == END else (reached, option)
        for chosen, started, choice in mdp.choices(*arrival):
            for second, move in mdp.steps(*arrival, chosen, started):
                paths.append([step, second])
                chances.append(weight * choice * move)
    return mdp.batch(paths, truncated), torch.tensor(chances)


@pytest.mark.parametrize("lmbda", [0.0, 0.7])
@pytest.mark.parametrize("truncated", [False, True])
def test_training_every_option_has_the_exact_expected_gradient(lmbda, truncated):
    mdp = Solved(0.0)
    batch, chances = visited_pairs(mdp, truncated)
    loss = tro.MOCLoss(mdp.agent, eta=1.0, gamma=GAMMA, lmbda=lmbda, reduction="none")
    entries, policy = loss(batch), list(mdp.agent.policy.parameters())
    found = gradients(chances @ entries["loss_objective"][:, 0], policy)
    assert_close(found, gradients(-mdp.performance, policy))
    for resting in gradients(chances @ entries["loss_critic"][:, 0], mdp.agent.critic.parameters()):
        assert_close(resting, torch.zeros_like(resting))
    one_step = gradients(entries["loss_objective"][0, 0], policy[:1])[0]
    assert one_step.view(OPTIONS, -1).any(-1).all()


def test_away_from_the_true_values_every_option_regresses_as_if_it_had_run():
    mdp = Solved(0.0)
    scramble(mdp.agent.critic, 1.0)
    batch, chances = visited_pairs(mdp, truncated=False)
    critic, settings = list(mdp.agent.critic.parameters()), {"gamma": GAMMA, "lmbda": 0.0}
    every, plain = (
        gradients(chances @ loss(batch)["loss_critic"][:, 0], critic)
        for loss in (
            tro.MOCLoss(mdp.agent, eta=1.0, reduction="none", **settings),
            tro.OptionCriticLoss(mdp.agent, reduction="none", **settings),
        )
    )
    assert every[0].abs().max() > 0.01
    assert_close(every, plain)


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize("ppo", [False, True])
def test_at_an_eta_of_zero_it_is_option_critic(name, ppo):
    torch.set_default_dtype(torch.float32)
    agent, rollout = agent_and_rollout(name, selector="softmax")
    settings = {"hellinger_coeff": 0.1, "deliberation_cost": 0.05}
    settings |= {"clip_epsilon": 0.2, "clip_value": 0.1, "normalize_advantage": True} if ppo else {}
    losses = tro.MOCLoss(agent, eta=0.0, **settings), tro.OptionCriticLoss(agent, **settings)
    batches = [loss.add_targets(rollout.clone()) for loss in losses]
    scramble(agent, 0.01)
    found = [
        gradients(total(loss(b)), agent.parameters())
        for loss, b in zip(losses, batches, strict=True)
    ]
    assert_close(*found, atol=1e-4, rtol=1e-3)


def test_eta_is_the_share_of_rollouts_that_train_every_option():
    agent, rollout = agent_and_rollout(length=2, selector="softmax")
    loss = tro.MOCLoss(agent, eta=0.3)
    every = [(loss.add_targets(rollout.clone())["every_weight"] > 0).all() for _ in range(200)]
    assert sum(every) / 200 == pytest.approx(0.3, abs=0.1)


def test_constant_interest_changes_nothing():
    plain, rollout = agent_and_rollout(selector="softmax")
    interested = deepcopy(plain)
    interested.selector = tro.InterestSelector(64, 3)
    interested.selector.logits = deepcopy(plain.selector.logits)
    interested.selector.interest_logits.weight.data.zero_()
    interested.selector.interest_logits.bias.data.fill_(-1.3)
    terms = [tro.OptionCriticLoss(agent)(rollout) for agent in (plain, interested)]
    assert_close(dict(terms[0]), dict(terms[1]))
    parts = {"interest": interested.selector.interest_logits}
    reaching = [
        name
        for name, value in terms[1].items()
        if name[:5] == "loss_" and parts_reached(value, parts)
    ]
    assert reaching == ["loss_selector"]


def test_interest_weighs_the_choice_and_follows_the_true_gradient(monkeypatch):
    monkeypatch.setattr(tro, "SoftmaxSelector", tro.InterestSelector)
    mdp = Solved(0.0)
    selector, states = mdp.agent.selector, torch.eye(STATES)
    odds = selector.interest(states) * selector.logits(states).softmax(-1)
    assert_close(mdp.mu, odds / odds.sum(-1, keepdim=True))
    batch, weights = mdp.visited_steps()
    entries = tro.OptionCriticLoss(mdp.agent, gamma=GAMMA, reduction="none")(batch)
    own = list(selector.interest_logits.parameters())
    assert_close(
        gradients(weights @ entries["loss_selector"][:, 0], own), gradients(-mdp.performance, own)
    )
