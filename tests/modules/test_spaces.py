"""Every algorithm on every kind of observation and action, through TorchRL's own wrappers."""

from itertools import product

import pytest
import torch
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close
from torchrl.collectors import Collector
from torchrl.data import Categorical, Composite, NonTensor, Unbounded
from torchrl.envs import GymWrapper, SerialEnv
from torchrl.modules import get_env_transforms_from_module

import torchrl_options as tro
from tests.helpers import scramble
from tests.tasks import ACTIONS, OBSERVATIONS, Masked, Spaces
from torchrl_options.cli.main import ALGORITHMS
from torchrl_options.cli.sweeps import compose_config
from torchrl_options.functional import hellinger_categorical, kl_categorical
from torchrl_options.runs.build import build_learner, build_loss
from torchrl_options.runs.loop import train

SMALL = ("num_envs=2", "rollout_length=8", "update.minibatches=2", "agent.width=0.25")
# TorchRL's GymWrapper takes neither a Tuple of unlike spaces nor indices that start elsewhere.
WRAPPABLE_OBSERVATIONS = [kind for kind in OBSERVATIONS if kind != "unlike_tuple"]
WRAPPABLE_ACTIONS = [kind for kind in ACTIONS if kind != "shifted"]


def stock_env(make_task, categorical=True):
    return SerialEnv(2, lambda: GymWrapper(make_task(), categorical_action_encoding=categorical))


def collect(env, agent, frames=16):
    collector = Collector(env, agent, frames_per_batch=frames, auto_register_policy_transforms=True)
    return collector.rollout().clone()


@pytest.fixture(scope="module")
def configs():
    brief = ("update.epochs=1", "compile=false")
    configs = {algo: compose_config(f"algo={algo}", *SMALL, *brief) for algo in ALGORITHMS}
    for config in configs.values():
        config.update |= {"value_epochs": 1} if "value_epochs" in config.update else {}
    return configs


@pytest.mark.parametrize("categorical", [True, False], ids=["indices", "one_hot"])
@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        *product(WRAPPABLE_OBSERVATIONS, ["discrete"]),
        *product(["box", "dict"], WRAPPABLE_ACTIONS[1:]),
    ],
)
def test_every_algorithm_learns_from_them(configs, observations, actions, categorical):
    env = stock_env(lambda: Spaces(observations, actions), categorical)
    for config in configs.values():
        arguments = config.agent | {"shared_encoder": bool(config.agent["shared_encoder"])}
        agent = tro.make_agent(env.observation_spec, env.action_spec, **arguments)
        carrying = env.append_transform(get_env_transforms_from_module(agent))
        with torch.no_grad():
            batch = carrying.rollout(4, agent, break_when_any_done=False)
        policy = tro.AgentPass(agent, batch).policies.of_option(batch["option"])
        assert_close(policy.log_prob(batch["action"]), batch["action_log_prob"])
        learner = build_learner(config, build_loss(config, agent), batch[:, :2])
        before = parameters_to_vector(agent.encoder.parameters())
        learner.update(batch, 0.0)
        learner.check_finite()
        assert not before.equal(parameters_to_vector(agent.encoder.parameters()))


@pytest.mark.parametrize(
    ("observations", "actions"),
    [*product(OBSERVATIONS, ["discrete"]), *product(["box"], list(ACTIONS)[1:])],
)
def test_a_run_takes_them_and_its_agent_loads(tmp_path, observations, actions):
    options = {"observations": observations, "actions": actions}
    task = [f"task.options.{name}={kind}" for name, kind in options.items()]
    brief = ("total_frames=16", "eval_episodes=2", "update.value_epochs=1", f"run_dir={tmp_path}")
    train(compose_config("algo=option_idaac", "env=tests.tasks:Spaces-v0", *SMALL, *task, *brief))
    env = tro.make_env("Spaces-v0", 2, **options)
    assert len(tro.evaluate(tro.load_agent(tmp_path), env, episodes=3)["eval_returns"]) == 3


