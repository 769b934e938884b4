import json

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close
from torchrl.checkpoint import Checkpoint

import torchrl_options as tro
from tests.runs.helpers import run, weights
from torchrl_options.cli.main import ALGORITHMS
from torchrl_options.cli.sweeps import compose_config
from torchrl_options.envs.tasks import PROCGEN_GAMES
from torchrl_options.runs import checkpoints
from torchrl_options.runs.loop import train


@pytest.mark.parametrize("env", ["CartPole-v1", "Hopper-v5"])
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_algorithm_leaves_a_complete_run(tmp_path, algo, env):
    summary = run(tmp_path, f"algo={algo}", f"env={env}", "update.epochs=1")
    assert json.loads((tmp_path / "summary.json").read_text()) == summary
    assert summary["frames"] == 96
    assert sum(summary["option_use"]) == pytest.approx(1)
    assert {"wall_seconds", "frames_per_second", "train_return", "eval_return"} < set(summary)
    metrics = tro.read_metrics(tmp_path)
    for name in (
        "loss_objective",
        "option_use/0",
        "option_duration",
        "termination_rate",
        "hellinger",
    ):
        assert list(metrics[name]) == [32, 64, 96]
    record = json.loads((tmp_path / "config.json").read_text())
    assert record["backend"] == {"CartPole-v1": "gymnasium", "Hopper-v5": "envpool"}[env]
    assert record["versions"]["torch"] == torch.__version__


@pytest.mark.parametrize("game", PROCGEN_GAMES)
def test_every_procgen_game_trains(tmp_path, game, monkeypatch):
    # Some games run for thousands of steps, so only one of them is evaluated, by IDAAC's test.
    monkeypatch.setattr("torchrl_options.runs.loop.Run._finish", lambda run, games: {})
    difficulty = ["easy", "hard"][PROCGEN_GAMES.index(game) % 2]
    small = ("agent.width=0.25", "update.minibatches=1", f"task.options.difficulty={difficulty}")
    run(tmp_path, "algo=idaac", f"env=procgen/{game}", "update.value_epochs=1", *small)
    losses = torch.tensor(list(tro.read_metrics(tmp_path)["loss_advantage"].values()))
    assert len(losses.unique()) == 3
    assert losses.isfinite().all()


@pytest.mark.parametrize("game", ["Amidar", "Asterix", "Breakout", "Hero", "Seaquest"])
def test_the_hellinger_papers_games_train_from_their_preset(tmp_path, game, monkeypatch):
    monkeypatch.setattr("torchrl_options.runs.loop.Run._finish", lambda run, games: {})
    brief = ("num_envs=2", "total_frames=30", "log_every=10", f"run_dir={tmp_path}")
    train(compose_config("algo=oc_hd", f"env={game}NoFrameskip-v4", *brief))
    distances = list(tro.read_metrics(tmp_path)["hellinger"].values())
    assert len(set(distances)) == 3  # each update has moved the policies
    assert all(0 < distance < 1 for distance in distances)


@pytest.mark.parametrize("env", ["Corridor", "procgen/bigfish"])
@pytest.mark.parametrize("algo", ["idaac", "option_idaac"])
def test_idaac_logs_its_diagnostics_and_the_gap(tmp_path, algo, env):
    longer = ("total_frames=768", "rollout_length=128", "eval_every=512")
    run(
        tmp_path, f"algo={algo}", f"env={env}", "agent.width=0.25", "update.value_epochs=1", *longer
    )
    metrics = tro.read_metrics(tmp_path)
    assert {"discriminator_accuracy", "explained_variance", "kl_approx", "clip_fraction"} < set(
        metrics
    )
    assert list(metrics["eval_return"]) == [512, 768]
    gap = metrics["train_return"][768] - metrics["eval_return"][768]
    assert metrics["return_gap"][768] == pytest.approx(gap, abs=1e-4)


