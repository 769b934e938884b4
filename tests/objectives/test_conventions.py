"""The losses behave as TorchRL's own do."""

import pytest
import torch
from torch.testing import assert_close
from torchrl.collectors import Collector
from torchrl.objectives import ValueEstimators
from torchrl.objectives.value import GAE, TD0Estimator, TD1Estimator, TDLambdaEstimator
from torchrl.trainers import BatchSubSampler, Trainer

import torchrl_options as tro
from tests.helpers import agent_and_rollout, scramble, total


@pytest.mark.parametrize(
    ("kind", "stock", "settings"),
    [
        (ValueEstimators.TD0, TD0Estimator, {}),
        (ValueEstimators.TD1, TD1Estimator, {}),
        (ValueEstimators.TDLambda, TDLambdaEstimator, {"lmbda": 0.6}),
    ],
)
def test_make_value_estimator_gives_torchrls_targets_for_one_option(kind, stock, settings):
    agent, batch = agent_and_rollout(num_options=1)
    loss = tro.OptionCriticLoss(agent).make_value_estimator(kind, gamma=0.9, **settings)
    theirs = batch.clone()
    for steps in (theirs, theirs["next"]):
        steps["state_value"] = tro.AgentPass(agent, steps).option_values.detach()
    stock(gamma=0.9, value_network=None, **settings)(theirs)
    assert_close(loss.value_estimator(batch)["value_target"], theirs["value_target"])


def test_an_estimator_with_no_meaning_for_options_is_refused():
    loss = tro.OptionCriticLoss(agent_and_rollout()[0])
    with pytest.raises(tro.UsageError, match="VTrace"):
        loss.make_value_estimator(ValueEstimators.VTrace)
    with pytest.raises(tro.UsageError, match="gamma"):
        loss.make_value_estimator(gamma=2.0)


def test_it_learns_under_torchrls_trainer():
    env = tro.make_env("CartPole-v1", 16)
    agent = tro.make_agent(env.observation_spec, env.action_spec, 2, selector="softmax")
    loss = tro.BalancedOptionsLoss(agent)
    trainer = Trainer(
        collector=Collector(env, agent, frames_per_batch=512, auto_register_policy_transforms=True),
        total_frames=12 * 512,
        frame_skip=1,
        optim_steps_per_batch=8,
        loss_module=loss,
        optimizer=torch.optim.Adam(loss.parameters(), 2e-3),
        progress_bar=False,
    )
    trainer.register_op("batch_process", loss.add_targets)
    BatchSubSampler(batch_size=128).register(trainer)
    trainer.train()
    test_env = tro.make_env("CartPole-v1", 16, evaluation=True)
    assert tro.evaluate(agent, test_env, 16)["eval_return"] > 60  # random play scores 22


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("entropy_coeff", 0.0),
        ("critic_coeff", 2.0),
        ("hellinger_coeff", 0.3),
        ("gamma", 0.5),
        ("deliberation_cost", 0.2),
        ("termination_margin", 0.1),
    ],
)
def test_an_assigned_setting_acts_as_if_the_loss_was_built_with_it(setting, value):
    agent, batch = agent_and_rollout()
    loss = tro.OptionCriticLoss(agent)
    before = total(loss(batch))
    setattr(loss, setting, value)
    assert getattr(loss, setting) == value
    assert total(loss(batch)) != before
    assert_close(total(loss(batch)), total(tro.OptionCriticLoss(agent, **{setting: value})(batch)))


def test_assigning_what_no_term_holds_is_refused():
    loss = tro.OptionCriticLoss(agent_and_rollout()[0])
    with pytest.raises(tro.UsageError, match="would do nothing"):
        loss.order_coeff = 0.1
    with pytest.raises(tro.UsageError, match="negative"):
        loss.critic_coeff = -1


@pytest.mark.parametrize("kind", [tro.OptionCriticLoss, tro.BalancedOptionsLoss, tro.IDAACLoss])
def test_the_keys_are_those_that_it_reads_and_returns(kind):
    agent, batch = agent_and_rollout(selector="softmax", shared_encoder=False)
    loss = kind(agent)
    assert set(loss(batch.select(*loss.in_keys)).keys()) == set(loss.out_keys)
    assert list(loss.select_out_keys("loss_critic")(batch).keys()) == ["loss_critic"]
    loss.reset_out_keys()
    assert "loss_objective" in loss(batch)


def test_gae_after_td0_has_its_lambda_back():
    agent, batch = agent_and_rollout()
    loss = tro.OptionCriticLoss(agent, lmbda=0.7)
    before = loss(batch)
    loss.make_value_estimator(ValueEstimators.TD0).make_value_estimator(ValueEstimators.GAE)
    assert_close(loss(batch).to_dict(), before.to_dict())


def test_a_flat_agent_may_be_given_one_of_torchrls_estimators():
    agent, batch = agent_and_rollout(num_options=1)
    loss = tro.OptionCriticLoss(agent)
    loss.value_estimator = GAE(gamma=0.8, lmbda=0.6, value_network=None)
    assert_close(
        total(loss(batch)), total(tro.OptionCriticLoss(agent, gamma=0.8, lmbda=0.6)(batch))
    )
    with pytest.raises(tro.UsageError, match="where options end"):
        tro.OptionCriticLoss(agent_and_rollout()[0]).value_estimator = loss.value_estimator


def test_compact_batches_give_the_full_ones_one_step_targets_wherever_they_can():
    batches = []
    for compact in (False, True):
        torch.manual_seed(0)
        env = tro.make_env("CartPole-v1", 4, max_episode_steps=14)
        agent = scramble(tro.make_agent(env.observation_spec, env.action_spec, 3))
        settings = {"compact_obs": compact, "auto_register_policy_transforms": True}
        batch = next(iter(Collector(env, agent, frames_per_batch=160, **settings)))
        loss = tro.OptionCriticLoss(agent, lmbda=0.0)
        assert total(loss(batch)).isfinite()
        batches.append(loss.add_targets(batch))
    full, compact = batches
    known = loss.view(compact).valid
    assert ("next", "observation") not in compact.keys(True)
    assert known[:, :-1].equal(~full["next", "truncated"][:, :-1, 0])
    assert_close(compact["value_target"][known], full["value_target"][known])


def test_an_assignment_is_checked_as_an_argument_is():
    agent, _ = agent_and_rollout(selector="softmax", shared_encoder=False)
    with pytest.raises(tro.UsageError, match="must be 0"):
        tro.OptionCriticLoss(agent, double_actor=True).deliberation_cost = 0.1
    with pytest.raises(tro.UsageError, match="cannot become None"):
        tro.DVACLoss(agent).value_coeff = None
