"""PPG and DCPG: which term trains what, what the anchors measure, and when the phase runs."""

from copy import deepcopy

import pytest
import torch
from torch import distributions
from torch.testing import assert_close

import torchrl_options as tro
from tests.helpers import agent_and_rollout, parts_reached, scramble
from tests.runs.helpers import run, weights
from torchrl_options.cli.sweeps import compose_config
from torchrl_options.runs.loop import train
from torchrl_options.training import learner

TASKS = ["CartPole-v1", "Pendulum-v1"]
BEHAVIOUR = {"encoder", "policy", "selector", "termination"}


def routes(loss, phase, batch):
    """By loss entry, the parts that its gradient reaches, once the weights have moved."""
    parts = dict(loss.agent.named_children()) | {"head": loss.terms}
    terms = loss.phase_loss(phase, batch).items()
    return {key: parts_reached(value, parts) for key, value in terms if key.startswith("loss_")}


def moved(kind, task, **arguments):
    agent, batch = agent_and_rollout(task, selector="softmax", **arguments)
    loss = kind(agent)
    loss.add_targets(batch)
    before = deepcopy(agent)
    scramble(agent, 0.02)
    return loss, batch, before


@pytest.mark.parametrize("task", TASKS)
def test_ppg_lets_the_value_reach_the_policys_features_only_in_its_auxiliary_phase(task):
    loss, batch, _ = moved(tro.PPGLoss, task)
    assert set().union(*routes(loss, "policy", batch).values()) == BEHAVIOUR
    assert routes(loss, "value", batch) == {"loss_critic": {"value_encoder", "critic"}}
    assert routes(loss, "auxiliary", batch) == {
        "loss_value_prediction": {"encoder", "head"},
        "loss_kept_critic": {"value_encoder", "critic"},
        "loss_policy_anchor": BEHAVIOUR,
    }


@pytest.mark.parametrize("task", TASKS)
def test_dcpg_shows_its_critic_the_targets_only_in_its_auxiliary_phase(task):
    loss, batch, before = moved(tro.DCPGLoss, task, shared_encoder=True)
    policy = routes(loss, "policy", batch)
    assert [key for key, parts in policy.items() if "critic" in parts] == ["loss_value_anchor"]
    assert routes(loss, "auxiliary", batch) == {
        "loss_critic": {"encoder", "critic"},
        "loss_policy_anchor": BEHAVIOUR,
    }
    old, new = (tro.AgentPass(agent, batch).option_values for agent in (before, loss.agent))
    expected = torch.nn.functional.mse_loss(new, old) / 2
    assert_close(loss.policy_loss(batch)["loss_value_anchor"], expected)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("num_options", [1, 3])
def test_the_policy_anchor_is_torchs_divergence_from_the_phases_start(task, num_options, float64):
    loss, batch, _ = moved(tro.PPGLoss, task, num_options=num_options)
    kept, start = loss.begin_phase("auxiliary", batch), deepcopy(loss.agent)
    assert loss.phase_loss("auxiliary", kept)["loss_policy_anchor"].abs() < 1e-12
    scramble(loss.agent, 0.05)

    def draws(agent):
        outputs = tro.AgentPass(agent, kept)
        policies = outputs.policies
        if task == "CartPole-v1":
            yield distributions.Categorical(logits=policies.log_probs)
        else:
            yield distributions.Independent(distributions.Normal(policies.loc, policies.scale), 1)
        if num_options > 1:
            yield distributions.Categorical(outputs.option_probs)
            yield distributions.Bernoulli(outputs.termination)

    pairs = zip(draws(start), draws(loss.agent), strict=True)
    expected = sum(distributions.kl_divergence(old, new).mean() for old, new in pairs)
    assert_close(loss.phase_loss("auxiliary", kept)["loss_policy_anchor"], expected)


@pytest.mark.filterwarnings("error:The batch has")
def test_kept_steps_get_the_present_statistics_and_are_not_counted_again():
    env = tro.make_env("Pendulum-v1", 2)
    agent = tro.make_agent(env.observation_spec, env.action_spec)
    loss, collector = tro.PPGLoss(agent), tro.LeanCollector(env, agent, 16)
    rollouts = torch.cat([loss.add_targets(collector.rollout()) for _ in range(4)])
    kept = loss.begin_phase("auxiliary", rollouts)
    loss.phase_loss("auxiliary", kept)
    assert agent.normalizer.count == 64
    acting = tro.AgentPass(agent, rollouts, acting=True).policies
    assert_close(kept["old_policies"], acting.parameters())


