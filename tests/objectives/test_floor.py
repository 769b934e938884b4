"""The Hellinger term whose weight adapts."""

import pytest
import torch

import torchrl_options as tro
from tests.helpers import total
from torchrl_options.cli.sweeps import compose_config
from torchrl_options.runs.build import build_agent, build_loss


def against_entropy(floor, rollouts):
    """An entropy bonus pulls the options together. Return what evaluation finds of them."""
    env = tro.make_env("FourRooms", 32, max_steps=50)
    specs = env.observation_spec, env.action_spec
    agent = tro.make_agent(*specs, 3, selector="uniform", hidden_sizes=[8])
    loss = tro.AgentLoss(agent, [floor, tro.EntropyBonus(0.1)], tro.OptionTargets())
    optimizer = torch.optim.Adam(loss.parameters(), 1e-2)
    for batch in tro.LeanCollector(env, agent, 64, 64 * rollouts):
        loss.add_targets(batch)
        for _ in range(3):
            optimizer.zero_grad()
            (loss(batch)["loss_floor"] + loss(batch)["loss_entropy"]).backward()
            optimizer.step()
    return tro.evaluate(agent, env, 32)["hellinger_weighted"]


@pytest.mark.parametrize("distance", [0.3, 0.55])
def test_options_settle_at_the_distance_that_is_asked(distance):
    settled = against_entropy(tro.HellingerFloor(3, distance), 120)
    assert settled == pytest.approx(distance, abs=0.05)


def test_the_weight_stays_within_its_limit():
    floor = tro.HellingerFloor(3, 1.0, coeff=0.01)
    assert against_entropy(floor, 20) < 0.2
    assert floor.weight == pytest.approx(0.01)


def test_options_that_are_far_enough_apart_are_left_alone():
    floor = tro.HellingerFloor(3, 0.0)
    against_entropy(floor, 3)
    assert floor.weight == 0


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("env=CartPole-v1", True),
        ("env=CartPole-v1 agent.num_options=1", False),
        ("env=CartPole-v1 loss.hellinger_floor=null", False),
        ("env=Pendulum-v1", False),
    ],
)
def test_balanced_options_have_it_for_discrete_actions(settings, expected):
    config = compose_config("algo=balanced_options", *settings.split())
    env = tro.make_env(config.env)
    assert ("floor" in build_loss(config, build_agent(config, env)).terms.names) == expected


def balanced_on_cartpole(**agent):
    env = tro.make_env("CartPole-v1", 4)
    agent = tro.make_agent(env.observation_spec, env.action_spec, selector="softmax", **agent)
    batch = tro.LeanCollector(env, agent, 32).rollout()
    return tro.BalancedOptionsLoss(agent, hellinger_floor=0.9), batch


def test_options_that_are_only_named_have_it():
    loss, batch = balanced_on_cartpole(options=[tro.Option(name="a"), tro.Option(name="b")])
    assert loss(batch)["floor_weight"] > 0


def test_gradients_accumulate_over_rollouts():
    loss, batch = balanced_on_cartpole(num_options=3)
    first, second = loss(batch[:2]), loss(batch[2:])
    (total(first) + total(second)).backward()
    assert 0 < first["floor_weight"] < second["floor_weight"]


def test_the_weight_waits_while_only_one_option_is_used():
    loss, batch = balanced_on_cartpole(num_options=2)
    assert loss(batch.set("option", torch.zeros_like(batch["option"])))["floor_weight"] == 0


@pytest.mark.parametrize("name", ["hellinger_floor", "hellinger_target", "balance_coeff"])
def test_a_setting_cannot_become_none(name):
    with pytest.raises(tro.UsageError, match="set its weight to 0"):
        setattr(balanced_on_cartpole(num_options=2)[0], name, None)


def test_it_cannot_be_switched_on_later():
    with pytest.raises(tro.UsageError, match="would do nothing"):
        balanced_on_cartpole(num_options=1)[0].hellinger_floor = 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1.5, 0.6), r"hellinger_floor must be in \[0, 1\]"),
        ((-0.1, 0.6), r"hellinger_floor must be in \[0, 1\]"),
        ((0.5, -0.3), "The coeff of HellingerFloor must be"),
    ],
)
def test_it_refuses_impossible_numbers(arguments, message):
    with pytest.raises(tro.UsageError, match=message):
        tro.HellingerFloor(2, *arguments)


def test_it_refuses_given_options():
    env = tro.make_env("CartPole-v1")
    agent = tro.make_agent(env.observation_spec, env.action_spec, options=tro.Option.primitives(2))
    with pytest.raises(tro.UsageError, match="learned in every part"):
        tro.OptionCriticLoss(agent, extra_terms=[tro.HellingerFloor(2, 0.5)])
