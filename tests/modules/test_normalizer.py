"""Observation statistics belong to the agent, and change once per rollout."""

from contextlib import closing
from functools import partial

import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close
from torchrl.collectors import Collector, MultiSyncCollector
from torchrl.data import Unbounded
from torchrl.envs import GymEnv, ParallelEnv
from torchrl.trainers import Trainer

import torchrl_options as tro
from tests.helpers import scramble
from tests.runs.helpers import run


def build(seed=0, num_options=2):
    env = tro.make_env("Pendulum-v1", 4, seed, max_episode_steps=11)
    agent = scramble(tro.make_agent(env.observation_spec, env.action_spec, num_options), 0.1)
    collector = Collector(env, agent, frames_per_batch=96, auto_register_policy_transforms=True)
    return env, agent, collector


def network_input(agent, observation):
    seen = []
    with agent.encoder.network[1].register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        agent(agent.initial_state(len(observation)).set("observation", observation))
    return seen[0]


def standardized(rows):
    return (rows - rows.mean(0)) / rows.std(0, correction=0)


def test_each_step_counts_once_however_often_the_loss_sees_it():
    _, agent, collector = build()
    loss, seen = tro.OptionCriticLoss(agent), []
    for _ in range(3):
        batch = collector.rollout().clone()
        seen.append(batch["observation"].flatten(0, 1))
        first = loss(batch)
        assert_close(loss(loss.add_targets(batch)).to_dict(), first.to_dict())
    rows = torch.cat(seen)
    assert agent.normalizer.count == len(rows)
    assert_close(network_input(agent, rows), standardized(rows), atol=1e-4, rtol=0)


def test_a_rollout_keeps_its_probabilities_and_its_targets_after_it_has_been_counted():
    _, agent, collector = build()
    loss = tro.OptionCriticLoss(agent, clip_epsilon=0.2)
    for _ in range(3):
        batch = collector.rollout().clone()
        agent.normalizer.frozen = True
        expected = loss.add_targets(batch.clone())["value_target"]
        agent.normalizer.frozen = False
        steps = loss.add_targets(batch).reshape(-1)
        assert_close(batch["value_target"], expected)
        assert loss(steps[torch.randperm(96)[:20]])["kl_approx"] < 1e-7


def test_targets_of_ones_own_do_not_keep_the_statistics_empty():
    _, agent, collector = build(num_options=1)
    batch = collector.rollout()
    batch["advantage"] = batch["value_target"] = batch["next", "reward"]
    tro.OptionCriticLoss(agent)(batch)
    assert agent.normalizer.count == 96


def test_statistics_are_precise_far_from_zero_and_skip_padding():
    rows = 1000 + torch.randn(20_000, 2, dtype=torch.float64) * torch.tensor([2.0, 0.0])
    normalizer = tro.Normalizer({"observation": Unbounded([2])})
    for part in rows.float().split(80):
        padded = torch.cat([part, torch.full((3, 2), torch.nan)])
        normalizer.update(TensorDict(observation=padded), torch.arange(83) < 80)
    result = normalizer(TensorDict(observation=rows.float()))["observation"]
    assert_close(result[:, 0], standardized(rows[:, 0]).float(), atol=1e-3, rtol=0)
    assert not result[:, 1].any()


def test_a_picture_has_statistics_per_channel():
    pictures = (torch.rand(50, 6, 6, 3) * torch.tensor([10, 100, 250])).byte()
    normalizer = tro.Normalizer({"observation": Unbounded([6, 6, 3], dtype=torch.uint8)})
    normalizer.update(TensorDict(observation=pictures), torch.ones(50, dtype=torch.bool))
    result = normalizer(TensorDict(observation=pictures))["observation"]
    assert_close(result.view(-1, 3), standardized(pictures.view(-1, 3).float()), atol=1e-4, rtol=0)


def test_a_stock_env_is_normalised_on_request():
    env = GymEnv("Pendulum-v1")
    env.set_seed(0)
    assert tro.make_agent(env.observation_spec, env.action_spec).normalizer is None
    agent = tro.make_agent(env.observation_spec, env.action_spec, normalize_observations=True)
    batch = Collector(
        env, agent, frames_per_batch=50, auto_register_policy_transforms=True
    ).rollout()
    tro.OptionCriticLoss(agent)(batch)
    rows = batch["observation"]
    assert_close(network_input(agent, rows), standardized(rows), atol=1e-4, rtol=0)


