"""An id means one task on every backend."""

import sys
import warnings
from collections import Counter

import ale_py
import envpool
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers import AtariPreprocessing
from minigrid.core.grid import Grid
from torch.testing import assert_close

from torchrl_options import LeanCollector, UsageError, make_agent, make_env
from torchrl_options.envs import catalog

gymnasium.register_envs(ale_py)
TWINS = [name for name in envpool.list_all_envs() if catalog.is_same_in_envpool(name)]
BOTH = ("envpool", "gymnasium")


def twins(*starts):
    return [name for name in TWINS if name.startswith(starts) and catalog.find_registration(name)]


def play(name, steps, num_envs=1, **arguments):
    torch.manual_seed(0)
    env = make_env(name, num_envs, rewards="raw", **arguments)
    return env.rollout(steps, break_when_any_done=False)


@pytest.mark.parametrize("name", twins(""))
def test_both_backends_have_one_layout_actions_and_time_limit(name):
    with warnings.catch_warnings(action="ignore"):
        pooled, own = (make_env(name, backend=backend) for backend in BOTH)
    assert pooled.layout == own.layout
    assert pooled.action_spec == own.action_spec
    task = own.stream.simulator.envs[0]
    limit = task.spec.max_episode_steps or task.unwrapped.max_steps
    assert pooled.stream.simulator.envs.config["max_episode_steps"] == limit


@pytest.mark.parametrize("name", twins("Hopper", "Walker", "HalfCheetah", "Swimmer", "Inverted"))
def test_mujoco_steps_alike(name):
    assert make_env(name).backend == BOTH[name.endswith("v4")]
    pooled = play(name, 20, backend="envpool")[0]
    task = gymnasium.make(name).unwrapped
    task.reset()
    for step in pooled:
        if step["is_init"]:
            task.set_state(*mujoco_state(task, step["observation"].double().numpy()))
        observation, reward, terminated, *_ = task.step(step["action"].numpy())
        assert step["next", "observation"].numpy() == pytest.approx(observation, abs=2e-3)
        assert step["next", "reward"].item() == pytest.approx(reward, abs=1e-3)
        assert step["next", "terminated"] == terminated


def mujoco_state(task, seen):
    if "DoublePendulum" in type(task).__name__:
        return np.r_[seen[0], np.arctan2(seen[1:3], seen[3:5])], seen[5:8]
    hidden = task.model.nq + task.model.nv - len(seen)
    return np.split(np.r_[np.zeros(hidden), seen], [task.model.nq])


STATE_OF = {
    "Pendulum": lambda seen: [np.arctan2(seen[1], seen[0]), seen[2]],
    "Acrobot": lambda seen: [*np.arctan2(seen[[1, 3]], seen[[0, 2]]), *seen[4:]],
}


@pytest.mark.parametrize("name", twins("CartPole", "Pendulum", "MountainCar", "Acrobot"))
def test_classic_control_steps_and_starts_alike(name):
    task = gymnasium.make(name).unwrapped
    for step in play(name, 150, backend="envpool")[0]:
        task.reset()
        state = STATE_OF.get(name[:-3], list)(step["observation"].double().numpy())
        task.state = np.array(state)
        observation, reward, terminated, *_ = task.step(step["action"].numpy()[()])
        assert step["next", "observation"].numpy() == pytest.approx(observation, abs=1e-4)
        assert step["next", "reward"].item() == pytest.approx(reward, abs=1e-4)
        assert step["next", "terminated"] == terminated
    pooled, own = (make_env(name, 300, backend=b).reset()["observation"] for b in BOTH)
    assert_close(pooled.std(0), own.std(0), rtol=0.2, atol=1e-4)


@pytest.mark.parametrize("name", twins("FrozenLake"))
def test_frozen_lake_is_one_hot_and_slips_alike(name):
    steps = play(name, 300, 32, backend="envpool").reshape(-1)
    table = gymnasium.make(name).unwrapped.P
    assert steps["observation"].shape[-1] == len(table)
    cells, following = (each["observation"].argmax(-1).tolist() for each in (steps, steps["next"]))
    outcomes = (steps["next", key][:, 0].tolist() for key in ("reward", "terminated"))
    seen = Counter(zip(cells, steps["action"].tolist(), following, *outcomes, strict=True))
    assert all(tuple(rest) in [o[1:] for o in table[cell][move]] for cell, move, *rest in seen)
    down = {
        after: count for (cell, move, after, *_), count in seen.items() if cell == move - 1 == 0
    }
    assert np.array(list(down.values())) / sum(down.values()) == pytest.approx([1 / 3] * 3, abs=0.1)


