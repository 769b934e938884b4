import math

import pytest
import torch
from scipy import integrate, special, stats
from torch.testing import assert_close

from torchrl_options import functional


def test_the_floor_is_renormalised_and_masked_actions_stay_at_zero():
    logits, mask = torch.tensor([90.0, 0.0, 0.0, 200.0]), torch.tensor([True, True, True, False])
    probs = functional.floored_log_softmax(logits, 0.01, mask).exp()
    assert_close(probs, torch.tensor([0.98, 0.01, 0.01, 0.0]))
    assert probs[3] == 0


def test_epsilon_greedy_explores_only_allowed_options():
    values, epsilon = torch.tensor([1.0, 5.0, 3.0, 2.0]), torch.tensor(0.3)
    masked = functional.epsilon_greedy(values, epsilon, torch.tensor([True, False, True, True]))
    assert_close(masked, torch.tensor([0.1, 0.0, 0.8, 0.1]))
    assert_close(
        functional.epsilon_greedy(values, epsilon), torch.tensor([0.075, 0.775, 0.075, 0.075])
    )


def test_samples_follow_the_probabilities():
    probs = torch.tensor([0.0, 0.05, 0.7, 0.25])
    counts = functional.sample_categorical(probs.expand(100_000, 4)).bincount()
    assert counts[0] == 0
    assert stats.chisquare(counts[1:], [5_000, 70_000, 25_000]).pvalue > 0.001


def test_a_clipped_gaussian_has_total_probability_one(float64):
    bounds = (torch.tensor([-1.0]), torch.tensor([0.5]))

    def prob(action):
        arguments = torch.tensor([[action], [0.3], [0.8]])
        return functional.clipped_gaussian_log_prob(*arguments, bounds).exp().item()

    assert prob(0.5) == pytest.approx(stats.norm(0.3, 0.8).sf(0.5))
    assert prob(-1.0) + integrate.quad(prob, -1.0, 0.5)[0] + prob(0.5) == pytest.approx(1.0)


def test_a_clipped_gaussian_has_finite_gradients_far_from_its_bounds():
    loc = torch.tensor([50.0, -50.0, 50.0], requires_grad=True)
    bounds = (-torch.ones(3), torch.ones(3))
    action, scale = torch.tensor([1.0, 1.0, 0.0]), torch.full((3,), 0.1)
    functional.clipped_gaussian_log_prob(action, loc, scale, bounds).backward()
    assert loc.grad.isfinite().all()


@pytest.mark.parametrize(
    ("loc", "scale", "low", "high", "unit"),
    [(0, 0.6, -1, 1, 1), (25, 4, 16, 28, 6), (3, 0.5, -1, 1, 1), (0.2, 2, 0, math.inf, 1)],
)
def test_the_entropy_of_a_clipped_gaussian_is_that_of_its_masses_and_density(
    loc, scale, low, high, unit, float64
):
    normal = stats.norm(loc / unit, scale / unit)
    between = integrate.quad(lambda x: special.entr(normal.pdf(x)), low / unit, high / unit)[0]
    expected = between + special.entr([normal.cdf(low / unit), normal.sf(high / unit)]).sum()
    loc, scale, low, high = torch.tensor([[loc], [scale], [low], [high]], dtype=torch.float64)
    entropy = functional.clipped_gaussian_entropy(loc, scale, (low, high), unit)
    assert entropy.item() == pytest.approx(expected, abs=1e-7)
    assert torch.autograd.gradcheck(
        lambda loc, scale: functional.clipped_gaussian_entropy(loc, scale, (low, high), unit),
        (loc.clone().requires_grad_(), scale.clone().requires_grad_()),
    )
