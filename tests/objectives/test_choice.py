"""PPOC, DAC, the balancing terms, and options on DAAC's two networks."""

import pytest
import torch
from torch.testing import assert_close

import torchrl_options as tro
from tests.helpers import agent_and_rollout, gradients, learner_of, parts_reached, total
from torchrl_options.analysis.statistics import option_duration, option_use
from torchrl_options.cli.sweeps import compose_config
from torchrl_options.runs.build import build_loss


def train_choice(agent, env, make_term, updates=60):
    """Train on one term alone; return the last rollout."""
    loss = tro.AgentLoss(agent, [make_term(clip_epsilon=0.2)], tro.OptionTargets())
    optimizer = torch.optim.Adam(loss.parameters(), 3e-3)
    for batch in tro.LeanCollector(env, agent, 2048, 2048 * updates):
        loss.add_targets(batch)
        for _ in range(4):
            optimizer.zero_grad()
            total(loss(batch)).backward()
            optimizer.step()
    return batch


def four_rooms_agent():
    env = tro.make_env("FourRooms", 64)
    specs = env.observation_spec, env.action_spec
    return tro.make_agent(*specs, 4, selector="softmax", hidden_sizes=[16]), env


def test_balance_ends_a_favourite_that_the_selector_does_not_prefer():
    agent, env = four_rooms_agent()
    agent.termination.logits.bias.data[0] = -4.5
    before = tro.LeanCollector(env, agent, 4096).rollout()
    after = train_choice(agent, env, lambda **clip: tro.OccupancyBalance(4, 1.0, **clip))
    assert option_use(before["option"], 4)[0] > 0.8
    assert option_use(after["option"], 4).min() > 0.15


@pytest.mark.parametrize(("steps", "start"), [(12, 0.0), (3, -3.0)])
def test_options_come_to_last_as_long_as_asked(steps, start):
    agent, env = four_rooms_agent()
    agent.termination.logits.bias.data.fill_(start)
    batch = train_choice(agent, env, lambda **clip: tro.TargetDuration(steps, 1.0, **clip))
    duration = option_duration(batch["option"], batch["previous_option"], batch["is_init"][..., 0])
    assert duration == pytest.approx(steps, rel=0.25)


@pytest.mark.parametrize(("term", "double"), [("loss_selector", False), ("loss_choice", True)])
def test_clipping_limits_what_a_rollout_can_gain(term, double):
    gains = []
    for clip_epsilon in (0.2, 1e6):
        torch.manual_seed(0)
        agent, batch = agent_and_rollout(selector="softmax")
        loss = tro.OptionCriticLoss(agent, clip_epsilon=clip_epsilon, double_actor=double)
        start = loss(loss.add_targets(batch))[term].item()
        optimizer = torch.optim.Adam(loss.parameters(), 1e-2)
        for _ in range(50):
            optimizer.zero_grad()
            loss(batch)[term].backward()
            optimizer.step()
        limit = 0.2 * batch[term.removeprefix("loss_") + "_advantage"].abs().mean()
        gains.append((start - loss(batch)[term].item()) / limit)
    assert 0.1 < gains[0] <= 1 < gains[1]


def test_pairs_beyond_the_hellinger_target_get_no_gradient():
    agent, batch = agent_and_rollout("Pendulum-v1")
    nearest = tro.AgentPass(agent, batch).pairwise_hellinger().min().item()
    for target, moves in [(nearest / 2, False), (0.99, True)]:
        loss = tro.OptionCriticLoss(agent, hellinger_coeff=1.0, hellinger_target=target)
        assert bool(parts_reached(loss(batch)["loss_hellinger"], {"policy": agent.policy})) == moves


def test_a_shared_head_lets_an_idle_option_follow_the_others():
    for shared in (False, True):
        agent, _ = agent_and_rollout("Pendulum-v1", shared_heads=shared)
        features = torch.randn(5, 64)
        before = agent.policy.loc(features)[:, 2]
        busy = agent.policy.loc(features)[:, 0].sum()
        busy.backward()
        torch.optim.SGD(agent.policy.parameters(), 0.1).step()
        assert torch.equal(agent.policy.loc(features)[:, 2], before) != shared


def test_dac_refuses_a_deliberation_cost():
    agent, _ = agent_and_rollout()
    with pytest.raises(tro.UsageError, match="TargetDuration"):
        tro.OptionCriticLoss(agent, double_actor=True, deliberation_cost=0.1)