def test_a_stock_trainer_saves_the_observation_statistics_and_the_reward_scale():
    def make_trainer(seed):
        env, agent, collector = build(seed)
        loss = tro.OptionCriticLoss(agent)
        optimizer = torch.optim.Adam(loss.parameters())
        settings = {"frame_skip": 1, "optim_steps_per_batch": 1, "progress_bar": False}
        trainer = Trainer(
            collector=collector, total_frames=288, loss_module=loss, optimizer=optimizer, **settings
        )
        return env, agent, trainer

    (env, agent, trainer), (new_env, new_agent, restored) = make_trainer(0), make_trainer(1)
    saved = []
    trainer.register_op("post_steps", lambda: saved.append(trainer.state_dict()))
    trainer.train()
    restored.load_state_dict(saved[-1])
    rows = torch.randn(5, 3)
    assert not torch.allclose(network_input(agent, rows), rows, atol=0.1)
    assert_close(network_input(new_agent, rows), network_input(agent, rows))
    assert new_env.stream.rewards.moments.scale == env.stream.rewards.moments.scale > 2


def test_a_loaded_agent_normalises_once_on_a_default_env(tmp_path):
    run(tmp_path)
    agent, seen = tro.load_agent(tmp_path), []
    agent.encoder.network[1].register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    env = tro.make_env("CartPole-v1", 4)
    batch = Collector(
        env, agent, frames_per_batch=4, auto_register_policy_transforms=True
    ).rollout()
    assert batch["observation"].abs().max() <= 0.05  # as CartPole starts
    moments = agent.normalizer.moments[0]
    assert_close(seen[-1] * moments.scale[0] + moments.mean[0], batch["observation"][:, 0])


def test_evaluation_changes_no_statistics():
    env, agent, collector = build()
    tro.OptionCriticLoss(agent)(collector.rollout())
    before = [{key: value.clone() for key, value in agent.state_dict().items()}, env.state_dict()]
    tro.evaluate(agent, env, 8)
    assert_close([dict(agent.state_dict()), env.state_dict()], before, atol=0, rtol=0)


def test_the_workers_of_a_collector_share_statistics_and_not_seeds():
    make = partial(tro.make_env, "Pendulum-v1", 2)
    agent = scramble(tro.make_agent(make().observation_spec, make().action_spec, 2), 0.1)
    loss, seen = tro.OptionCriticLoss(agent, clip_epsilon=0.2), []
    collector = MultiSyncCollector(
        [make] * 2,
        agent,
        frames_per_batch=40,
        total_frames=120,
        auto_register_policy_transforms=True,
    )
    try:
        for batch in collector:
            assert (batch["statistics_count"] == 40 * len(seen)).all()
            assert loss(batch)["kl_approx"] < 1e-7
            seen.append(batch["observation"].clone())
            collector.update_policy_weights_()
    finally:
        collector.shutdown()
    assert len(seen[0][:, :, 0].flatten(0, 1).unique(dim=0)) == 4
    rows = torch.cat(seen).view(-1, 3)
    assert_close(network_input(agent, rows), standardized(rows), atol=1e-4, rtol=0)


def test_nor_do_those_of_a_parallel_env_share_a_seed():
    with closing(ParallelEnv(2, partial(tro.make_env, "Pendulum-v1"))) as env:
        first, second = env.reset()["observation"]
    assert not first.equal(second)


def test_a_rollout_whose_statistics_are_gone_is_not_passed_over_in_silence():
    _, agent, collector = build()
    loss, old = tro.OptionCriticLoss(agent), collector.rollout().clone()
    for batch in (old, collector.rollout()):
        loss(batch)
    loss(collector.rollout())
    with pytest.warns(UserWarning, match="off-policy"):
        loss(old)


def test_a_batch_without_the_count_is_not_passed_over_in_silence():
    _, agent, collector = build()
    with pytest.warns(UserWarning, match="statistics_count"):
        tro.OptionCriticLoss(agent)(collector.rollout().exclude("statistics_count"))
