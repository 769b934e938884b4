"""Users' encoders, selectors and terms, from Python and from YAML."""

import copy
import pickle
import sys

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torch.testing import assert_close
from torchrl.collectors import Collector
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import GymEnv, RenameTransform
from torchrl.modules import MLP, GRUModule, LSTMModule

import torchrl_options as tro
from tests.helpers import gradients, learner_of, parts_reached, scramble, total
from torchrl_options.cli.main import main
from torchrl_options.cli.sweeps import compose_config
from torchrl_options.runs.loop import train


def recurrent_stack(kind):
    embed = TensorDictModule(nn.LazyLinear(8), ["observation"], ["embedding"])
    return TensorDictSequential(embed, kind(8, 6, in_key="embedding", out_key="hidden"))


ENCODERS = {
    "plain": lambda: {"encoder": nn.Sequential(nn.Linear(4, 7), nn.Tanh())},
    "lazy": lambda: {"encoder": MLP(out_features=7, num_cells=[5])},
    "keyed": lambda: {"encoder": TensorDictModule(nn.Linear(4, 7), ["observation"], ["hidden"])},
    "own_lstm": lambda: {"encoder": recurrent_stack(LSTMModule)},
    "own_gru_shared": lambda: {"encoder": recurrent_stack(GRUModule), "shared_encoder": True},
    "lstm": lambda: {"recurrent": "lstm", "hidden_sizes": [8]},
    "gru": lambda: {"recurrent": "gru", "hidden_sizes": [8]},
}
RECURRENT = list(ENCODERS)[3:]


def agent_and_env(kind, **settings):
    env = tro.make_env("CartPole-v1", 4, max_episode_steps=11)
    arguments = ENCODERS[kind]() | settings
    return scramble(tro.make_agent(env.observation_spec, env.action_spec, 3, **arguments)), env


def stock_rollout(env, agent, frames=96):
    collector = Collector(env, agent, frames_per_batch=frames, auto_register_policy_transforms=True)
    collector.rollout()  # so that the second starts within episodes
    return collector.rollout().clone()


@pytest.mark.parametrize("kind", ENCODERS)
def test_a_loss_sees_what_the_agent_saw_however_the_rollout_is_split(kind):
    agent, env = agent_and_env(kind)
    batch = stock_rollout(env, agent)
    assert not {"hidden", "embedding", "features", "memory"} & set(batch.keys())
    loss = tro.OptionCriticLoss(agent, clip_epsilon=0.2)
    whole = loss(batch)
    assert whole["kl_approx"] < 1e-7
    steps = loss.add_targets(batch).reshape(-1)
    for split in (batch[torch.randperm(4)], steps, steps[torch.randperm(96)], batch.view(2, 2, 24)):
        assert_close(loss(split).to_dict(), whole.to_dict())
    parts = {"encoder": agent.encoder, "value_encoder": agent.value_encoder or nn.Linear(1, 1)}
    assert parts_reached(whole["loss_objective"], parts) == {"encoder"}


@pytest.mark.parametrize("kind", RECURRENT)
def test_the_gradient_runs_back_through_an_episode_and_no_further(kind):
    agent, env = agent_and_env(kind)
    batch = stock_rollout(env, agent)
    loss = tro.OptionCriticLoss(agent, reduction="none")
    loss.add_targets(batch)
    observation = batch["observation"].requires_grad_()
    start, following = batch["is_init"][1, :, 0].nonzero()[:2, 0].tolist()
    (gradient,) = gradients(loss(batch)["loss_objective"][1, following - 2], [observation])
    assert gradient.any(-1).nonzero().tolist() == [
        [1, step] for step in range(start, following - 1)
    ]


@pytest.mark.parametrize("kind", ["lstm", "own_gru_shared"])
def test_the_lean_collector_carries_memory_as_the_stock_one_does(kind):
    agent, env = agent_and_env(kind)
    stock = Collector(env, agent, frames_per_batch=96, auto_register_policy_transforms=True)
    lean = tro.LeanCollector(agent_and_env(kind)[1], agent, 96)
    batches = []
    for collector in (lean, stock):
        torch.manual_seed(1)
        batches.append(collector.rollout())
    batches = list(map(tro.OptionCriticLoss(agent).add_targets, batches))
    ours = batches[0].exclude("episode_index")
    assert_close(ours.to_dict(), batches[1].select(*ours.keys(True, True)).to_dict())


def test_a_truncated_episode_is_bootstrapped_with_its_own_memory():
    agent, env = agent_and_env("gru")
    batch = tro.LeanCollector(env, agent, 96).rollout()
    tro.OptionCriticLoss(agent, gamma=1.0).add_targets(batch)
    truncated = (batch["next", "truncated"] & ~batch["next", "terminated"])[..., 0]
    last = batch[truncated]
    memory, after = {}, last["next"].set("statistics_count", last["statistics_count"])
    seen = agent.normalizer(after.copy())["observation"]
    for encoder, key in [(agent.encoder, ""), (agent.value_encoder, "value_")]:
        embed, recurrence = encoder.module.module
        inputs = embed.encode(seen)[:, None]
        state = last["next", f"{key}recurrent_state"].transpose(0, 1)
        memory[key] = recurrence.gru(inputs, state)[0][:, 0]
    values = agent.critic.values(memory["value_"])
    ending = agent.termination.logits(memory[""]).sigmoid()
    anew = 0.99 * values.amax(-1, keepdim=True) + 0.01 * values.mean(-1, keepdim=True)
    arrival = ((1 - ending) * values + ending * anew).gather(-1, last["option"][:, None])
    assert len(last) > 2
    assert_close(last["value_target"], last["next", "reward"] + arrival)


