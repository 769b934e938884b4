"""Steps any Gymnasium task, one instance per env, as Gymnasium's own loop would."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from inspect import signature
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.spaces import Discrete
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from torchrl_options.cores import side_by_side, usable_cores
from torchrl_options.envs.actions import ActionSpace
from torchrl_options.envs.catalog import envpool_advice
from torchrl_options.envs.mazes import Maze, maze_of, position_of
from torchrl_options.envs.seeds import OwnGlobalGenerators
from torchrl_options.envs.simulator import (
    SUCCESS_NAMES,
    UNREPORTED,
    Simulator,
    Step,
    find_mask,
)
from torchrl_options.errors import UsageError

Wrapper = Callable[[gymnasium.Env], gymnasium.Env]
# MuJoCo releases the interpreter's lock. The rest of a step holds it, so few threads can gain.
_MOSTLY_PHYSICS = ("gymnasium.envs.mujoco.ant", "gymnasium.envs.mujoco.humanoid")
_MOST_THREADS = 3


class GymnasiumSimulator(Simulator):
    """Of ``info`` it reads only masks and success, and single numbers for a report.

    Args:
        make_one: builds one instance of the task.
        seeds: one for each instance; None leaves its random numbers as they are.
        plain: the task is known to have no masks, to report no success and to draw only from its
            own generator, so none of them is looked for.
        threads: step the instances in so many threads.
    """

    def __init__(
        self,
        make_one: Callable[[], gymnasium.Env],
        seeds: Sequence[int | None],
        plain: bool = False,
        threads: int = 1,
    ) -> None:
        self._threads = threads
        given = [seed for seed in seeds if seed is not None]
        self._generators: AbstractContextManager = (
            OwnGlobalGenerators(given) if given and not plain else nullcontext()
        )
        self._seeds: list[int | None] = list(seeds)
        self._infos: Sequence[Any] = []
        with ExitStack() as opened, self._generators:
            self.envs = [_open(make_one, index, opened) for index in range(len(seeds))]
            self.observation_space = self.envs[0].observation_space
            self.action_space = self.envs[0].action_space
            self._actions = ActionSpace(self.action_space)
            self._opened = opened.pop_all()
        if plain:
            return
        for env, seed in zip(self.envs, given, strict=False):
            env.observation_space.seed(seed)
            env.action_space.seed(seed)
        self.success = np.full(len(seeds), UNREPORTED, np.int8)
        if self._actions.choices is not None:
            # A task may give its first mask at any step, and specs cannot change by then.
            self.action_mask = np.ones((len(seeds), self._actions.choices.sum()), bool)
            self._standing_mask = self.action_mask.copy()

    def reset(self, rows: np.ndarray | None = None) -> list[Any]:
        indices = range(len(self.envs)) if rows is None else rows
        with self._generators:
            observations, infos = zip(*map(self._reset_one, indices), strict=True)
            if self.action_mask is not None:
                self._read_masks(indices, observations, infos, at_reset=True)
        if self.success is not None:
            self.success = self.success.copy()
            self.success[indices] = UNREPORTED
        return list(observations)

    def step(self, action: np.ndarray) -> Step:
        return self.step_rows(action, range(len(self.envs)))

    def step_rows(self, action: np.ndarray, rows: Any) -> Step:
        # Indexed so, even a Box of shape () gets an array.
        rest = () if isinstance(self.action_space, Discrete) else (...,)
        outcomes: list[Any] = [None] * len(rows)
        waiting = enumerate(rows)

        def work(_: int) -> None:
            for at, row in waiting:
                outcomes[at] = self.envs[row].step(action[(at, *rest)])

        with self._generators:
            side_by_side(work, range(self._threads))
            observations, rewards, *flags, self._infos = zip(*outcomes, strict=True)
            terminated, truncated = (np.array(list(map(bool, flag))) for flag in flags)
            if self.action_mask is not None:
                self._read_masks(rows, observations, self._infos, at_reset=False)
        if self.success is not None:
            self.success = self.success.copy()
            self.success[rows] = list(map(_success, self._infos, self.success[rows]))
        reward = np.array(list(map(_reward, rewards)))
        return Step(list(observations), reward, terminated, truncated, terminated | truncated)

    def maze(self) -> Maze | None:
        return maze_of(self.envs[0].unwrapped)

    def positions(self) -> np.ndarray | None:
        places = [position_of(env.unwrapped) for env in self.envs]
        return None if places[0] is None else np.array(places, float)

    def info_numbers(self) -> dict[str, np.ndarray]:
        parts: dict[str, np.ndarray] = {}
        for row, info in enumerate(self._infos):
            for name, value in info.items() if isinstance(info, Mapping) else ():
                if (number := _number(value)) is not None:
                    parts.setdefault(str(name), np.full(len(self.envs), np.nan))[row] = number
        return parts

    def render(self) -> np.ndarray | None:
        if self.envs[0].render_mode != "rgb_array":
            return None
        try:
            return np.asarray(self.envs[0].render())
        except Exception as error:  # each renderer fails in a way of its own
            raise UsageError(
                f"This task cannot be drawn here: {error}. MuJoCo without a screen needs "
                "MUJOCO_GL=egl, or MUJOCO_GL=osmesa after: sudo apt-get install libosmesa6"
            ) from error

    def close(self) -> None:
        self._opened.close()

    def _reset_one(self, row: int) -> tuple[Any, Any]:
        seed, self._seeds[row] = self._seeds[row], None
        return self.envs[row].reset() if seed is None else self.envs[row].reset(seed=seed)

    def _read_masks(
        self, rows: Any, observations: Sequence[Any], infos: Sequence[Any], at_reset: bool
    ) -> None:
        """A mask holds for its own step. One from a reset holds until a step gives another."""
        assert self.action_mask is not None
        masks = self.action_mask.copy()
        for row, observation, info in zip(rows, observations, infos, strict=True):
            given = find_mask(observation, info)
            if given is None and self.envs[row].has_wrapper_attr("action_masks"):
                method = self.envs[row].get_wrapper_attr("action_masks")
                given = method() if callable(method) else method
            if given is not None:
                masks[row] = self._actions.read_mask(given)
                self._standing_mask[row] = masks[row] if at_reset else True
            else:
                self._standing_mask[row] |= at_reset
                masks[row] = self._standing_mask[row]
        self.action_mask = masks


def make_gymnasium(
    seeds: Sequence[int],
    *,
    spec: EnvSpec,
    options: Mapping[str, Any],
    wrappers: Sequence[Wrapper] = (),
    fallback_limit: int | None = None,
    num_threads: int = 0,
) -> Simulator:
    """A Gymnasium task.

    Args:
        options: the task's own arguments, and ``max_episode_steps``.
        wrappers: applied in turn to each instance.
        fallback_limit: the time limit, if neither the registration nor the options give one.
        num_threads: the most threads that may step it; 0 for one on each core.
    """
    arguments = dict(options)
    limit = arguments.pop("max_episode_steps", None) or spec.max_episode_steps or fallback_limit
    checker = arguments.pop("disable_env_checker", None)

    def make_one() -> gymnasium.Env:
        entry: Any = spec.entry_point
        create = entry if callable(entry) else load_env_creator(entry)
        if "max_episode_steps" in options.keys() & signature(create).parameters:
            arguments["max_episode_steps"] = options["max_episode_steps"]
        # Within the spec, an argument cannot clash with one of gymnasium.make's.
        own = replace(spec, kwargs=spec.kwargs | arguments)
        env = gymnasium.make(own, max_episode_steps=limit, disable_env_checker=checker)
        own_layer = env
        for wrapper in wrappers:
            env = wrapper(env)
        _check_no_normalizer(env, own_layer)
        return env

    builtin = str(spec.entry_point).startswith(("gymnasium.envs.", "ale_py."))
    plain = builtin and "Taxi" not in str(spec.entry_point)
    plain = plain and not (wrappers or spec.additional_wrappers)
    threads = min(num_threads or usable_cores(), len(seeds), _MOST_THREADS)
    threaded = plain and str(spec.entry_point).startswith(_MOSTLY_PHYSICS)
    try:
        return GymnasiumSimulator(make_one, seeds, plain, threads if threaded else 1)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        advice = envpool_advice(spec.id)
        raise UsageError(f"{spec.id} needs another package: {reason}.{advice}") from error


def _check_no_normalizer(env: gymnasium.Env, registered: gymnasium.Env) -> None:
    """Refuse one among the wrappers around ``registered``, and warn of one within it."""
    added = True
    while isinstance(env, gymnasium.Wrapper):
        added = added and env is not registered
        if isinstance(env, NormalizeObservation | NormalizeReward):
            message = (
                f"{type(env).__name__} keeps statistics that no checkpoint or evaluation would "
                "have. Leave it out: observations are normalised and rewards scaled by default."
            )
            if added:
                raise UsageError(message)
            warnings.warn(message, stacklevel=2)
        env = env.env


def _open(make_one: Callable[[], gymnasium.Env], index: int, opened: ExitStack) -> gymnasium.Env:
    try:
        env = make_one()
    except Exception as error:  # a simulator that is already open refuses in a way of its own
        if index == 0:
            raise
        raise UsageError(
            f"The task opened {index} time(s), and then failed with {error!r}. If its simulator "
            f"cannot be open more often, set num_envs={index}."
        ) from error
    opened.callback(env.close)
    return env


def _number(value: Any) -> float | None:
    """A scalar or a one-element array of any library, as a float. Anything else gives None."""
    if isinstance(value, list | tuple) and len(value) == 1:
        return _number(value[0])
    try:
        value = value.item() if hasattr(value, "item") else value
        return None if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return None


def _reward(value: Any) -> float:
    number = value if isinstance(value, float) else _number(value)
    if number is None:
        raise UsageError(f"The task's reward must be one number, but it gave {value!r}.")
    return number


def _success(info: Any, so_far: int) -> int:
    for name, lasts in SUCCESS_NAMES.items():
        if isinstance(info, Mapping) and name in info:
            number = _number(info[name])
            if number is not None:
                return int(number > 0 or (lasts and so_far == 1))
    return so_far
