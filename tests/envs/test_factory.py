import sys

import pytest

from torchrl_options import UsageError, make_env


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("Hopper-v2", {}, "successor, Hopper-v5"),
        ("CheetahRn-v1", {}, "EnvPool has CheetahRun-v1"),
        ("envpool/CheetahRn-v1", {}, "Did you mean 'CheetahRun-v1'"),
        ("CheetahRun-v1", {"wrappers": [print]}, "Gymnasium"),
        ("CheetahRun-v1", {"entries": ["speed"]}, "position, velocity"),
        ("CartPole-v1", {"entries": ["speed"]}, "one array"),
        ("Hoper-v5", {}, "Hopper"),
        ("procgen/bigfsh", {}, "Did you mean 'bigfish'"),
        ("Hopper-v5", {"backend": "ale"}, "gymnasium"),
        ("FourRooms", {"goal": (0, 0)}, "free"),
        ("FourRooms", {"gaol": (1, 1)}, "gaol"),
        ("FourRooms", {"num_envs": 0}, "num_envs"),
    ],
)
def test_bad_requests_name_the_fix(name, arguments, message):
    with pytest.raises(UsageError, match=message):
        make_env(name, **arguments)


def test_without_envpool_the_other_simulators_serve(monkeypatch):
    monkeypatch.setitem(sys.modules, "envpool", None)
    assert make_env("Hopper-v5").backend == "gymnasium"
    assert make_env("BreakoutNoFrameskip-v4").backend == "ale"
    with pytest.raises(UsageError, match=r"pip install \"\.\[envpool\]\""):
        make_env("procgen/maze")
