import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from torchrl_options import LeanCollector, VectorEnv, evaluate, make_agent, make_env
from torchrl_options.analysis.evaluation import forced_returns
from torchrl_options.analysis.monitor import Monitor
from torchrl_options.envs.simulator import Simulator, Step


class Clocks(Simulator):
    """Games that pay 1 a step and last 2 steps in the first env, 50 in the second."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, seeds):
        self.time = np.zeros(2, int)

    def reset(self, rows=None):
        rows = np.arange(2) if rows is None else rows
        self.time[rows] = 0
        return np.zeros((len(rows), 1), np.float32)

    def step(self, action):
        self.time += 1
        over = self.time == [2, 50]
        return Step(np.zeros((2, 1), np.float32), np.ones(2), over, over & False, over)


@pytest.fixture
def clocks():
    env = VectorEnv(Clocks, [0, 1])
    return env, make_agent(env.observation_spec, env.action_spec)


def test_short_games_are_not_favoured(clocks):
    env, agent = clocks
    result = evaluate(agent, env, episodes=6)
    assert sorted(result["eval_returns"]) == [2, 2, 2, 50, 50, 50]
    assert result["eval_return"] == result["eval_length"] == result["option_duration"] == 26


def test_the_training_return_is_the_mean_of_the_last_hundred_games(clocks):
    env, agent = clocks
    monitor = Monitor(agent)
    assert monitor.recent_games()["train_return"] is None
    for rollout in LeanCollector(env, agent, 20, total_frames=1020):
        monitor.add(rollout)
        monitor.recent_games()
    # Steps 319 to 510 end 96 short games and the long ones at 350, 400, 450 and 500.
    assert monitor.recent_games() == pytest.approx({"train_return": 3.92, "train_length": 3.92})


def test_forced_games_that_outlast_the_limit_are_marked(clocks):
    env, _ = clocks
    agent = make_agent(env.observation_spec, env.action_spec, num_options=2)
    returns, ended = forced_returns(agent, env, max_steps=32, games=1)
    assert (returns.tolist(), ended.tolist()) == ([[2], [32]], [[True], [False]])


def test_each_option_can_be_forced_and_greedy_actions_do_not_vary():
    env = make_env("CartPole-v1", 4, evaluation=True)
    agent = make_agent(env.observation_spec, env.action_spec, num_options=2)
    # Option 0 is a fair coin with a slight lean; option 1 always pushes left, and falls at once.
    agent.policy.logits.weight.data.zero_()
    agent.policy.logits.bias.data = torch.tensor([0.01, 0.0, 20.0, 0.0])
    assert max(evaluate(agent, env, 20, option=1)["eval_returns"]) <= 11
    assert max(evaluate(agent, env, 20, option=0)["eval_returns"]) > 20
    assert max(evaluate(agent, env, 20, option=0, greedy=True)["eval_returns"]) <= 11
    returns, _ = forced_returns(agent, make_env("CartPole-v1", 40, evaluation=True), 500, 20)
    assert returns[1].max() <= 11 < returns[0].mean()


def test_the_logged_duration_does_not_spike_when_logs_are_shorter_than_episodes():
    env = make_env("Pendulum-v1", 4)  # episodes of 200 steps
    agent = make_agent(env.observation_spec, env.action_spec)
    monitor, durations = Monitor(agent), []
    for rollout in LeanCollector(env, agent, 4 * 100, total_frames=4 * 400):
        monitor.add(rollout)
        durations.append(monitor.pop_metrics(rollout)["option_duration"])
    assert durations == [100, 200, 100, 200]
