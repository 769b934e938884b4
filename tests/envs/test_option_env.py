"""The env whose step is an option, and the partial steps under it."""

import gymnasium
import numpy as np
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch.testing import assert_close
from torchrl.collectors import Collector
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import (
    CatFrames,
    EnvBase,
    ExplorationType,
    GymEnv,
    GymWrapper,
    ParallelEnv,
    RewardSum,
    SerialEnv,
    StepCounter,
    TransformedEnv,
    check_env_specs,
    default_info_dict_reader,
    set_exploration_type,
)
from torchrl.modules import QValueActor
from torchrl.objectives import DQNLoss
from torchrl.objectives.value import GAE

import torchrl_options as tro

GAMMA, LENGTH = 0.9, 7


class Line(gymnasium.Env):
    """Walk from a random cell to the right end. Each step pays the cell that it leaves."""

    observation_space = gymnasium.spaces.Box(0, LENGTH, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, limit=100):
        self.limit, self.total = limit, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.steps = int(self.np_random.integers(LENGTH)), 0
        return np.float32([self.cell]), {}

    def step(self, action):
        reward, self.cell = self.cell - 4.0, max(self.cell + 2 * int(action) - 1, 0)
        self.steps, self.total = self.steps + 1, self.total + 1
        ended = self.cell == LENGTH
        return np.float32([self.cell]), reward, ended, self.steps >= self.limit and not ended, {}


def cell(steps):
    return steps["observation"][..., 0].long()


OPTIONS = [
    tro.Option(1, lambda td: cell(td) % 3 == 0, name="to a third"),
    tro.Option(0, lambda td: cell(td) == 0, lambda td: cell(td) > 0, name="home"),
    tro.Option(1, 1, name="right"),
]


def solved():
    """The best value of each option in each cell, by value iteration over single steps."""
    q, allowed = np.zeros((LENGTH + 1, 3)), np.ones((LENGTH + 1, 3), bool)
    allowed[0, 1] = False
    for _ in range(400):
        best = np.where(allowed, q, -np.inf).max(1)
        for here in range(LENGTH):
            right, left = here + 1, max(here - 1, 0)
            after = [
                best[right] if right % 3 == 0 else q[right, 0],
                best[left] if left == 0 else q[left, 1],
                best[right],
            ]
            q[here] = here - 4.0 + GAMMA * np.array(after)
    return torch.tensor(q).float()


def wrapped_line(limit=100):
    return GymWrapper(Line(limit), categorical_action_encoding=True)


def lines(kind, limit=100):
    if kind == "ours":
        return tro.make_env(lambda: Line(limit), 5, rewards="raw")
    if kind == "single":
        return wrapped_line(limit)
    batch = {"serial": SerialEnv, "parallel": ParallelEnv}[kind](2, lambda: wrapped_line(limit))
    return batch.append_transform(StepCounter())


def macro_of(env, options=OPTIONS, **settings):
    agent = tro.make_agent(
        env.observation_spec, env.action_spec, options=options, in_keys=["observation"]
    )
    return tro.OptionEnv(env, agent, gamma=GAMMA, **settings)


def collect(env, steps=60):
    frames = steps * env.batch_size.numel()
    return Collector(env, env.rand_action, frames_per_batch=frames, trust_policy=True).rollout()


@pytest.mark.parametrize(
    ("kind", "transformed"),
    [("ours", False), ("ours", True), ("single", True), ("serial", True), ("parallel", False)],
)
def test_stock_dqn_rests_at_the_true_values_across_time_limits(kind, transformed):
    env, q = macro_of(lines(kind, limit=4)), solved()
    env = TransformedEnv(env, RewardSum()) if transformed else env
    batch = collect(env).reshape(-1)
    env.close()
    assert batch["next", "truncated"].any()
    assert batch["next", "terminated"].any()
    assert batch["steps_to_next_obs"].max() >= 3
    table = TensorDictModule(lambda x: q[x[..., 0].long()], ["observation"], ["action_value"])
    actor = QValueActor(table, action_space="categorical", action_mask_key="action_mask")
    loss = DQNLoss(actor, action_space="categorical", delay_value=False, reduction="none")
    loss.make_value_estimator(gamma=GAMMA)
    assert loss(batch)["loss"].max() < 1e-9


