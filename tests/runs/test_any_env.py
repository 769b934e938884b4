"""The whole workflow from Python, on envs that are not ours."""

import gymnasium
import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close
from torchrl.envs import (
    CatFrames,
    GymEnv,
    ParallelEnv,
    PendulumEnv,
    RenameTransform,
    RewardScaling,
    StepCounter,
    VecNormV2,
)

import torchrl_options as tro
from tests.helpers import read_table
from torchrl_options.envs.transform_state import has_empty_statistics

SIZES = {"rollout_length": 16, "total_frames": 64, "log_every": 32, "eval_episodes": 2}


def one_hot_cartpole():
    return GymEnv("CartPole-v1").append_transform(RenameTransform(["observation"], [("a", "b")]))


def pendulum():
    return PendulumEnv().append_transform(StepCounter(max_steps=6))


def parallel():
    return ParallelEnv(2, pendulum, mp_start_method="fork")


def gymnasium_cartpole():
    return gymnasium.make("CartPole-v1")


@pytest.fixture(autouse=True)
def brief_reports(monkeypatch):
    monkeypatch.setattr("torchrl_options.analysis.report.SAMPLE_STEPS", 30)
    monkeypatch.setattr("torchrl_options.analysis.report.FORCED_STEPS", 8)


@pytest.mark.parametrize("make", [one_hot_cartpole, pendulum, parallel, gymnasium_cartpole])
def test_an_env_goes_from_training_to_a_report(make, tmp_path):
    run_dir = tmp_path / "run"
    assert tro.train("dac", make, num_envs=2, run_dir=run_dir, **SIZES)["frames"] == 64
    assert tro.train(env=make, resume=run_dir, total_frames=96)["frames"] == 96
    agent = tro.load_agent(run_dir)
    copy = tro.load_agent(tro.save_agent(agent, tmp_path / "agent.torchrl"))
    assert_close(copy.state_dict(), agent.state_dict())
    env = make()
    assert len(tro.evaluate(copy, env, episodes=3)["eval_returns"]) == 3
    assert "Hellinger" in tro.write_report(copy, env, tmp_path / "page.html").read_text()
    env.close()


def test_evaluation_scores_what_the_env_pays_and_leaves_its_statistics():
    env = GymEnv("CartPole-v1").append_transform(VecNormV2(["observation"]))
    env.rollout(20, break_when_any_done=False)
    before = TensorDict(loc=env.transform.loc["observation"]).clone()
    agent = tro.make_agent(env.observation_spec, env.full_action_spec)
    result = tro.evaluate(agent, env, episodes=3)
    assert result["eval_return"] == result["eval_length"]  # CartPole pays one a step
    assert_close(env.transform.loc["observation"], before["loc"])
    assert not env.transform.frozen


def test_callbacks_see_each_stage_and_can_log_and_stop(tmp_path):
    calls = []

    class Watcher(tro.Callback):
        def on_start(self, run):
            calls.append("start")

        def on_rollout(self, run, rollout):
            calls.append(tuple(rollout.shape))

        def on_end(self, run, summary):
            calls.append(summary["frames"])

    def stop(run):
        run.log({"mine": 7})
        run.stop()

    tro.train("oc", pendulum, num_envs=2, run_dir=tmp_path, callbacks=[Watcher(), stop], **SIZES)
    assert calls == ["start", (2, 16), 32]
    assert tro.read_metrics(tmp_path)["mine"] == {32: 7}


def test_a_report_draws_the_two_entries_that_are_named(tmp_path):
    env = pendulum()
    agent = tro.make_agent(env.observation_spec, env.full_action_spec, in_keys=["th", "thdot"])
    tro.write_report(agent, env, tmp_path / "page.html", position=["th", "step_count"])
    rows = read_table(tmp_path / "page/places.csv")
    assert [float(row["y"]) for row in rows[:8]] == [0, 1, 2, 3, 4, 5, 0, 1]
    starts = [row for row in rows if float(row["y"]) == 0]
    assert {row["ended option"] for row in starts} == {"-1"}
    with pytest.raises(tro.UsageError, match="thdot"):
        tro.write_report(agent, env, tmp_path / "page.html", position=["th", "thdo"])


