"""Which checkpoints and results a run keeps, and how a command chooses among them."""

import json
import shutil

import pytest
from torch.testing import assert_close

import torchrl_options as tro
from tests.runs.helpers import run, weights
from torchrl_options.analysis.monitor import Monitor
from torchrl_options.cli.main import main
from torchrl_options.runs import checkpoints, retention, trainee
from torchrl_options.training.learner import Learner

RETURNS = {32: 1.0, 64: 9.0, 96: 7.0, 128: 2.0, 160: 3.0, 192: 4.0}


def kept(run_dir):
    return sorted(map(retention.frames_of, retention.list_checkpoints(run_dir)))


@pytest.fixture
def scripted(monkeypatch):
    """The training return follows ``RETURNS``, and the evaluation return is its negative."""
    now, update, evaluate = {}, Learner.update, trainee.evaluate

    def counting(learner, *arguments):
        update(learner, *arguments)
        now["return"] = RETURNS[32 * learner.updates]

    monkeypatch.setattr(Learner, "update", counting)
    games = lambda _: {"train_return": now.get("return"), "train_length": 1}  # noqa: E731
    monkeypatch.setattr(Monitor, "recent_games", games)
    monkeypatch.setattr(
        trainee, "evaluate", lambda *a: evaluate(*a) | {"eval_return": -now["return"]}
    )


@pytest.mark.usefixtures("scripted")
@pytest.mark.parametrize(
    ("settings", "expected", "best"),
    [
        ("checkpoint_every=32", [64, 160, 192], 64),
        ("checkpoint_every=32 keep_last=1 keep_best=2", [64, 96, 192], 64),
        ("checkpoint_every=32 keep_last=3 keep_best=0", [128, 160, 192], 192),
        ("eval_every=32 keep_last=1", [32, 192], 32),  # though no checkpoint was due at 32
        ("eval_every=96 keep_last=1", [192], 192),  # by the final evaluation
    ],
)
def test_the_best_checkpoints_stay_beside_the_newest(tmp_path, settings, expected, best):
    run(tmp_path, "total_frames=192", *settings.split())
    assert kept(tmp_path) == expected
    assert checkpoints.read_any(tmp_path, "best")["progress"]["frames"] == best


@pytest.mark.usefixtures("scripted")
def test_every_command_takes_a_checkpoint(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("torchrl_options.analysis.report.SAMPLE_STEPS", 8)
    run_dir = tmp_path / "run"
    run(run_dir, "algo=a2c", "total_frames=192", "checkpoint_every=32", "optimizer.lr=0.03")
    file = retention.checkpoint_path(run_dir, 64)

    def evaluation(*words):
        capsys.readouterr()
        assert main(["evaluate", *map(str, words), "episodes=8"]) == 0
        return capsys.readouterr().out

    choices = ["best", 64, 50, "6.4e1", file, file.name]  # 50 frames end within the second rollout
    results = {evaluation(run_dir, f"checkpoint={choice}") for choice in choices}
    assert results == {evaluation(file)} != {evaluation(run_dir)}
    assert main(["evaluate", str(run_dir), "checkpoint=96"]) == 2
    assert "Choose from: 64, 160, 192." in capsys.readouterr().err

    assert main(["report", str(run_dir), "checkpoint=best"]) == 0
    assert "checkpoint at 64 frames" in (run_dir / "report-64.html").read_text()

    for choice, score in {"best": 9, 96: 7}.items():
        words = [f"checkpoint={choice}", "metric=train_return", f"out={tmp_path / 'a.tex'}"]
        assert main(["compare", str(run_dir), *words]) == 0
        assert f"a2c  {score} ± " in capsys.readouterr().out

    class Start(tro.Callback):
        def on_start(self, run):
            started.update({key: value.clone() for key, value in run.agent.state_dict().items()})

    started, brief = {}, {"total_frames": 32, "callbacks": [Start()]}
    tro.train(init_from=run_dir, checkpoint="best", run_dir=tmp_path / "next", **brief)
    assert_close(started, weights(file))
    assert main(["train", f"resume={run_dir}", "checkpoint=best", "total_frames=256"]) == 2
    assert "init_from" in capsys.readouterr().err


def test_rotation_leaves_a_users_copies_whatever_they_are_called(tmp_path):
    run(tmp_path, "checkpoint_every=32")
    source = retention.list_checkpoints(tmp_path)[0]
    names = ["checkpoint-96.torchrl", "checkpoint-1", ".checkpoint-old.torchrl", f"{source.name}.1"]
    copies = [shutil.copy(source, source.with_name(name)) for name in names]
    run(tmp_path, "checkpoint_every=32", "total_frames=192", resume=True)
    assert all(copy.exists() for copy in copies)


def test_extending_a_run_keeps_its_result_and_no_stale_report(tmp_path, capsys):
    run_dir = tmp_path / "run"
    first = run(run_dir, "checkpoint_every=32")
    final, evaluation = weights(run_dir), tro.read_metrics(run_dir)["eval_return"]
    (run_dir / "report.html").write_text("at 96 frames")

    def report_meanwhile(run):
        (run_dir / "report.html").write_text("unfinished")

    tro.train(resume=run_dir, total_frames=256, keep_best=0, callbacks=[report_meanwhile])
    before = run_dir / "earlier/96"
    assert kept(run_dir) == [224, 256]
    assert json.loads((before / "summary.json").read_text()) == first
    assert_close(weights(before), final, atol=0, rtol=0)
    assert checkpoints.read_any(run_dir, 96)["progress"]["frames"] == 96
    assert tro.read_metrics(run_dir)["eval_return"].items() > evaluation.items()
    assert (before / "report.html").read_text() == "at 96 frames"
    assert not (run_dir / "report.html").exists()
    for folder in (run_dir, before):  # each is one run, and not a repeated seed
        assert main(["compare", str(folder), f"out={tmp_path / 'a.tex'}"]) == 0
        assert "1 runs in 1 groups\n" in capsys.readouterr().out


@pytest.mark.parametrize("setting", ["eval_episodes=5", "num_envs=4", "logger=tensorboard"])
def test_a_finished_run_refuses_settings_that_would_do_nothing(tmp_path, capsys, setting):
    run(tmp_path)
    assert main(["train", f"resume={tmp_path}", setting]) == 2
    assert f"has finished, so {setting} would do nothing" in capsys.readouterr().err
    assert main(["train", f"resume={tmp_path}", "eval_episodes=2"]) == 0  # as it was trained
