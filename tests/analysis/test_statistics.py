import pytest
import torch

from torchrl_options.analysis import statistics
from torchrl_options.functional import explained_variance

# Two episodes: options 0 0 1 1 1, with option 1 drawn twice in a row; then 1 1 2.
OPTION = torch.tensor([0, 0, 1, 1, 1, 1, 1, 2])
PREVIOUS = torch.tensor([0, 0, 0, 1, 1, 1, 1, 1])
IS_INIT = torch.tensor([1, 0, 0, 0, 0, 1, 0, 0]).bool()
STARTED = torch.tensor([1, 0, 1, 0, 1, 1, 0, 1]).bool()


def test_use_duration_and_termination_rate():
    assert statistics.option_use(OPTION, 4).tolist() == [0.25, 0.625, 0.125, 0.0]
    assert statistics.option_duration(OPTION, PREVIOUS, IS_INIT) == 2
    assert statistics.termination_rate(STARTED, IS_INIT) == 0.5


@pytest.mark.parametrize(
    ("use", "expected"), [([0.5, 0.5, 0.0], 0.1), ([1 / 3] * 3, 0.7), ([0.0, 1.0, 0.0], 0.0)]
)
def test_an_idle_option_adds_nothing_to_the_weighted_distance(use, expected):
    distances = torch.tensor([0.1, 1.0, 1.0])  # option 2 is far from the other two
    assert statistics.use_weighted_mean(distances, torch.tensor(use)) == pytest.approx(expected)


def test_explained_variance():
    target = torch.tensor([1.0, 2.0, 3.0])
    fits = [explained_variance(p, target) for p in (target + 5, target / 2, target * 0)]
    assert fits == pytest.approx([1.0, 0.75, 0.0])


@pytest.mark.parametrize(
    ("use", "expected"), [([1.0, 0.0], 1), ([0.5, 0.0, 0.5], 2), ([0.25] * 4, 4)]
)
def test_the_effective_number_of_options(use, expected):
    assert statistics.effective_options(torch.tensor(use)) == pytest.approx(expected)


def test_switches_count_a_redrawn_option_but_no_episode_start():
    counts = statistics.switch_counts(OPTION, PREVIOUS, STARTED & ~IS_INIT, 3)
    assert counts.tolist() == [[0, 1, 0], [0, 1, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    ("shape", "options", "lengths"),
    [((8,), [0, 1, 1, 2], [2, 3, 2, 1]), ((2, 4), [0, 1, 1, 1, 2], [2, 2, 1, 2, 1])],
)
def test_runs_break_at_episode_starts_and_between_rows(shape, options, lengths):
    runs = statistics.option_runs(OPTION.view(shape), IS_INIT.view(shape))
    assert [column.tolist() for column in runs] == [options, lengths]
