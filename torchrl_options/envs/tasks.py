"""Turns a task's name into its family and the simulators that can run it."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from torchrl_options.envs import atari, catalog, corridor
from torchrl_options.envs.four_rooms import FourRooms
from torchrl_options.envs.gymnasium_envs import Wrapper, make_gymnasium
from torchrl_options.envs.native import EnvPoolSimulator
from torchrl_options.envs.simulator import SimulatorFactory
from torchrl_options.envs.stream import Preprocessing
from torchrl_options.envs.treasure import Treasure
from torchrl_options.errors import UsageError, check_choice, install_hint

PROCGEN_GAMES = (
    *("bigfish", "bossfight", "caveflyer", "chaser", "climber", "coinrun", "dodgeball"),
    *("fruitbot", "heist", "jumper", "leaper", "maze", "miner", "ninja", "plunder", "starpilot"),
)
EVALUATION_LIMIT = 10_000  # steps, for a task that might otherwise never end
_LARGEST_INT = 2**31 - 1  # Procgen's number of levels, and EnvPool's "no time limit"


@dataclass(frozen=True)
class Request:
    """What a caller asks of a task. These are arguments of :func:`make_env`."""

    options: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[Wrapper] = ()
    frame_stack: int | None = None
    evaluation: bool = False
    num_threads: int = 0

    def preprocessing(self, **settings: Any) -> Preprocessing:
        """The family's ``settings``, with the requested frame stack."""
        return Preprocessing(1 if self.frame_stack is None else self.frame_stack, **settings)


@dataclass(frozen=True)
class Task:
    """A task's family, its simulators by backend (preferred first), and its preprocessing.

    Attributes:
        refusals: by backend, why it is not among the simulators.
    """

    family: str
    simulators: Mapping[str, SimulatorFactory]
    preprocessing: Preprocessing
    refusals: Mapping[str, str] = field(default_factory=dict)


def find_task(name: str | Callable[..., gymnasium.Env], request: Request) -> Task:
    """Look up ``name``. See :func:`make_env` for what it may be."""
    if not isinstance(name, str):
        label = re.sub(r"\W", "", getattr(name, "__name__", "")) or "function"
        return _gymnasium(EnvSpec(label, name), request, prefer_envpool=False)
    task = _look_up(name, request)
    if request.wrappers and "gymnasium" not in task.simulators:
        raise UsageError(
            f"Wrappers need a task that Gymnasium runs, and {name} is not one. If a module "
            f"registers it there, name the task <module>:{name}."
        )
    return task


def _look_up(name: str, request: Request) -> Task:
    if name == "FourRooms":
        rooms = partial(FourRooms, **request.options)
        return Task("four_rooms", {"builtin": rooms}, request.preprocessing())
    if name == "Treasure":
        scaled = request.preprocessing(normalize_observations=None, rewards="scaled")
        return Task("gymnasium", {"builtin": partial(Treasure, **request.options)}, scaled)
    if name == "Corridor":
        levels = _levels(request, corridor.TRAINING_LEVELS, corridor.TOTAL_LEVELS)
        gates = partial(corridor.Corridor, **levels)
        return Task("corridor", {"builtin": gates}, request.preprocessing())
    if name.startswith("procgen/"):
        return _procgen(name.removeprefix("procgen/"), request)
    if name.startswith("envpool/"):
        return _envpool(name.removeprefix("envpool/"), request)
    module, _, env_id = name.rpartition(":")
    try:
        if module:
            import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(f"Cannot import {module}: {error}. Put it on PYTHONPATH.") from error
    if catalog.ONLY_IN_ENVPOOL.match(name) and catalog.envpool_registration(name):
        return _envpool(name, request)
    spec = catalog.find_registration(env_id)
    successor = catalog.successor(env_id, spec)
    if spec is None or successor is not None:
        return _without_gymnasium(env_id, successor, request)
    if str(spec.entry_point).startswith("ale_py"):
        return _registered_atari(spec, request)
    return _gymnasium(spec, request, prefer_envpool=not module)


def _without_gymnasium(env_id: str, successor: str | None, request: Request) -> Task:
    retired = f"Gymnasium has retired {env_id}"
    if catalog.envpool_registration(env_id) is None:
        if successor is not None:
            raise UsageError(f"{retired}. Use its successor, {successor}.")
        raise catalog.unknown_task(env_id)
    package = catalog.package_of(env_id)
    if package is not None and find_spec(package.module) is None:
        # Otherwise the id would mean another task once that package is installed.
        if request.wrappers or not catalog.FASTER_IN_ENVPOOL.fullmatch(env_id):
            raise catalog.unknown_task(env_id)
    elif successor is not None:
        message = f"{retired}, so EnvPool's version runs. Its successor is {successor}."
        warnings.warn(message, stacklevel=2)
    return _envpool(env_id, request)


