"""The package as users get it: installed with no extras, away from this checkout."""

import os
import subprocess
import sys
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent


def required(name, extras, found):
    """The installed distributions that ``name`` needs, directly or not."""
    for requirement in map(Requirement, distribution(name).requires or []):
        marker = requirement.marker
        key = canonicalize_name(requirement.name), frozenset(requirement.extras)
        if key not in found and (
            not marker or any(marker.evaluate({"extra": e}) for e in ["", *extras])
        ):
            found.add(key)
            required(*key, found)
    return {name for name, _ in found}


def bare_environment(folder):
    """A virtual environment with links to the required packages, which saves downloading them."""
    venv.create(folder)
    (site,) = folder.glob("lib/python*/site-packages")
    for name in required("torchrl-options", [], set()):
        package = distribution(name)
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(package.locate_file(top))
    return folder / "bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_trains_and_reports_and_names_its_missing_extras(tmp_path, source):
    def run(*command, status=0):
        clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        result = subprocess.run(command, cwd=tmp_path, env=clean, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    tools, package = bare_environment(tmp_path / "venv"), f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)  # by way of the sdist
        (package,) = tmp_path.glob("dist/*.whl")
    run(sys.executable, "-m", "pip", "--python", tools / "python", "install", "--no-deps", package)
    assert list(tmp_path.glob("venv/lib/*/site-packages/torchrl_options/py.typed"))

    command = [tools / "torchrl-options", "train"]
    run(*command, "total_frames=160", "eval_episodes=2", "agent.num_options=2", "--report")
    assert list(tmp_path.glob("runs/*/report.html"))
    extras = {"Hopper-v5": "mujoco", "ALE/Pong-v5": "atari", "procgen/maze": "envpool"}
    for task, extra in extras.items() if source == "wheel" else ():
        assert f'pip install ".[{extra}]"' in run(*command, f"env={task}", status=2)
