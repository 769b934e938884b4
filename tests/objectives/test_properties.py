"""What holds for any episode boundaries, shapes and magnitudes."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import TensorDict
from torch.testing import assert_close
from torchrl.data import Bounded, Categorical, Composite, MultiCategorical, Unbounded

import torchrl_options as tro
from tests.helpers import gradients, scramble, total

ACTIONS = [Categorical(3), MultiCategorical([2, 3]), Bounded(-1, 1, (2,)), Unbounded((1,))]
LOSSES = {
    "oc_hd": lambda agent: tro.OptionCriticLoss(agent, hellinger_coeff=0.1, deliberation_cost=0.1),
    "ppoc": lambda agent: tro.OptionCriticLoss(agent, clip_epsilon=0.2, normalize_advantage=True),
    "balanced": tro.BalancedOptionsLoss,
    "idaac": lambda agent: tro.IDAACLoss(agent, hellinger_coeff=0.1),
}
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)


@st.composite
def rollouts(draw, min_options=1, extreme=False):
    """An agent, and a batch that it played in a world of noise."""
    torch.manual_seed(draw(st.integers(0, 2**16)))
    shape, length = draw(st.lists(st.integers(1, 3), max_size=2)), draw(st.integers(1, 9))
    ending = draw(st.sampled_from([0.0, 0.3, 1.0]))
    sizes = st.sampled_from([0.0, 1e-20, 1.0, 1e6] if extreme else [1.0])
    observation_size, reward_size = draw(sizes), draw(sizes)
    specs = Composite(observation=Unbounded((3,))), draw(st.sampled_from(ACTIONS))
    options = draw(st.integers(min_options, 4))
    agent = tro.make_agent(*specs, options, selector="softmax", hidden_sizes=[6])
    scramble(agent, draw(st.sampled_from([0.0, 0.3, 3.0] if extreme else [0.3])))

    steps, state = [], agent.initial_state(*shape)
    state["observation"] = observation_size * torch.randn(*shape, 3)
    for _ in range(length):
        done = torch.rand(*shape, 1) < ending
        with torch.no_grad():
            steps.append(agent(state))
        observation, fresh = observation_size * torch.randn(2, *shape, 3)
        outcome = {"reward": reward_size * torch.randn(*shape, 1), "observation": observation}
        outcome |= {"done": done, "terminated": done & (torch.rand(*shape, 1) < 0.5)}
        state["next"].update(outcome)
        carried = {"previous_option": state["option"], "is_init": done}
        state = TensorDict({"observation": fresh.where(done, observation), **carried}, shape)
    return agent, torch.stack(steps, -1)


def mixture_of_n_step_returns(agent, row, start, gamma, lmbda, cost):
    """The lambda-return by its definition, with no recursion."""
    arrival = tro.AgentPass(agent, row["next"]).arrival_value(row["option"], cost).tolist()
    earned, result = 0.0, 0.0
    for n, t in enumerate(range(start, len(row))):
        step = row[t]
        earned += gamma**n * (
            step["next", "reward"].item() - cost * (n > 0 and step["option_started"].item())
        )
        n_step = earned + (0.0 if step["next", "terminated"] else gamma ** (n + 1) * arrival[t])
        if step["next", "done"] or t == len(row) - 1:
            return result + lmbda**n * n_step
        result += (1 - lmbda) * lmbda**n * n_step
    raise AssertionError


@seeded
@given(rollouts(), st.floats(0, 1), st.floats(0, 1), st.sampled_from([0.0, 0.4]))
def test_targets_are_the_mixture_of_n_step_returns(played, gamma, lmbda, cost):
    agent, batch = played
    tro.OptionCriticLoss(agent, gamma=gamma, lmbda=lmbda, deliberation_cost=cost).add_targets(batch)
    cost *= agent.num_options > 1
    for row in batch.reshape(-1, batch.shape[-1]):
        expected = [
            mixture_of_n_step_returns(agent, row, t, gamma, lmbda, cost) for t in range(len(row))
        ]
        assert row["value_target"][:, 0].tolist() == pytest.approx(expected, abs=1e-4)


@seeded
@given(rollouts())
def test_nothing_after_an_episodes_end_reaches_its_targets(played):
    agent, batch = played
    loss, done = tro.OptionCriticLoss(agent), batch["next", "done"]
    later = done.cumsum(-2) - done.long() > 0
    changed = batch.clone()
    changed["next", "reward"] += 1e3 * later
    changed["next", "observation"].masked_fill_(batch["next", "terminated"], torch.nan)
    targets = [loss.add_targets(each)["value_target"][~later] for each in (batch, changed)]
    assert_close(*targets)


@pytest.mark.parametrize("kind", LOSSES)
@seeded
@given(rollouts(min_options=2, extreme=True))
def test_losses_and_gradients_are_finite(kind, played):
    agent, batch = played
    loss = LOSSES[kind](agent)
    terms = loss(batch)
    assert all(value.shape == () for value in terms.values())
    assert total(terms).isfinite()
    assert all(each.isfinite().all() for each in gradients(total(terms), loss.parameters()))
    assert 0 <= terms.get("hellinger", 0) <= 1


@pytest.mark.parametrize("kind", LOSSES)
@seeded
@given(rollouts(min_options=2))
def test_once_it_has_targets_the_order_of_a_batch_does_not_matter(kind, played):
    agent, batch = played
    loss = LOSSES[kind](agent)
    shuffled = loss.add_targets(batch).reshape(-1)[torch.randperm(batch.numel())]
    assert_close(total(loss(shuffled)), total(loss(batch)), atol=1e-5, rtol=1e-4)
