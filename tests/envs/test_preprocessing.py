import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers import FrameStackObservation

from torchrl_options import make_env
from torchrl_options.envs.rewards import RunningMoments
from torchrl_options.envs.seeds import spread_seed


def play(**arguments):
    torch.manual_seed(0)
    env = make_env("CartPole-v1", 3, gamma=0.9, **arguments)
    return env, env.rollout(80, break_when_any_done=False)


def test_moments_keep_their_precision_far_from_zero():
    rows = np.random.default_rng(0).normal(100.0, 2.0, 50_000)
    moments = RunningMoments()
    for part in np.array_split(rows, 7001):
        moments.update(part)
    assert moments.mean == pytest.approx(rows.mean(0, dtype=float), rel=1e-7)
    assert moments.scale == pytest.approx(rows.std(0, dtype=float), rel=1e-4)


def test_frames_stack_as_in_gymnasium_across_resets():
    _, rollout = play(frame_stack=3)
    for row, seed in zip(rollout, spread_seed(0, 3), strict=True):
        oracle = FrameStackObservation(gymnasium.make("CartPole-v1"), 3)
        seeds = iter([seed])
        for step in row:
            if step["is_init"]:
                expected, _ = oracle.reset(seed=next(seeds, None))
            assert (step["observation"].numpy() == expected.flatten()).all()
            expected, *_ = oracle.step(step["action"].item())
            assert (step["next", "observation"].numpy() == expected.flatten()).all()


def test_rewards_are_scaled_by_the_deviation_of_the_discounted_return():
    _, rollout = play()
    # CartPole pays 1 a step, so the score so far is also the episode's length.
    discounted = (1 - 0.9 ** rollout["next", "raw_return"]) / (1 - 0.9)
    expected = 1 / discounted.std(correction=0).item()
    assert rollout["next", "reward"][0, -1].item() == pytest.approx(expected, rel=1e-4)


def test_an_evaluation_env_gives_raw_rewards():
    _, rollout = play(evaluation=True)
    assert (rollout["next", "reward"] == 1).all()