@pytest.mark.parametrize("name", twins("PointMaze"))
def test_point_mazes_step_and_start_alike(name):
    task = gymnasium.make(name).unwrapped
    task.reset()
    for step in play(name, 200, backend="envpool")[0]:
        _, task.goal, position, speed = step["observation"].double().numpy().reshape(4, 2)
        task.point_env.set_state(position, speed)
        observation, reward, _, _, info = task.step(step["action"].numpy())
        expected = gymnasium.spaces.flatten(task.observation_space, observation)
        assert step["next", "observation"].numpy() == pytest.approx(expected, abs=1e-3)
        assert step["next", "reward"].item() == pytest.approx(reward, abs=1e-3)
        assert step["next", "episode_success"] >= info["success"]
    pool = make_env(name, backend="envpool")
    pooled = np.stack([pool.stream.reset()["observation"][0, :4] for _ in range(600)])
    resets = [task.reset()[0] for _ in range(600)]
    own = np.stack([np.r_[each["achieved_goal"], each["desired_goal"]] for each in resets])
    assert pooled.std(0) == pytest.approx(own.std(0), rel=0.15)
    assert (abs(pooled.mean(0) - own.mean(0)) < 0.25 * own.std(0)).all()


@pytest.mark.filterwarnings("ignore:The agent does not read text")
@pytest.mark.parametrize("name", twins("MiniGrid"))
def test_minigrid_steps_and_starts_alike(name):
    env, task = make_env(name, rewards="raw"), gymnasium.make(name).unwrapped
    assert env.backend == "envpool"
    contents = {"pooled": [], "own": []}
    for episode in range(100):
        env.stream.reset()
        task.reset(seed=episode)
        (state,) = env.stream.simulator.envs.debug_states(np.int32([0]))
        cells = np.reshape(state.grid, (state.width, state.height, 3))
        for source, grid in {"pooled": cells, "own": task.grid.encode()}.items():
            contents[source].append(np.bincount(grid[..., 0].ravel(), minlength=11))
        if episode < 3:
            task.grid, _ = Grid.decode(cells)
            task.agent_pos, task.agent_dir = state.agent_pos, state.agent_dir
            task.obj = task.grid.get(*state.target_pos) if min(state.target_pos) >= 0 else None
            replay_minigrid(env, task, np.random.default_rng(episode))
    pooled, own = (np.mean(counts, 0) for counts in contents.values())
    assert pooled == pytest.approx(own, rel=0.15, abs=0.5)


def replay_minigrid(env, task, rng):
    for action in rng.choice(7, 80, p=[0.15, 0.15, 0.35, 0.15, 0.03, 0.15, 0.02]):
        step = env.stream.step(np.array([action]))
        observation, reward, terminated, truncated, _ = task.step(action)
        assert (step.observation["observation", "image"][0].numpy() == observation["image"]).all()
        assert step.observation["observation", "vector"][0].argmax() == observation["direction"]
        assert (step.reward[0], step.terminated[0]) == (pytest.approx(reward), terminated)
        if terminated or truncated:
            return


@pytest.mark.parametrize("name", ["Ant-v5", "Humanoid-v5", "Blackjack-v1", "BabyAI-GoToObj-v0"])
@pytest.mark.filterwarnings("ignore:The agent does not read text")
def test_envpools_own_version_of_another_task_has_its_own_name(name):
    with pytest.raises(UsageError, match=f"envpool/{name}"):
        make_env(name, backend="envpool")
    assert make_env(name).backend == "gymnasium"
    assert make_env(f"envpool/{name}").backend == "envpool"


@pytest.mark.filterwarnings("ignore:The agent does not read text")
@pytest.mark.parametrize(
    "name",
    [
        *("AntMaze_UMaze-v5", "CheetahRun-v1", "ManipulatorBringBall-v1", "MetaWorld/Reach-v3"),
        *("FetchReach-v4", "Pong-v5", "BigfishEasy-v0", "Catch-v0", "Highway-v0", "Cleaner-v0"),
        *("Snake-v1", "Play2048-v1", "BabyAI-GoToObj-v0", "FrankaKitchen-v1"),
        "MiniGrid-WFC-MazeSimple-v0",
    ],
)
def test_a_name_of_each_family_works_as_typed(name):
    env = make_env(name, 2)
    agent = make_agent(env.observation_spec, env.action_spec, 2, width=0.25)
    batch = LeanCollector(env, agent, 20).rollout()
    assert batch["action_log_prob"].isfinite().all()
    if "action_mask" in batch.keys() and batch["action"].ndim == 2:  # noqa: SIM118
        assert batch["action_mask"].gather(-1, batch["action"][..., None].long()).all()


