"""What ``compare`` writes for a paper."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import torchrl_options as tro
from tests.helpers import read_table
from tests.runs.helpers import SMALL
from torchrl_options.cli.main import main


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    words = [*SMALL, "env=CartPole-v1", "algo=a2c", "seed=0,1", f"run_dir={folder}"]
    assert main(["train", "-m", *words, "optimizer={name:adam},{_target_:torch.optim.SGD}"]) == 0
    return folder


def test_one_command_writes_figures_a_table_and_the_curves_of_a_metric(runs, tmp_path):
    outs = [f"out={tmp_path}/paper/a.{kind}" for kind in ("pdf", "svg", "tex", "csv", "html")]
    assert main(["compare", str(runs), "metric=loss_critic", *outs]) == 0
    paper = tmp_path / "paper"
    assert b"/CIDFontType2" in (paper / "a.pdf").read_bytes()  # TrueType, which publishers ask for
    assert ElementTree.parse(paper / "a.svg").getroot().tag.endswith("svg")
    assert (paper / "a.tex").read_text() == (paper / "a/scores.tex").read_text()
    assert {"metric.pdf", "metric.svg", "scores.pdf"} < {p.name for p in (paper / "a").iterdir()}

    logged = [tro.read_metrics(each)["loss_critic"] for each in runs.glob("*adam*")]
    curve = [row for row in read_table(paper / "a.csv") if "adam" in row["runs"]]
    assert [(row["frames"], row["seeds"]) for row in curve] == [
        ("32", "2"),
        ("64", "2"),
        ("96", "2"),
    ]
    means = np.mean([list(each.values()) for each in logged], 0)
    assert [float(row["mean"]) for row in curve] == pytest.approx(means)
    table = {row["runs"]: row for row in read_table(paper / "a/scores.csv")}
    adam = "a2c optimizer.name=adam"
    assert set(table) == {adam, "a2c optimizer._target_=torch.optim.SGD"}
    assert float(table[adam]["mean"]) == pytest.approx(means[-1])


def test_a_metric_without_a_curve_gives_its_scores(runs, tmp_path):
    outs = [f"out={tmp_path}/a.{kind}" for kind in ("svg", "csv")]
    assert main(["compare", str(runs), "metric=eval_length", *outs]) == 0
    lengths = [json.loads(p.read_text())["eval_length"] for p in runs.glob("*adam*/summary.json")]
    assert float(read_table(tmp_path / "a.csv")[0]["mean"]) == np.mean(lengths)
    assert "eval_length, interquartile mean" in (tmp_path / "a.svg").read_text()


def test_linked_runs_count_and_a_dead_link_is_named(runs, tmp_path, capsys):
    first, second = runs.glob("*adam*")
    (tmp_path / "deep").mkdir()
    links = {"a": first, "deep/b": second, "deep/up": tmp_path, "again": first, "gone": "nowhere"}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    assert main(["compare", str(tmp_path), f"out={tmp_path / 'a.tex'}"]) == 0
    printed = capsys.readouterr()
    assert "2 runs in 1 groups\n" in printed.out
    assert "gone, a link that leads nowhere" in printed.err


@pytest.mark.parametrize("as_option", [False, True])
def test_seeds_that_draw_on_their_own_seeds_run_form_one_group(runs, tmp_path, capsys, as_option):
    for source in runs.glob("*adam*"):
        path = shutil.copytree(source, tmp_path / source.name) / "config.json"
        record = json.loads(path.read_text())
        if as_option:
            record["config"]["agent"]["options"] = [{"policy": str(source), "termination": 2}]
        else:
            record["config"]["init_from"] = str(source)
        path.write_text(json.dumps(record))
    assert main(["compare", str(tmp_path), f"out={tmp_path / 'a.tex'}"]) == 0
    assert "2 runs in 1 groups\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("metric=train_lenght", "Did you mean 'train_length'"),
        ("metrc=entropy", "Did you mean 'metric'"),
        ("baseline=ppo", "Unknown baseline"),
        ("direction=up", "maximize"),
        ("out=a.docx", ".pdf"),
        ("out={run}/metrics.csv", "own log"),
        ("checkpoint=a.torchrl", "best or a frame count"),
        ("checkpoint=32", "metric=train_return"),
    ],
)
def test_bad_input_gets_one_message(runs, tmp_path, monkeypatch, capsys, word, message):
    monkeypatch.chdir(tmp_path)
    assert main(["compare", str(runs), word.format(run=next(runs.iterdir()))]) == 2
    error = capsys.readouterr().err
    assert (message in error, error.count("\n")) == (True, 1)
    assert not list(tmp_path.iterdir())
