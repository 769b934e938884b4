"""Options that are found without the task's reward."""

import math
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import torchrl_options as tro
from tests.helpers import agent_and_rollout, gradients, parts_reached, total
from torchrl_options.cli.sweeps import compose_config

RANDOM = {"selector": "uniform", "termination": 0.1}
KINDS = pytest.mark.parametrize("kind", [tro.DIAYNLoss, tro.METRALoss])


class Plane(gymnasium.Env):
    """A point that moves as it is told, beside a number of pure noise. It is paid to go left."""

    observation_space = gymnasium.spaces.Dict(
        position=gymnasium.spaces.Box(-99, 99, (2,)), noise=gymnasium.spaces.Box(-9, 9, (1,))
    )
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps = np.zeros(2, np.float32), 0
        return self.step(np.zeros(2, np.float32))[0], {}

    def step(self, action):
        self.position, self.steps = self.position + action, self.steps + 1
        seen = {"position": self.position, "noise": np.float32([self.np_random.normal()])}
        return seen, -float(action[0]), False, self.steps > 16, {}


@KINDS
@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_no_task_reward_reaches_a_discovered_option(kind, name):
    found = []
    for factor in (1.0, -50.0, torch.nan):
        torch.manual_seed(0)
        agent, rollout = agent_and_rollout(name, **RANDOM)
        for key in ("reward", "raw_reward", "raw_return"):
            rollout["next", key] *= factor
        loss = kind(agent, hellinger_coeff=0.1)
        found.append(gradients(total(loss(rollout)), loss.parameters()))
    assert all(each.any() for each in found[0][:4])
    assert_close(found[0], found[1], atol=0, rtol=0)
    assert_close(found[0], found[2], atol=0, rtol=0)


@KINDS
def test_the_reward_network_and_the_agent_train_apart(kind):
    agent, rollout = agent_and_rollout(**RANDOM)
    loss = kind(agent)
    parts = {"agent": agent, "skills": loss.terms["skills"]}
    for name, value in loss(rollout).items():
        if name.startswith("loss_"):
            own = name in ("loss_skills", "loss_multiplier")
            assert parts_reached(value, parts) == {"skills" if own else "agent"}


@KINDS
def test_only_the_named_entries_count(kind):
    env = tro.make_env(Plane, 4, frame_stack=2, normalize_observations=False)
    specs = env.observation_spec, env.action_spec
    agent = tro.make_agent(*specs, 3, ignore=["position[1]", "noise"], **RANDOM)
    rollout = tro.LeanCollector(env, agent, 40).rollout()
    batch = kind(agent, entries=["position[1:]"]).add_targets(rollout.clone())
    # Each frame is the position, and then the noise.
    assert_close(batch["skill_after"], rollout["next", "observation"][..., [1, 4]])
    seen = rollout["observation"].requires_grad_()
    (slope,) = gradients(tro.AgentPass(agent, rollout).features.sum(), [seen])
    assert slope.flatten(0, 1).any(0).tolist() == [True, False, False] * 2
    with pytest.raises(tro.UsageError, match="Did you mean 'position'"):
        kind(agent, entries=["positon"])
    with pytest.raises(tro.UsageError, match="has 2 numbers"):
        kind(agent, entries=["position[0:3]"])


@pytest.mark.parametrize("algo", ["metra", "diayn"])
def test_the_options_of_a_point_go_four_ways(algo, tmp_path):
    loss = {"entries": ["position"], "gamma": 0.8} | ({"dimensions": 2} if algo == "metra" else {})
    agent = {"num_options": 4, "ignore": ["position"], "hidden_sizes": [16]}
    size = {"num_envs": 16, "rollout_length": 16, "total_frames": 8000, "eval_episodes": 1}
    tro.train(algo, Plane, loss=loss, agent=agent, optimizer={"lr": 5e-3}, run_dir=tmp_path, **size)
    agent, start = tro.load_agent(tmp_path), {"noise": torch.zeros(1), "position": torch.zeros(2)}
    moves = tro.AgentPass(agent, agent.initial_state().update(start)).policies.mode()
    angles = moves[:, 1].atan2(moves[:, 0]).sort().values
    assert moves.norm(dim=-1).min() > 0.3
    assert angles.diff(append=angles[:1] + 2 * math.pi).min() > math.radians(40)
    reused = compose_config(f"options_from={tmp_path}", "env=Pendulum-v1").agent["options"]
    assert [(each["name"], each["index"]) for each in reused[1:3]] == [
        ("skill 1", 1),
        ("skill 2", 2),
    ]


def test_an_agent_that_chooses_is_refused():
    agent, _ = agent_and_rollout(selector="softmax")
    with pytest.raises(tro.UsageError, match="selector='uniform'"):
        tro.METRALoss(agent)


@pytest.mark.parametrize("dimensions", [None, 2])
def test_a_capped_reward_stops_growing_at_its_share_of_the_longest_move(dimensions):
    agent, _ = agent_and_rollout(**RANDOM)
    free, capped = (
        tro.METRALoss(agent, dimensions=dimensions, reward_cap=cap).terms["skills"]
        for cap in (None, 0.25)
    )
    free.network = capped.network = torch.nn.Identity()
    longest = free.directions[1] / free.directions[1].square().mean().sqrt()
    moves = torch.tensor([-1.0, 0.1, 0.25, 1.0])[:, None] * longest
    steps = SimpleNamespace(skill_before=0 * moves, skill_after=moves, option=torch.tensor([1] * 4))
    shares = capped.reward(steps) / free.reward(steps)[-1]
    assert shares.tolist() == pytest.approx([-0.25, 0.1, 0.25, 0.25])
    assert_close(capped(None, steps), free(None, steps))  # the map itself learns as before


def test_a_cap_in_per_cent_is_refused():
    with pytest.raises(tro.UsageError, match="up to 1, got 35"):
        tro.METRALoss(agent_and_rollout(**RANDOM)[0], reward_cap=35)
