"""The tasks that have training levels and unseen ones."""

import gymnasium
import numpy as np
import pytest
import torch
from scipy import stats
from tensordict.nn import TensorDictModule

from tests.runs.helpers import run
from torchrl_options import Callback, UsageError, make_env, train
from torchrl_options.cli.main import main
from torchrl_options.cli.sweeps import compose_config
from torchrl_options.envs.corridor import read_marker


def policy(function):
    return TensorDictModule(function, ["observation"], ["action"])


def background(observation):
    """The top row of pixels, which no marker touches, as a number."""
    return observation[..., 0, :, :].flatten(-2).double() @ torch.arange(48.0).double().sin()


def test_following_the_marker_scores_ten_on_levels_of_many_lengths():
    after = make_env("Corridor", 64).rollout(40, policy(read_marker), break_when_any_done=False)[
        "next"
    ]
    assert after["raw_return"][after["done"]].numpy() == pytest.approx(10.0)
    assert len(after["reward"].unique()) > 5


def test_a_wrong_action_ends_a_corridor_with_no_reward():
    env = make_env("Corridor", 16)
    start = env.reset()
    after = env.step(start.set("action", (read_marker(start["observation"]) + 1) % 4))["next"]
    assert after["terminated"].all()
    assert not after["reward"].any()


def test_corridor_backgrounds_say_nothing_of_the_action_and_are_new_in_evaluation():
    seen = make_env("Corridor", 4000).reset()["observation"]
    unseen = make_env("Corridor", 4000, evaluation=True).reset()["observation"]
    table = stats.contingency.crosstab(background(seen).round(decimals=3), read_marker(seen)).count
    assert table.shape == (16, 4)
    assert stats.chi2_contingency(table).pvalue > 0.001
    assert not torch.isclose(background(unseen)[:, None], background(seen)[:100], rtol=1e-9).any()


def level_seeds(**arguments):
    pool = make_env("procgen/maze", 8, **arguments).stream.simulator.envs
    return np.concatenate([pool.reset()[1]["level_seed"] for _ in range(20)])


@pytest.mark.parametrize(("difficulty", "levels"), [("easy", 200), ("hard", 500)])
def test_procgen_evaluates_on_levels_that_training_never_meets(difficulty, levels):
    assert 0.8 * levels < level_seeds(difficulty=difficulty).max() < levels
    unseen = level_seeds(difficulty=difficulty, evaluation=True)
    assert unseen.min() >= levels
    assert len(set(unseen)) == len(unseen)


def test_a_procgen_timeout_truncates_on_the_last_frame_with_no_phantom_step():
    stand_still = policy(lambda observation: torch.tensor([4]))
    rollout = make_env("procgen/maze").rollout(1001, stand_still, break_when_any_done=False)[0]
    assert rollout["observation"].dtype == torch.uint8
    assert rollout["next", "truncated"][:, 0].nonzero().flatten().tolist() == [499, 999]
    assert rollout["next", "observation"][499].equal(rollout["observation"][499])
    assert not rollout["observation"][500].equal(rollout["observation"][499])


def starts(count, **arguments):
    """The distinct first observations of many episodes of CartPole, whose level is its start."""
    env = make_env("CartPole-v1", 4, **arguments)
    return {tuple(row.tolist()) for _ in range(count) for row in env.reset()["observation"]}


@pytest.mark.parametrize("seed", [0, 7])
def test_training_plays_just_the_first_reset_seeds_and_evaluation_none_of_them(seed):
    plain = gymnasium.make("CartPole-v1")
    levels = {tuple(plain.reset(seed=level)[0].tolist()) for level in range(5)}
    assert starts(30, seed=seed, train_levels=5) == levels
    unseen = starts(30, seed=seed, train_levels=5, evaluation=True)
    assert len(unseen) == 120
    assert unseen.isdisjoint(levels)


def test_chance_within_a_level_does_not_repeat():
    env = make_env("FrozenLake-v1", 1, train_levels=1)
    down = policy(lambda observation: torch.tensor([1]))
    paths = {str(env.rollout(3, down)["next", "observation"].tolist()) for _ in range(20)}
    assert len(paths) > 3


class KeepsItsGenerator(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.chance = self.np_random
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return self.chance.random(1, np.float32), 0.0, True, False, {}


def test_nor_does_it_where_the_task_keeps_its_generator():
    env = make_env(KeepsItsGenerator, 1, train_levels=1)
    assert len({env.rollout(1)["next", "observation"].item() for _ in range(10)}) == 10


def test_minigrid_evaluates_on_every_level_but_those_of_training():
    def grids(**arguments):
        env = make_env("MiniGrid-LavaGapS6-v0", 1, train_levels=2, **arguments)
        (task,) = env.stream.simulator.envs
        return {(env.reset(), task.unwrapped.pprint_grid())[1] for _ in range(80)}

    trained, unseen = grids(), grids(evaluation=True)
    # The lava stands in one of two columns, with its gap in one of four rows.
    assert (len(trained), len(unseen), len(trained | unseen)) == (2, 6, 8)


def test_a_run_evaluates_on_held_out_levels(tmp_path):
    seeds = []

    class Noting(gymnasium.Wrapper):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed, options=options)

    class Split(Callback):
        def on_start(self, run):
            seeds.clear()

        def on_update(self, run):
            self.trained = len(seeds)

    split, task = Split(), {"train_levels": 3, "wrappers": [Noting]}
    small = {"total_frames": 800, "num_envs": 2, "eval_episodes": 4, "run_dir": tmp_path}
    train("a2c", "CartPole-v1", task=task, callbacks=[split], **small)
    assert set(seeds[: split.trained]) == {0, 1, 2}
    assert min(seeds[split.trained :]) >= 3


def test_held_out_levels_show_in_a_report_and_stay_with_their_task(tmp_path):
    run(tmp_path, "task.train_levels=2")
    assert compose_config(f"init_from={tmp_path}").task.train_levels == 2
    assert compose_config(f"init_from={tmp_path}", "env=CartPole-v0").task.train_levels is None
    assert main(["report", str(tmp_path)]) == 0
    assert "unseen levels" in (tmp_path / "report.html").read_text()


class Unseeded(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation + np.random.default_rng().random(4, np.float32)


@pytest.mark.parametrize(
    ("task", "arguments", "message"),
    [
        ("CartPole-v1", {"train_levels": 0}, "positive integer"),
        ("CartPole-v1", {"train_levels": 2, "wrappers": [Unseeded]}, "started differently"),
        ("MiniGrid-LavaGapS5-v0", {"train_levels": 50, "evaluation": True}, "all 3 that"),
        ("procgen/maze", {"train_levels": 2}, "num_levels"),
        ("ALE/Pong-v5", {"train_levels": 2}, "Gymnasium runs"),
    ],
)
def test_levels_that_cannot_be_held_out_are_refused(task, arguments, message):
    with pytest.raises(UsageError, match=message):
        make_env(task, **arguments)
