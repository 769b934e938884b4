"""Losses in other precisions give what they give in float32."""

import copy

import pytest
import torch
from torch.testing import assert_close
from torchrl.collectors import Collector

import torchrl_options as tro
from tests.helpers import scramble, total

AGENTS = {
    "discrete": ("CartPole-v1", {}),
    "continuous": ("Pendulum-v1", {"state_dependent_scale": True}),
    "pictures": ("Corridor", {}),
    "recurrent": ("Pendulum-v1", {"recurrent": "lstm"}),
    "own": ("CartPole-v1", {"encoder": torch.nn.Linear(4, 8)}),
}
LOSSES = [tro.OptionCriticLoss, tro.BalancedOptionsLoss, tro.IDAACLoss]


def build(kind, make_loss):
    name, arguments = copy.deepcopy(AGENTS[kind])
    env = tro.make_env(name, 4)
    agent = tro.make_agent(
        env.observation_spec, env.action_spec, 3, selector="softmax", **arguments
    )
    return env, make_loss(scramble(agent, 0.03), hellinger_coeff=0.1, clip_epsilon=0.2)


def evaluated(loss, batch):
    torch.manual_seed(0)
    return loss(batch).exclude("discriminator_accuracy", "clip_fraction")


@pytest.mark.parametrize("make_loss", LOSSES)
@pytest.mark.parametrize("kind", AGENTS)
def test_float64(kind, make_loss):
    env, loss = build(kind, make_loss)
    batch = tro.LeanCollector(env, loss.agent, 64).rollout()
    single = evaluated(loss, batch)
    double = evaluated(loss.to(torch.float64), batch)
    assert total(double).dtype == torch.float64
    assert_close(double.to_dict(), single.to_dict(), check_dtype=False, atol=1e-4, rtol=1e-4)
    stock = Collector(env, loss.agent, frames_per_batch=64, auto_register_policy_transforms=True)
    for collector in (stock, tro.LeanCollector(build(kind, make_loss)[0], loss.agent, 64)):
        terms = loss(collector.rollout())
        total(terms).backward()
        assert terms["kl_approx"] < 1e-9


@pytest.mark.parametrize("make_loss", LOSSES)
@pytest.mark.parametrize("kind", AGENTS)
def test_autocast(kind, make_loss):
    env, loss = build(kind, make_loss)
    with torch.autocast("cpu", torch.bfloat16):
        batch = tro.LeanCollector(env, loss.agent, 64).rollout()
        lowered = evaluated(loss, batch)
    total(lowered).backward()
    assert total(lowered).dtype == batch["action_log_prob"].dtype == torch.float32
    assert_close(lowered.to_dict(), evaluated(loss, batch).to_dict(), atol=0.02, rtol=0.05)
    assert all(p.grad.isfinite().all() for p in loss.parameters())