def first_agent(run_dir, *arguments, **settings):
    """The state of a new run's agent before its first update, and after its last."""
    seen = {}

    class Start(tro.Callback):
        def on_start(self, run):
            seen.update({key: value.clone() for key, value in run.agent.state_dict().items()})

    tro.train(*arguments, run_dir=run_dir, num_envs=2, callbacks=[Start()], **SIZES, **settings)
    return seen, tro.load_agent(run_dir).state_dict()


@pytest.mark.parametrize("algo", ["ppo", "oc_hd"])
def test_init_from_starts_with_every_weight_and_statistic_and_trains_them(algo, tmp_path):
    _, source = first_agent(tmp_path / "a", algo, "Pendulum-v1")
    task = {"options": {"g": 3.0}}
    start, end = first_agent(tmp_path / "b", init_from=tmp_path / "a", task=task, seed=1)
    shared = [key for key in source if not key.startswith("selector")]
    assert any(key.startswith("normalizer") for key in shared)
    assert_close({key: start[key] for key in shared}, {key: source[key] for key in shared})
    assert not any(end[key].equal(start[key]) for key in shared if key.endswith("weight"))


def test_options_from_takes_another_algorithm(tmp_path):
    _, source = first_agent(tmp_path / "a", "oc_hd", "CartPole-v1")
    start, end = first_agent(tmp_path / "b", "dac", options_from=tmp_path / "a")
    kept = [key for key in source if key.split(".")[0] in ("encoder", "policy", "termination")]
    assert_close({key: end[key] for key in kept}, {key: source[key] for key in kept})
    assert not torch.equal(start["selector.logits.weight"], end["selector.logits.weight"])


def scaled_cartpole(scale=1.0):
    env = GymEnv("CartPole-v1").append_transform(RewardScaling(0.0, scale))
    return env.append_transform(CatFrames(2, dim=-1, in_keys=["observation"]))


def test_a_new_task_keeps_its_own_transforms_and_stacked_frames_resume(tmp_path):
    tro.train("oc", scaled_cartpole, num_envs=2, run_dir=tmp_path / "a", **SIZES)
    assert tro.train(env=scaled_cartpole, resume=tmp_path / "a", total_frames=96)["frames"] == 96
    settings = {"init_from": tmp_path / "a", "task": {"options": {"scale": 5.0}}, "num_envs": 4}
    summary = tro.train(env=scaled_cartpole, run_dir=tmp_path / "b", **settings)
    assert summary["eval_return"] == 5 * summary["eval_length"]
    result = tro.evaluate(tro.load_agent(tmp_path / "b"), scaled_cartpole(), episodes=2)
    assert result["eval_return"] == result["eval_length"]


def normalised_cartpole():
    return GymEnv("CartPole-v1").append_transform(VecNormV2(["observation"]))


@pytest.mark.filterwarnings("ignore:The env normalises")
def test_an_envs_own_statistics_reach_a_new_run_and_empty_ones_are_refused(tmp_path):
    tro.train("oc", normalised_cartpole, num_envs=2, run_dir=tmp_path / "a", **SIZES)
    counts = []

    class Start(tro.Callback):
        def on_start(self, run):
            counts.extend(not has_empty_statistics(each) for each in run.env.state_dict().values())

    settings = {"init_from": tmp_path / "a", "num_envs": 4, "callbacks": [Start()]}
    tro.train(env=normalised_cartpole, run_dir=tmp_path / "b", **settings)
    assert counts == [True] * 4
    with pytest.raises(tro.UsageError, match="no statistics"):
        tro.evaluate(tro.load_agent(tmp_path / "a"), normalised_cartpole(), episodes=2)


def test_a_report_on_a_maze_by_its_name_has_its_places(tmp_path):
    env = tro.make_env(name := "MiniGrid-Empty-5x5-v0")
    agent = tro.make_agent(env.observation_spec, env.action_spec, 1)
    assert "Where options run" in tro.write_report(agent, name, tmp_path / "a.html").read_text()
