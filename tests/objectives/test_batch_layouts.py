"""Batches as other pipelines hand them over."""

import pytest
import torch
from torch.testing import assert_close
from torchrl.collectors.utils import split_trajectories
from torchrl.data import Binary, Categorical, Composite, Unbounded

import torchrl_options as tro
from tests.helpers import agent_and_rollout

SETTINGS = {"deliberation_cost": 0.1, "clip_epsilon": 0.2, "normalize_advantage": True}


@pytest.mark.parametrize("with_ids", [False, True])
def test_reshaped_rollouts_give_the_same_loss(with_ids):
    agent, batch = agent_and_rollout()
    batch = batch if with_ids else batch.exclude("collector")
    loss = tro.OptionCriticLoss(agent, **SETTINGS)
    expected = loss(batch)
    shuffled = loss.add_targets(batch.clone(), chunk_size=7).reshape(-1)[torch.randperm(96)]
    for other in (batch.reshape(2, 2, -1), batch.reshape(-1), shuffled):
        assert_close(loss(other).to_dict(), expected.to_dict())


def test_steps_that_do_not_follow_each_other_get_one_step_targets():
    agent, batch = agent_and_rollout(num_options=1)
    expected = tro.OptionCriticLoss(agent, lmbda=0.0).add_targets(batch.clone())["value_target"]
    gapped = tro.OptionCriticLoss(agent).add_targets(batch[:, ::2])
    assert_close(gapped["value_target"], expected[:, ::2])


@pytest.mark.parametrize("selector", ["epsilon_greedy", "softmax"])
def test_padding_changes_nothing(selector):
    agent, batch = agent_and_rollout(selector=selector)
    batch["option_mask"] = batch["next", "option_mask"] = torch.ones(*batch.shape, 3).bool()
    loss = tro.OptionCriticLoss(agent, hellinger_coeff=0.1, **SETTINGS)
    ends = batch["next", "done"].clone()
    ends[:, -1] = True
    batch["collector", "traj_ids"] = (ends.flatten().cumsum(0) - ends.flatten().long()).view(4, -1)
    padded = split_trajectories(batch.clone(), prefix="collector")
    assert padded.numel() > batch.numel()
    assert_close(loss(padded).to_dict(), loss(batch).to_dict())


def test_time_must_be_the_last_dimension():
    agent, batch = agent_and_rollout()
    with pytest.raises(tro.UsageError, match="time last"):
        tro.OptionCriticLoss(agent)(batch.refine_names(None, "time").transpose(0, 1))


@pytest.mark.parametrize("with_ids", [False, True])
@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1"])
@pytest.mark.parametrize("envs", [1, 4])
def test_so_it_must_in_a_batch_without_names(name, with_ids, envs):
    agent, batch = agent_and_rollout(name)
    batch = (batch if with_ids else batch.exclude("collector"))[:envs]
    loss = tro.OptionCriticLoss(agent)
    for method in (loss, loss.add_targets):
        with pytest.raises(tro.UsageError, match="along dimension 0"):
            method(torch.stack(batch.unbind(1)))
    if envs > 1:
        with pytest.raises(tro.UsageError, match=r"flattened \[time, 4\]"):
            loss(torch.cat(batch.unbind(1)))
    assert loss(batch[:, :1])["loss_critic"] > 0  # one step of each env is in order


def test_masks_in_the_spec_are_among_the_losss_inputs():
    masks = {name: Binary(2, dtype=torch.bool) for name in ("action_mask", "option_mask")}
    agent = tro.make_agent(Composite(observation=Unbounded(3), **masks), Categorical(2), 2)
    assert {*masks, ("next", "option_mask")} < set(tro.OptionCriticLoss(agent).in_keys)
