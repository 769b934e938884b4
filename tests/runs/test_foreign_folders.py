"""A run's folder may be a stranger's, or on a file system without locks. And what W&B is sent."""

import errno
import fcntl
import json
import os
import shutil
import socket
import sys
from pathlib import Path

import pytest

import torchrl_options as tro
from tests.runs.helpers import FIXTURES, SMALL, run
from torchrl_options.cli.main import main
from torchrl_options.cli.sweeps import compose_config
from torchrl_options.runs import loggers


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    run(run_dir := tmp_path_factory.mktemp("trained"), "algo=a2c")
    return run_dir


@pytest.fixture
def run_dir(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "work/run")


def store(run_dir, /, **settings):
    content = json.loads((run_dir / "config.json").read_text())
    content["config"] |= settings
    (run_dir / "config.json").write_text(json.dumps(content))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_linked_file_is_replaced_and_what_it_points_to_stays(run_dir, tmp_path, monkeypatch):
    monkeypatch.setattr("torchrl_options.analysis.report.SAMPLE_STEPS", 8)
    outside = shutil.copytree(run_dir, tmp_path / "outside")
    (run_dir / "report").mkdir()
    for name in ("metrics.csv", "config.json", "summary.json", "checkpoints/scores.json"):
        (run_dir / name).unlink()
        (run_dir / name).symlink_to(outside / name)
    newest = "checkpoints/checkpoint-000000000128.torchrl"
    for name in ("report.html", "report/run.csv", "report/returns.png", "config.partial", newest):
        (run_dir / name).symlink_to(outside / Path(name).name)
    before = contents(outside)
    assert main(["report", str(run_dir)]) == 0
    assert main(["train", f"resume={run_dir}", "total_frames=128"]) == 0
    assert contents(outside) == before


@pytest.mark.parametrize("name", ["report", "checkpoints", "earlier", ".lock", "run", "wandb"])
def test_a_linked_folder_is_refused(run_dir, tmp_path, capsys, monkeypatch, name):
    monkeypatch.setattr("torchrl_options.analysis.report.SAMPLE_STEPS", 8)
    outside = tmp_path / "outside"
    outside.mkdir()
    if (run_dir / name).exists():
        shutil.move(run_dir / name, outside)
    (run_dir / name).symlink_to(outside / name if name in ("checkpoints", ".lock") else outside)
    before = contents(outside)
    logger = {"run": "tensorboard", "wandb": "wandb"}.get(name, "csv")
    resume = ["train", f"resume={run_dir}", "total_frames=128", f"logger={logger}"]
    assert main(["report", str(run_dir)] if name == "report" else resume) == 2
    assert "is a link" in capsys.readouterr().err
    assert contents(outside) == before


def test_stored_names_do_not_say_where_a_run_writes(run_dir, tmp_path, monkeypatch):
    store(run_dir, algo="../../up", run_dir=str(tmp_path / "elsewhere"))
    monkeypatch.chdir(run_dir.parent)
    assert main(["train", f"init_from={run_dir}"]) == 0
    assert main(["train", f"resume={run_dir}", "total_frames=128"]) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["work"]
    assert len(list(run_dir.parent.glob("runs/up-*/summary.json"))) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": {"options": {"lmp_save_dir": "../films"}}}, "--trust"),
        ({"objects": {"env": "tests.tasks:Spaces-v0"}}, "Unknown setting 'objects'"),
    ],
)
def test_nor_do_they_name_a_folder_or_code_unseen(run_dir, capsys, settings, message):
    store(run_dir, **settings)
    for words in (["report", str(run_dir)], ["train", f"init_from={run_dir}", "--cfg"]):
        assert main(words) == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("way", ["name", "link"])
def test_reading_a_checkpoint_maps_no_file_outside_it(tmp_path, way):
    shutil.unpack_archive(FIXTURES / "format1.zip", tmp_path / "run")
    (state,) = tmp_path.glob("run/checkpoints/*/components/*agent/state")
    (outside := tmp_path / "mine.memmap").write_bytes(b"mine")
    if way == "name":
        meta = json.loads((state / "meta.json").read_text())
        meta[os.path.relpath(tmp_path / "mine", state)] = meta["tensor_00000000"]
        (state / "meta.json").write_text(json.dumps(meta))
    else:
        (state / "tensor_00000000.memmap").unlink()
        (state / "tensor_00000000.memmap").symlink_to(outside)
    with pytest.raises(tro.UsageError, match="neither a tensor nor JSON"):
        tro.load_agent(tmp_path / "run")
    assert outside.read_bytes() == b"mine"


def test_only_the_user_switches_wandb_on(run_dir, capsys):
    store(run_dir, logger="wandb")
    assert compose_config(f"init_from={run_dir}").logger == "csv"
    assert main(["train", f"resume={run_dir}", "total_frames=128", "--trust"]) == 2
    assert "logger=wandb" in capsys.readouterr().err
    assert not (run_dir / "wandb").exists()


def test_wandb_gets_the_settings_and_one_run_but_nothing_of_the_machine(run_dir, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    (algo := run_dir.parent / "mine.yaml").write_text("extends: a2c")
    new = run_dir.parent / "new"
    settings = [f"algo={algo}", f"init_from={run_dir}", "loss.gamma=0.9321", "logger=wandb"]
    assert main(["train", *SMALL, *settings, f"run_dir={new}"]) == 0
    assert main(["train", f"resume={new}", "total_frames=128", "logger=wandb"]) == 0
    records = list(new.glob("wandb/offline-run-*/*.wandb"))
    assert len({record.name for record in records}) == 1  # the id
    assert not list(new.glob("wandb/*/files/*"))
    sent = b"".join(record.read_bytes() for record in records)
    assert b"0.9321" in sent
    assert b"mine.yaml" in sent
    assert b"train_return" in sent
    host = chr(len(socket.gethostname())) + socket.gethostname()  # as protobuf writes text
    for private in (run_dir.parent, sys.prefix, Path.cwd(), host, "matplotlib=="):
        assert str(private).encode() not in sent


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_is_refused(tmp_path, monkeypatch, code):
    def unsupported(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with pytest.raises(tro.UsageError, match="file system with locks"):
        run(tmp_path)
    assert not (tmp_path / "config.json").exists()


def test_wandb_gets_only_the_last_part_of_an_options_relative_path(tmp_path, monkeypatch):
    monkeypatch.setattr(loggers, "WandbLogger", lambda *_, config, **__: config)
    config = compose_config("logger=wandb")
    config.agent["options"] = [{"policy": "runs/private/skills"}]
    assert loggers.open_logger(config, tmp_path, "id")["agent"]["options"] == [{"policy": "skills"}]
