from copy import deepcopy

import pytest
import torch
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

from tests.helpers import learner_of, total
from torchrl_options import LeanCollector, UsageError, make_agent, make_env
from torchrl_options.cli.sweeps import compose_config


def setup(*overrides):
    torch.manual_seed(0)
    config = compose_config(
        "env=CartPole-v1", "num_envs=4", "rollout_length=32", "compile=false", *overrides
    )
    env = make_env(config.env, 4)
    agent = make_agent(env.observation_spec, env.action_spec, config.agent["num_options"])
    return learner_of(config, env, agent), LeanCollector(env, agent, 128)


def steps_taken(optimizer):
    return {int(state["step"]) for state in optimizer.inner.state.values()}


def test_the_value_schedule_is_as_configured():
    learner, collector = setup(
        "algo=idaac",
        "update.epochs=2",
        "update.minibatches=4",
        "update.value_epochs=3",
        "update.value_every=4",
    )
    moved = []
    for _ in range(9):
        before = parameters_to_vector(learner.loss.agent.value_parameters())
        learner.update(collector.rollout(), 0.0)
        moved.append(not before.equal(parameters_to_vector(learner.loss.agent.value_parameters())))
    assert moved == [True, False, False, False] * 2 + [True]
    assert {name: steps_taken(each) for name, each in learner.optimizers.items()} == {
        "policy": {9 * 2 * 4},
        "discriminator": {9 * 2 * 4},
        "value": {3 * 3 * 4},
    }


def test_each_optimiser_has_its_own_schedule():
    learner, collector = setup(
        "algo=idaac",
        "optimizer.lr=0.004",
        "value_optimizer.anneal=false",
        "discriminator_optimizer.lr=0.04",
    )
    learner.update(collector.rollout(), 0.75)
    rates = {
        name: float(each.inner.param_groups[0]["lr"]) for name, each in learner.optimizers.items()
    }
    assert rates == pytest.approx({"policy": 0.001, "value": 0.004, "discriminator": 0.01})


@pytest.mark.parametrize("separate", [True, False])
def test_a_separate_critic_steps_as_its_own_torch_optimiser_would(separate, float64):
    own = ["value_optimizer.lr=0.03", "value_optimizer.max_grad_norm=0.1"]
    learner, collector = setup("algo=oc_hd", "optimizer.max_grad_norm=0.001", *own * separate)
    reference = deepcopy(learner.loss)
    policy, value = reference.parameter_groups().values()
    groups = [(policy + value, 7e-4, 0.001)]
    if separate:
        groups = [(policy, 7e-4, 0.001), (value, 0.03, 0.1)]
    rollout = collector.rollout()
    learner.update(rollout.clone(), 0.0)

    total(reference(rollout)).backward()
    for parameters, lr, limit in groups:
        torch.nn.utils.clip_grad_norm_(parameters, limit)
        torch.optim.RMSprop(parameters, lr, eps=1e-5).step()
    assert_close(learner.loss.state_dict(), reference.state_dict(), rtol=0, atol=1e-6)


@pytest.mark.parametrize("algo", ["oc_hd", "idaac"])
def test_accumulating_chunks_gives_the_same_update(algo, float64):
    weights = []
    for chunk_size in (128, 6):
        learner, collector = setup(f"algo={algo}", f"update.chunk_size={chunk_size}")
        learner.update(collector.rollout(), 0.0)
        weights.append(parameters_to_vector(learner.loss.parameters()))
    assert_close(*weights)


def test_freezing_a_weight_during_a_run_is_refused():
    learner, collector = setup("algo=oc")
    learner.loss.agent.encoder.requires_grad_(False)
    with pytest.raises(UsageError, match="frozen during the run"):
        learner.update(collector.rollout(), 0.0)