@pytest.mark.parametrize("transformed", [False, True])
def test_stock_gae_and_ours_give_the_true_value_of_a_choice_across_rollout_ends(transformed):
    env, q = macro_of(lines("ours")), solved()
    env = env.append_transform(StepCounter()) if transformed else env
    best = TensorDictModule(
        lambda x, mask: q[x[..., 0].long()].masked_fill(~mask, -torch.inf).argmax(-1),
        ["observation", "action_mask"],
        ["action"],
    )
    batch = Collector(env, best, frames_per_batch=15).rollout()
    truth = q[cell(batch)].gather(-1, batch["action"][..., None])
    values = q.masked_fill(torch.arange(24).view(8, 3) == 1, -torch.inf).amax(-1, keepdim=True)
    critic = TensorDictModule(lambda x: values[x[..., 0].long()], ["observation"], ["state_value"])
    assert_close(
        GAE(gamma=GAMMA, lmbda=0.7, value_network=critic)(batch.clone())["value_target"], truth
    )

    own = TensorDictModule(lambda x: values[x[..., 0].long()], ["observation"], ["option_values"])
    flat = tro.make_agent(
        env.observation_spec, env.action_spec, critic=own, normalize_observations=False
    )
    batch["option"] = batch["previous_option"] = torch.zeros_like(batch["action"])
    batch["option_started"] = batch["is_init"]
    loss = tro.OptionCriticLoss(flat, gamma=GAMMA, lmbda=0.7)
    assert_close(loss.add_targets(batch)["value_target"], truth)


def test_a_row_whose_option_has_ended_takes_no_step():
    env = macro_of(lines("ours"))
    batch = env.rollout(20, break_when_any_done=False)
    taken = [each.unwrapped.total for each in env.env.stream.simulator.envs]
    assert taken == batch["steps_to_next_obs"].sum((1, 2)).tolist()
    assert len(set(taken)) > 1


@pytest.mark.parametrize("kind", ["ours", "single", "serial"])
def test_it_keeps_to_its_specs(kind):
    check_env_specs(macro_of(lines(kind)))


def test_a_timed_option_starts_its_count_anew_and_an_endless_one_is_interrupted():
    env = macro_of(lines("ours", 1000), [tro.Option(0, 3), tro.Option(0, 0.0)], max_steps=6)
    step = env.reset()
    for option, steps in [(0, 3), (0, 3), (1, 6)]:
        done, step = env.step_and_maybe_reset(step.set("action", torch.full([5], option)))
        assert (done["steps_to_next_obs"] == steps).all()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Hopper-v5", {"backend": "envpool", "frame_stack": 3}),
        ("Hopper-v5", {"backend": "gymnasium"}),
        ("Taxi-v4", {}),
        ("MsPacmanNoFrameskip-v4", {"backend": "envpool"}),
    ],
)
def test_rows_that_wait_go_on_as_if_they_had_not(name, settings):
    steady, halting = (tro.make_env(name, 3, rewards="raw", **settings) for _ in range(2))
    actions = steady.action_spec.rand((6,))
    state, expected = steady.reset(), []
    for action in actions:
        state = steady.step(TensorDict(action=action, batch_size=[3]))["next"]
        expected.append(state.select("observation", "raw_return", "reward"))
    state, taken = halting.reset(), torch.zeros(3, dtype=torch.long)
    for active in torch.tensor([[1, 0, 1], [0, 1, 0], [0, 0, 1], [1, 1, 1], [1, 0, 0]]).bool():
        request = (
            state.exclude("reward").set("action", actions[taken, range(3)]).set("_step", active)
        )
        before, state = state["observation"], halting.step(request)["next"]
        assert_close(state["observation"][~active], before[~active])
        for row in active.nonzero()[:, 0]:
            for key, value in expected[taken[row]][row].items():
                assert_close(state[key][row], value)
        taken += active


