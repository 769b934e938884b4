import copy
import math
import pickle

import pytest
import torch
from scipy import stats
from tensordict import TensorDict
from torch.testing import assert_close
from torchrl.data import Bounded, Categorical, Composite, OneHot, Unbounded
from torchrl.envs import ExplorationType, set_exploration_type

import torchrl_options as tro
from tests.helpers import scramble

OBSERVATIONS = Composite(observation=Unbounded((5,)))


def inputs(count=1000, **more):
    return TensorDict(
        observation=torch.randn(count, 5),
        previous_option=torch.zeros(count, dtype=torch.int64),
        is_init=torch.ones(count, 1, dtype=torch.bool),
        batch_size=[count],
        **more,
    )


@pytest.mark.parametrize(
    "spec",
    [Categorical(3), OneHot(3), Bounded(-0.5, 0.25, (2,)), Unbounded((2,))],
    ids=lambda spec: type(spec).__name__,
)
@pytest.mark.parametrize("state_dependent_scale", [False, True])
def test_actions_fit_the_spec_and_learning_sees_the_same_probability(spec, state_dependent_scale):
    agent = tro.make_agent(OBSERVATIONS, spec, 3, state_dependent_scale=state_dependent_scale)
    steps = scramble(agent, 0.1)(inputs())
    assert spec.expand(1000, *spec.shape).is_in(steps["action"])
    policy = tro.AgentPass(agent, steps).policies.of_option(steps["option"])
    assert_close(policy.log_prob(steps["action"]), steps["action_log_prob"])


def test_gaussian_options_agree_with_torchs_normal():
    agent = scramble(tro.make_agent(OBSERVATIONS, Unbounded((2,)), 3, state_dependent_scale=True))
    steps = agent(inputs())
    policies = tro.AgentPass(agent, steps).policies
    index = torch.arange(1000), steps["option"]
    normal = torch.distributions.Normal(policies.loc[index], policies.scale[index])
    assert_close(steps["action_log_prob"], normal.log_prob(steps["action"]).sum(-1))
    assert_close(policies.of_option(steps["option"]).entropy(), normal.entropy().sum(-1))
    assert policies.scale[:, 0, 0].std() > 0


def entropy_slope(log_scale, low=-1.0, high=1.0):
    bounds = torch.tensor([low]), torch.tensor([high])
    policy = tro.GaussianOptionPolicy(5, 1, 1, bounds=bounds, initial_log_scale=log_scale)
    policy.get_dist(TensorDict(features=torch.zeros(5))).entropy().backward()
    return policy.log_scale.grad.item()


def test_the_entropy_bonus_widens_the_default_scale_and_narrows_a_huge_one():
    assert entropy_slope(-4.0) == pytest.approx(1)
    assert entropy_slope(-0.5) > 0.5
    assert entropy_slope(-0.5, 16.0, 28.0) == pytest.approx(entropy_slope(-0.5), abs=1e-5)
    assert entropy_slope(2.0) < 0


@pytest.mark.parametrize(
    ("low", "high", "centre", "radius"),
    [
        (16, 28, 22, 6),
        (-0.01, 0.03, 0.01, 0.02),
        (5, math.inf, 6, 1),
        (-1000, math.inf, 0, 1),
        (-math.inf, -3, -4, 1),
        (-3.4e38, 3.4e38, 0, 1),
        (2, 2, 2, 0),
    ],
)
def test_a_policy_starts_centred_and_scaled_to_its_bounds(low, high, centre, radius):
    spec = Bounded(torch.tensor([float(low)]), torch.tensor([float(high)]), (1,))
    agent = tro.make_agent(OBSERVATIONS, spec, 2)
    steps = agent(inputs(20_000))
    quartiles = steps["action"].quantile(torch.tensor([0.25, 0.5, 0.75]))
    expected = centre + radius * math.exp(-0.5) * stats.norm.ppf([0.25, 0.5, 0.75])
    assert quartiles.numpy() == pytest.approx(expected, abs=0.03 * radius)
    policies = tro.AgentPass(agent, steps).policies
    (policies.entropy().mean() + steps["action_log_prob"].mean()).backward()
    assert all(p.grad.isfinite().all() for p in agent.policy.parameters())


def test_the_entropy_bonus_leaves_the_mean_alone():
    agent = scramble(tro.make_agent(OBSERVATIONS, Bounded(-1, 1, (2,)), initial_log_scale=-2.0))
    tro.AgentPass(agent, inputs()).policies.entropy().sum().backward()
    assert [n for n, p in agent.named_parameters() if p.grad is not None] == ["policy.log_scale"]


