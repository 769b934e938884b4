"""Acting with given policies, terminations and initiation sets."""

from copy import deepcopy
from itertools import pairwise

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torch.testing import assert_close
from torchrl.collectors import Collector, MultiSyncCollector
from torchrl.data import Binary
from torchrl.envs import GymEnv, StepCounter
from torchrl.modules import GRUModule, QValueActor

import torchrl_options as tro
from tests.helpers import scramble, total
from torchrl_options import Option


def agent_for(env, options, **arguments):
    return tro.make_agent(
        env.observation_spec, env.action_spec, options=options, selector="softmax", **arguments
    )


def play(name, options, length=40, **settings):
    env = tro.make_env(name, 3, **settings)
    agent = agent_for(env, options)
    return agent, tro.LeanCollector(env, agent, 3 * length).rollout()


def lean(td):
    return (td["observation"][:, 2] > 0).long()


@pytest.mark.parametrize("collector", ["lean", "stock", "single", "workers"])
def test_scripts_act_on_raw_observations_for_their_number_of_steps(collector):
    def make():
        return GymEnv("CartPole-v1", categorical_action_encoding=True)

    env = (
        tro.make_env("CartPole-v1", 2, frame_stack=2) if collector in ("lean", "stock") else make()
    )
    options = [Option(lean, 4), Option(0, [2, 3]), Option(termination=0.5)]
    agent = agent_for(env, options, normalize_observations=True)
    agent.normalizer.moments[0].mean.fill_(100.0)
    settings = {"frames_per_batch": 400, "auto_register_policy_transforms": True}
    if collector == "workers":
        source = MultiSyncCollector([make] * 2, agent, **settings)
        batch = next(iter(source)).clone()
        source.shutdown()
    else:
        source = (
            tro.LeanCollector(env, agent, 400)
            if collector == "lean"
            else Collector(env, agent, **settings)
        )
        batch = source.rollout()
    assert agent.option_names == ["0", "1 x2", "1 x3", "3"]
    option, action = batch["option"], batch["action"]
    assert_close(action[option == 0], (batch["observation"][..., -2] > 0).long()[option == 0])
    assert not action[(option == 1) | (option == 2)].any()
    for row in batch.reshape(-1, batch.shape[-1]):
        starts = row["option_started"][:, 0].nonzero()[:, 0].tolist()
        for start, end in pairwise(starts):
            if row["option"][start] < 3 and not row["is_init"][end]:
                assert end - start == [4, 2, 3][row["option"][start]]
    assert total(tro.BalancedOptionsLoss(agent)(batch)).isfinite()


def test_functions_see_the_tasks_own_entries_and_rewards():
    seen = []

    def note(td):
        seen.append(td.clone())
        return 0.0

    agent, batch = play("Taxi-v4", [Option(reward=note), Option()], frame_stack=2)
    tro.OptionCriticLoss(agent)(batch)
    assert_close(seen[0]["observation"], batch["observation"][..., 500:].argmax(-1).flatten())
    assert set(seen[0]["next", "reward"].flatten().tolist()) == {-1.0}
    assert (batch["next", "reward"] != -1).all()

    agent, batch = play("PointMaze_UMaze-v3", [Option(reward=note), Option()])
    tro.OptionCriticLoss(agent)(batch)
    shapes = {key: list(seen[-1]["next", key].shape) for key in ("observation", "desired_goal")}
    assert shapes == {"observation": [120, 4], "desired_goal": [120, 2]}
    assert_close(seen[-1]["achieved_goal"], seen[-1]["observation"][:, :2])


def test_a_function_cannot_change_the_batch():
    _, batch = play(
        "CartPole-v1", [Option(lambda td: td["observation"].zero_()[:, 0], 2), Option()]
    )
    assert batch["observation"].any(-1).all()


def test_primitives_start_only_where_the_action_mask_allows_them():
    _, batch = play("Taxi-v4", Option.primitives(6), 100)
    assert_close(batch["option"], batch["action"])
    assert batch["action_mask"].gather(-1, batch["action"][..., None]).all()
    assert batch["option_started"].all()


