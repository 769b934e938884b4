"""Ranks under torchrun, on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from torch.testing import assert_close

import torchrl_options as tro
from tests.runs.helpers import alive, wait_for, weights
from tests.training.two_ranks import CASES
from torchrl_options.cli.main import main
from torchrl_options.cli.sweeps import compose_config
from torchrl_options.runs import checkpoints

TRAIN = ("torchrl_options", "train")


def torchrun(*module_and_arguments, ranks=2):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    place = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return subprocess.Popen(
        [sys.executable, "-m", "torch.distributed.run", *place, "-m", *module_and_arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"},
    )


def test_two_ranks_update_as_one_process_does_on_the_joined_batch(tmp_path):
    assert torchrun("tests.training.two_ranks", str(tmp_path)).wait() == 0
    for rank in range(2):
        results = json.loads((tmp_path / f"{rank}.json").read_text())
        assert results.pop("moments") < 1e-7
        assert list(results) == list(CASES)
        for case, result in results.items():
            assert result["error"] < 1e-10 < 1e-3 < result["change"], case
        assert results["no pairs in one rank"]["paired"] == (rank == 0)


def test_two_ranks_learn_and_exit_when_one_dies_and_resume_exactly(tmp_path):
    settings = [
        *("algo=ppoc", "env=FourRooms", "num_envs=64", "rollout_length=32", "total_frames=81920"),
        *("optimizer.lr=3e-3", "update.minibatches=2", "task.normalize_observations=true"),
        *("checkpoint_every=8192", "log_every=8192", "device=cpu"),
    ]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert torchrun(*TRAIN, *settings, f"run_dir={whole}").wait() == 0
    assert json.loads((whole / "summary.json").read_text())["eval_length"] < 60  # from over 400
    cells = [
        own["collector"]["episodes"]["simulator"]["cell"]
        for own in checkpoints.read_checkpoint(whole)["ranks"]
    ]
    assert len(cells[0]) == 32
    assert (cells[0] != cells[1]).any()

    with torchrun(*TRAIN, *settings, f"run_dir={broken}") as run:
        wait_for(lambda: checkpoints.list_checkpoints(broken))
        ranks = psutil.Process(run.pid).children()
        next(each for each in ranks if each.environ().get("RANK") == "1").kill()
        assert run.wait(timeout=20) != 0
    assert not any(map(alive, ranks))
    assert not (broken / "summary.json").exists()

    assert torchrun(*TRAIN, f"resume={broken}").wait() == 0
    assert_close(weights(broken), weights(whole), atol=0, rtol=0)
    assert tro.read_metrics(broken)["loss_critic"] == tro.read_metrics(whole)["loss_critic"]
    assert main(["train", f"resume={broken}", "total_frames=83968"]) == 0  # now alone


def test_envs_and_minibatches_must_divide_among_the_ranks():
    with pytest.raises(tro.UsageError, match="3 ranks"):
        compose_config("num_envs=16").check(ranks=3)
    with pytest.raises(tro.UsageError, match="per rank"):
        compose_config("algo=ppo", "num_envs=8", "rollout_length=3").check(ranks=2)


@pytest.mark.cuda
def test_a_rank_on_a_gpu_joins_over_nccl(tmp_path):
    settings = ("algo=idaac", "env=Corridor", "total_frames=4096", f"run_dir={tmp_path}")
    assert torchrun(*TRAIN, *settings, ranks=1).wait() == 0
    assert json.loads((tmp_path / "config.json").read_text())["device"] == "cuda:0"
