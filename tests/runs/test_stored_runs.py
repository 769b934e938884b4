"""Runs that earlier releases stored open, act as they did, and continue."""

import json
import shutil

import pytest
import torch
from gymnasium.wrappers import FlattenObservation
from tensordict import TensorDict
from torch.testing import assert_close

import torchrl_options as tro
from tests.runs.helpers import FIXTURES
from torchrl_options.analysis.evaluation import acting
from torchrl_options.cli.main import main
from torchrl_options.runs import checkpoints
from torchrl_options.runs.compose import stored_config

KINDS = ["bounds", "tuple", "pictured", "grey", "rooms", "pooled_lake", "pooled_ant"]


@pytest.mark.parametrize("version", range(1, checkpoints.FORMAT_VERSION + 1))
def test_a_run_of_each_format_opens_and_continues(tmp_path, version):
    shutil.unpack_archive(FIXTURES / f"format{version}.zip", tmp_path)
    before = checkpoints.read_checkpoint(tmp_path)
    env = tro.make_env("Pendulum-v1", 2, max_episode_steps=5)
    assert tro.evaluate(tro.load_agent(tmp_path), env, 2)["eval_length"] == 5
    assert main(["train", f"resume={tmp_path}", "total_frames=60"]) == 0
    after = checkpoints.read_checkpoint(tmp_path)
    assert after["recipe"]["layout"]["frame_stack"] == 2
    assert after["learner"]["optimizers"]["policy"]["state"][0]["step"] == 6
    assert after["agent"]["normalizer.count"] == before["agent"]["normalizer.count"] + 20 >= 60
    kept = [{k: v for k, v in s["agent"].items() if "normalizer" not in k} for s in (after, before)]
    assert_close(*kept, atol=0.02, rtol=0)
    assert list(tro.read_metrics(tmp_path)["loss_critic"]) == [20, 40, 60]


@pytest.fixture
def stored(tmp_path):
    """Runs of format 2. Each ``played.json`` has eight greedy steps that its release took."""
    shutil.unpack_archive(FIXTURES / "format2_kinds.zip", tmp_path)
    return tmp_path


def replay(run_dir):
    played, agent = json.loads((run_dir / "played.json").read_text()), tro.load_agent(run_dir)
    state, ours = agent.initial_state(), {"action": [], "values": []}
    for observation, first in zip(played["observation"], played["is_init"], strict=True):
        given = {"observation": observation, "is_init": first, "forced_option": 1}
        state.update(TensorDict({key: torch.tensor(value) for key, value in given.items()}))
        ours["values"].append(tro.AgentPass(agent, state).option_values)
        with acting(greedy=True):
            ours["action"].append(agent(state)["action"])
        state = state["next"]
    theirs = {key: torch.tensor(played[key]) for key in ours}
    return {key: torch.stack(values) for key, values in ours.items()}, theirs


@pytest.mark.parametrize("kind", KINDS)
def test_format_2_gives_the_same_actions_and_resumes(stored, kind):
    run_dir = stored / kind
    assert_close(*replay(run_dir), atol=1e-5, rtol=1e-5, check_dtype=False)
    assert main(["evaluate", str(run_dir), "episodes=2", "--trust"]) == 0
    # The last update of an annealed run is tiny, so the agent must come out nearly as it went in.
    config = run_dir / "config.json"
    config.write_text(config.read_text().replace('"lr": 0.02', '"lr": 1e-9'))
    before = tro.load_agent(run_dir).state_dict()
    assert main(["train", f"resume={run_dir}", "total_frames=128", "--trust"]) == 0
    after = tro.load_agent(run_dir).state_dict()
    assert after.keys() == before.keys()
    assert_close(*({k: v for k, v in s.items() if "normalizer" not in k} for s in (after, before)))
    assert json.loads((run_dir / "summary.json").read_text())["frames"] == 128
    assert main(["train", f"options_from={run_dir}", f"run_dir={stored / 'new'}", "--trust"]) == 0


def test_format_2_did_not_store_where_indices_start(stored):
    for command in ("evaluate", "report"):
        assert main([command, str(stored / "shifted"), "--trust"]) == 0


def test_an_agent_of_a_flattened_task_plays_on_make_env(stored):
    def task(observations, actions, **more):
        kinds = {"observations": observations, "actions": actions}
        return tro.make_env("tests.tasks:Spaces-v0", 2, **kinds, **more)

    agent = tro.load_agent(stored / "tuple")
    assert len(tro.evaluate(agent, task("unlike_tuple", "bounded"), 3)["eval_returns"]) == 3
    agent = tro.load_agent(stored / "pictured")
    with pytest.raises(tro.UsageError, match="wrappers"):
        tro.evaluate(agent, task("pictured", "multi_discrete"), 3)
    flat = task("pictured", "multi_discrete", wrappers=[FlattenObservation])
    assert len(tro.evaluate(agent, flat, 3)["eval_returns"]) == 3


@pytest.mark.parametrize(
    ("env", "options", "expected"),
    [
        ("Pong-v4", {}, {"frameskip": 4}),
        (
            "ALE/Pong-v5",
            {"frame_skip": 2, "gray_scale": False},
            {"frameskip": 2, "grayscale": False},
        ),
        ("Pendulum-v1", {"frame_skip": 2}, {"frame_skip": 2}),
    ],
)
def test_a_stored_config_keeps_the_atari_game_that_it_ran(stored, env, options, expected):
    path = stored / "bounds/config.json"
    record = json.loads(path.read_text())
    record["config"]["env"], record["config"]["task"]["options"] = env, options
    path.write_text(json.dumps(record))
    assert stored_config(path.parent).task.options == expected


def test_and_the_version_of_a_task_that_it_ran(stored):
    assert stored_config(stored / "pooled_ant").env == "envpool/Ant-v5"
