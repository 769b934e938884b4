"""People's tasks, from training to a loaded agent and a report."""

import json
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from tensordict import TensorDict
from torch.testing import assert_close
from torchrl.envs import GymEnv
from torchrl.modules import get_env_transforms_from_module

import torchrl_options as tro
from tests.helpers import read_table
from tests.runs.helpers import SMALL, run, weights
from tests.tasks import OpensOnce, Scripted
from torchrl_options.analysis.evaluation import acting
from torchrl_options.cli.main import main
from torchrl_options.runs import checkpoints, loading

SHAPES = array_shapes(min_dims=0, max_dims=2, max_side=3)
INTEGERS = st.sampled_from([np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16])
RANGES = [(-1, 1), (16, 28), (-0.1, 0.3), (0.1, 0.1), (0, np.inf), (-np.inf, -2), (-np.inf, np.inf)]


@st.composite
def boxes(draw):
    shape, dtype = draw(SHAPES), draw(st.sampled_from([np.float16, np.float32, np.float64]))
    size = int(np.prod(shape))
    pairs = draw(st.lists(st.sampled_from(RANGES), min_size=size, max_size=size))
    low, high = (np.array(side, dtype).reshape(shape) for side in zip(*pairs, strict=True))
    return spaces.Box(low, high, shape, dtype)


@st.composite
def discrete_spaces(draw):
    shape, dtype, count = draw(SHAPES), draw(INTEGERS), draw(st.integers(1, 4))
    start = draw(st.sampled_from([0, 5] if np.dtype(dtype).kind == "u" else [0, 5, -2]))
    kind = draw(st.sampled_from(["index", "box", "binary"]))
    if kind == "box":
        return spaces.Box(start, start + count, shape, dtype)
    if not shape:
        return spaces.Discrete(count, start=start, dtype=dtype)
    if kind == "binary":
        return spaces.MultiBinary(shape)
    counts = count + np.arange(np.prod(shape)).reshape(shape) % 2
    return spaces.MultiDiscrete(counts, dtype, start=np.full(shape, start))


ARRAYS = boxes() | discrete_spaces()
PICTURES = st.sampled_from([(7, 7, 3), (2, 6, 9), (8, 5), (36, 36, 1), (11,)]).map(
    lambda shape: spaces.Box(0, 255, shape, np.uint8)
)
OBSERVATIONS = st.recursive(
    ARRAYS | PICTURES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(
            st.sampled_from(["observation", "action", "goal"]), inner, min_size=1
        ).map(spaces.Dict)
    ),
    max_leaves=4,
)


def as_tensors(observation):
    if isinstance(observation, tuple):
        observation = {str(index): part for index, part in enumerate(observation)}
    if isinstance(observation, dict):
        return TensorDict({name: as_tensors(part) for name, part in observation.items()})
    return torch.as_tensor(np.array(observation))


@pytest.mark.filterwarnings("ignore:.*WARN")  # Gymnasium's advice on unusual spaces
@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(OBSERVATIONS, ARRAYS, st.integers(1, 3), st.sampled_from(["oc_hd", "option_idaac"]))
def test_a_loaded_agent_does_on_the_task_itself_what_the_trained_one_does_on_the_env(
    observations, actions, stack, algo
):
    seen = []

    def make_task():
        task = Scripted(observations, actions)  # it refuses an action outside its space
        return gymnasium.wrappers.TransformObservation(task, lambda o: seen.append(o) or o, None)

    gymnasium.registry["Drawn-v0"] = gymnasium.envs.registration.EnvSpec("Drawn-v0", make_task)
    brief = ("total_frames=32", "rollout_length=8", "update.minibatches=1", "agent.width=0.25")
    with tempfile.TemporaryDirectory() as folder:
        run(folder, f"algo={algo}", "env=Drawn-v0", f"task.frame_stack={stack}", *brief)
        loaded = tro.load_agent(folder)
        trained = loading.read_agent(checkpoints.read_checkpoint(Path(folder)), trust=False)
    seen.clear()
    collector = tro.LeanCollector(tro.make_env("Drawn-v0", frame_stack=stack), trained, 4)
    collector.steering["forced_option"] = torch.tensor([1])
    with acting(greedy=True):
        expected, state = collector.rollout()[0], loaded.initial_state()
        for observation, step in zip(seen[:4], expected, strict=True):
            state.update({"observation": as_tensors(observation), "forced_option": torch.tensor(1)})
            values = tro.AgentPass(loaded, state).option_values
            assert_close(values, tro.AgentPass(trained, step).option_values, atol=1e-4, rtol=1e-4)
            action = loaded(state)["action"]
            assert_close(action, step["action"], atol=1e-2, rtol=1e-3)
            wide_unsigned = actions.dtype == np.uint16  # torch cannot compute in it
            assert actions.contains(
                action.numpy().astype(actions.dtype) if wide_unsigned else action.numpy()
            )
            state = state["next"].set("is_init", torch.tensor([False]))


