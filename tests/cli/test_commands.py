import json
import subprocess
import sys

import pytest

from torchrl_options.cli.main import main
from torchrl_options.cli.sweeps import compose_config, plan_jobs

SMALL = ["env=CartPole-v1", "total_frames=1.6e2", "eval_episodes=2"]


def test_help_lists_the_algorithms_without_loading_torch():
    command = [sys.executable, "-X", "importtime", "-m", "torchrl_options", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "oc_hd" in result.stdout
    assert " torch\n" not in result.stderr


def test_train_and_then_extend(tmp_path, capsys):
    run_dir = tmp_path / "my run, (ω) ${x}"
    assert main(["train", *SMALL, f"run_dir={run_dir}"]) == 0
    assert str(run_dir) in capsys.readouterr().out
    assert main(["train", f"resume={run_dir}", "total_frames=240"]) == 0
    assert json.loads((run_dir / "summary.json").read_text())["frames"] == 240
    assert main(["train", f"resume={run_dir}", "total_frames=80"]) == 2
    assert json.loads((run_dir / "config.json").read_text())["config"]["total_frames"] == 240


def test_a_users_own_endless_task_trains_and_is_imported_again_only_on_trust(tmp_path, monkeypatch):
    (tmp_path / "my_tasks.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Endless-v0', 'gymnasium.envs.classic_control:PendulumEnv')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("torchrl_options.envs.tasks.EVALUATION_LIMIT", 30)
    run_dir = str(tmp_path / "run")
    assert main(["train", *SMALL, "env=my_tasks:Endless-v0", f"run_dir={run_dir}"]) == 0
    del sys.modules["my_tasks"]
    for command in (["evaluate", run_dir], ["report", run_dir], ["train", f"resume={run_dir}"]):
        assert main(command) == 2
    assert "my_tasks" not in sys.modules
    assert main(["evaluate", run_dir, "episodes=2", "--trust"]) == 0


def test_multirun_gives_each_run_its_folder(tmp_path):
    assert main(["train", "algo=a2c,oc", "-m", "seed=range(2)", *SMALL, f"run_dir={tmp_path}"]) == 0
    runs = {
        path.parent.name: json.loads(path.read_text()) for path in tmp_path.glob("*/config.json")
    }
    assert {name: (run["config"]["algo"], run["config"]["seed"]) for name, run in runs.items()} == {
        f"algo={algo},seed={seed}": (algo, seed) for algo in ("a2c", "oc") for seed in (0, 1)
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("algo=ochd", "Did you mean 'oc_hd'"),
        ("env=Hopper-v2", "Hopper-v5"),
        ("total_frame=10", "Did you mean 'total_frames'"),
        ("hellinger_coeff=1", "Did you mean 'loss.hellinger_coeff'"),
        ("lr=0.1", "Did you mean 'optimizer.lr'"),
        ("env=CartPole", "CartPole-v1"),
        ("env=nowhere:Mine-v0", "PYTHONPATH"),
        ("task.options.goal=(9,9)", "[1,2]"),
        ("agent.hidden_sizes=128", "hidden_sizes=[128]"),
        ("seed", "key=value"),
        ("seed=abc", "seed"),
        ("seed=-1", "seed"),
        ("seed=0,1", "--multirun"),
        ("total_frames=inf", "total_frames"),
        ("num_envs=0", "num_envs must be positive"),
        ("loss.gamma=1.5", "gamma"),
        ("agent.encoder=nature", "images"),
        ("algo=ppo update.minibatches=7", "must divide"),
        ("algo=daac agent.shared_encoder=true", "separate value network"),
        ("algo=a2c loss.deliberation_cost=5", "would do nothing"),
        ("loss.critic_coeff=-1", "negative"),
        ("algo=ppo termination_optimizer.lr=0.1", "would do nothing"),
        ("algo=ppo loss.balance_coeff=1", "Unknown setting"),
        ("algo=balanced_options loss.duration_coeff=0 loss.target_duration=50", "would do nothing"),
        ("algo=dac loss.hellinger_target=0.5", "would do nothing"),
        ("algo=dac agent.eps_init=0.5", "SoftmaxSelector"),
        ("algo=dac update.value_every=4", "update.value_epochs"),
        ("algo=daac discriminator_optimizer.lr=0.1", "would do nothing"),
        ("terms.critc=null", "Did you mean 'critic'"),
        ("device=cuda:99", "device=auto"),
        ("loss.entropy_coeff=nan", "finite"),
        ("agent.hidden_sizes=[0]", "positive"),
        ("agent.recurrent=rnn", "gru"),
        ("algo=dac loss.deliberation_cost=1", "must be 0"),
        ("num_envs=1e9 rollout_length=1e4", "Keep num_envs times rollout_length under"),
        ("extra_terms.x._target_=nowhere.Term", "PYTHONPATH"),
        ("extra_terms.x._target_=torch.nn.Tanh", "subclass of Term"),
        ("hydra/launcher=joblib", "--multirun"),
        ("-m seed=0,1 hydra/launcher=nowhere", "sweeps"),
        ("absent.yaml", "absent.yaml"),
        ("resume=nowhere", "not a run folder"),
        ("agent.hidden_sizes=[1000000,1000000]", "can train at most"),
        ("agent.hidden_sizes=[10000000000]", "can train at most"),
        ("env=Corridor agent.width=1e4", "can train at most"),
        ("agent.num_options=100000", "at most 1,024"),
        ("agent.num_options=1024 rollout_length=4096", "Keep agent.num_options at"),
        ("task.frame_stack=1000000", "at most 1,024"),
        ("seed=1e30", "at most"),
        ("env=Pendulum-v1 task.options.g=strong", "task.options={'g': 'strong'}"),
        ("env=FrozenLake-v1 task.options.is_slippery=maybe", "true or false"),
        ("env=Corridor task.options.num_levels=2048", "could not be evaluated"),
        ("keep_last=0", "positive"),
        ("checkpoint=best", "init_from"),
        ("-m seed=range(0)", "empty"),
        ("metric=eval_return", "hydra/sweeper=optuna"),
        ("-m loss.gamma=interval(0.9,1)", "hydra/sweeper=optuna"),
        ("-m hydra/sweeper=optuna seed=0,1", "nothing to search"),
        ("-m hydra/sweeper=optuna loss.gama=interval(0.9,1)", "loss.gamma"),
        ("-m hydra/sweeper=optuna optimizer.lr=tag(log,interval(0,1))", "above zero"),
        ("-m hydra/sweeper=optuna agent.num_options=interval(2,8)", "agent.num_options"),
        ("-m hydra/sweeper=optuna algo=a2c loss.deliberation_cost=0.1,0.2", "would do nothing"),
        ("-m hydra/sweeper=optuna loss.gamma=0.8,0.9 hydra.sweeper.storage=x", "its run_dir"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(
    arguments, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert main(["train", *arguments.split()]) == 2
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_launcher_plugin_runs_the_sweep(tmp_path, launcher):
    sweep = ["train", "-m", "seed=0,1", *SMALL, "threads=1", f"run_dir={tmp_path / 'my sweep'}"]
    command = [sys.executable, "-m", "torchrl_options", *sweep, f"hydra/launcher={launcher}"]
    subprocess.run(command, check=True, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["my sweep"]
    finished = sorted(path.parent.name for path in tmp_path.glob("*/*/summary.json"))
    assert finished == ["seed=0", "seed=1"]


SETTINGS = """\
# Mes réglages
algo: ppo
total_frames: 2e6
checkpoint_every: 2_000_000
optimizer:
  lr: 1e-3
loss.gamma: 0.9
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_yaml_file_reads_like_overrides_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "lr=high.yaml"
    path.write_text(SETTINGS, encoding=encoding, newline=newline)
    typed = "algo=ppo total_frames=2_000_000 checkpoint_every=2e6 optimizer.lr=0.001 loss.gamma=0.8"
    assert compose_config(str(path), "loss.gamma=0.8") == compose_config(*typed.split())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"loss:\n\tgamma: 0.9", "Indent with spaces"),
        (b"# r\xe9glages\nseed: 1", "UTF-8"),
        (b"- algo", "by name"),
        (b"loss: {gama: 0.9}", "loss.gamma"),
        (b"seed: !!python/object/apply:os.getpid []", "Cannot read"),
    ],
)
def test_a_bad_yaml_file_gets_one_message(tmp_path, capsys, content, message):
    (tmp_path / "bad.yaml").write_bytes(content)
    assert main(["train", str(tmp_path / "bad.yaml")]) == 2
    error = capsys.readouterr().err
    assert (message in error, error.count("\n")) == (True, 1)


def test_what_cfg_prints_is_a_settings_file(tmp_path, capsys):
    assert main(["train", "algo=idaac", "env=Hopper-v5", "--cfg"]) == 0
    (tmp_path / "all.yaml").write_text(capsys.readouterr().out)
    assert compose_config(str(tmp_path / "all.yaml")) == compose_config(
        "algo=idaac", "env=Hopper-v5"
    )


def test_the_hellinger_papers_stated_settings():
    atari = compose_config("algo=oc_hd", "env=MsPacmanNoFrameskip-v4")
    mujoco = compose_config("algo=oc_hd", "env=Hopper-v5")
    for config in (atari, mujoco):
        assert (config.num_envs, config.rollout_length, config.optimizer["name"]) == (
            16,
            5,
            "rmsprop",
        )
        assert (config.agent["num_options"], config.agent["eps_init"]) == (4, 0.01)
    assert (atari.total_frames, atari.agent["encoder"], atari.agent["min_prob"]) == (
        1e7,
        "nature",
        1e-4,
    )
    assert (mujoco.total_frames, mujoco.task.frame_stack) == (2e6, 4)


def test_mujoco_presets_reach_the_critics_optimiser_and_single_tasks():
    hopper, walker = (compose_config("algo=oc_hd", f"env={e}-v5") for e in ("Hopper", "Walker2d"))
    assert hopper.optimizers["value"]["lr"] > hopper.optimizer["lr"]
    assert walker.loss["gamma"] > hopper.loss["gamma"]
    assert compose_config("algo=balanced_options", "env=Swimmer-v5").loss["gamma"] == 0.9999
    assert compose_config("env=Walker2d-v5", "loss.gamma=0.9").loss["gamma"] == 0.9


@pytest.mark.parametrize(
    ("game", "expected"),
    [
        ("coinrun", (9, 1, 0.25, 0.001, None)),
        ("bigfish", (9, 32, 0.05, 0.01, 4)),
        ("chaser", (1, 1, 0.15, 0.001, None)),
        ("climber", (9, 1, 0.05, 0.001, 64)),
        ("dodgeball", (9, 32, 0.25, 0.001, 64)),
        ("miner", (9, 32, 0.25, 0.1, 64)),
        ("plunder", (1, 8, 0.3, 0.1, None)),
    ],
)
def test_the_published_procgen_settings(game, expected):
    config = compose_config("algo=idaac", f"env=procgen/{game}")
    update, loss = config.update, config.loss
    weights = (loss["advantage_coeff"], loss["order_coeff"], loss["discriminator_hidden_size"])
    assert (update["value_epochs"], update["value_every"], *weights) == expected
    assert (config.frames_per_batch, update["epochs"], update["minibatches"]) == (64 * 256, 1, 8)
    assert (loss["gamma"], config.optimizer["lr"], config.optimizers) == (0.999, 5e-4, {})
    assert "order_coeff" not in compose_config("algo=daac", f"env=procgen/{game}").loss
    assert compose_config("algo=ppo", f"env=procgen/{game}").update["epochs"] == 3


def test_a_sweep_or_a_saved_file_may_hold_settings_that_a_run_does_not_use(tmp_path):
    sweep = ["algo=a2c,oc", "loss.deliberation_cost=0.1", f"run_dir={tmp_path}"]
    jobs = plan_jobs(sweep, multirun=True)
    assert [job.config.loss["deliberation_cost"] for job in jobs] == [0.1, 0.1]
    saved = tmp_path / "saved.yaml"
    saved.write_text(json.dumps(compose_config("algo=ppo").to_plain()))
    assert compose_config(str(saved), "optimizer.lr=0.1").optimizer["lr"] == 0.1


def test_a_resumed_run_keeps_its_settings(tmp_path, capsys):
    assert main(["train", *SMALL, f"run_dir={tmp_path}"]) == 0
    assert main(["train", f"resume={tmp_path}", "seed=1"]) == 2
    assert "keeps its seed" in capsys.readouterr().err
