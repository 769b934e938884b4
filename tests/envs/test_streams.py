"""Every backend gives the same kind of stream."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torchrl.envs.utils import check_env_specs

from torchrl_options import make_env

RAW = {"rewards": "raw"}
MUJOCO_BACKENDS = ["envpool", "gymnasium", "parallel"]
ATARI_BACKENDS = ["envpool", "ale", "parallel"]


def play(name, steps, num_envs=2, **arguments):
    with closing(make_env(name, num_envs, **arguments)) as env:
        return env.rollout(steps, break_when_any_done=False)


def check_scores(rollout, reward):
    """``raw_return`` sums ``reward`` over each whole game."""
    score = torch.zeros(len(rollout), 1)
    for t, step in enumerate(rollout["next"].unbind(1)):
        score = score + reward[:, t]
        assert_close(step["raw_return"], score, atol=1e-3, rtol=1e-5)
        score = score * ~step["game_over"]


@pytest.mark.parametrize(
    "name", ["FourRooms", "Corridor", "Hopper-v5", "FrozenLake-v1", "Taxi-v4", "PointMaze_UMaze-v3"]
)
def test_the_specs_describe_the_data(name):
    check_env_specs(make_env(name, 3))


@pytest.mark.parametrize("backend", MUJOCO_BACKENDS)
def test_every_transition_is_one_that_the_simulator_makes(backend):
    """Replaying each step in Gymnasium exposes a phantom step or a replaced last observation."""
    rollout = play("Hopper-v5", 70, 4, backend=backend, max_episode_steps=20, **RAW)
    assert rollout["next", "terminated"].any()
    assert (rollout["next", "truncated"] & ~rollout["next", "terminated"]).any()
    oracle = gymnasium.make("Hopper-v5").unwrapped
    for row in rollout:
        length = 0
        for step in row:
            state = step["observation"].double().numpy()
            assert step["is_init"] == (length == 0)
            if length == 0:
                assert abs(state[0] - 1.25) < 0.0051
                assert np.abs(state[1:]).max() < 0.0051
            oracle.set_state(np.r_[0, state[:5]], state[5:])
            expected, _, fell, *_ = oracle.step(step["action"].numpy())
            assert_close(
                step["next", "observation"].numpy(), expected, atol=1e-3, rtol=0, check_dtype=False
            )
            length += 1
            assert step["next", "done"] == (fell or length == 20)
            assert step["next", "terminated"] == fell or length == 20
            length *= not step["next", "done"]
    check_scores(rollout, rollout["next", "reward"])


@pytest.mark.parametrize("backend", ["envpool", "gymnasium"])
def test_environments_that_end_together_start_one_new_episode(backend):
    rollout = play("Swimmer-v5", 12, backend=backend, max_episode_steps=4)
    assert (rollout["next", "truncated"][..., 0] == (torch.arange(12) % 4 == 3)).all()
    assert not rollout["next", "terminated"].any()


@pytest.mark.parametrize("backend", MUJOCO_BACKENDS)
def test_seeds_repeat_and_do_not_overlap(backend):
    with closing(make_env("Hopper-v5", 2, seed=0, backend=backend, **RAW)) as env:
        starts = [env.reset()["observation"]]
        for seed in (1, 0):
            env.set_seed(seed)
            starts.append(env.reset()["observation"])
    assert_close(starts[0], starts[2])
    assert len(torch.cat(starts[:2]).unique(dim=0)) == 4


@pytest.mark.parametrize("backend", ATARI_BACKENDS[:2])
def test_atari_seeds_do_not_overlap(backend):
    def games(seed):
        env = make_env("ALE/MsPacman-v5", 3, seed=seed, backend=backend)
        actions = torch.randint(9, (150, 1), generator=torch.Generator().manual_seed(0))
        env.reset()
        steps = [env.stream.step(action.repeat(3).numpy()) for action in actions]
        frames = [step.observation["observation"].numpy() for step in steps]
        return [hash(game.tobytes()) for game in np.stack(frames, 1)]

    first, second = games(0), games(1)
    assert games(0) == first
    assert len({*first, *second}) == 6


@pytest.mark.parametrize("backend", ATARI_BACKENDS)
def test_an_atari_game_continues_after_a_lost_life(backend):
    rollout = play("MsPacmanNoFrameskip-v4", 800, backend=backend)
    assert rollout["observation"].shape[2:] == (4, 84, 84)
    assert rollout["observation"].dtype == torch.uint8
    after = rollout["next"]
    assert after["reward"].unique().tolist() == [0.0, 1.0]
    for row in range(2):
        deaths = after["terminated"][row, :, 0].nonzero().flatten()[:3]
        assert after["game_over"][row, deaths, 0].tolist() == [False, False, True]
        assert rollout["is_init"][row, deaths + 1].all()
        # The same frames follow a lost life; a new game shows others, and has scored nothing.
        same = [
            after["observation"][row, t].equal(rollout["observation"][row, t + 1]) for t in deaths
        ]
        assert same == [True, True, False]
        scores = after["raw_return"][row, :, 0]
        assert scores[deaths[2] + 1] == 0
        assert (scores[: deaths[2] + 1].diff() >= 0).all()
        assert scores[deaths[2]] >= 10 * after["reward"][row, : deaths[2]].sum() > 0


@pytest.mark.parametrize("backend", ATARI_BACKENDS[:2])
def test_atari_evaluation_plays_whole_games_for_raw_rewards(backend):
    rollout = play("MsPacmanNoFrameskip-v4", 800, 1, backend=backend, evaluation=True)
    assert rollout["next", "done"].any()
    assert (rollout["next", "done"] == rollout["next", "game_over"]).all()
    assert rollout["next", "reward"].max() >= 10
    check_scores(rollout, rollout["next", "reward"])


@pytest.mark.parametrize(
    ("backend", "limit"),
    [("envpool", {"max_episode_steps": 90}), ("ale", {"max_num_frames_per_episode": 360})],
)
def test_a_truncated_atari_game_ends_on_its_own_last_frame(backend, limit):
    rollout = play("MsPacmanNoFrameskip-v4", 100, 1, backend=backend, **limit)[0]
    (end,) = rollout["next", "truncated"][:, 0].nonzero()[0]
    assert not rollout["next", "terminated"][end]
    assert rollout["next", "observation"][end, :3].equal(rollout["observation"][end, 1:])
    assert not rollout["observation"][end + 1, :3].equal(rollout["observation"][end, 1:])


def test_a_full_reset_starts_a_new_game_even_after_a_lost_life():
    env = make_env("MsPacmanNoFrameskip-v4")
    ended = env.rollout(2000)["next"][0, -1]
    assert ended["terminated"] > ended["game_over"]
    start = env.reset()
    assert start["raw_return"] == 0
    assert not start["observation"][0].equal(ended["observation"])
