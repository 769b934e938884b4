import json
import os
import re
import shutil
import subprocess
import sys

import imageio
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from torch.testing import assert_close

from tests.helpers import read_table
from tests.runs.helpers import SMALL
from torchrl_options import load_agent
from torchrl_options.analysis.style import color
from torchrl_options.cli.commands import describe
from torchrl_options.cli.main import main

MARKUP = "<img src=x onerror=\"document.title='run'\"> & <b>$x$"
COMMON = {"run", "returns", "diagnostics", "policies"}
OPTIONS = {"use_over_training", "use", "switches", "distances", "features", "forced", "timeline"}
OPTIONS |= {"choice"}

pytestmark = pytest.mark.usefixtures("short_samples")


def train(run_dir, *overrides):
    assert main(["train", *SMALL, f"run_dir={run_dir}", *overrides]) == 0
    return run_dir


def section_names(page):
    return set(re.findall(r'<section id="(\w+)"', page.read_text()))


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (
            "env=FourRooms agent.num_options=16",
            OPTIONS | {"map_policy", "map_termination", "places"},
        ),
        (
            "env=Swimmer-v5 task.options.max_episode_steps=30 backend=envpool",
            OPTIONS | {"reward_components", "places"},
        ),
        ("env=PongNoFrameskip-v4 task.options.max_episode_steps=30", OPTIONS),
        ("env=Corridor algo=idaac", set()),
    ],
)
def test_a_report_has_the_sections_that_apply(tmp_path, overrides, expected, capsys):
    train(tmp_path, *overrides.split(), "--report")
    assert capsys.readouterr().out.endswith(f"Report: {tmp_path / 'report.html'}\n")
    assert section_names(tmp_path / "report.html") == COMMON | expected
    assert {path.stem for path in (tmp_path / "report").iterdir()} == COMMON | expected
    if "reward_components" in expected:
        columns = set(read_table(tmp_path / "report/reward_components.csv")[0])
        assert columns == {"option", "reward_forward", "reward_ctrl"}
    if "idaac" in overrides:
        assert read_table(tmp_path / "report/returns.csv")[-1]["return_gap"]


def test_a_browser_shows_every_figure_and_a_name_with_markup_as_text(tmp_path):
    page = train(tmp_path / MARKUP, "env=CartPole-v1", "--report") / "report.html"
    assert not re.search(r'(src|href)="(?!data:|#)', page.read_text())
    # The page alone, with a script that records what the browser made of it.
    probe = """<script>onload = () => document.body.textContent = JSON.stringify([
        [...document.querySelector("h1").textContent].map(c => c.charCodeAt()),
        [...document.images].map(image => image.naturalWidth)])</script>"""
    (tmp_path / "alone.html").write_text(page.read_text() + probe)
    browser = shutil.which("chromium")
    assert browser, "This test needs Chromium on the PATH."
    quiet = ["background-networking", "component-update", "sync", "quic", "gpu"]
    flags = ["--headless", "--no-first-run", *(f"--disable-{feature}" for feature in quiet)]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    command = [browser, *flags, (tmp_path / "alone.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    title, widths = json.loads(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1])
    assert "".join(map(chr, title)) == MARKUP
    assert len(widths) == len(list(page.parent.glob("report/*.png"))) > 8
    assert min(widths) > 400


def test_an_unfinished_run_reports_what_it_has(tmp_path):
    train(tmp_path, "env=CartPole-v1")
    (tmp_path / "summary.json").unlink()
    shutil.rmtree(tmp_path / "checkpoints")
    with (tmp_path / "metrics.csv").open("a") as file:
        file.write("128,entr")
    assert main(["report", str(tmp_path)]) == 0
    assert section_names(tmp_path / "report.html") == {
        "run",
        "returns",
        "diagnostics",
        "use_over_training",
    }
    assert "Unfinished" in (tmp_path / "report.html").read_text()


def test_evaluate_forces_an_option_and_marks_it_in_the_video(tmp_path, capsys):
    train(tmp_path, "env=FourRooms")
    outputs = []
    for _ in range(2):
        capsys.readouterr()
        assert main(["evaluate", str(tmp_path), "episodes=3", "option=2", "video=true"]) == 0
        outputs.append(capsys.readouterr().out)
    assert re.search(r"over 3 episodes \(95% interval .*option use 0% 0% 100% 0%", outputs[0])
    assert outputs[0] == outputs[1]
    frames = np.stack(imageio.mimread(tmp_path / "video-option2.mp4"))
    assert frames[:, 20, -20] / 255 == pytest.approx(
        np.tile(to_rgb(color(2)), (len(frames), 1)), abs=0.03
    )


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("option=4", "from 0 to 3"),
        ("episodes=0", "positive"),
        ("episode=3", "'episodes'"),
        ("video=true", "cannot be drawn"),
    ],
)
def test_evaluate_refuses_bad_input(tmp_path, argument, message, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygame", None)
    train(tmp_path, "env=CartPole-v1")
    assert main(["evaluate", str(tmp_path), argument]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("*.mp4"))


def test_the_use_of_64_options_fits_in_a_sentence():
    use = [{7: 0.25, 63: 0.75}.get(k, 0.0) for k in range(64)]
    result = {"eval_return": 1, "eval_returns": [1], "eval_interval": None, "eval_length": 1}
    sentence = describe(result | {"option_use": use, "hellinger": 0})
    assert "use 75% by option 63, 25% by option 7, with 2 of 64 in use;" in sentence


def test_compare_groups_a_sweep(tmp_path):
    train(tmp_path / "runs", "-m", "env=CartPole-v1", "algo=a2c,oc", "seed=0,1")
    config = tmp_path / "runs/algo=a2c,seed=0/config.json"
    config.write_text(config.read_text().replace('"a2c"', '"=$x^$"'))
    assert main(["compare", str(tmp_path / "runs"), f"out={tmp_path / 'all.html'}"]) == 0
    assert section_names(tmp_path / "all.html") == {"scores", "train_return"}
    table = {row["runs"]: row for row in read_table(tmp_path / "all/scores.csv")}
    assert list(table) == ["'=$x^$", "a2c", "oc"]
    summaries = [
        json.loads(path.read_text()) for path in tmp_path.glob("runs/algo=oc,*/summary.json")
    ]
    assert float(table["oc"]["mean"]) == np.mean([summary["eval_return"] for summary in summaries])


def test_a_new_run_learns_only_the_choice_among_an_old_runs_options(tmp_path, capsys):
    source = train(tmp_path / "old", "env=Pendulum-v1", "agent.num_options=3")
    new = tmp_path / "new"
    assert (
        main(
            [
                "train",
                f"options_from={source}",
                "agent.selector=softmax",
                "seed=1",
                f"run_dir={new}",
            ]
        )
        == 0
    )
    first = load_agent(new).selector.state_dict()
    assert main(["train", f"resume={new}", "total_frames=192"]) == 0
    before, after = load_agent(source), load_agent(new)
    # The options' parts include the observation statistics, which the options depend on.
    assert_close(
        after.option_parts().state_dict(), before.option_parts().state_dict(), atol=0, rtol=0
    )
    assert not after.selector.logits.weight.equal(first["logits.weight"])
    assert (
        main(["train", f"options_from={source}", "env=FourRooms", f"run_dir={tmp_path / 'x'}"]) == 2
    )
    assert "do not fit" in capsys.readouterr().err