def test_an_option_runs_on_outside_every_initiation_set():
    env = GymEnv("CartPole-v1", categorical_action_encoding=True).append_transform(StepCounter())
    options = [Option(k, 3, lambda td: td["step_count"] % 3 == 0) for k in (0, 1)]
    source = Collector(
        env, agent_for(env, options), frames_per_batch=30, auto_register_policy_transforms=True
    )
    batch = source.rollout()
    assert_close(batch["option_started"], batch["step_count"] % 3 == 0)


def test_a_loaded_agent_keeps_its_preprocessing_and_memory_and_stays_as_it_is(tmp_path):
    settings = {"task": {"frame_stack": 3}, "agent": {"recurrent": "gru"}, "eval_episodes": 1}
    tro.train("a2c", "Pendulum-v1", total_frames=240, run_dir=tmp_path, **settings)
    walker = tro.load_agent(tmp_path)
    walker.policy.log_scale.data.fill_(-30)
    scramble(walker.policy.loc, 0.05)
    agent, batch = play(
        "Pendulum-v1",
        [Option(walker, 2), Option(termination=3)],
        max_episode_steps=15,
        frame_stack=2,
    )
    state = walker.initial_state(3)
    for t in range(batch.shape[1]):
        state = walker.initial_state(3) if batch["is_init"][0, t] else state
        step = walker(state.set("observation", batch["observation"][:, t, 3:]))
        running = batch["option"][:, t] == 0
        assert_close(batch["action"][:, t][running], step["action"][running])
        state = step["next"].set("is_init", torch.zeros(3, 1, dtype=torch.bool))
    before = deepcopy(agent.given.policies.state_dict())
    loss = tro.OptionCriticLoss(agent)
    total(loss(batch)).backward()
    torch.optim.SGD(loss.parameters(), lr=1.0).step()
    assert_close(agent.given.policies.state_dict(), before)
    assert all(weight.requires_grad for weight in walker.parameters())


def test_options_can_follow_those_of_another_agent():
    inner, _ = play("CartPole-v1", [Option(0, 1), Option(1, 1)], 1)
    agent, batch = play("CartPole-v1", [Option(inner, 3, index=k) for k in (1, 0)])
    assert_close(batch["action"], 1 - batch["option"])
    assert len(agent.given.policies.sources) == 1


def test_stock_policies_serve_whether_they_are_one_hot_or_recurrent():
    network = nn.Linear(4, 2)
    _, batch = play("CartPole-v1", [Option(QValueActor(network, action_space="one_hot")), Option()])
    running = batch["option"] == 0
    assert_close(batch["action"][running], network(batch["observation"]).argmax(-1)[running])
    gru = GRUModule(3, 5, in_key="observation", out_key="memory")
    head = TensorDictModule(nn.Sequential(nn.Linear(5, 1), nn.Tanh()), ["memory"], ["action"])
    _, batch = play("Pendulum-v1", [Option(TensorDictSequential(gru, head)), Option()])
    memory, _ = gru.gru(batch["observation"], torch.zeros(1, 3, 5))
    running = batch["option"] == 0
    assert_close(batch["action"][running], head.module(memory)[running])