@pytest.mark.parametrize("name", ["FrozenLake-v1", "PointMaze_UMaze-v3"])
def test_a_loaded_agent_also_reads_torchrls_own_gym_env(tmp_path, name):
    run(tmp_path, f"env={name}", "task.options.max_episode_steps=9")
    agent, env = tro.load_agent(tmp_path), GymEnv(name, categorical_action_encoding=True)
    steps = env.append_transform(get_env_transforms_from_module(agent)).rollout(3, agent)
    raw = steps.select(*env.observation_keys)[0]
    raw = raw["observation"].item() if name == "FrozenLake-v1" else raw.numpy()
    flat = torch.tensor(spaces.flatten(env.observation_space, raw)).float()
    values = tro.AgentPass(agent, TensorDict(observation=flat)).option_values
    assert_close(tro.AgentPass(agent, steps[0]).option_values, values)


def test_a_task_learns_equally_well_in_any_units_of_action(tmp_path, capsys):
    scores = []
    for low, high in [(-1, 1), (16, 28), (0, 100)]:
        task = {"low": low, "high": high, "max_episode_steps": 16}
        brief = ("num_envs=16", "total_frames=8192", "optimizer.lr=3e-3", "eval_episodes=64")
        options = [f"task.options.{name}={value}" for name, value in task.items()]
        settings = ("algo=daac", "update.value_epochs=2", "update.minibatches=2", *brief, *options)
        scores.append(
            run(tmp_path / str(low), "env=tests.tasks:Steer-v0", *settings)["eval_return"]
        )
    assert min(scores) > -2.5  # standing still scores -8
    assert scores == pytest.approx([scores[0]] * 3, rel=0.02)
    moved = ["task.options.low=16", "task.options.high=28"]
    assert main(["evaluate", str(tmp_path / "-1"), *moved, "--trust"]) == 0
    assert float(capsys.readouterr().out.split()[1]) > -2.5


def test_options_that_move_to_other_bounds_take_those(tmp_path):
    task = ["task.options.low=-1", "task.options.high=1", "task.options.max_episode_steps=4"]
    run(tmp_path / "old", "env=tests.tasks:Steer-v0", *task)
    moved = ["task.options.low=16", "task.options.high=28", f"run_dir={tmp_path / 'new'}"]
    assert main(["train", f"options_from={tmp_path / 'old'}", *moved, "--trust"]) == 0
    policy = tro.load_agent(tmp_path / "new").policy
    assert (policy.bounds.tolist(), policy.units.tolist()) == ([[16], [28]], [[22], [6]])


def train(run_dir, *words):
    return main(["train", *SMALL, f"run_dir={run_dir}", *words])


def test_a_simulator_that_opens_once_is_trained_evaluated_and_reported(
    tmp_path, capsys, short_samples
):
    task = ("env=tests.tasks:OpensOnce-v0", "num_envs=1", "eval_every=32", "rollout_length=15")
    assert train(tmp_path, *task, "--report") == 0
    assert "4.0 steps per episode; success rate 50%" in capsys.readouterr().out
    metrics = tro.read_metrics(tmp_path)
    assert list(metrics["eval_success_rate"].values()) == [0.5] * 3
    assert set(metrics["train_length"].values()) == {4}
    assert 0.5 <= metrics["success_rate"][105] < 0.6
    assert json.loads((tmp_path / "summary.json").read_text())["success_rate"] == 0.5
    assert main(["evaluate", str(tmp_path), "episodes=6", "--trust"]) == 0
    assert not OpensOnce.is_open


