import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

import torchrl_options as tro


class Walker(gymnasium.Env):
    action_space = Box(-1, 1, (2,))

    def __init__(self, goal=(3, 4), dtype=np.float32):
        self.goal, self.place = np.array(goal, dtype), np.zeros(2, dtype)
        self.observation_space = Dict(
            achieved_goal=Box(0, 99, (2,), dtype), desired_goal=Box(0, 99, self.goal.shape, dtype)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {"achieved_goal": self.place.copy(), "desired_goal": self.goal.copy()}, {}

    def step(self, action):
        self.place += action.astype(self.place.dtype)
        return self.reset()[0], 0.0, False, False, {}


def test_the_compass_points_at_the_goal_and_rests_on_it():
    env = tro.GoalCompass(Walker())
    assert env.reset()[0]["compass"] == pytest.approx([0.6, 0.8, 1 / 6])
    assert env.step(np.array([3, 5]))[0]["compass"] == pytest.approx([0, -1, 1 / 2])
    on_goal = env.step(np.array([0, -1]))[0]
    assert on_goal["compass"].tolist() == [0, 0, 1]
    assert on_goal in env.observation_space


def test_unsigned_positions_do_not_wrap_round():
    env = tro.GoalCompass(Walker(dtype=np.uint8))
    assert env.step(np.array([4, 4]))[0]["compass"] == pytest.approx([-1, 0, 1 / 2])


@pytest.mark.parametrize(
    "make",
    [lambda: gymnasium.make("CartPole-v1"), lambda: Walker([1]), lambda: tro.GoalCompass(Walker())],
)
def test_a_task_without_matching_goals_is_refused(make):
    with pytest.raises(tro.UsageError, match="GoalCompass needs"):
        tro.GoalCompass(make())


def test_a_run_that_names_the_compass_resumes_without_trust(tmp_path):
    task = {"wrappers": [tro.GoalCompass], "options": {"max_episode_steps": 5}}
    small = {"num_envs": 2, "rollout_length": 32, "eval_episodes": 1, "run_dir": tmp_path / "first"}
    tro.train("ppo", "PointMaze_UMaze-v3", task=task, total_frames=64, **small)
    assert tro.train(resume=tmp_path / "first", total_frames=128)["frames"] == 128
