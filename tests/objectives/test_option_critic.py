import pytest
import torch
from torch.testing import assert_close
from torchrl.objectives import LossModule

import torchrl_options as tro
from tests.helpers import agent_and_rollout, gradients, parts_reached, total

REACH = {
    "loss_objective": {"encoder", "policy"},
    "loss_entropy": {"encoder", "policy"},
    "loss_hellinger": {"encoder", "policy"},
    "loss_termination": {"encoder", "termination"},
    "loss_selector": {"encoder", "selector"},
    "loss_critic": {"value_encoder", "critic"},
}


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize("shared", [False, True])
def test_which_term_reaches_which_parameters(name, shared):
    agent, batch = agent_and_rollout(
        name, selector="softmax", shared_encoder=shared, state_dependent_scale=True
    )
    loss = tro.OptionCriticLoss(agent, hellinger_coeff=0.1)
    assert isinstance(loss, LossModule)
    parts = {name: part for name, part in agent.named_children() if name != "execution"}
    terms = {key: value for key, value in loss(batch).items() if value.requires_grad}
    expected = REACH | ({"loss_critic": {"encoder", "critic"}} if shared else {})
    assert {key: parts_reached(value, parts) for key, value in terms.items()} == expected


def test_only_the_running_options_heads_learn_from_a_step():
    agent, batch = agent_and_rollout()
    terms = tro.OptionCriticLoss(agent, reduction="none")(batch)
    switched = (batch["option"] != batch["previous_option"]) & ~batch["is_init"][..., 0]
    step = tuple(switched.nonzero()[0])
    for term, bias, key in [
        ("loss_objective", agent.policy.logits.bias, "option"),
        ("loss_critic", agent.critic.values.bias, "option"),
        ("loss_termination", agent.termination.logits.bias, "previous_option"),
    ]:
        (gradient,) = gradients(terms[term][step], [bias])
        assert gradient.view(3, -1).any(-1).nonzero().tolist() == [[batch[key][step]]]
    assert (terms["loss_termination"][batch["is_init"][..., 0]] == 0).all()


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_the_hellinger_term_pushes_options_apart(name):
    env = tro.make_env(name, 4)
    agent = tro.make_agent(env.observation_spec, env.action_spec, num_options=2)
    loss = tro.OptionCriticLoss(agent, hellinger_coeff=1.0)
    batch = tro.LeanCollector(env, agent, 40).rollout()
    optimizer = torch.optim.Adam(loss.parameters(), lr=0.03)
    assert loss(batch)["hellinger"] < 0.05
    for _ in range(40):
        optimizer.zero_grad()
        loss(batch)["loss_hellinger"].backward()
        optimizer.step()
    assert 0.95 < loss(batch)["hellinger"] <= 1


def test_each_observation_is_encoded_once():
    agent, batch = agent_and_rollout(shared_encoder=True)
    seen = []
    agent.encoder.network.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
    tro.OptionCriticLoss(agent, hellinger_coeff=0.1)(batch)
    cut = batch["next", "truncated"].clone()
    cut[:, -1] = True
    assert seen == [batch.numel(), (cut & ~batch["next", "terminated"]).sum()]


def test_stored_features_are_ignored_and_the_batch_is_left_alone():
    agent, batch = agent_and_rollout()
    loss = tro.OptionCriticLoss(agent)
    expected = gradients(total(loss(batch)), agent.parameters())
    batch["features"] = torch.zeros(*batch.shape, 64)
    keys = set(batch.keys(True))
    assert_close(gradients(total(loss(batch)), agent.parameters()), expected)
    assert set(batch.keys(True)) == keys
    assert not batch["features"].any()


def test_in_keys_are_enough_and_set_keys_renames_them():
    agent, batch = agent_and_rollout()
    loss = tro.OptionCriticLoss(agent, clip_epsilon=0.2)
    expected = loss(batch)
    batch.rename_key_(("next", "reward"), ("next", "gain")).rename_key_("action", "move")
    with pytest.raises(tro.UsageError, match=r"set_keys\(reward="):
        loss(batch)
    loss.set_keys(reward="gain", action="move")
    assert_close(loss(batch.select(*loss.in_keys)).to_dict(), expected.to_dict())


def test_reductions_agree():
    agent, batch = agent_and_rollout()
    mean, summed, each = (
        total(tro.OptionCriticLoss(agent, reduction=reduction)(batch))
        for reduction in ("mean", "sum", "none")
    )
    assert each.shape == batch.shape
    assert_close((each.mean(), each.sum()), (mean, summed))


@pytest.mark.parametrize("key", ["advantage", "action_log_prob", "option", "action"])
def test_a_wrong_shape_raises(key):
    agent, batch = agent_and_rollout()
    loss = tro.OptionCriticLoss(agent, clip_epsilon=0.2)
    value = loss.add_targets(batch)[key]
    batch[key] = value.squeeze(-1) if key == "advantage" else value.unsqueeze(-1)
    with pytest.raises(ValueError, match="shape"):
        loss(batch)


def test_an_option_may_run_on_outside_its_initiation_set():
    agent, batch = agent_and_rollout(selector="softmax")
    running = torch.nn.functional.one_hot(batch["option"], 3).bool()
    batch["option_mask"] = batch["next", "option_mask"] = batch["option_started"] | ~running
    terms = tro.OptionCriticLoss(agent)(batch)
    assert all(
        gradient.isfinite().all() for gradient in gradients(total(terms), agent.parameters())
    )
