"""Which precision a run's encoders take."""

import pytest
import torch

import torchrl_options as tro
from tests.runs.helpers import run
from torchrl_options.cli.sweeps import compose_config
from torchrl_options.runs.build import build_agent
from torchrl_options.runs.environments import open_env, opened


def precision_of(*overrides):
    config = compose_config("device=cpu", "num_envs=1", *overrides)
    with opened(open_env(config)) as env:
        return build_agent(config, env).encoder.autocast_dtype


@pytest.mark.parametrize(
    ("settings", "able", "dtype"),
    [
        ("env=procgen/coinrun", True, torch.bfloat16),
        ("env=procgen/coinrun", False, None),
        ("env=procgen/coinrun precision=float32", True, None),
        ("env=procgen/coinrun agent.encoder=nature", True, None),
        ("env=Corridor", True, None),
    ],
)
def test_impala_takes_bfloat16_where_the_cpu_has_it(monkeypatch, settings, able, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": able})
    assert precision_of(*settings.split()) == dtype


def test_emulated_bfloat16_comes_with_a_warning(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    with pytest.warns(UserWarning, match="precision=float32"):
        assert precision_of("env=Corridor", "precision=bfloat16") == torch.bfloat16


def test_a_run_resumes_in_another_precision(tmp_path):
    run(tmp_path)
    assert tro.train(resume=tmp_path, total_frames=128, precision="float32")["frames"] == 128
    assert compose_config(f"resume={tmp_path}").precision == "float32"
