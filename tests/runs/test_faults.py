"""Faults within one process: bad numbers, bad files and a full disk."""

import errno
import json
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import pytest
import torch
from tensordict import NonTensorData, TensorDict
from torch.testing import assert_close

import torchrl_options as tro
from tests.runs.helpers import FIXTURES, SMALL, run, weights
from torchrl_options.cli.main import main
from torchrl_options.runs import checkpoints, folder
from torchrl_options.runs.loop import Interrupted
from torchrl_options.training.learner import Learner


def test_a_signal_saves_and_resuming_repeats_no_metric(tmp_path, monkeypatch):
    update = Learner.update

    def interrupt_second_update(learner, *arguments):
        update(learner, *arguments)
        if learner.updates == 2:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Learner, "update", interrupt_second_update)
    with pytest.raises(Interrupted):
        run(tmp_path, "algo=idaac")
    with (tmp_path / "metrics.csv").open("a") as file:
        file.write("96,loss_objective,1.0\n96,los")  # as a kill after the checkpoint would leave
    assert run(tmp_path, "algo=idaac", "total_frames=128", resume=True)["frames"] == 128
    rows = [line.split(",") for line in (tmp_path / "metrics.csv").read_text().splitlines()]
    assert [row[0] for row in rows if row[1] == "loss_objective"] == ["32", "64", "96", "128"]
    state = checkpoints.read_checkpoint(tmp_path)["learner"]
    assert state["updates"] == 4
    assert state["optimizers"]["value"]["state"][0]["step"] == 4 * 9 * 8


def test_a_run_killed_before_its_first_checkpoint_starts_again(tmp_path):
    run(tmp_path)
    expected = weights(tmp_path)
    shutil.rmtree(tmp_path / "checkpoints")
    assert run(tmp_path, resume=True)["frames"] == 96
    with pytest.raises(tro.UsageError, match="no checkpoint"):
        run(
            tmp_path, "total_frames=128", resume=True
        )  # a finished run's metrics are not thrown away
    (tmp_path / "summary.json").unlink()
    run(tmp_path, resume=True)
    assert_close(weights(tmp_path), expected, atol=0, rtol=0)


def test_a_folder_that_is_used_or_in_use_is_refused(tmp_path):
    run(tmp_path)
    before = (tmp_path / "summary.json").read_text()
    with pytest.raises(tro.UsageError, match="resume="):
        run(tmp_path)
    with folder.claim(tmp_path, resume=True), pytest.raises(tro.UsageError, match="Another"):
        run(tmp_path, "total_frames=128", resume=True)
    assert (tmp_path / "summary.json").read_text() == before


def test_a_newer_checkpoint_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(checkpoints, "FORMAT_VERSION", 99)
        run(tmp_path)
    with pytest.raises(tro.UsageError, match="Upgrade"):
        tro.load_agent(tmp_path)


@pytest.mark.parametrize("value", ["'nan'", "'inf'"])
@pytest.mark.parametrize("source", ["observation", "reward"])
def test_a_non_finite_value_from_the_task_is_named_and_spares_the_checkpoints(
    tmp_path, source, value
):
    task = (
        "env=tests.tasks:Faulty-v0",
        f"task.options.source={source}",
        f"task.options.value={value}",
    )
    with pytest.raises(tro.UsageError, match=f"non-finite {source}"):
        run(tmp_path, *task, "checkpoint_every=32")
    assert checkpoints.read_checkpoint(tmp_path)["progress"]["frames"] == 64
    assert all(value.isfinite().all() for value in weights(tmp_path).values())


class Explodes(tro.Term):
    """From its second call on, its value or only its gradient is not finite."""

    def __init__(self, agent, in_value):
        super().__init__()
        self.in_value, self.calls = in_value, 0
        Explodes.watched = agent

    def forward(self, outputs, batch):
        self.calls += 1
        zero = 0 * outputs.features.sum(-1)
        bad = zero + torch.inf if self.in_value else zero.sqrt()
        return {"loss_explodes": bad if self.calls > 1 else zero}


@pytest.mark.parametrize(
    ("in_value", "name"), [(True, "loss_explodes"), (False, "grad_norm_policy")]
)
def test_so_is_a_non_finite_loss_which_never_reaches_the_weights(tmp_path, in_value, name):
    term = f"extra_terms.x={{_target_:tests.runs.test_faults.Explodes,in_value:{in_value}}}"
    with pytest.raises(tro.UsageError, match=f"{name} became NaN or infinite by update 2"):
        run(tmp_path, term, "checkpoint_every=32")
    states = checkpoints.read_checkpoint(tmp_path)
    assert states["progress"]["frames"] == 32
    for key, weight in Explodes.watched.named_parameters():
        assert_close(weight, states["agent"][key])


def flip_a_weight(path):
    content = bytearray(path.read_bytes())
    with ZipFile(path) as archive:
        largest = max(archive.infolist(), key=lambda member: member.file_size)
    content[largest.header_offset + largest.file_size // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_weight,
        lambda path: path.write_bytes(path.read_bytes()[:-999]),
        lambda path: path.write_bytes(b""),
    ],
    ids=["bit", "cut", "empty"],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, damage):
    run(tmp_path, "env=FourRooms", "checkpoint_every=32")
    expected = weights(tmp_path)
    damage(checkpoints.list_checkpoints(tmp_path)[0])
    (tmp_path / "summary.json").unlink()
    with pytest.warns(UserWarning, match="is damaged.*Using checkpoint-0+64"):
        run(tmp_path, "env=FourRooms", resume=True)
    assert_close(weights(tmp_path), expected, atol=0, rtol=0)

    for path in checkpoints.list_checkpoints(tmp_path):
        damage(path)
    metrics = (tmp_path / "metrics.csv").read_bytes()
    with pytest.raises(tro.UsageError, match="damaged"):
        run(tmp_path, "env=FourRooms", "total_frames=128", resume=True)
    assert (tmp_path / "metrics.csv").read_bytes() == metrics