def test_minibatches_keep_a_recurrent_agents_sequences_whole():
    agent, env = agent_and_env("gru", selector="softmax", shared_encoder=False)
    shape = ("num_envs=4", "rollout_length=24", "update.chunk_size=30", "compile=false")
    config = compose_config("algo=option_idaac", *shape, "update.minibatches=2")
    learner, seen = learner_of(config, env, agent), []
    agent.encoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    learner.update(tro.LeanCollector(env, agent, 96).rollout(), 0.0)
    chunks = [chunk["step_index"].flatten() for chunk in seen if "sequence_start" in chunk]
    assert len(chunks) == 4 * config.update["epochs"]
    assert all((chunk % 24).equal(torch.arange(24)) and chunk.diff().max() == 1 for chunk in chunks)
    with pytest.raises(tro.UsageError, match="whole envs"):
        learner_of(compose_config("algo=ppo", *shape), env, agent)


@pytest.mark.parametrize(("recurrent", "low", "high"), [("gru", 0.95, 1), ("null", 0.4, 0.6)])
def test_only_a_recurrent_option_agent_can_recall(tmp_path, recurrent, low, high):
    # Two options could carry the cue themselves, so their terminations stay at one half.
    settings = "rollout_length=24 update.minibatches=2 optimizer.lr=3e-3 total_frames=15000"
    config = compose_config(
        *f"algo=ppoc env=tests.tasks:Recall-v0 agent.recurrent={recurrent} {settings}".split(),
        *("agent.hidden_sizes=[16]", "eval_episodes=400", f"run_dir={tmp_path}"),
    )
    assert low <= train(config)["eval_return"] <= high
    env = tro.make_env("Recall-v0", 16, normalize_observations=False, evaluation=True)
    assert low <= tro.evaluate(tro.load_agent(tmp_path), env, 400)["eval_return"] <= high


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda loss: pickle.loads(pickle.dumps(loss))])
def test_a_copied_loss_agrees(clone):
    agent, env = agent_and_env("own_lstm", selector="softmax")
    loss, batch = tro.BalancedOptionsLoss(agent), stock_rollout(env, agent)
    assert_close(total(clone(loss)(batch)), total(loss(batch)))


def test_nested_and_renamed_keys_on_a_single_stock_env():
    env = GymEnv("CartPole-v1").append_transform(RenameTransform("observation", [("me", "sight")]))
    keys = tro.Keys(
        observation=("me", "sight"), option=("me", "skill"), previous_option=("me", "last_skill")
    )
    agent = tro.make_agent(env.observation_spec, env.action_spec, 3, recurrent="gru", keys=keys)
    batch = stock_rollout(env, agent)
    loss = tro.OptionCriticLoss(agent, clip_epsilon=0.2)
    assert loss(batch.select(*loss.in_keys, strict=False))["kl_approx"] < 1e-7
    assert batch["me", "skill"].unique().numel() > 1


@pytest.mark.filterwarnings("ignore:An agent runs")
def test_a_trial_run_leaves_no_trace_in_the_encoder():
    network = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout().eval())
    tro.make_agent(Composite(observation=Unbounded((3,))), Categorical(2), encoder=network)
    assert network[1].num_batches_tracked == 0
    assert [layer.training for layer in network] == [True, True, False]


class OwnDropout(nn.Module):
    def __init__(self, always=False):
        super().__init__()
        self.always = always

    def forward(self, features):
        return nn.functional.dropout(features, 0.5, self.training or self.always)


@pytest.mark.filterwarnings("ignore:An agent runs")
@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(16), OwnDropout()], ids=str)
def test_layers_that_depend_on_the_mode_leave_the_ratio_at_one(layer):
    env = tro.make_env("CartPole-v1", 4)
    network = nn.Sequential(nn.Linear(4, 16), layer)
    agent = scramble(tro.make_agent(env.observation_spec, env.action_spec, 3, encoder=network))
    loss = tro.OptionCriticLoss(agent, clip_epsilon=0.2).train()
    steps = loss.add_targets(stock_rollout(env, agent)).reshape(-1)
    assert loss(steps[::7])["kl_approx"] < 1e-7
    assert layer.training


def test_dropout_that_will_do_nothing_is_announced():
    with pytest.warns(UserWarning, match="Dropout in evaluation mode"):
        tro.make_agent(Composite(observation=Unbounded((3,))), Categorical(2), encoder=nn.Dropout())