def test_nothing_in_info_stops_a_run_or_its_report(tmp_path, short_samples):
    assert train(tmp_path, "env=tests.tasks:Chatty-v0", "--report") == 0
    row = read_table(tmp_path / "report/reward_components.csv")[0]
    assert set(row) == {"option", "reward_wild", "reward_mixed", "reward_rare"}
    assert (float(row["reward_mixed"]), float(row["reward_rare"])) == (1, 2)
    assert 1 < float(row["reward_wild"]) < 2


@pytest.mark.parametrize(
    "task",
    ["env=MiniGrid-DoorKey-5x5-v0 algo=idaac", "env=PointMaze_UMaze-v3", "env=CartpoleSwingup-v1"],
)
@pytest.mark.filterwarnings("always:The agent does not read")
def test_the_usual_first_tasks_are_trained_and_reported(tmp_path, task, short_samples, capsys):
    assert train(tmp_path, *task.split(), "--report") == 0
    lines = capsys.readouterr().err.splitlines()
    assert len([line for line in lines if "mission" in line]) == ("MiniGrid" in task)
    assert ("success rate" in (tmp_path / "report.html").read_text()) == ("Maze" in task)


def test_one_seed_gives_one_run_of_a_task_that_draws_from_the_global_generators(tmp_path):
    run(tmp_path / "a", "env=tests.tasks:Global-v0")
    run(tmp_path / "b", "env=tests.tasks:Global-v0", "eval_every=32")
    assert_close(weights(tmp_path / "a"), weights(tmp_path / "b"), atol=0, rtol=0)


def test_task_options_of_any_name_apply_in_training_and_anew_in_evaluation(tmp_path, capsys):
    options = [f"task.options.{name}=1" for name in ("seed", "gamma", "num_envs", "device")]
    assert train(tmp_path, "env=tests.tasks:Named-v0", *options) == 0
    assert capsys.readouterr().out.startswith("Return 4 ")
    assert main(["evaluate", str(tmp_path), "task.options.gamma=7", "episodes=2", "--trust"]) == 0
    assert capsys.readouterr().out.startswith("Return 10 ")
    assert main(["evaluate", str(tmp_path), "agent.encoder.depth=2", "--trust"]) == 2


def test_wrappers_and_entries_are_settings_and_stored_wrappers_need_trust(tmp_path):
    limit = "{_target_:gymnasium.wrappers.TimeLimit,max_episode_steps:3}"
    wrappers = f"task.wrappers=[minigrid.wrappers.FullyObsWrapper,{limit}]"
    assert train(tmp_path, "env=MiniGrid-DoorKey-5x5-v0", wrappers, "task.entries=[image]") == 0
    assert json.loads((tmp_path / "summary.json").read_text())["eval_length"] == 3
    assert tro.load_agent(tmp_path).encoder.shape == (5, 5, 3)
    config = tmp_path / "config.json"
    record = json.loads(config.read_text())
    del record["config"]["task"]["wrappers"][1]
    config.write_text(json.dumps(record))
    assert main(["evaluate", str(tmp_path), "episodes=1"]) == 2
    assert main(["evaluate", str(tmp_path), "episodes=1", "--trust"]) == 0


@pytest.mark.parametrize("env", ["CartPole-v1", "FourRooms"])
@pytest.mark.parametrize("num_envs", [1, 4])
def test_a_run_resumes_with_another_number_of_envs(tmp_path, env, num_envs):
    run(tmp_path, f"env={env}")
    assert main(["train", f"resume={tmp_path}", "total_frames=160", f"num_envs={num_envs}"]) == 0
    states = checkpoints.read_checkpoint(tmp_path)
    assert states["progress"]["frames"] == 160
    assert states["learner"]["updates"] == 3 + 4 // num_envs
