"""With one option, the losses are TorchRL's own."""

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torch.testing import assert_close
from torchrl.collectors import Collector
from torchrl.data import Unbounded
from torchrl.modules import IndependentNormal, ProbabilisticActor
from torchrl.objectives import A2CLoss, ClipPPOLoss
from torchrl.objectives.value import GAE

import torchrl_options as tro
from tests.helpers import gradients, scramble, total

SETTINGS = {"entropy_coeff": 0.03, "critic_coeff": 0.7}
TERMS = ("loss_objective", "loss_critic", "loss_entropy")


class GaussianHead(nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.loc, self.log_scale = policy.loc, policy.log_scale

    def forward(self, features):
        loc = self.loc(features)[..., 0, :]
        return loc, self.log_scale[0].exp().expand_as(loc)


@pytest.fixture(params=["CartPole-v1", "Pendulum-v1"])
def parts(request):
    """Our flat agent, a stock actor and critic on the same weights, and a batch."""
    env = tro.make_env(request.param, 4, max_episode_steps=13)
    discrete = request.param == "CartPole-v1"
    spec = env.action_spec if discrete else Unbounded((4, 1))
    agent = scramble(tro.make_agent(env.observation_spec, spec, min_prob=0.0), 0.1)
    collector = Collector(env, agent, frames_per_batch=160, auto_register_policy_transforms=True)
    names = ["logits"] if discrete else ["loc", "scale"]
    policy = agent.policy
    head = nn.Sequential(policy.logits, nn.Flatten(-2)) if discrete else GaussianHead(policy)
    actor = ProbabilisticActor(
        TensorDictModule(nn.Sequential(agent.encoder.network, head), ["observation"], names),
        in_keys=names,
        distribution_class=torch.distributions.Categorical if discrete else IndependentNormal,
        return_log_prob=True,
    )
    values = TensorDictModule(agent.critic.values, ["value_features"], ["state_value"])
    critic = TensorDictSequential(agent.value_encoder, values, selected_out_keys=["state_value"])
    return agent, actor, critic, collector.rollout().clone()


def flat(batch):
    """The stock actor runs the encoder's bare network, which takes one batch dimension."""
    return batch.reshape(-1)


def with_gae(batch, critic):
    with torch.no_grad():
        return GAE(gamma=0.9, lmbda=0.8, value_network=critic, deactivate_vmap=True)(batch.clone())


def assert_same(ours, theirs, agent):
    for name in TERMS:
        assert_close(ours[name], theirs[name])
    assert_close(*(gradients(total(terms), agent.parameters()) for terms in (ours, theirs)))


def test_the_targets_are_gae(parts):
    agent, _, critic, batch = parts
    assert batch["next", "truncated"].sum() > 4
    expected = with_gae(batch, critic).select("advantage", "value_target")
    actual = tro.OptionCriticLoss(agent, gamma=0.9, lmbda=0.8).add_targets(batch, chunk_size=50)
    assert_close(actual.select(*expected.keys()).to_dict(), expected.to_dict(), atol=1e-4, rtol=0)


def test_one_option_is_a2c(parts):
    agent, actor, critic, batch = parts
    stock = A2CLoss(actor, critic, loss_critic_type="l2", functional=False, **SETTINGS)
    ours = tro.OptionCriticLoss(agent, gamma=0.9, lmbda=0.8, deliberation_cost=1.0, **SETTINGS)
    assert_same(ours(batch), stock(flat(with_gae(batch, critic))), agent)


@pytest.mark.parametrize("clip_value", [None, 0.2])
def test_one_option_with_clipping_is_ppo(parts, clip_value):
    agent, actor, critic, batch = parts
    settings = {"clip_epsilon": 0.2, "clip_value": clip_value, **SETTINGS}
    stock = ClipPPOLoss(actor, critic, loss_critic_type="l2", functional=False, **settings)
    loss = tro.OptionCriticLoss(agent, gamma=0.9, lmbda=0.8, **settings)
    stock_batch, batch = flat(with_gae(batch, critic)), loss.add_targets(batch)
    scramble(agent, 0.15)
    ours, theirs = loss(batch), stock(stock_batch)
    assert 0.05 < ours["clip_fraction"] < 0.95
    assert_close(ours["clip_fraction"], theirs["clip_fraction"])
    assert_same(ours, TensorDict({name: theirs[name] for name in TERMS}), agent)
