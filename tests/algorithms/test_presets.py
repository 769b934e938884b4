"""The presets do what the authors' code does."""

import numpy as np
import pytest

import torchrl_options as tro
from tests.helpers import agent_and_rollout, parts_reached
from tests.runs.helpers import run
from torchrl_options.cli.sweeps import compose_config


@pytest.mark.parametrize(
    ("algo", "weight"), [("ppo", 0.25), ("aac", 0.25), ("idaac", 0.5), ("ppg", 0.5), ("dcpg", 0.5)]
)
def test_procgen_has_the_published_discounts_and_value_weights(algo, weight):
    config = compose_config(f"algo={algo}", "env=procgen/coinrun")
    assert (config.loss["gamma"], config.task.reward_gamma) == (0.999, 0.99)
    assert config.loss["critic_coeff"] == weight


@pytest.mark.parametrize(("reward_gamma", "discount"), [(None, 0.9), (0.5, 0.5), (0.0, 0.0)])
def test_rewards_are_scaled_by_the_return_at_their_own_discount(tmp_path, reward_gamma, discount):
    rollouts = []

    class Keep(tro.Callback):
        def on_rollout(self, run, rollout):
            rollouts.append(rollout["next"].clone())

    settings = {"num_envs": 1, "rollout_length": 64, "total_frames": 64, "eval_episodes": 1}
    settings |= {"loss": {"gamma": 0.9}, "task": {"reward_gamma": reward_gamma}}
    tro.train("ppo", "Pendulum-v1", run_dir=tmp_path, callbacks=[Keep()], **settings)
    raw, scaled = (rollouts[0][key].flatten().numpy() for key in ("raw_reward", "reward"))
    returns = np.convolve(raw, discount ** np.arange(64))[:64]
    assert scaled[-1] == pytest.approx(raw[-1] / returns.std(), rel=0.01)


@pytest.mark.parametrize("detached", [False, True])
def test_ppoc_keeps_the_gradients_of_its_choices_out_of_the_encoder(detached):
    assert compose_config("algo=ppoc").agent["detach_choice"]
    agent, batch = agent_and_rollout(selector="softmax", detach_choice=detached)
    terms, parts = tro.OptionCriticLoss(agent)(batch), dict(agent.named_children())
    for part in ("selector", "termination"):
        expected = {part} if detached else {part, "encoder"}
        assert parts_reached(terms[f"loss_{part}"], parts) == expected


def test_a_discount_for_rewards_that_are_not_scaled_gets_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="does nothing with raw rewards"):
        run(tmp_path, "task.rewards=raw", "task.reward_gamma=0.5")


@pytest.mark.parametrize("env", ["Swimmer-v4", "envpool/Swimmer-v5", "gymnasium:Swimmer-v5"])
def test_a_tasks_presets_hold_however_it_is_named(tmp_path, env):
    (tmp_path / "mine.yaml").write_text("{extends: ppo, tasks: {Swimmer-v5: {seed: 7}}}")
    config = compose_config(f"algo={tmp_path / 'mine.yaml'}", f"env={env}")
    assert (config.loss["gamma"], config.seed) == (0.9999, 7)


@pytest.mark.parametrize("section", ["tasks: [hopper]", "families: [mujoco]"])
def test_a_list_of_tasks_or_families_is_refused(tmp_path, section):
    (path := tmp_path / "mine.yaml").write_text(f"extends: ppo\n{section}")
    with pytest.raises(tro.UsageError, match="<name>: <its settings>"):
        compose_config(f"algo={path}")