@pytest.mark.parametrize(
    ("name", "parts", "message"),
    [
        ("CartPole-v1", {"policy": lambda td: td["observation"]}, r"shape \[3, 4\]"),
        ("CartPole-v1", {"policy": 2}, "action 2. The task takes whole numbers from 0 to 1\\."),
        ("CartPole-v1", {"policy": lambda td: 2}, "action 2. The task takes whole numbers"),
        ("Pendulum-v1", {"policy": [0.0, 1.0]}, r"actions have the shape \[1\]"),
        ("CartPole-v1", {"policy": lambda td: torch.full([3], 0.5)}, "action 0.5"),
        ("CartPole-v1", {"policy": lambda td: td["speed"]}, "KeyError.*given {'observation'"),
        ("CartPole-v1", {"policy": lambda td: None}, "not a NoneType"),
        ("Pendulum-v1", {"policy": [2.5]}, r"action \[2.5\]"),
        ("Pendulum-v1", {"policy": lambda td: np.full(3, np.nan)}, r"action \[nan\]"),
        ("Taxi-v4", {"policy": lambda td: 5}, "action_mask forbids"),
        ("CartPole-v1", {"termination": lambda td: (td["observation"] > 0).any()}, r"shape \[\]"),
        ("CartPole-v1", {"termination": lambda td: 3.0}, r"3.0. It must be a condition"),
        ("CartPole-v1", {"initiation": lambda td: 0.5}, "True or False"),
        ("CartPole-v1", {"initiation": lambda td: False}, "may start as an episode begins"),
        ("CartPole-v1", {"reward": lambda td: td["observation"]}, "shape"),
        ("CartPole-v1", {"reward": lambda td: torch.inf}, "finite"),
    ],
)
def test_a_part_at_fault_is_named(name, parts, message):
    def train():
        agent, batch = play(name, [Option(name="mine", **parts), Option(name="also", **parts)])
        tro.OptionCriticLoss(agent)(batch)

    with pytest.raises(tro.UsageError, match=f"'(mine|also)'.*{message}"):
        train()


@pytest.mark.parametrize(
    "parts",
    [
        *({"termination": each} for each in (0, -1, 1.5, True, [], [2, 2], [0.5], "8")),
        {"policy": lean, "reward": lean},
        {"policy": "runs/walk"},
        {"policy": lean, "index": 0},
        {"initiation": True},
    ],
)
def test_an_impossible_option_is_refused_at_once(parts):
    with pytest.raises(tro.UsageError, match="'mine'"):
        Option(name="mine", **parts)


@pytest.mark.parametrize("actions", [0, -2, [], "left"])
def test_primitives_need_a_count_or_a_list_of_names(actions):
    with pytest.raises(tro.UsageError, match="needs at least one"):
        Option.primitives(actions)


@pytest.mark.parametrize("step", [{}, TensorDict()], ids=["dict", "without its state"])
def test_an_agent_that_is_stepped_by_hand_says_where_to_start(step):
    agent = agent_for(tro.make_env("CartPole-v1"), [Option(0, 3), Option()])
    step["observation"] = torch.zeros(4)
    with pytest.raises(tro.UsageError, match=r"agent\.initial_state\(\)"):
        agent(step)


def test_one_function_cannot_change_what_another_sees():
    def meddles(td):
        return td["observation"].zero_()[:, 0] > 0

    _, batch = play("CartPole-v1", [Option(lean, meddles), Option(lean, 3)])
    assert_close(batch["action"], (batch["observation"][..., 2] > 0).long())


@pytest.mark.parametrize(
    "actions", [[torch.tensor([0, 1])] * 2, [np.int64(1), np.int64(1)], [1, 1]]
)
def test_repeated_fixed_actions_before_an_agent_survive_saving(actions, tmp_path):
    env = tro.make_env("CartPole-v1", 2)
    inner = scramble(tro.make_agent(env.observation_spec, env.action_spec))
    agent = agent_for(env, [*(Option(each, range(2, 4)) for each in actions), Option(inner, 2)])
    loaded = tro.load_agent(tro.save_agent(agent, tmp_path / "agent.torchrl"))
    assert_close(loaded.state_dict(), agent.state_dict())


def test_a_one_hot_action_starts_only_where_the_mask_allows_it():
    _, batch = play("Taxi-v4", [Option(row.tolist(), 1) for row in torch.eye(6).long()])
    assert batch["action_mask"].gather(-1, batch["action"][..., None]).all()


def test_the_option_mask_does_not_reach_a_given_agent():
    env = tro.make_env("CartPole-v1", 4)
    inner = tro.make_agent(env.observation_spec, env.action_spec, num_options=3)
    spec = env.observation_spec.clone().set("option_mask", Binary(2, (4, 2), dtype=torch.bool))
    agent = tro.make_agent(spec, env.action_spec, options=[Option(0, 1), Option(inner, 1)])
    step = agent.initial_state(4).update(env.reset())
    step["option_mask"] = torch.tensor([[False, True]] * 4)
    assert agent(step)["option"].tolist() == [1] * 4
