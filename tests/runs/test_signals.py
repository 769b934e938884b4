"""What terminals and schedulers send."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from torch.testing import assert_close

import torchrl_options as tro
from benchmarks import kills
from tests.runs.helpers import run, wait_for, weights
from tests.training.test_distributed import TRAIN, torchrun
from torchrl_options.runs import retention, signals, trainee
from torchrl_options.runs.loop import Interrupted
from torchrl_options.training.learner import Learner

ENDLESS = "num_envs=2 rollout_length=8 total_frames=1e9 log_every=16 compile=false threads=1"


def saved_frames(run_dir):
    return retention.frames_of(retention.list_checkpoints(run_dir)[0])


def logged_frames(run_dir):
    exists = (run_dir / "metrics.csv").exists()
    return max(tro.read_metrics(run_dir).get("hellinger", [0])) if exists else 0


def in_second_update(monkeypatch, *kinds):
    update = Learner.update

    def signalled(learner, *arguments):
        for kind in kinds if learner.updates == 1 else ():
            signal.raise_signal(kind)
        update(learner, *arguments)

    monkeypatch.setattr(Learner, "update", signalled)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGHUP"])
def test_a_signal_that_comes_twice_at_once_saves(tmp_path, monkeypatch, name):
    before = signal.signal(signal.Signals[name], signal.SIG_DFL)  # whatever started the tests
    in_second_update(monkeypatch, *[signal.Signals[name]] * 2)
    with pytest.raises(Interrupted):
        run(tmp_path)
    assert signal.signal(signal.Signals[name], before) == signal.SIG_DFL
    assert saved_frames(tmp_path) == 64


def test_a_second_ctrl_c_does_not_wait(tmp_path, monkeypatch):
    monkeypatch.setattr(signals, "SECOND_PRESS_SECONDS", 0)
    in_second_update(monkeypatch, signal.SIGINT, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path)
    assert not retention.list_checkpoints(tmp_path)


def test_submitit_gets_its_signal_once_the_run_has_saved(tmp_path, monkeypatch):
    seen = []
    before = signal.signal(signal.SIGUSR2, lambda *_: seen.append(saved_frames(tmp_path)))
    in_second_update(monkeypatch, signal.SIGTERM, signal.SIGUSR2)  # as at a preemption
    with pytest.raises(Interrupted):
        run(tmp_path)
    signal.signal(signal.SIGUSR2, before)
    assert seen == [64]


@pytest.mark.parametrize("every", [64, 1000], ids=["periodic", "final"])
def test_a_signal_cuts_an_evaluation_short_and_resuming_makes_up_for_it(
    tmp_path, monkeypatch, every
):
    settings = ["env=FourRooms", "task.options.max_steps=30", f"eval_every={every}"]
    run(tmp_path / "whole", *settings)
    evaluate, finished = trainee.evaluate, []

    def signalled(*arguments):
        signal.raise_signal(signal.SIGTERM)
        finished.append(evaluate(*arguments))

    with monkeypatch.context() as patched:
        patched.setattr(trainee, "evaluate", signalled)
        for resume in (False, True):
            with pytest.raises(Interrupted):
                run(tmp_path / "broken", *settings, resume=resume)
    assert (finished, saved_frames(tmp_path / "broken")) == ([], min(every, 96))
    run(tmp_path / "broken", *settings, resume=True)
    pair = tmp_path / "broken", tmp_path / "whole"
    assert_close(*map(weights, pair), atol=0, rtol=0)
    assert len({str(tro.read_metrics(each)["eval_return"]) for each in pair}) == 1
    assert len({(each / "checkpoints/scores.json").read_text() for each in pair}) == 1


def test_a_signal_to_every_process_of_torchrun_saves(tmp_path):
    with torchrun(*TRAIN, *ENDLESS.split(), "device=cpu", f"run_dir={tmp_path}") as job:
        try:
            wait_for(lambda: logged_frames(tmp_path))
        finally:
            for process in [psutil.Process(job.pid), *psutil.Process(job.pid).children()]:
                process.terminate()
        job.wait(timeout=60)
    assert saved_frames(tmp_path) == logged_frames(tmp_path)


@pytest.mark.parametrize(
    ("settings", "kind", "runs"),
    [
        ("env=tests.runs.test_any_env:parallel", signal.SIGUSR2, ["."]),
        (
            "-m seed=0,1,2 hydra/launcher=joblib hydra.launcher.n_jobs=2",
            signal.SIGINT,
            ["seed=0", "seed=1"],
        ),
    ],
    ids=["torchrl's workers", "joblib"],
)
def test_a_signal_to_a_run_and_all_of_its_workers_saves(tmp_path, settings, kind, runs):
    words = [*ENDLESS.split(), *settings.split(), f"run_dir={tmp_path}"]
    with subprocess.Popen([sys.executable, "-m", *TRAIN, *words], start_new_session=True) as job:
        try:
            wait_for(lambda: all(logged_frames(tmp_path / name) for name in runs))
            os.killpg(job.pid, kind)
            assert job.wait(timeout=60) == 130
        finally:
            job.kill()
    for name in runs:
        assert saved_frames(tmp_path / name) == logged_frames(tmp_path / name)
    assert len(list(tmp_path.rglob("config.json"))) == len(runs)


@pytest.mark.parametrize("stage", ["evaluation", "extending"])
def test_kills_lose_one_interval_at_most_and_signals_nothing(tmp_path, stage):
    killed, signalled = kills.campaign(tmp_path, stage, [signal.SIGKILL, signal.SIGUSR2])
    assert killed.lost <= kills.INTERVAL
    assert signalled.lost == 0