@pytest.mark.parametrize(
    ("agent_settings", "settings", "message"),
    [
        ({"selector": "epsilon_greedy"}, {}, "selector='softmax'"),
        ({}, {"target_duration": 0}, "duration must be positive"),
        ({}, {"hellinger_target": 0}, "hellinger_target must be positive"),
        ({}, {"clip_epsilon": -0.2}, "clip_epsilon must be positive"),
        ({"num_options": 2}, {"extra_terms": [tro.OccupancyBalance(8, 1.0)]}, "num_options, 2"),
        ({"num_options": 1}, {"extra_terms": [tro.TargetDuration(8, 1.0)]}, "2 or more"),
        ({}, {"extra_terms": [tro.TargetDuration(8, 1.0)]}, "Two terms remember 'duration_"),
    ],
)
def test_the_balanced_loss_names_each_mistake(agent_settings, settings, message):
    agent, batch = agent_and_rollout(**{"selector": "softmax"} | agent_settings)
    with pytest.raises(tro.UsageError, match=message):
        tro.BalancedOptionsLoss(agent, **settings)(batch)


def test_a_weight_of_none_leaves_its_term_out():
    agent, batch = agent_and_rollout(selector="softmax")
    terms = tro.BalancedOptionsLoss(agent, balance_coeff=None)(batch)
    assert {"loss_balance", "loss_duration"} & set(terms.keys()) == {"loss_duration"}


def preset_agent(algo):
    config = compose_config(f"algo={algo}", "env=CartPole-v1", "num_envs=4", "compile=false")
    arguments = config.agent | {"shared_encoder": False}
    return config, *agent_and_rollout(**arguments)


def test_the_balanced_loss_has_the_settings_of_its_preset():
    config, agent, batch = preset_agent("balanced_options")
    losses = tro.BalancedOptionsLoss(agent, hellinger_floor=0.55), build_loss(config, agent)
    assert_close(*(gradients(total(loss(batch)), agent.parameters()) for loss in losses))


def test_ppoc_moves_its_terminations_at_nearly_the_rate_of_the_rest():
    config, agent, batch = preset_agent("ppoc")
    heads = agent.termination.logits.weight, agent.selector.logits.weight
    before = [head.clone() for head in heads]
    learner_of(config, tro.make_env("CartPole-v1"), agent).update(batch, 0.0)
    slow, fast = ((head - old).abs().max() for head, old in zip(heads, before, strict=True))
    assert (slow / fast).item() == pytest.approx(2e-4 / 3e-4, rel=0.25)  # as Adam's steps are


def test_each_term_of_option_idaac_reaches_only_its_own_parts():
    config, agent, batch = preset_agent("option_idaac")
    loss = build_loss(config, agent)
    names = ("encoder", "policy", "selector", "termination", "value_encoder", "critic")
    parts = {name: getattr(agent, name) for name in names}
    parts |= {"head": loss.terms[-2].head, "discriminator": loss.terms[-1].discriminator}
    terms = loss(loss.add_targets(batch))
    assert {k: parts_reached(v, parts) for k, v in terms.items() if k.startswith("loss_")} == {
        "loss_objective": {"encoder", "policy"},
        "loss_entropy": {"encoder", "policy"},
        "loss_hellinger": {"encoder", "policy"},
        "loss_termination": {"encoder", "termination"},
        "loss_selector": {"encoder", "selector"},
        "loss_selector_entropy": {"encoder", "selector"},
        "loss_advantage": {"encoder", "head"},
        "loss_confusion": {"encoder"},
        "loss_discriminator": {"discriminator"},
        "loss_critic": {"value_encoder", "critic"},
    }


def test_with_options_the_value_network_neither_acts_nor_joins_the_policy_phase():
    config, agent, batch = preset_agent("option_idaac")
    loss, calls = build_loss(config, agent), []
    loss.add_targets(batch)
    agent.value_encoder.register_forward_hook(lambda *_: calls.append("value"))
    loss.policy_loss(batch)
    agent(batch.select(*agent.in_keys))
    assert not calls
    loss.value_loss(batch)
    assert calls


def test_the_balanced_loss_of_a_flat_agent_is_ppo():
    agent, batch = agent_and_rollout(num_options=1)
    ppo = tro.OptionCriticLoss(agent, clip_epsilon=0.2, normalize_advantage=True)
    assert_close(tro.BalancedOptionsLoss(agent)(batch).to_dict(), ppo(batch).to_dict())
