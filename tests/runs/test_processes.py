"""Runs in processes of their own, which get killed and signalled."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from torch.testing import assert_close

import torchrl_options as tro
from tests.runs.helpers import alive, wait_for, weights
from torchrl_options.cli.main import main
from torchrl_options.runs import checkpoints

KILLS = 20
RUNS = {
    "oc_hd": "env=FourRooms task.frame_stack=2 task.normalize_observations=true "
    "task.rewards=scaled rollout_length=8 total_frames=2560",
    "idaac": "env=Corridor agent.width=0.25 rollout_length=8 total_frames=2560 eval_every=640 "
    "update.epochs=1 update.value_epochs=1 update.value_every=3 update.minibatches=2",
}
COMMON = "num_envs=4 log_every=64 checkpoint_every=64 eval_episodes=4 threads=1 device=cpu"


def _saving(run_dir):
    """The folders in which a checkpoint is being written."""
    with suppress(FileNotFoundError):
        return {path.parent for path in run_dir.glob("checkpoints/.partial-*/.checkpoint-*")}
    return set()


@pytest.mark.parametrize("algo", RUNS)
def test_after_twenty_kills_a_run_ends_exactly_as_an_unbroken_one(tmp_path, algo):
    settings = f"algo={algo} {RUNS[algo]} {COMMON}".split()
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert main(["train", *settings, f"run_dir={whole}"]) == 0

    # Forking from a server that has done the imports saves seconds at every start.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torchrl_options.cli.train", "torch._dynamo"])
    chance, during_save = random.Random(0), 0
    for kill in range(KILLS):
        begun = (broken / "config.json").exists()
        arguments = [f"resume={broken}"] if begun else [*settings, f"run_dir={broken}"]
        old = _saving(broken)
        process = context.Process(target=main, args=[["train", *arguments]])
        process.start()
        if kill % 4:
            wait_for(lambda old=old: _saving(broken) - old)
        time.sleep(chance.uniform(0, 0.01 if kill % 4 == 1 else 0.2))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        during_save += bool(_saving(broken) - old)
    assert during_save >= 3
    assert checkpoints.list_checkpoints(broken)

    assert main(["train", f"resume={broken}"]) == 0
    assert_close(weights(broken), weights(whole), atol=0, rtol=0)
    for name in ("loss_objective", "train_return", "train_length", "eval_return"):
        assert tro.read_metrics(broken).get(name) == tro.read_metrics(whole).get(name)
    rows = [(run / "metrics.csv").read_text().splitlines() for run in (broken, whole)]
    assert [row.split(",")[:2] for row in rows[0]] == [row.split(",")[:2] for row in rows[1]]
    kept = [
        sorted(path.name for path in (run / "checkpoints").iterdir()) for run in (broken, whole)
    ]
    assert kept[0] == kept[1]


@pytest.mark.parametrize("fault", ["ctrl-c", "kill the run", "kill a worker"])
def test_no_worker_outlives_its_run(tmp_path, fault):
    settings = (
        "env=CartPole-v1 backend=parallel num_envs=2 total_frames=1e9 log_every=10 compile=false"
    )
    command = [sys.executable, "-m", "torchrl_options", "train", *settings.split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(
        [*command, f"run_dir={tmp_path}"], start_new_session=True, **pipes
    ) as run:
        try:
            wait_for(lambda: (tmp_path / "metrics.csv").exists() and tro.read_metrics(tmp_path))
            children = psutil.Process(run.pid).children(recursive=True)
            workers = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
            if fault == "ctrl-c":
                os.killpg(run.pid, signal.SIGINT)  # as a terminal does
            else:
                (run if fault == "kill the run" else workers[-1]).kill()
            output = run.communicate(timeout=60)[0]
        finally:
            run.kill()
    assert workers
    wait_for(lambda: not any(map(alive, children)))
    if fault == "ctrl-c":
        assert (run.returncode, f"resume={tmp_path}" in output) == (130, True)
        assert checkpoints.list_checkpoints(tmp_path)
    elif fault == "kill a worker":
        assert (run.returncode, "env worker has died" in output) == (2, True)
    assert "Traceback" not in output