def _gymnasium(spec: EnvSpec, request: Request, prefer_envpool: bool) -> Task:
    package, on_mujoco = catalog.package_of(spec.id), "mujoco" in str(spec.entry_point)
    if on_mujoco and find_spec("mujoco") is None:
        raise UsageError(f"{spec.id} needs MuJoCo. {install_hint('mujoco')}")
    family = "mujoco" if on_mujoco else "gymnasium"
    if package is not None and package.family != "atari":
        family = package.family
    simulators: dict[str, SimulatorFactory] = {
        "gymnasium": partial(
            make_gymnasium,
            spec=spec,
            options=request.options,
            wrappers=request.wrappers,
            fallback_limit=EVALUATION_LIMIT if request.evaluation else None,
            num_threads=request.num_threads,
        )
    }
    faster = catalog.FASTER_IN_ENVPOOL.fullmatch(spec.id)
    theirs = str(spec.entry_point).startswith(("gymnasium", "minigrid"))
    refusal = "it is not known to step this task as Gymnasium does"
    if request.wrappers:
        refusal = "it cannot apply wrappers or train_levels"
    elif theirs and catalog.is_same_in_envpool(spec.id):
        simulators["envpool"] = _pool(spec.id, request)
        if faster and prefer_envpool and not request.options:
            simulators = dict(reversed(simulators.items()))
    preprocessing = request.preprocessing(normalize_observations=None, rewards="scaled")
    return Task(family, simulators, preprocessing, {"envpool": refusal})


def _envpool(env_id: str, request: Request) -> Task:
    if find_spec("envpool") is None:
        raise UsageError(f"envpool/{env_id} needs EnvPool. {install_hint('envpool')}")
    check_choice("EnvPool task", env_id, import_module("envpool").list_all_envs())
    family, settings = catalog.envpool_registration(env_id) or ("", {})
    if family == "atari":
        return _atari(settings["task"], {"repeat_action_probability": 0.0}, request)
    if env_id in catalog.DOOM_DUELS:
        raise UsageError(f"{env_id} is a map for several players. Choose a task with one agent.")
    if "wad_path" in settings:
        # Otherwise any number but zero presses a VizDoom button, so a Gaussian would hold them all.
        request = replace(request, options={"use_combined_action": True, **request.options})
    endless = settings.get("max_episode_steps", _LARGEST_INT) == _LARGEST_INT
    limit = EVALUATION_LIMIT if endless and request.evaluation else None
    preprocessing = request.preprocessing(normalize_observations=None, rewards="scaled")
    return Task(family, {"envpool": _pool(env_id, request, limit)}, preprocessing)


def _pool(env_id: str, request: Request, fallback_limit: int | None = None) -> SimulatorFactory:
    options = {"num_threads": request.num_threads, **request.options}
    limit = options.get("max_episode_steps", fallback_limit)  # some of its tasks ignore their own
    return partial(EnvPoolSimulator, env_id=env_id, options=options, time_limit=limit)


def _registered_atari(spec: EnvSpec, request: Request) -> Task:
    settings: dict[str, Any] = spec.kwargs | {"max_episode_steps": spec.max_episode_steps}
    wrapped = request.wrappers or spec.additional_wrappers
    if request.wrappers:
        warnings.warn(
            f"With wrappers, {spec.id} runs as Gymnasium gives it, with no Atari preprocessing. "
            "gymnasium.wrappers.AtariPreprocessing adds that.",
            stacklevel=2,
        )
    if wrapped or atari.needs_gymnasium({**settings, **request.options}):
        return _gymnasium(spec, request, prefer_envpool=False)
    if "NoFrameskip" in spec.id and settings.get("frameskip") == 1:
        del settings["frameskip"]  # these ids leave the skipping to the preprocessing
    settings.pop("render_mode", None)
    return _atari(settings.pop("game"), settings, request)


def _atari(game: str, registered: Mapping[str, Any], request: Request) -> Task:
    settings = {**registered, **request.options}
    if atari.needs_gymnasium(settings):
        raise UsageError("RAM and sound need an id of ALE's, such as ALE/Pong-v5.")
    # These simulators stack frames themselves, on the channel axis.
    stack = request.preprocessing().frame_stack if request.frame_stack is not None else 4
    simulators, refusals = atari.atari_simulators(
        game, settings, stack, request.evaluation, request.num_threads
    )
    return Task("atari", simulators, Preprocessing(rewards="sign"), refusals)


def _procgen(game: str, request: Request) -> Task:
    check_choice("Procgen game", game, PROCGEN_GAMES)
    difficulty = request.options.get("difficulty", "easy")
    check_choice("Procgen difficulty", difficulty, ["easy", "hard"])
    if "max_episode_steps" in request.options:
        raise UsageError("Procgen games have their own time limits; remove max_episode_steps.")
    options = _levels(request, 200 if difficulty == "easy" else 500, _LARGEST_INT)
    options.pop("difficulty", None)
    levelled = replace(request, options=options | {"channel_first": False})
    simulator = _pool(f"{game.title()}{difficulty.title()}-v0", levelled)
    return Task("procgen", {"envpool": simulator}, request.preprocessing(rewards="scaled"))


def _levels(request: Request, default: int, total: int) -> dict[str, Any]:
    """The options with the range of training levels or, in evaluation, of all levels after them."""
    start, count = request.options.get("start_level", 0), request.options.get("num_levels", default)
    if request.evaluation and count:
        start, count = start + count, total - start - count
    return {**request.options, "start_level": start, "num_levels": count}
