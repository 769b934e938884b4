"""Worker processes and threads step a task exactly as one loop does."""

import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from numpy.testing import assert_equal

from torchrl_options import UsageError, make_env


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("Ant-v5", {"backend": "parallel"}),
        ("Ant-v5", {"num_threads": 2}),
        ("PointMaze_UMaze-v3", {"backend": "parallel"}),
    ],
)
def test_whole_and_partial_steps_and_resets_match_one_thread(task, settings):
    def play(**settings):
        with closing(make_env(task, 4, **settings)) as env:
            stream, some = env.stream, np.array([1, 2, 3])
            actions = np.random.default_rng(0).uniform(-1, 1, (3, *env.action_spec.shape))
            frames = [stream.reset(), stream.step(actions[0]).observation, stream.reset(some[:1])]
            steps = [stream.step(actions[1, some], some), stream.step(actions[2])]
            frames += [step.observation for step in steps]
            return [each["observation"].numpy() for each in frames], [step[1:] for step in steps]

    assert_equal(play(**settings), play(num_threads=1))


def test_a_worker_starts_without_torch():
    modules = "torchrl_options.envs.parallel, torchrl_options.envs.gymnasium_envs"
    code = f"import sys, {modules}, torchrl_options.cli.main; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_workers_error_is_raised_with_its_cause():
    with pytest.raises(UsageError, match=r"refused the options.*gravityy"):
        make_env("Pendulum-v1", 2, backend="parallel", gravityy=3)


def test_so_is_one_that_cannot_be_pickled():
    class Jam(Exception):
        def __init__(self, code, where):
            super().__init__(f"{code} at the {where}")

    def jam():
        raise Jam(3, "knee")

    with pytest.raises(RuntimeError, match="Jam: 3 at the knee"):
        make_env(jam, 2, backend="parallel")
