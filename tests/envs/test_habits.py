"""What people's own Gymnasium tasks do: masks, info, rewards, resets and random numbers."""

import random
from contextlib import closing
from decimal import Decimal
from fractions import Fraction

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.wrappers import TransformReward

import torchrl_options as tro
from tests.tasks import OpensOnce, Scripted

NOT_FIRST, NOT_LAST, ALL = [False, True, True], [True, True, False], [True] * 3


def collect(steps=12, num_envs=2, name="Scripted-v0", **arguments):
    env = tro.make_env(name, num_envs, rewards="raw", **arguments)
    agent = tro.make_agent(env.observation_spec, env.action_spec, num_options=2)
    with closing(env):
        return tro.LeanCollector(env, agent, num_envs * steps).rollout(), env


def masks_at(times):
    return lambda env: {"action_mask": times[env.time]} if env.time in times else {}


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ({0: NOT_FIRST}, [NOT_FIRST] * 4),
        ({2: NOT_LAST, 3: NOT_FIRST}, [ALL, ALL, NOT_LAST, NOT_FIRST]),
        ({0: NOT_FIRST, 2: NOT_LAST}, [NOT_FIRST, NOT_FIRST, NOT_LAST, ALL]),
        ({3: NOT_LAST, 4: [False] * 3}, [ALL, ALL, ALL, NOT_LAST]),
        ({4: []}, [ALL] * 4),
    ],
    ids=["at reset", "only later", "now and then", "empty at the end", "no values at the end"],
)
def test_masks_in_info_are_honoured(times, expected):
    batch, _ = collect(200, info=masks_at(times))
    assert batch["action_mask"].tolist() == [expected * 50] * 2
    taken = torch.nn.functional.one_hot(batch["action"]).view(-1, 4, 3).any(0)
    assert taken.tolist() == expected


class WithMethod(gymnasium.Wrapper):
    def action_masks(self):
        return np.arange(3) != self.unwrapped.time % 3


def test_so_is_the_action_masks_method_even_of_a_wrapper():
    batch, _ = collect(200, wrappers=[WithMethod, gymnasium.Wrapper])
    taken = torch.nn.functional.one_hot(batch["action"]).view(-1, 4, 3).any(0)
    assert (~taken).long().argmax(-1).tolist() == [0, 1, 2, 0]
    assert taken.sum() == 8