@pytest.mark.filterwarnings("ignore:An agent runs")
@pytest.mark.parametrize(
    "layer", [OwnDropout(always=True), nn.BatchNorm1d(16, track_running_stats=False)], ids=str
)
def test_an_encoder_that_varies_in_either_mode_can_act_but_not_learn(layer):
    env = tro.make_env("CartPole-v1", 4)
    network = nn.Sequential(nn.Linear(4, 16), layer)
    agent = tro.make_agent(env.observation_spec, env.action_spec, encoder=network)
    assert stock_rollout(env, agent).shape == (4, 24)
    with pytest.raises(tro.UsageError, match="LayerNorm"):
        tro.OptionCriticLoss(agent)


class TakesBytes(nn.Linear):
    def forward(self, pixels):
        assert pixels.dtype == torch.uint8
        return super().forward(pixels / 255)


@pytest.mark.parametrize("kind", [nn.Linear, TakesBytes])
def test_an_encoder_gets_bytes_only_if_it_takes_them(kind):
    network, pixels = kind(3, 5), torch.tensor([[0, 51, 255]], dtype=torch.uint8)
    spec = Composite(observation=Unbounded((3,), dtype=torch.uint8))
    agent = tro.make_agent(spec, Categorical(2), encoder=network)
    features = tro.AgentPass(agent, TensorDict(observation=pixels)).features
    assert_close(features, nn.Linear.forward(network, torch.tensor([[0, 0.2, 1]])))


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (nn.Unflatten(1, (3, 1)), "Flatten"),
        (TensorDictModule(nn.Identity(), ["pixels"], ["hidden"]), r"reads \['pixels'\]"),
    ],
)
def test_an_encoder_that_does_not_fit_is_refused(encoder, message):
    with pytest.raises(tro.UsageError, match=message):
        tro.make_agent(Composite(observation=Unbounded((3,))), Categorical(2), encoder=encoder)


OWN_CODE = """
import torch
import torchrl_options as tro

class Even(tro.Term):
    def __init__(self, agent, coeff):
        super().__init__(coeff)
        self.count = agent.num_options

    def forward(self, outputs, batch):
        return {"loss_even": self.coeff * self.count + 0 * outputs.termination.sum(-1)}

class First(tro.SoftmaxSelector):
    def __init__(self, in_features, num_options, lead):
        super().__init__(in_features, num_options)
        torch.nn.init.constant_(self.logits.bias[0], lead)
"""
OWN_SETTINGS = """
env: CartPole-v1
total_frames: 160
eval_episodes: 2
agent:
  selector: {_target_: own_parts.First, lead: 30}
  encoder:
    _target_: torch.nn.Sequential
    _args_: [{_target_: torch.nn.LazyLinear, out_features: 5}, {_target_: torch.nn.Tanh}]
extra_terms:
  even: {_target_: own_parts.Even, coeff: 0.5}
"""


def test_targets_in_yaml_train_and_are_imported_again_only_on_trust(tmp_path, monkeypatch):
    (tmp_path / "own_parts.py").write_text(OWN_CODE)
    (tmp_path / "own.yaml").write_text(OWN_SETTINGS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert main(["train", "own.yaml", "extra_terms.even.coeff=2", "run_dir=run"]) == 0
    assert tro.read_metrics("run")["loss_even"] == {160: 8.0}

    del sys.modules["own_parts"]
    for command in ("evaluate run", "report run", "train resume=run", "train options_from=run"):
        assert main(command.split()) == 2
    with pytest.raises(tro.UsageError, match="trust=True"):
        tro.load_agent("run")
    assert "own_parts" not in sys.modules
    assert main(["train", "resume=run", "total_frames=240", "--trust"]) == 0
    agent = tro.load_agent("run", trust=True)
    assert agent.selector.logits.bias[0].item() == pytest.approx(30, abs=0.1)
    assert agent.policy.in_features == 5


def test_a_loaded_agent_preprocesses_for_a_users_keyed_encoder_too(tmp_path):
    linear = "{_target_:torch.nn.LazyLinear,out_features:5}"
    keys = "in_keys:[observation],out_keys:[x]"
    keyed = f"{{_target_:tensordict.nn.TensorDictModule,module:{linear},{keys}}}"
    brief = ("total_frames=160", "eval_episodes=2", "task.frame_stack=2", f"run_dir={tmp_path}")
    train(compose_config("env=CartPole-v1", f"agent.encoder={keyed}", *brief))
    agent, seen = tro.load_agent(tmp_path, trust=True), []
    agent.encoder.module.module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    raw = tro.make_env("CartPole-v1", 2, normalize_observations=False)
    batch = stock_rollout(raw, agent)
    assert batch["observation"].shape[-1] == 4
    moments = agent.normalizer.moments[0]
    unscaled = seen[-1] * moments.scale[0] + moments.mean[0]
    assert_close(unscaled, batch["next", "frame_history"][:, -1])
    assert_close(unscaled[:, 4:], batch["observation"][:, -1])
    assert not torch.allclose(seen[-1], unscaled)
