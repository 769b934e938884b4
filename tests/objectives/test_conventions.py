"""The losses behave as TorchRL's own do."""

import pytest
import torch
from torch.testing import assert_close
from torchrl.collectors import Collector
from torchrl.objectives import ValueEstimators
from torchrl.objectives.value import TD0Estimator, TD1Estimator, TDLambdaEstimator
from torchrl.trainers import BatchSubSampler, Trainer

import torchrl_options as tro
from tests.helpers import agent_and_rollout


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