def test_a_mask_may_be_nested_as_the_actions_are():
    only = np.eye(3, dtype=np.int8)
    mask = ((only[0], only[2]), (only[1], only[1]))
    actions = MultiDiscrete(np.full((2, 2), 3), start=np.full((2, 2), 5))
    batch, _ = collect(actions=actions, info=lambda _: {"action_mask": mask})
    assert (batch["action"] == torch.tensor([[5, 7], [6, 6]])).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"info": masks_at({0: [False] * 3})}, "allows no action"),
        ({"info": masks_at({2: [False] * 3})}, "allows no action"),
        ({"info": masks_at({1: [1, 1, 0, 0]}), "actions": MultiDiscrete([2, 2])}, "allows no"),
        ({"info": masks_at({1: [True] * 4})}, "has 4 values"),
        ({"reward": lambda _: np.ones(2)}, "one number"),
        ({"info": masks_at({1: [0, -np.inf, 0]})}, "1 for an allowed"),
        ({"wrappers": [gymnasium.wrappers.NormalizeReward]}, "Leave it out"),
        ({"wrappers": [gymnasium.wrappers.TimeLimit]}, "refused .*its wrappers.*max_episode_steps"),
        ({"max_episode_steps": 0}, "positive"),
        ({"reward": lambda _: None}, "one number"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*reward returned")
def test_what_cannot_be_used_raises(arguments, message):
    with pytest.raises(tro.UsageError, match=message):
        collect(**arguments)


@pytest.mark.filterwarnings("ignore:.*reward returned")
@pytest.mark.parametrize(
    "reward",
    [
        1,
        True,
        np.uint8(1),
        np.float16(1),
        np.ones(()),
        np.ones((1, 1)),
        [1.0],
        torch.ones(1),
        Decimal(1),
        Fraction(1),
    ],
    ids=repr,
)
def test_any_single_number_is_a_reward(reward):
    batch, _ = collect(reward=lambda _: reward)
    assert batch["next", "reward"].tolist() == [[[1.0]] * 12] * 2


def test_integers_without_bounds_start_near_zero():
    _, env = collect(50, actions=Box(-np.inf, np.inf, (2,), np.int64))
    assert 1 <= np.abs(env.stream.simulator.envs[0].unwrapped.taken).max() <= 3


def test_an_agent_for_other_actions_is_refused():
    for own, other in [(Box(-1, 1, (1,)), Box(16, 28, (1,))), (Discrete(3), Discrete(3, start=1))]:
        env = tro.make_env("Scripted-v0", actions=own)
        agent = tro.make_agent(env.observation_spec, env.action_spec)
        with pytest.raises(tro.UsageError, match="other actions"):
            tro.evaluate(agent, tro.make_env("Scripted-v0", actions=other), 1)


def test_a_task_may_write_to_its_action():
    class Scales(gymnasium.ActionWrapper):
        def action(self, action):
            original = action.copy()
            action *= 5
            return original

    batch, env = collect(actions=Box(-1, 1, (2,)), wrappers=[Scales])
    assert (batch["action"][0].numpy() == env.stream.simulator.envs[0].unwrapped.taken).all()


def test_reset_is_called_with_a_seed_once_and_then_with_nothing():
    calls = []

    class Records(gymnasium.Wrapper):
        def reset(self, **arguments):
            calls.append(list(arguments))
            return self.env.reset(**arguments)

    collect(9, num_envs=1, wrappers=[Records])
    assert calls == [["seed"], [], []]


@pytest.mark.parametrize(
    ("name", "time", "rate"),
    [("success", 2, 0.5), ("success", 4, 0.5), ("is_success", 4, 0.5), ("is_success", 2, 0.0)],
)
def test_success_counts_at_any_step_and_is_success_at_the_last(name, time, rate):
    def info(env):
        return {name: np.float32(env.time == time and env.episode % 2)}

    env = tro.make_env("Scripted-v0", 2, info=info)
    agent = tro.make_agent(env.observation_spec, env.action_spec)
    assert tro.evaluate(agent, env, 8)["success_rate"] == rate
    assert "success_rate" not in tro.evaluate(agent, tro.make_env("Scripted-v0", 2), 8)


@pytest.mark.parametrize("backend", ["gymnasium", "parallel"])
def test_a_seed_covers_the_global_generators_and_the_spaces(backend):
    def play(seed):
        name = "tests.tasks:Global-v0"
        with closing(tro.make_env(name, 1, seed, rewards="raw", backend=backend)) as env:
            return env.rollout(4)["next"].select("reward", "observation")

    first = play(1)
    random.random(), np.random.rand(), torch.rand(())  # noqa: NPY002
    assert (play(1) == first).all()
    if backend == "gymnasium":
        assert (play(2) != first).all()


def test_a_task_leaves_the_callers_random_numbers_alone():
    def states():
        return random.getstate(), str(np.random.get_state()), torch.get_rng_state().tolist()  # noqa: NPY002

    before = states()
    env = tro.make_env("Global-v0", 2)
    env.step(env.reset().set("action", torch.zeros(2, dtype=torch.int64)))
    assert states() == before


def test_a_tasks_arguments_may_have_any_name():
    names = ["seed", "gamma", "name", "id", "spec", "seeds", "options", "evaluation", "wrappers"]
    batch, _ = collect(1, name="Named-v0", task_options=dict.fromkeys(names, 2.0))
    assert (batch["next", "reward"] == 18).all()


def test_a_task_with_a_time_limit_of_its_own_is_told_it():
    gymnasium.register(
        "OwnLimit-v0", lambda max_episode_steps=2: Scripted(length=max_episode_steps)
    )
    batch, _ = collect(5, 1, "OwnLimit-v0", max_episode_steps=5)
    assert batch["next", "terminated"].flatten().tolist() == [False] * 4 + [True]


def test_wrappers_apply_in_turn_and_so_rule_out_envpool():
    add, double = (lambda env, f=f: TransformReward(env, f) for f in (np.exp, lambda r: 2 * r))
    batch, env = collect(1, name="InvertedPendulum-v5", wrappers=[add, double])
    assert env.backend == "gymnasium"
    assert batch["next", "reward"].numpy() == pytest.approx(2 * np.e)


def test_a_simulator_that_opens_once_says_what_to_set_and_is_closed_again():
    with pytest.raises(tro.UsageError, match="num_envs=1"):
        tro.make_env("OpensOnce-v0", 2)
    assert not OpensOnce.is_open