def test_what_cannot_be_right_is_refused():
    env = macro_of(lines("ours"))
    step = env.reset()
    while not (cell(step) == 0).any():
        step = env.reset()
    with pytest.raises(tro.UsageError, match="'home' may not start"):
        env.step(step.set("action", torch.ones(5, dtype=torch.long)))
    stuck = [tro.Option(1, 1, lambda td: td["step_count"] == 0, name=name) for name in "ab"]
    env = macro_of(
        TransformedEnv(GymEnv("CartPole-v1", categorical_action_encoding=True), StepCounter()),
        stuck,
    )
    with pytest.raises(tro.UsageError, match=r"may start where '[ab]' ended"):
        env.rollout(2)
    with pytest.raises(tro.UsageError, match="CatFrames around a batch"):
        macro_of(lines("ours").append_transform(CatFrames(2, -1, in_keys=["observation"])))
    vector = gymnasium.vector.SyncVectorEnv([Line] * 4, autoreset_mode="Disabled")
    with pytest.raises(tro.UsageError, match="vector env cannot"):
        macro_of(GymWrapper(vector, categorical_action_encoding=True))


def test_a_batch_that_ignores_the_step_mask_is_found_out():
    class Heedless(EnvBase):
        def __init__(self):
            super().__init__(batch_size=[2])
            self.observation_spec = Composite(observation=Unbounded((2, 1)), shape=[2])
            self.action_spec, self.reward_spec = Categorical(2, (2,)), Unbounded((2, 1))

        def _reset(self, tensordict=None):
            return self.observation_spec.zero()

        def _step(self, tensordict):
            after = self.full_done_spec.zero().set("reward", torch.zeros(2, 1))
            return after.set("observation", tensordict["observation"] + 1)

        def _set_seed(self, seed):
            pass

    env = macro_of(Heedless())
    with pytest.raises(tro.UsageError, match="told to wait"):
        env.step(env.reset().set("action", torch.tensor([0, 2])))


class Flagged(Line):
    """It reports success at its second step alone."""

    def step(self, action):
        return *super().step(action)[:4], {"success": np.float32(self.steps == 2)}

    def reset(self, **settings):
        super().reset(**settings)
        self.cell = 0
        return np.float32([0]), {"success": np.float32(0)}


@pytest.mark.parametrize("batched", [False, True])
def test_a_run_on_it_scores_the_tasks_own_return_and_success(batched, tmp_path):
    def one():
        env = GymWrapper(Flagged(3), categorical_action_encoding=True)
        return env.set_info_dict_reader(default_info_dict_reader(["success"]))

    def make():
        return macro_of(
            SerialEnv(2, one) if batched else one(), [tro.Option(1, 3), tro.Option(1, 4)]
        )

    size = {"num_envs": 2, "total_frames": 20, "eval_episodes": 2}
    summary = tro.train("a2c", make, run_dir=tmp_path, task={"entries": ["observation"]}, **size)
    assert summary["eval_return"] == summary["train_return"] == -4 - 3 - 2
    assert summary["success_rate"] == 1


def test_a_time_limit_on_top_ends_a_game():
    env = macro_of(lines("ours"), [tro.Option(0, 2), tro.Option(0, 3)])
    env = env.append_transform(StepCounter(4))
    agent = tro.make_agent(env.observation_spec, env.action_spec)
    assert tro.evaluate(agent, env, 5)["eval_length"] == 4
    env = lines("ours", 50).append_transform(StepCounter(1))
    assert (
        tro.evaluate(tro.make_agent(env.observation_spec, env.action_spec), env, 5)["eval_length"]
        == 1
    )


@pytest.mark.parametrize("greedy", [False, True])
def test_the_learners_exploration_type_does_not_reach_the_options(greedy):
    env = macro_of(tro.make_env(Flagged, 64), [tro.Option(termination=3)] * 2, greedy=greedy)
    env.agent.policy.logits.bias.data = torch.tensor([0.0, 0.5, 0.0, 0.5])
    with set_exploration_type(ExplorationType.RANDOM if greedy else ExplorationType.DETERMINISTIC):
        assert (cell(env.rollout(1)["next"]) == 3).all() == greedy
    with pytest.raises(tro.UsageError, match="not another OptionEnv"):
        macro_of(env)
