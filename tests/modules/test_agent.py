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


def test_a_bounded_policy_gains_no_entropy_beyond_the_uniform_distributions():
    policy = tro.GaussianOptionPolicy(5, 1, 2, bounds=(-torch.ones(2), torch.ones(2)))
    policy.log_scale.data = torch.tensor([[-2.0, 3.0]])
    entropy = policy.get_dist(TensorDict(features=torch.zeros(5))).entropy()
    expected = stats.norm(scale=math.exp(-2)).entropy() + stats.uniform(-1, 2).entropy()
    assert entropy.item() == pytest.approx(expected, abs=1e-6)
    entropy.backward()
    assert_close(policy.log_scale.grad, torch.tensor([[1.0, 0.0]]))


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
