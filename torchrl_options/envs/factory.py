"""Builds an environment from a task's name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from numbers import Integral
from typing import Any

import gymnasium
import torch

from torchrl_options.envs.catalog import envpool_advice
from torchrl_options.envs.gymnasium_envs import Wrapper
from torchrl_options.envs.layout import ObservationLayout
from torchrl_options.envs.levels import levels_wrapper
from torchrl_options.envs.parallel import ParallelSimulator
from torchrl_options.envs.seeds import spread_seed, torchrl_worker
from torchrl_options.envs.tasks import Request, Task, find_task
from torchrl_options.envs.vector import VectorEnv
from torchrl_options.errors import UsageError, check_choice, install_hint
from torchrl_options.plugins import label_of

# The module that a backend needs, and the extra that installs it.
_NEEDS = {"envpool": ("envpool", "envpool"), "ale": ("ale_py", "atari")}


def make_env(
    name: str | Callable[..., gymnasium.Env],
    num_envs: int = 1,
    seed: int | None = 0,
    *,
    backend: str = "auto",
    device: torch.device | str = "cpu",
    frame_stack: int | None = None,
    normalize_observations: bool | None = None,
    rewards: str | None = None,
    gamma: float = 0.99,
    evaluation: bool = False,
    train_levels: int | None = None,
    num_threads: int = 0,
    entries: Sequence[str] | None = None,
    wrappers: Sequence[Wrapper] = (),
    observation_layout: ObservationLayout | None = None,
    task_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> VectorEnv:
    """A TorchRL environment of batch size ``[num_envs]``, preprocessed as its family usually is.

    Args:
        name: an id of Gymnasium or EnvPool, ``procgen/<game>``, ``FourRooms``, ``Corridor`` or
            ``Treasure``. With ``<module>:<id>``, the module that registers the id is imported
            first. ``envpool/<id>`` is EnvPool's own version of a task. Or a function that makes
            one Gymnasium env.
        num_envs: how many copies of the task run side by side.
        seed: decides every random number of the task; None takes a fresh one. Each worker
            process of a TorchRL collector or ``ParallelEnv`` derives a seed of its own from it.
        backend: ``auto`` takes the fastest installed simulator of the same task. Or ``envpool``,
            ``gymnasium``, ``ale``, or ``parallel`` for a worker process on each core.
        device: where the tensors go. Simulators run on the CPU.
        frame_stack: how many recent observations the agent sees; 4 on Atari, else 1.
        normalize_observations: whether an agent that :func:`make_agent` builds from this env's
            specs standardises its observations. The env itself leaves their values as they are.
            By default it does, except on large uint8 pictures, FourRooms and Corridor.
        rewards: ``raw``, ``sign`` (Atari's default) or ``scaled`` by the deviation of the
            discounted return (the default of all but Atari, FourRooms and Corridor).
        gamma: the discount of that return.
        evaluation: raw rewards, whole Atari games and unseen levels.
        train_levels: for a Gymnasium task whose level follows from its reset seed, play only the
            levels of seeds 0 to this number minus one; in ``evaluation``, only the others.
        num_threads: the most threads that step the simulator; 0 allows one for each core.
        entries: the entries of a Dict or Tuple observation to keep, by their dotted names. By
            default all are kept but text.
        wrappers: functions that each take a Gymnasium env and return one, applied in turn.
        observation_layout: read observations as another env does, whose ``layout`` this is. It
            overrides ``entries``, ``normalize_observations`` and, except on Atari, ``frame_stack``.
        task_options: the task's own arguments, which here may have any name, such as ``seed``.
        options: more of them, such as ``num_levels`` or ``max_episode_steps``.

    Returns:
        The env, which is open until you close it.

    Examples:
        >>> env = make_env("CartPole-v1", num_envs=4, frame_stack=2)
        >>> env.reset()["observation"].shape
        torch.Size([4, 8])
    """
    if num_envs < 1 or (seed is not None and seed < 0):
        raise UsageError(f"num_envs must be positive and seed not negative: {num_envs}, {seed}.")
    options |= task_options or {}
    limit = options.get("max_episode_steps")
    if limit is not None and not (isinstance(limit, Integral) and int(limit) > 0):
        raise UsageError(f"max_episode_steps must be a positive integer, got {limit!r}.")
    threads = 1 if backend == "parallel" else num_threads
    request = Request(options, wrappers, frame_stack, evaluation, threads)
    task = find_task(name, request)
    if train_levels is not None:
        limited = levels_wrapper(train_levels, evaluation, "gymnasium" in task.simulators)
        task = find_task(name, replace(request, wrappers=[*wrappers, limited]))
    choices: dict[str, Any] = {
        "normalize_observations": normalize_observations,
        "rewards": "raw" if evaluation else rewards,
    }
    preprocessing = replace(
        task.preprocessing,
        gamma=gamma,
        entries=entries,
        layout=observation_layout,
        **{setting: value for setting, value in choices.items() if value is not None},
    )
    name = name if isinstance(name, str) else label_of(name)
    library = _choose_library(name, task, backend)
    make_simulator = task.simulators[library]
    if backend == "parallel":
        make_simulator = partial(ParallelSimulator, make_simulator)
        library = f"parallel {library}"
    seeds = spread_seed(seed, num_envs, torchrl_worker())
    try:
        return VectorEnv(make_simulator, seeds, preprocessing, library, device)
    except (TypeError, ValueError, LookupError, AssertionError) as error:
        given = [f"the options {options}"] * bool(options) + ["its wrappers"] * bool(wrappers)
        if isinstance(error, UsageError) or not given:
            raise
        reason = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        raise UsageError(f"{name} on {library} refused {' or '.join(given)}. {reason}") from error


def _choose_library(name: str, task: Task, backend: str) -> str:
    automatic = backend in ("auto", "parallel")
    if backend not in task.simulators and backend in task.refusals:
        advice = envpool_advice(name) if backend == "envpool" else ""
        raise UsageError(
            f"backend={backend} cannot run {name}: {task.refusals[backend]}. Leave "
            f"backend=auto.{advice}"
        )
    if not task.simulators:
        reasons = "; ".join(f"{library}: {why}" for library, why in task.refusals.items())
        raise UsageError(f"No backend can run {name} with these options ({reasons}).")
    check_choice(f"backend for {name}:", backend, ["auto", "parallel", *task.simulators])
    for library in task.simulators if automatic else [backend]:
        if library not in _NEEDS or find_spec(_NEEDS[library][0]):
            return library
    module, extra = _NEEDS[library]
    raise UsageError(f"{name} on the backend {library} needs {module}. {install_hint(extra)}")
