import math

import pytest
import torch
from scipy import stats
from tensordict import TensorDict
from torchrl.collectors.utils import split_trajectories
from torchrl.data import Categorical, Composite, Unbounded

import torchrl_options as tro
from tests.helpers import agent_and_rollout
from torchrl_options.analysis.maps import four_rooms_tables


def fixed_agent(probs, inputs=1):
    """An agent whose options have the action probabilities ``probs`` in every state."""
    spec = Composite(observation=Unbounded(inputs))
    agent = tro.make_agent(spec, Categorical(len(probs[0])), len(probs), min_prob=0.0)
    agent.policy.logits.weight.data.zero_()
    agent.policy.logits.bias.data = torch.tensor(probs).log().flatten()
    return agent


def one_episode(options):
    option = torch.tensor(options)
    is_init = torch.arange(len(option))[:, None] == 0
    return TensorDict(
        observation=torch.randn(len(option), 1),
        option=option,
        previous_option=option.roll(1),
        option_started=is_init | (option != option.roll(1))[:, None],
        is_init=is_init,
        batch_size=[len(option)],
    )


def test_distances_of_known_policies():
    probs = [[0.5, 0.5], [0.5, 0.5], [0.98, 0.02]]
    profile = tro.profile_options(fixed_agent(probs), one_episode([0, 0, 1, 1]))
    far = math.sqrt(1 - 0.7 - 0.1)
    kl = (stats.entropy(probs[0], probs[2]) + stats.entropy(probs[2], probs[0])) / 2
    assert profile.hellinger.mean(0).tolist() == pytest.approx([0, far, far], abs=1e-5)
    assert profile.kl.mean(0).tolist() == pytest.approx([0, kl, kl], abs=1e-5)
    assert profile.hellinger_weighted == 0


@pytest.mark.parametrize(
    ("lean", "options", "verdict"),
    [
        (0.999, [1] * 99 + [0], "collapsed: option 1 takes 99% of steps"),
        (0.6, [0] * 50 + [1] * 50, "alike: 2 of 2 options"),
        (0.999, [0, 1] * 50, "fleeting: 2 of 2 options"),
        (0.999, [0] * 85 + [1] * 15, "uneven: 1 of 2 options"),
        (0.999, [0] * 50 + [1] * 50, "distinct: 2 of 2 options"),
    ],
)
def test_the_verdict(lean, options, verdict):
    agent = fixed_agent([[lean, 1 - lean], [1 - lean, lean]])
    assert tro.profile_options(agent, one_episode(options)).verdict().startswith(verdict)


def test_a_script_does_not_make_two_equal_learned_options_distinct():
    options = [tro.Option(policy=0), tro.Option(), tro.Option()]
    agent = tro.make_agent(Composite(observation=Unbounded(1)), Categorical(9), options=options)
    profile = tro.profile_options(agent, one_episode([0] * 40 + [1] * 30 + [2] * 30))
    assert profile.hellinger_weighted > 0.5
    assert profile.verdict().startswith("alike: 3 of 3 options share the steps, but the learned")


def test_padding_is_left_out():
    agent, batch = agent_and_rollout("Pendulum-v1")
    padded = split_trajectories(batch.clone(), prefix="collector")
    assert padded.numel() > batch.numel()
    plain, other = (tro.profile_options(agent, each) for each in (batch, padded))
    assert plain.use.equal(other.use)
    assert plain.switches.equal(other.switches)
    assert sorted(plain.run_lengths.tolist()) == sorted(other.run_lengths.tolist())
    assert plain.hellinger.mean() == pytest.approx(other.hellinger.mean())


def test_four_rooms_tables():
    agent = fixed_agent([[0.7, 0.1, 0.1, 0.1], [0.1, 0.1, 0.1, 0.7]], inputs=104)
    visits = TensorDict(
        observation=torch.eye(104)[[5, 5, 5, 5, 9]], option=torch.tensor([0, 1, 1, 1, 0])
    )
    tables = four_rooms_tables(agent, visits)
    assert tables["action"].unique(dim=0).tolist() == [[0, 3]]
    assert tables["use"][[5, 9]].tolist() == [[0.25, 0.75], [1.0, 0.0]]
    assert tables["use"][0].isnan().all()