def test_ppg_refuses_a_shared_encoder():
    agent, _ = agent_and_rollout(shared_encoder=True)
    with pytest.raises(tro.UsageError, match="shared_encoder=False"):
        tro.PPGLoss(agent)


class Sizes(tro.Term):
    """Notes how many steps its phase starts with."""

    phase, seen = "auxiliary", []

    def forward(self, outputs, batch):
        Sizes.seen.append(batch.tensordict.numel())
        return {}


PHASE = ("update.auxiliary_every=3", "update.auxiliary_keep=3", "optimizer.anneal=false")


@pytest.mark.parametrize("algo", ["ppg", "dcpg"])
def test_a_run_that_is_resumed_between_phases_ends_as_an_unbroken_one(tmp_path, algo):
    settings = (f"algo={algo}", "env=FourRooms", "task.options.max_steps=20", *PHASE)
    settings += ("agent.num_options=2", "update.minibatches=2")
    run(tmp_path / "whole", *settings, "total_frames=192")
    run(tmp_path / "broken", *settings, "total_frames=128")
    run(tmp_path / "broken", *settings, "total_frames=192", resume=True)
    assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"))


def test_rollouts_too_large_to_save_shorten_the_next_phase_but_do_not_cancel_it(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(learner, "MOST_KEPT_BYTES", 0)
    counted = f"extra_terms.sizes._target_={__name__}.Sizes"
    settings = ("algo=dcpg", *PHASE, "update.auxiliary_epochs=1", counted)
    run(tmp_path, *settings, "total_frames=32")
    Sizes.seen.clear()
    run(tmp_path, *settings, "total_frames=192", resume=True)
    # After the trial on a short rollout: two rollouts of 32 steps, then three, in eighths.
    assert Sizes.seen[1:] == [4] * 8 * (2 + 3)


@pytest.mark.parametrize(
    "settings",
    [
        "algo=ppg env=tests.tasks:Masked-v0 task.options.multi=true agent.num_options=2",
        "algo=dcpg agent.recurrent=gru update.minibatches=2",
        "algo=dcpg env=procgen/bigfish rollout_length=4 total_frames=24 update.epochs=1 "
        "update.auxiliary_epochs=1 update.auxiliary_minibatches=3 task.options.num_levels=1",
    ],
)
def test_the_phase_takes_masks_memory_and_pictures(tmp_path, settings):
    run(tmp_path, *PHASE, *settings.split())
    assert list(tro.read_metrics(tmp_path)["loss_policy_anchor"].values())[-1] > 0


@pytest.mark.parametrize("algo", ["ppg", "dcpg"])
def test_it_learns_cartpole(tmp_path, algo):
    settings = f"algo={algo} env=CartPole-v1 total_frames=4e4 eval_episodes=16 run_dir={tmp_path}"
    assert train(compose_config(*settings.split()))["eval_return"] > 100  # random play gets 22


def test_a_start_from_two_networks_keeps_both(tmp_path):
    run(tmp_path / "ppg", "algo=ppg", *PHASE)
    run(tmp_path / "dcpg", "algo=dcpg", f"init_from={tmp_path / 'ppg'}", *PHASE)
    assert weights(tmp_path / "dcpg").keys() == weights(tmp_path / "ppg").keys()


def test_a_run_too_short_for_its_phase_says_so(tmp_path):
    with pytest.warns(UserWarning, match="starts after 8 rollouts, and this run has only 3"):
        run(tmp_path, "algo=dcpg")


@pytest.mark.parametrize(
    ("update", "advice"),
    [
        ({"auxiliary_minibatches": 7}, "Change update.auxiliary_minibatches"),
        ({"auxiliary_keep": 10**9}, "Keep fewer"),
        ({"auxilary_every": 2}, "Did you mean update.auxiliary_every"),
    ],
)
def test_a_bad_setting_of_the_phase_is_named(tmp_path, update, advice):
    with pytest.raises(tro.UsageError, match=advice):
        tro.train("ppg", "CartPole-v1", update=update, run_dir=tmp_path)


@pytest.mark.parametrize(
    ("kind", "name", "term"),
    [
        (tro.DCPGLoss, "critic", tro.ValueRegression),
        (tro.PPGLoss, "policy_anchor", tro.PolicyAnchor),
    ],
)
def test_a_replacement_stays_in_the_auxiliary_phase(kind, name, term):
    agent, rollout = agent_and_rollout("CartPole-v1", num_options=1, selector="softmax")
    loss = kind(agent).replace_term(name, term(0.3))
    steps = loss.begin_phase("auxiliary", loss.add_targets(rollout))
    assert f"loss_{name}" in loss.phase_loss("auxiliary", steps)
    assert f"loss_{name}" not in loss.phase_loss("policy", rollout)
