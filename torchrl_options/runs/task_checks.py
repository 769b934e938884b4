"""Finds, before a run trains, the faults in its task's options that would show late or never."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from inspect import signature
from typing import Any

from gymnasium.envs.registration import load_env_creator
from torchrl.checkpoint import GlobalRNGState

from torchrl_options.envs import catalog
from torchrl_options.envs.layout import ObservationLayout
from torchrl_options.errors import UsageError
from torchrl_options.runs import environments
from torchrl_options.runs.config import Config


def check_switches(config: Config) -> None:
    """Raise if text is given for an option that is true or false, as any text would be true."""
    texts = {name: value for name, value in config.task.options.items() if isinstance(value, str)}
    if texts and (create := _creator(config)) is not None:
        for name, parameter in signature(create).parameters.items():
            if name in texts and isinstance(parameter.default, bool):
                raise UsageError(
                    f"task.options.{name} must be true or false, got the text {texts[name]!r}."
                )


@contextmanager
def blaming_options(config: Config) -> Iterator[None]:
    """For a task's first steps, at which many first use their options."""
    try:
        yield
    except (TypeError, ValueError, LookupError, ArithmeticError, AssertionError) as error:
        if isinstance(error, UsageError) or not config.task.options:
            raise
        reason = f"{type(error).__name__}: {' '.join(str(error).split())}"
        raise UsageError(
            f"{config.env} failed at its first steps with task.options={config.task.options}. "
            f"Check their types and values. ({reason})"
        ) from error


def check_evaluation(config: Config, layout: ObservationLayout | None) -> None:
    """Raise unless the env of the final evaluation opens. A function's is that of training."""
    if environments.function_of(config) is not None:
        return
    randomness = GlobalRNGState().state_dict()  # a task may seed the global generators
    try:
        env = environments.open_env(replace(config, num_envs=1), evaluation=True, layout=layout)
    except UsageError as error:
        raise UsageError(
            f"The run could not be evaluated at its end. {error} A task with levels is evaluated "
            "on those after the training levels, so leave some."
        ) from error
    env.close()
    GlobalRNGState().load_state_dict(randomness)


def _creator(config: Config) -> Callable[..., Any] | None:
    """The function or class that takes the task's options, unless EnvPool has the task."""
    if (function := environments.function_of(config, bind=False)) is not None:
        return function
    spec = catalog.find_registration(config.env.rpartition(":")[2])
    entry: Any = spec and spec.entry_point
    return load_env_creator(entry) if isinstance(entry, str) else entry
