import numpy as np
import pytest

from torchrl_options.envs.treasure import STEPS, Treasure


def scores(plans):
    task, total = Treasure(range(len(plans))), np.zeros(len(plans))
    task.reset()
    rows = np.arange(len(plans))
    for actions in np.transpose(plans):
        step = task.step_rows(actions[rows], rows)
        total[rows] += step.reward
        rows = rows[~step.terminated]
    assert not len(rows)
    return total


def test_either_end_alone_gives_20_and_turning_back_in_time_29():
    found = scores([[1] * right + [0] * (STEPS - right) for right in range(STEPS + 1)])
    assert (found[0], found[-1], found.max()) == (20, 20, 29)
    assert found[19] == pytest.approx(10)  # one step too far to reach the stairs


def test_a_coin_pays_once():
    assert scores([[1, 0] * (STEPS // 2)]).tolist() == [1]
