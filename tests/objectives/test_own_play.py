"""A loss takes only the agent's own play."""

import pytest
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch.testing import assert_close
from torchrl.collectors import Collector
from torchrl.modules import AdditiveGaussianModule

import torchrl_options as tro
from tests.helpers import scramble


def build(name="Pendulum-v1"):
    env = tro.make_env(name, 4, normalize_observations=False)
    agent = tro.make_agent(env.observation_spec, env.action_spec, 3, selector="softmax")
    return env, scramble(agent), tro.OptionCriticLoss(agent)


def stock(env, policy, **settings):
    return Collector(
        env, policy, frames_per_batch=40, auto_register_policy_transforms=True, **settings
    )


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_random_frames_are_refused_and_the_batches_after_them_are_not(name):
    env, agent, loss = build(name)
    for index, batch in enumerate(stock(env, agent, init_random_frames=80, total_frames=160)):
        for method in (loss, loss.add_targets) if index < 2 else ():
            with pytest.raises(tro.UsageError, match="init_random_frames"):
                method(batch)
    assert loss(batch)["loss_objective"].isfinite()


def test_so_are_the_actions_of_an_exploration_module():
    env, agent, loss = build()
    noisy = TensorDictSequential(agent, AdditiveGaussianModule(env.action_spec))
    with pytest.raises(tro.UsageError, match="did not choose"):
        loss(stock(env, noisy).rollout())


def test_so_are_forced_options_from_either_collector():
    env, agent, loss = build()
    force = TensorDictModule(
        lambda seen: (seen[:, 0] > 0).long() - 1, ["observation"], ["forced_option"]
    )
    with pytest.raises(tro.UsageError, match="steered"):
        loss(stock(env, TensorDictSequential(force, agent)).rollout())
    lean = tro.LeanCollector(build()[0], agent, 40)
    lean.steering["forced_option"] = torch.tensor([-1, -1, 2, -1])
    batch = lean.rollout()
    with pytest.raises(tro.UsageError, match="steered"):
        loss.add_targets(batch)
    assert_close(loss(batch[:2]).to_dict(), loss(batch[:2].exclude("forced_option")).to_dict())


def test_a_lean_collectors_option_mask_reaches_the_loss_and_the_targets():
    env, agent, loss = build()
    collector = tro.LeanCollector(env, agent, 40)
    collector.steering["option_mask"] = torch.tensor([True, True, False]).expand(4, 3)
    batch = collector.rollout()
    expected = loss(batch).to_dict()
    with torch.no_grad():  # the forbidden option must not matter
        agent.critic.values.bias[2] += 100
        agent.selector.logits.bias[2] += 5
    assert_close(loss(batch).to_dict(), expected)
    with pytest.raises(tro.UsageError, match='under "next"'):
        loss(batch.exclude(("next", "option_mask")))
