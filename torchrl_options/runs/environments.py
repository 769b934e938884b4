"""Opens the envs of a run, from a task's name or from a user's function."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from torchrl.envs import EnvBase, ParallelEnv, SerialEnv, VecNorm, VecNormV2

from torchrl_options import plugins
from torchrl_options.algorithms.preset_files import task_key
from torchrl_options.envs.factory import make_env
from torchrl_options.envs.layout import ObservationLayout
from torchrl_options.envs.tasks import Request, Task, find_task
from torchrl_options.envs.transform_state import load_transforms
from torchrl_options.envs.vector import VectorEnv
from torchrl_options.errors import UsageError, check_choice
from torchrl_options.ranks import Ranks
from torchrl_options.runs.config import Config
from torchrl_options.training.distributed import cores_per_rank


class Survey(NamedTuple):
    """A task's family and its name in the presets; and its envs, if it comes as a batch."""

    family: str
    name: str
    batch: int | None = None


def survey(config: Config) -> Survey:
    """What the presets need to know of a task."""
    if (function := function_of(config)) is None:
        return Survey(task_of(config).family, task_key(config.env))
    with opened(_call(function)) as env:
        batched = isinstance(env, EnvBase) and len(env.batch_size) > 0
        return Survey("gymnasium", "", env.batch_size.numel() if batched else None)


def task_of(config: Config) -> Task:
    """The family and backends of a named task, or of a function that makes a Gymnasium env."""
    request = Request(config.live("task.options"), config.task.wrappers)
    return find_task(function_of(config, bind=False) or config.env, request)


def open_env(
    config: Config,
    frames: int = 0,
    *,
    evaluation: bool = False,
    ranks: Ranks | None = None,
    layout: ObservationLayout | None = None,
    gamma: float = 0.99,
) -> EnvBase:
    """This rank's envs. Evaluation, each rank and each start at ``frames`` get their own seeds.

    An agent that has been trained already needs the ``layout`` that it was trained on. A function
    that makes a batch of envs decides their number itself.
    """
    ranks, task = ranks or Ranks(), config.task
    seed = derived_seed(config.seed, frames, evaluation, ranks.rank)
    if (function := function_of(config)) is not None and layout is None:
        first = _call(function)
        if isinstance(first, EnvBase):
            return _torchrl_env(config, first, function, config.num_envs // ranks.size, seed)
        first.close()
    count = min(config.num_envs, config.eval_episodes) if evaluation else config.num_envs
    return make_env(
        function_of(config, bind=False) or config.env,
        count // ranks.size,
        seed,
        backend=config.backend,
        device=choose_device(config.device),
        frame_stack=task.frame_stack,
        normalize_observations=task.normalize_observations,
        rewards=task.rewards,
        gamma=gamma,
        evaluation=evaluation,
        train_levels=task.train_levels,
        num_threads=threads_of(config) or 0,
        entries=task.entries,
        wrappers=[plugins.instantiate(plugins.as_call(w)) for w in config.live("task.wrappers")],
        observation_layout=layout,
        task_options=config.live("task.options"),
    )


def layout_of(env: EnvBase) -> ObservationLayout | None:
    """The layout to open more envs of the same task with, if the run has made ``env`` itself."""
    return env.layout if isinstance(env, VectorEnv) and not is_users(env) else None


def is_users(env: EnvBase) -> bool:
    """Whether ``env`` is a TorchRL env from a user's function."""
    return vars(env).get("made_by_user", False)


@contextmanager
def opened(env: Any) -> Iterator[Any]:
    """Close ``env`` on leaving, unless it is closed already."""
    if not isinstance(env, EnvBase):
        with closing(env):
            yield env
        return
    try:
        yield env
    finally:
        env.close(raise_if_closed=False)


def load_env_state(env: EnvBase, state: Mapping[str, Any], statistics_only: bool = False) -> None:
    """Give a user's TorchRL env the state of its transforms, if they have any."""
    if is_users(env) and not isinstance(env, VectorEnv):
        load_transforms(env, state, statistics_only)


def choose_device(name: str) -> torch.device:
    """The device called ``name``; ``auto`` is CUDA when present."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.empty(0, device=name)
        return torch.device(name)
    except (AssertionError, RuntimeError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise UsageError(f"Cannot use device={name}: {reason}. Try device=auto.") from error


def threads_of(config: Config) -> int | None:
    """The threads that this rank may use; None for all."""
    return config.threads or cores_per_rank()


def derived_seed(*sources: int) -> int:
    """A seed that is unrelated to that of any other ``sources``."""
    return int(np.random.SeedSequence(sources).generate_state(1)[0])


def function_of(config: Config, bind: bool = True) -> Callable[..., Any] | None:
    """The function that ``env`` is or names, with the task's options; None for a task's name."""
    function = config.live("env")
    if isinstance(function, str):
        module, _, name = function.rpartition(":")
        if not module or not all(part.isidentifier() for part in name.split(".")):
            return None
        try:
            import_module(module)
        except ModuleNotFoundError:
            return None  # the lookup of its name explains
        if name in gymnasium.registry:
            return None
        function = plugins.find(function)
    return partial(function, **config.live("task.options")) if bind else function


def _call(function: Callable[[], Any]) -> Any:
    try:
        env = function()
    except TypeError as error:
        if not getattr(function, "keywords", None):
            raise
        raise UsageError(f"The env's function refused its task.options: {error}") from error
    if not isinstance(env, EnvBase | gymnasium.Env) or isinstance(env, gymnasium.vector.VectorEnv):
        raise UsageError(
            f"The env's function must make a TorchRL env or one Gymnasium env, but it returned a "
            f"{type(env).__name__}."
        )
    return env


def _torchrl_env(
    config: Config, first: EnvBase, function: Callable[[], EnvBase], count: int, seed: int
) -> EnvBase:
    task = config.task
    if task.wrappers or task.frame_stack not in (None, 1) or task.train_levels is not None:
        raise UsageError(
            "task.wrappers, task.frame_stack and task.train_levels are for Gymnasium tasks. Give "
            "a TorchRL env transforms instead, such as CatFrames."
        )
    check_choice("backend for a TorchRL env:", config.backend, ["auto", "parallel"])
    if any(isinstance(each, VecNorm | VecNormV2) for each in first.modules()):
        warnings.warn(
            "The env normalises by statistics of its own, which load_agent cannot bring along. "
            "Leave that transform out, and the agent normalises its observations itself.",
            stacklevel=2,
        )
    env = first
    if not first.batch_size and count > 1:
        first.close(raise_if_closed=False)
        env = (ParallelEnv if config.backend == "parallel" else SerialEnv)(count, function)
    env.set_seed(seed >> 1)
    vars(env)["made_by_user"] = True
    return env
