"""The examples, and the code and commands in the docs, at a small size."""

import difflib
import re
import runpy
import shlex
from functools import partial
from inspect import signature
from pathlib import Path

import pytest
from sphinx.cmd.build import build_main

import torchrl_options as tro
from torchrl_options.cli.main import main

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"```(python|console)\n(.*?)```", re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FRAMES = {
    "option_env_taxi": 1024,
    "idaac_procgen": 128,
    "oc_hd_atari": 160,
    "oc_hd_parallel_mujoco": 512,
}
BRIEFLY = {
    "train": ["total_frames=2048", "num_envs=8", "eval_episodes=2"],
    "evaluate": ["episodes=2"],
}


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_the_examples_run(script, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = runpy.run_path(str(script))["main"]
    once = {name: 1 for name in ("seeds", "episodes") if name in signature(run).parameters}
    run(FRAMES.get(script.stem, 2048), **once)
    assert re.search(r"return\D+\d", capsys.readouterr().out)


def test_ten_lines_turn_ppo_into_an_option_learner():
    scripts = (ROOT / f"examples/ppo_{name}.py" for name in ("stock", "with_options"))
    changes = difflib.ndiff(*(script.read_text().splitlines() for script in scripts))
    assert sum(line.startswith("+") for line in changes) <= 10


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.stem
)
def test_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torchrl_options.analysis.report.SAMPLE_STEPS", 60)
    monkeypatch.setattr("torchrl_options.analysis.report.FORCED_STEPS", 32)
    monkeypatch.setattr(tro, "train", partial(tro.train, eval_episodes=2))
    names = {}
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            shortened = re.sub(r"total_frames=[\d_]+", "total_frames=800", text)
            exec(re.sub(r"episodes=\d+", "episodes=2", shortened), names)
        for command in re.findall(r"^torchrl-options (.*)", text, re.MULTILINE):
            words = shlex.split(command, comments=True)
            assert main(words + BRIEFLY.get(words[0], [])) == 0, command


def test_the_site_builds_without_a_warning(tmp_path):
    assert build_main(["--fail-on-warning", "--quiet", str(ROOT / "docs"), str(tmp_path)]) == 0
    assert "<mfrac>" in (tmp_path / "algorithms/option-critic.html").read_text()
    assert str(ROOT) not in (tmp_path / "tutorials/from-ppo.html").read_text()