@pytest.mark.parametrize(("count", "likeliest"), [(10, 0.9991), (20_000, 0.99)])
def test_the_floor_leaves_room_for_a_best_action_among_many(count, likeliest):
    policy = tro.CategoricalOptionPolicy(5, 1, count)
    policy.logits.bias.data[0] = 100
    log_probs = policy.get_dist(TensorDict(features=torch.zeros(5))).log_probs
    assert log_probs.max().exp().item() == pytest.approx(likeliest, abs=1e-5)


def test_an_entry_with_equal_bounds_counts_for_nothing():
    spec = Bounded(torch.tensor([3.0]), torch.tensor([3.0]), (1,))
    agent = scramble(tro.make_agent(OBSERVATIONS, spec, 3))
    steps = agent(inputs())
    outputs = tro.AgentPass(agent, steps)
    for value in (
        steps["action_log_prob"],
        outputs.policies.entropy(),
        outputs.pairwise_hellinger(),
    ):
        assert not value.any()


@pytest.mark.parametrize("key", ["action_mask", "option_mask"])
def test_a_mask_that_allows_nothing_raises(key):
    mask = torch.ones(1000, 3, dtype=torch.bool).index_fill(0, torch.tensor(7), False)
    with pytest.raises(tro.UsageError, match=f"'{key}' allows nothing"):
        tro.make_agent(OBSERVATIONS, Categorical(3), 3, min_prob=0.0)(inputs(**{key: mask}))


@pytest.mark.parametrize("selector", ["epsilon_greedy", "softmax"])
def test_masked_options_and_actions_are_never_chosen(selector):
    agent = tro.make_agent(OBSERVATIONS, Categorical(3), 3, selector=selector, eps_init=0.5)
    mask = torch.tensor([True, False, True]).expand(1000, 3)
    steps = agent(inputs(option_mask=mask, action_mask=mask.roll(1, -1)))
    assert steps["option"].unique().tolist() == [0, 2]
    assert steps["action"].unique().tolist() == [0, 1]


def test_deterministic_mode_takes_the_likeliest_action():
    agent = scramble(tro.make_agent(OBSERVATIONS, Categorical(3), 2))
    with set_exploration_type(ExplorationType.DETERMINISTIC):
        steps = agent(inputs())
    log_probs = tro.AgentPass(agent, steps).policies.of_option(steps["option"]).log_probs
    assert_close(steps["action_log_prob"], log_probs.amax(-1))


def test_epsilon_moves_with_step_and_not_with_calls():
    agent = tro.make_agent(
        OBSERVATIONS, Categorical(3), 2, eps_init=1.0, eps_end=0.2, annealing_num_steps=100
    )
    seen = []
    for frames in (0, 25, 1000):
        agent.step(frames)
        agent(inputs())
        seen.append(agent.selector.epsilon.item())
    assert seen == pytest.approx([1.0, 0.8, 0.2])


@pytest.mark.parametrize("spec", [Categorical(3), Unbounded((2,))])
def test_new_options_are_close_but_have_a_hellinger_gradient(spec):
    agent = tro.make_agent(OBSERVATIONS, spec, 4)
    distance = tro.AgentPass(agent, inputs()).pairwise_hellinger().mean()
    assert 0 < distance < 0.05
    distance.backward()
    assert any(parameter.grad.abs().max() > 1e-3 for parameter in agent.policy.parameters())


def test_acting_skips_a_critic_that_the_selector_does_not_read():
    agent = tro.make_agent(OBSERVATIONS, Categorical(3), 2, selector="softmax")
    calls = []
    for part in (agent.encoder, agent.value_encoder):
        part.register_forward_hook(lambda module, *_: calls.append(module))
    agent(inputs())
    assert calls == [agent.encoder]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))])
def test_copies_act_alike(clone):
    agent, steps = scramble(tro.make_agent(OBSERVATIONS, Bounded(-1, 1, (2,)), 3)), inputs()
    results = []
    for each in (agent, clone(agent)):
        torch.manual_seed(1)
        results.append(each(steps.clone())["action"])
    assert_close(*results)


def test_bad_wiring_names_the_fix():
    with pytest.raises(tro.UsageError, match="value_encoder"):
        tro.OptionAgent(
            encoder=tro.MLPEncoder([5]),
            policy=tro.CategoricalOptionPolicy(64, 1, 2),
            critic=tro.OptionValueCritic(64, 1),
        )
