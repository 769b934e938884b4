"""Which package has a task of a given id, and where EnvPool's version is the same task."""

import io
import re
from contextlib import redirect_stderr
from difflib import get_close_matches
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, parse_env_id

from torchrl_options.errors import UsageError, install_hint

# Ids that EnvPool steps as Gymnasium does, by the tests in tests/envs/test_backends.py.
# Its Ant and Humanoid, for two, do not. On the first kind it is the default.
FASTER_IN_ENVPOOL = re.compile(
    r"(Hopper|Walker2d|HalfCheetah|Swimmer|Inverted(Double)?Pendulum)-v5"
    r"|PointMaze_\w+-v3"
    r"|MiniGrid-(Empty|DoorKey|FourRooms|KeyCorridor|LavaGap|SimpleCrossing|LavaCrossing).*-v0"
)
_ALSO_IN_ENVPOOL = re.compile(
    r"(Hopper|Walker2d|HalfCheetah|Swimmer|Inverted(Double)?Pendulum)-v4"
    r"|CartPole-v[01]|Pendulum-v1|MountainCar(Continuous)?-v0|Acrobot-v1|FrozenLake(8x8)?-v1"
)


class Package(NamedTuple):
    """A package that registers the ids that match ``pattern``, and the extra that installs it."""

    pattern: str
    module: str
    extra: str
    family: str


PACKAGES = (
    Package(r"ALE/|\w+NoFrameskip-", "ale_py", "atari", "atari"),
    Package(r"MiniGrid-|BabyAI-", "minigrid", "minigrid", "minigrid"),
    Package(r"(Point|Ant)Maze_", "gymnasium_robotics", "robotics", "maze"),
)
# Gymnasium-Robotics 1.4 cannot build most of its arms and hands with MuJoCo 4, and MiniGrid 3.4
# lacks the patterns of its WFC tasks. So the bare id is EnvPool's.
ONLY_IN_ENVPOOL = re.compile(r"Fetch|Hand(Reach|Manipulate)|AdroitHand|FrankaKitchen|MiniGrid-WFC")
DOOM_DUELS = ("Cig-v1", "MultiDuel-v1")  # EnvPool declares one player, and then crashes
# By the start of EnvPool's module; the first that matches.
_ENVPOOL_FAMILIES = {
    "envpool.mujoco.dmc": "dm_control",
    "envpool.mujoco": "mujoco",
    "envpool.procgen": "procgen",
    "envpool.atari": "atari",
}


def is_same_in_envpool(env_id: str) -> bool:
    """Whether EnvPool is known to run the task that Gymnasium has under this id."""
    return bool(FASTER_IN_ENVPOOL.fullmatch(env_id) or _ALSO_IN_ENVPOOL.fullmatch(env_id))


def package_of(env_id: str) -> Package | None:
    """The known package whose ids look like this one."""
    return next((package for package in PACKAGES if re.match(package.pattern, env_id)), None)


def find_registration(env_id: str) -> EnvSpec | None:
    """Gymnasium's record of an id, after importing the installed package that may register it."""
    module = (package_of(env_id) or PACKAGES[0]).module  # older Atari ids have no mark
    if env_id not in gymnasium.registry and find_spec(module):
        with redirect_stderr(io.StringIO()):  # a notice about other tasks
            import_module(module)
    return gymnasium.registry.get(env_id)


def envpool_registration(env_id: str) -> tuple[str, dict] | None:
    """The family and settings of EnvPool's task of this id, if it is installed and has one."""
    if find_spec("envpool") is None:
        return None
    from envpool.registration import registry

    if env_id not in registry.specs:
        return None
    module, _, settings = registry.specs[env_id]
    families = (family for start, family in _ENVPOOL_FAMILIES.items() if module.startswith(start))
    package = package_of(env_id)
    family = package.family if package else next(families, "gymnasium")
    return family, settings


def successor(env_id: str, spec: EnvSpec | None) -> str | None:
    """The newest version of an id that Gymnasium has dropped, or can run only on mujoco-py."""
    retired = r"mujoco_py_error|:MujocoPy|gymnasium_robotics\.envs\.mujoco"
    if spec is not None and not re.search(retired, str(spec.entry_point)):
        return None
    try:
        namespace, name, version = parse_env_id(env_id)
    except gymnasium.error.Error:
        return None
    newest = find_highest_version(namespace, name)
    if version is None or newest is None or newest <= version:
        return None
    return f"{env_id.rpartition('-v')[0]}-v{newest}"


def unknown_task(env_id: str) -> UsageError:
    """The error for an id that no installed package has."""
    package = package_of(env_id)
    if package is not None and find_spec(package.module) is None:
        missing = f"{env_id} needs {package.module}.{envpool_advice(env_id)}"
        return UsageError(f"{missing} {install_hint(package.extra)}")
    version = find_highest_version(None, env_id)
    reason = f"add its version, {env_id}-v{version}"
    try:
        gymnasium.spec(env_id)
    except gymnasium.error.Error as error:
        reason = str(error).rstrip(".") if version is None else reason
    if find_spec("envpool") is None:
        more = f" The ids of EnvPool, such as dm_control's, need it. {install_hint('envpool')}"
    else:
        near = get_close_matches(env_id, import_module("envpool").list_all_envs(), 1, 0.8)
        more = f" EnvPool has {near[0]}." if near else ""
    others = "an id of Gymnasium or EnvPool, <module>:<id>, procgen/<game>"
    others += ", FourRooms, Corridor or Treasure"
    return UsageError(f"Cannot make {env_id!r}: {reason}. A task is {others}.{more}")


def envpool_advice(env_id: str) -> str:
    """A sentence that points to EnvPool's version of an id, if there is one."""
    there = envpool_registration(env_id) is not None
    return f" EnvPool's own version of this task is envpool/{env_id}." * there