@pytest.mark.parametrize(
    "overrides",
    [
        ("algo=oc_hd", "env=Hopper-v5"),
        ("algo=oc_hd", "env=MsPacmanNoFrameskip-v4", "task.options.max_episode_steps=40"),
        ("algo=idaac", "env=Corridor", "update.minibatches=2"),
        ("algo=oc_hd", "env=FourRooms", "compile=true", "task.options.max_steps=20"),
    ],
)
def test_the_same_seed_gives_the_same_weights(tmp_path, overrides):
    # How often a run logs, evaluates and saves must not matter either.
    busier = ("log_every=64", "eval_every=32", "checkpoint_every=32")
    for name, more in {"a": ("seed=3",), "b": ("seed=3", *busier), "c": ("seed=4",)}.items():
        run(tmp_path / name, *overrides, *more)
    first, second, other = (weights(tmp_path / name) for name in "abc")
    assert_close(first, second, atol=0, rtol=0)
    assert not first["critic.values.weight"].equal(other["critic.values.weight"])


def test_option_critic_learns_four_rooms(tmp_path):
    # A random walk needs over 400 steps on average.
    config = compose_config("algo=oc_hd", "total_frames=120_000", f"run_dir={tmp_path}")
    assert train(config)["eval_length"] < 40


def test_a_loaded_agent_acts_on_raw_observations_as_the_trained_one_did(tmp_path):
    run(tmp_path, "algo=oc_hd", "env=Hopper-v5")
    stacked = tro.make_env("Hopper-v5", 3, frame_stack=4)
    trained = tro.make_agent(stacked.observation_spec, stacked.action_spec, 4, shared_heads=True)
    Checkpoint(agent=trained).load(checkpoints.list_checkpoints(tmp_path)[0])
    results = []
    for env, agent in [
        (stacked, trained),
        (tro.make_env("Hopper-v5", 3), tro.load_agent(tmp_path)),
    ]:
        torch.manual_seed(0)
        results.append(tro.LeanCollector(env, agent, 300).rollout()["action"])
    assert_close(*results, atol=0, rtol=0)
    with pytest.raises(tro.UsageError, match="without a frame stack"):
        tro.evaluate(tro.load_agent(tmp_path), stacked, episodes=1)


def test_tensorboard_gets_the_same_metrics(tmp_path):
    run(tmp_path, "logger=tensorboard")
    (events,) = tmp_path.rglob("events.*")
    logged = EventAccumulator(str(events)).Reload().Scalars("hellinger")
    expected = tro.read_metrics(tmp_path)["hellinger"]
    assert {event.step: event.value for event in logged} == pytest.approx(expected, rel=1e-4)


def test_wandb_gets_the_metrics_offline(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    run(tmp_path, "logger=wandb")
    (record,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert b"option_duration" in record.read_bytes()


@pytest.mark.cuda
@pytest.mark.parametrize(
    "overrides",
    [
        ("algo=oc_hd", "env=Pendulum-v1"),
        ("algo=option_idaac", "env=Corridor"),
        ("algo=balanced_options", "env=tests.tasks:Masked-v0", "task.options.multi=true"),
        ("algo=dac", "agent.recurrent=lstm", "update.minibatches=2"),
        ("algo=ppg", "agent.num_options=2", "update.auxiliary_every=2", "update.auxiliary_keep=2"),
        ("algo=metra", "env=Pendulum-v1"),
        ("algo=moc", "env=Pendulum-v1"),
        ("algo=ioc", "task.train_levels=4"),
    ],
)
def test_a_run_takes_cuda_when_present_and_resumes(tmp_path, overrides):
    run(tmp_path, *overrides)
    run(tmp_path, *overrides, "total_frames=128", resume=True)
    assert json.loads((tmp_path / "config.json").read_text())["device"].startswith("cuda")
    assert all(value.isfinite().all() for value in weights(tmp_path).values())