@pytest.mark.parametrize(("name", "newest"), [("Walker2d-v3", "v5"), ("Pendulum-v0", "v1")])
def test_an_id_that_gymnasium_has_retired_runs_on_envpool_or_names_its_successor(
    name, newest, monkeypatch
):
    with pytest.warns(UserWarning, match=f"successor is {name[:-2]}{newest}"):
        assert make_env(name).backend == "envpool"
    monkeypatch.setitem(sys.modules, "envpool", None)
    with pytest.raises(UsageError, match=f"successor, {name[:-2]}{newest}"):
        make_env(name)


def register_pong(name, **changes):
    limit = changes.pop("max_episode_steps", None)
    pong = gymnasium.spec("ALE/Pong-v5")
    settings = pong.kwargs | {"repeat_action_probability": 0.0} | changes
    gymnasium.register(name, pong.entry_point, max_episode_steps=limit, kwargs=settings)
    return name


@pytest.mark.parametrize("backend", ["envpool", "ale"])
def test_an_atari_registration_is_honoured(backend):
    name = register_pong(f"Wide{backend}-v0", full_action_space=True, max_episode_steps=7)
    assert make_env(name, backend=backend).action_spec.n == 18
    truncated = play(name, 20, backend=backend)["next", "truncated"]
    assert truncated.flatten().nonzero().flatten().tolist() == [6, 13]


@pytest.mark.parametrize("backend", ["envpool", "ale"])
@pytest.mark.parametrize("frameskip", [2, 4])
def test_an_atari_game_runs_at_its_registered_frame_skip(backend, frameskip):
    """Left alone, Pong concedes its third point at a fixed emulator frame."""

    def steps_to_third_point(step):
        return np.flatnonzero([step() for _ in range(400)])[2]

    name = register_pong(f"Skip{frameskip}{backend}-v0", frameskip=frameskip)
    oracle = AtariPreprocessing(gymnasium.make(name, frameskip=1), 0, frameskip)
    oracle.reset(seed=0)
    env = make_env(name, backend=backend, noop_max=1)
    env.reset()
    ours = steps_to_third_point(lambda: env.stream.step(np.zeros(1, int)).reward[0])
    assert ours == pytest.approx(steps_to_third_point(lambda: oracle.step(0)[1]), abs=2)


def test_ram_and_a_games_mode_are_honoured():
    ram = make_env(register_pong("Ram-v0", obs_type="ram", full_action_space=True))
    assert (ram.observation_spec["observation"].shape, ram.action_spec.n) == ((1, 128), 18)
    plain, other = (play("ALE/Freeway-v5", 30, mode=mode)["observation"] for mode in (0, 3))
    assert not plain.equal(other)


@pytest.mark.parametrize("backend", ["envpool", "ale"])
def test_atari_options_have_one_set_of_names(backend):
    small = {"img_height": 40, "img_width": 50, "grayscale": False, "frame_stack": 2}
    env = make_env("ALE/Pong-v5", backend=backend, **small)
    agent = make_agent(env.observation_spec, env.action_spec)
    assert LeanCollector(env, agent, 2).rollout()["observation"][0, 0].numel() == 6 * 40 * 50
    assert agent.encoder.network[1].in_channels == 6
    with pytest.raises(UsageError, match="Did you mean 'frameskip'"):
        make_env("ALE/Pong-v5", backend=backend, frame_skip=2)


def test_without_no_ops_every_game_starts_alike():
    starts = make_env("MsPacmanNoFrameskip-v4", 3, noop_max=0).reset()["observation"]
    assert len(starts.unique(dim=0)) == 1


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("Pong-v4", {}, "frameskip=4"),
        ("ALE/Pong-v5", {"backend": "envpool", "noop_max": 0}, "cannot honour noop_max=0"),
        ("ALE/Pong-v5", {"backend": "ale", "mode": 1}, "cannot honour mode=1"),
        ("ALE/Pong-v5", {"noop_max": 0, "mode": 1}, "No backend"),
        ("ALE/Pong-v5", {"noop_max": -1}, "from 0"),
        ("ALE/Pong-v5", {"mode": 99}, "mode"),
        ("Cig-v1", {}, "several players"),
        ("Go9x9-v1", {}, "2 players"),
        ("FlatPack-v0", {}, "combinations"),
    ],
)
def test_what_cannot_be_honoured_is_refused(name, arguments, message):
    with pytest.raises(UsageError, match=message):
        make_env(name, **arguments).reset()