@pytest.mark.parametrize(("multi", "categorical"), list(product([False, True], repeat=2)))
def test_a_masked_action_is_never_taken_on_a_stock_env(multi, categorical):
    env = stock_env(lambda: Masked(multi), categorical)
    agent = scramble(tro.make_agent(env.observation_spec, env.action_spec, 3, min_prob=0.05))
    batch = collect(env, agent, 400)
    policies = tro.AgentPass(agent, batch).policies.of_option(batch["option"])
    assert not (policies.as_vector(batch["action"]).bool() & (batch["action_mask"] == 0)).any()
    assert (policies.entropy() <= torch.tensor(6.0 if multi else 2.0).log() + 1e-6).all()


@pytest.mark.parametrize(("multi", "in_info"), list(product([False, True], repeat=2)))
def test_nor_on_our_envs_with_either_collector(multi, in_info):
    env = tro.make_env("tests.tasks:Masked-v0", 3, multi=multi, in_info=in_info)
    agent = scramble(tro.make_agent(env.observation_spec, env.action_spec, 3, min_prob=0.05))
    loss = tro.OptionCriticLoss(agent, hellinger_coeff=0.1, clip_epsilon=0.2)
    for batch in (tro.LeanCollector(env, agent, 300).rollout(), collect(env, agent, 300)):
        going_on = ~batch["next", "done"][:, :-1, 0]
        later = batch["action_mask"][:, 1:]
        assert batch["next", "action_mask"][:, :-1][going_on].equal(later[going_on])
        assert loss(batch)["kl_approx"] < 1e-7


def test_several_choices_are_one_distribution_over_their_combinations(float64):
    policy = scramble(tro.MultiCategoricalOptionPolicy(5, 2, [2, 3, 4], min_prob=0.01))
    mask = torch.ones(9, dtype=torch.bool).index_fill(0, torch.tensor([3, 8]), False)
    inputs = tro.make_env("FourRooms").reset()[0].select()
    options = policy.get_dist(inputs.update({"features": torch.randn(5), "action_mask": mask}))
    p, q = (options.of_option(torch.tensor(option)) for option in range(2))
    actions = torch.tensor(list(product(range(2), range(3), range(4))))
    joint_p, joint_q = (torch.stack([each.log_prob(a) for a in actions]).exp() for each in (p, q))
    assert (joint_p > 0).sum() == 2 * 2 * 3
    assert_close(joint_p.sum(), torch.tensor(1.0))
    assert_close(p.entropy(), torch.special.entr(joint_p).sum())
    assert_close(p.hellinger(q), hellinger_categorical(joint_p, joint_q))
    assert_close(p.kl(q), kl_categorical(joint_p, joint_q))


def test_an_index_is_read_as_a_category_and_not_as_a_number():
    agent = tro.make_agent(Composite(observation=Categorical(5)), Categorical(2), hidden_sizes=[])
    assert agent.encoder.encode(torch.arange(5)).equal(torch.eye(5))


def test_which_entries_are_read():
    vector, actions = Unbounded((3,)), Categorical(2)
    counters = {"step_count": Unbounded((1,)), "episode_reward": Unbounded((1,))}
    spec = Composite(position=vector, goal=vector, **counters)
    assert tro.make_agent(spec, actions).encoder.in_keys == ["position", "goal"]
    assert tro.make_agent(spec, actions, in_keys=["goal"]).encoder.in_keys == ["goal"]
    with pytest.warns(UserWarning, match=r"will not read \['goal'\]"):
        tro.make_agent(Composite(observation=vector, goal=vector), actions)
    with pytest.warns(UserWarning, match=r"leaves out \['mission'\]"):
        agent = tro.make_agent(Composite(place=vector, mission=NonTensor()), actions)
    assert agent.encoder.in_keys == ["place"]
    with pytest.raises(tro.UsageError, match="no entry 'pixels'"):
        tro.make_agent(spec, actions, in_keys=["pixels"])


@pytest.mark.parametrize(
    ("observation", "action", "name"),
    [
        (NonTensor(), Categorical(2), "NonTensor"),
        (Unbounded((3,)), Unbounded((2,), dtype=torch.int64), r"UnboundedDiscrete of shape \[2\]"),
        (Unbounded((3,)), Composite(left=Categorical(2), right=Categorical(2)), "Composite"),
    ],
)
def test_an_unsupported_space_is_refused_by_name(observation, action, name):
    with pytest.raises(tro.UsageError, match=name):
        tro.make_agent(Composite(observation=observation), action)
