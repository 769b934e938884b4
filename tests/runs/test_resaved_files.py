"""A run's files after an editor or a spreadsheet has saved them again, or after damage."""

import json
import shutil

import pytest

import torchrl_options as tro
from tests.runs.helpers import run
from torchrl_options.cli.main import main
from torchrl_options.runs.metrics_log import MetricsLog

CLEAN = "frames,metric,value\n2000,ü,0.5\n2000,b,-1234.5\n2100,ü,1e-07\n"
SAVED = {
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "ansi": CLEAN.encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "no last newline": CLEAN.strip().encode(),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "german": "sep=;\nframes;metric;value\n2.000;ü;0,5\n2.000;b;-1234,5\n2.100;ü;1,00E-07\n",
    "thousands": 'frames,metric,value\n"2,000",ü,0.5\n"2,000",b,"-1,234.50"\n"2,100",ü,1E-7',
    "quoted commas": 'frames,metric,value\n2000,ü,"0,5"\n2000,b,"-1234,5"\n2100,ü,1E-7\n',
    "sorted, padded": "frames,metric,value,\n2100,ü,1e-7,\n,,,\n2000,ü,.5,\n2000,b,-1234.5,\n",
    "pandas": ",frames,metric,value\n0,2000.0,ü,0.5\n1,2000.0,b,-1234.5\n2,2100.0,ü,1e-07\n",
    "power cut": CLEAN + "2200,gr\0\0\0",
}


@pytest.mark.parametrize("kind", SAVED)
def test_metrics_read_the_same_however_they_were_saved(tmp_path, kind):
    content = SAVED[kind]
    (tmp_path / "metrics.csv").write_bytes(content.encode() if type(content) is str else content)
    metrics = tro.read_metrics(tmp_path)
    assert metrics == {"ü": {2000: 0.5, 2100: 1e-7}, "b": {2000: -1234.5}}
    assert list(metrics["ü"]) == [2000, 2100]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frames,metric,value\n1.23E+06,a,1\n", "rounded its frames"),
        ("frames;metric;value\n10;a;01. Mai\n", "Line 2 .* '01. Mai' is not a number"),
        ("frames,metric,value\n10,a\n20,a,1\n", "Line 2 .* a cell is missing"),
        ("PK\x03\x04 a workbook", "save the file as CSV"),
    ],
)
def test_metrics_that_cannot_be_trusted_get_a_message(tmp_path, text, message):
    (tmp_path / "metrics.csv").write_text(text)
    with pytest.raises(tro.UsageError, match=message):
        tro.read_metrics(tmp_path)


def test_a_file_that_is_saved_while_the_run_goes_on_loses_no_row(tmp_path):
    log, path = MetricsLog(tmp_path), tmp_path / "metrics.csv"
    log.write(10, {"=1+1": 0.5})
    opened = path.read_text()
    log.write(20, {"=1+1": 1.5})
    path.write_text(opened.replace(",", ";"))
    log.write(30, {"=1+1": 2.5})
    assert tro.read_metrics(tmp_path) == {"=1+1": {10: 0.5, 20: 1.5, 30: 2.5}}
    assert "10,'=1+1,0.5" in path.read_text()  # which a spreadsheet shows as text


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    run(run_dir := tmp_path_factory.mktemp("trained"))
    return run_dir


@pytest.fixture
def run_dir(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def test_a_run_resumes_with_every_row_after_its_files_were_saved_again(run_dir):
    before, path = tro.read_metrics(run_dir), run_dir / "metrics.csv"
    german = path.read_text().replace(",", ";").replace(".", ",")
    path.write_text(german + "128;hellinger;9", "utf-8-sig", newline="\r\n")
    for name in ("config.json", "summary.json", "checkpoints/scores.json"):
        (run_dir / name).write_text((run_dir / name).read_text(), "utf-16", newline="\r\n")
    assert main(["train", f"resume={run_dir}", "total_frames=128"]) == 0
    after = tro.read_metrics(run_dir)
    assert {name: {at: after[name][at] for at in before[name]} for name in before} == before
    assert list(after["hellinger"]) == [32, 64, 96, 128]
    assert after["hellinger"][128] < 1


def edited(change):
    def edit(text):
        change(content := json.loads(text))
        return json.dumps(content)

    return edit


DAMAGE = [
    ("config.json", lambda text: text[:200]),
    ("config.json", lambda text: "[]"),
    ("config.json", edited(lambda record: record["config"].pop("agent"))),
    ("config.json", edited(lambda record: record["config"].update(seed="first"))),
    ("config.json", edited(lambda record: record["config"]["agent"].update(colour=1))),
    ("config.json", edited(lambda record: record["config"]["agent"].update(hidden_sizes=[3]))),
    ("config.json", edited(lambda record: record["config"]["optimizer"].update(lr="0,001"))),
    ("summary.json", lambda text: ""),
    ("summary.json", edited(lambda summary: summary.pop("eval_return"))),
    ("metrics.csv", lambda text: text.replace("64,", "sixty-four,", 1)),
    ("metrics.csv", lambda text: text.replace("value\n", "value,my notes\n", 1)),
    ("checkpoints/scores.json", lambda text: '{"returns": [1]}'),
]


@pytest.mark.parametrize(("name", "damage"), DAMAGE)
def test_a_damaged_file_is_named_and_nothing_changes(run_dir, capsys, name, damage):
    (run_dir / name).write_text(damage((run_dir / name).read_text()))
    before = {path: path.read_bytes() for path in run_dir.rglob("*.*") if path.is_file()}
    assert main(["train", f"resume={run_dir}", "total_frames=128"]) == 2
    error = capsys.readouterr().err
    assert (name in error, error.count("\n")) == (True, 1)
    assert {path: path.read_bytes() for path in run_dir.rglob("*.*") if path.is_file()} == before


@pytest.mark.parametrize("name", ["config.json", "summary.json", "metrics.csv"])
def test_a_damaged_run_does_not_hold_up_a_comparison(trained, run_dir, capsys, name):
    config = run_dir / "config.json"
    config.write_text(config.read_text().replace('"seed": 0', '"seed": 1'))
    (run_dir / name).write_text("{\n")
    assert main(["compare", str(trained), str(run_dir), f"out={run_dir / 'a.tex'}"]) == 0
    printed = capsys.readouterr()
    assert str(run_dir / name) in printed.err
    assert f"(seeds: {2 if name == 'metrics.csv' else 1})" in printed.out