def no_space(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("noticed", ["before", "while writing"])
def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, monkeypatch, capsys, noticed):
    run(tmp_path)
    with monkeypatch.context() as full:
        if noticed == "before":
            full.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
        else:
            full.setattr(ZipFile, "write", no_space)
        assert main(["train", f"resume={tmp_path}", "total_frames=128"]) == 2
    assert "disk is full" in capsys.readouterr().err
    assert checkpoints.read_checkpoint(tmp_path)["progress"]["frames"] == 96
    assert main(["train", f"resume={tmp_path}"]) == 0


def test_a_copy_that_the_user_keeps_is_neither_read_nor_deleted(tmp_path):
    run(tmp_path, "checkpoint_every=32")
    kept = shutil.copy(
        checkpoints.list_checkpoints(tmp_path)[1], tmp_path / "checkpoints/checkpoint-best.torchrl"
    )
    assert checkpoints.read_checkpoint(tmp_path)["progress"]["frames"] == 96
    run(tmp_path, "checkpoint_every=32", "total_frames=192", resume=True)
    assert kept.exists()


def test_a_fault_of_the_machine_is_not_taken_for_damage(tmp_path, monkeypatch):
    run(tmp_path, "checkpoint_every=32")
    before = sorted(tmp_path.rglob("*"))
    monkeypatch.setattr("tempfile.mkdtemp", no_space)
    with pytest.raises(OSError, match="No space"):
        run(tmp_path, "total_frames=128", resume=True)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("form", [dict, lambda arguments: tuple(arguments.items())])
def test_code_that_only_the_checkpoint_names_needs_trust_too(tmp_path, capsys, form):
    run(tmp_path)
    states = checkpoints.read_checkpoint(tmp_path)
    arguments = states["recipe"]["arguments"] | {"encoder": {"_target_": "torch.nn.Identity"}}
    states["recipe"]["arguments"] = form(arguments)
    checkpoints.save_checkpoint(tmp_path, 96, states)
    for command in (["evaluate", str(tmp_path)], ["train", f"resume={tmp_path}", "--report"]):
        assert main(command) == 2
        assert "--trust" in capsys.readouterr().err


class LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("place", ["inside", "beside"])
def test_a_pickle_in_a_run_folder_is_never_loaded(tmp_path, place):
    run_dir, mark = tmp_path / "run", tmp_path / "mark"
    shutil.unpack_archive(FIXTURES / "format1.zip", run_dir)
    (state,) = run_dir.glob("checkpoints/*/components/*agent/state")
    payload = TensorDict(extra=NonTensorData(LeavesAMark(mark))).save(tmp_path / "payload")
    name = "extra" if place == "inside" else "../../../../../extra"
    shutil.copytree(payload.saved_path / "extra", state / name)
    entry = json.loads((payload.saved_path / "meta.json").read_text())["extra"]
    meta = json.loads((state / "meta.json").read_text())
    (state / "meta.json").write_text(json.dumps(meta | {name: entry}))
    try:
        tro.load_agent(run_dir)
    except tro.UsageError:
        pass
    else:
        assert place == "beside"
    assert not mark.exists()


def test_a_stored_config_cannot_read_the_environment(tmp_path, capsys):
    run(tmp_path)
    path = tmp_path / "config.json"
    path.write_text(path.read_text().replace('"oc_hd"', '"${oc.env:HOME}"'))
    assert main(["report", str(tmp_path)]) == 2
    assert "interpolation" in capsys.readouterr().err


def test_a_run_from_a_gpu_continues_without_one(tmp_path):
    run(tmp_path)
    states = checkpoints.read_checkpoint(tmp_path)
    states["ranks"][0]["rng"]["torch_cuda"] = [torch.zeros(16, dtype=torch.uint8)] * 9
    checkpoints.save_checkpoint(tmp_path, 96, states)
    assert run(tmp_path, "total_frames=128", resume=True)["frames"] == 128


def test_a_sweep_that_is_repeated_keeps_what_is_done_and_does_the_rest(tmp_path):
    sweep = ["train", "-m", *SMALL, "env=CartPole-v1", f"run_dir={tmp_path}"]
    assert main([*sweep, "seed=0,1"]) == 0
    done = (tmp_path / "seed=0/summary.json").read_text()
    (tmp_path / "seed=1/summary.json").unlink()
    assert main([*sweep, "seed=0,1,2"]) == 0
    assert len(list(tmp_path.glob("*/summary.json"))) == 3
    assert main([*sweep, "seed=0,3", "loss.gamma=0.5"]) == 2
    assert (tmp_path / "seed=0/summary.json").read_text() == done
    assert not (tmp_path / "seed=3").exists()


def test_a_sweep_goes_on_after_a_failed_run_but_not_after_a_signal(tmp_path, monkeypatch):
    sweep = ["train", "-m", *SMALL, "env=CartPole-v1", f"run_dir={tmp_path}"]
    assert main([*sweep, "loss.gamma=1.5,0.9"]) == 2
    assert (tmp_path / "loss.gamma=0.9/summary.json").exists()

    monkeypatch.setattr(Learner, "update", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert main([*sweep, "seed=0,1", "total_frames=32"]) == 130  # in the run's last update
    assert not (tmp_path / "seed=1").exists()
