"""Training from Python, with everything that the command line has."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torchrl_options import plugins
from torchrl_options.errors import UsageError
from torchrl_options.objectives.loss import AgentLoss
from torchrl_options.objectives.term_list import own_name
from torchrl_options.runs import loop
from torchrl_options.runs.callbacks import Callback
from torchrl_options.runs.compose import Request
from torchrl_options.runs.config import PATHS, flatten
from torchrl_options.runs.unused_settings import refuse_unused_settings


def train(
    algo: str | Path | type[AgentLoss] | None = None,
    env: str | Callable[..., Any] | None = None,
    *,
    callbacks: Sequence[Callback | Callable[[loop.Run], Any]] | Mapping[str, Any] = (),
    resume: str | Path | bool = False,
    trust: bool = False,
    **settings: Any,
) -> dict[str, Any] | None:
    """Train an agent, as ``torchrl-options train`` does.

    Args:
        algo: a built-in name, a YAML file, or a subclass of :class:`AgentLoss`. By default
            ``oc_hd``.
        env: a task's name, or a function that makes one TorchRL or Gymnasium env. It is called
            once for each of ``num_envs``, unless it makes a batch, such as a ``ParallelEnv``. By
            default ``FourRooms``.
        callbacks: instances of :class:`Callback`, or functions to call after each update.
        resume: the folder of a run to continue; or True, for that in ``run_dir``. Pass again any
            function, class or module that has no name to import it by, such as a lambda.
        trust: let a stored run import the code that it names.
        settings: any other setting of a run, such as ``seed``, ``total_frames`` or ``run_dir``. A
            section is a dictionary, as in ``loss={"gamma": 0.9}``, and may hold objects, as in
            ``agent={"encoder": network}`` or ``extra_terms=[term]``. Those are trained in place.

    Returns:
        The run's summary, which names its ``run_dir``. Under ``torchrun``, ranks other than the
        first get None.

    Raises:
        KeyboardInterrupt: after a signal, once the run has saved a checkpoint.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     train("oc_hd", "CartPole-v1", total_frames=160, run_dir=folder)["frames"]
        160
    """
    if isinstance(terms := settings.get("extra_terms"), Sequence):
        names = list(map(own_name, terms))
        settings["extra_terms"] = dict(zip(_distinct(names), terms, strict=True))
    if isinstance(callbacks, Mapping):  # as a settings file names them
        settings["callbacks"], callbacks = callbacks, ()
    if resume is True and not settings.get("run_dir"):
        raise UsageError("resume=True continues the run in run_dir. Give that too.")
    if resume:
        settings["resume"] = settings["run_dir"] if resume is True else resume
    request = _request(_with_named_classes(flatten(settings)), algo, env)
    request.trust = trust
    config = request.config()
    refuse_unused_settings([(request, config)])
    return loop.train(config, resume=bool(resume), callbacks=callbacks)


def _request(settings: Mapping[str, Any], algo: Any, env: Any) -> Request:
    plain = {key: plugins.describe(value) for key, value in settings.items()}
    plain |= {key: str(Path(str(plain[key])).expanduser()) for key in PATHS if plain.get(key)}
    objects = {key: value for key, value in settings.items() if _is_object(key, value)}
    for setting, holder, value in [("algo", "algorithm", algo), ("env", "env", env)]:
        if isinstance(value, str | Path):
            plain[setting] = str(value)
        elif value is not None:
            if not callable(value) or hasattr(type(value), "reset"):
                raise UsageError(
                    f"{setting} must be a name, or a class or function that makes one, since a run "
                    f"builds its own. Got a {type(value).__name__}."
                )
            plain[setting] = plugins.name_of(value) or f"<{plugins.label_of(value).strip('<>')}>"
            objects[holder] = value
    return Request(plain, objects)


def _with_named_classes(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A class that is given as an optimiser or as a ``_target_`` goes by its name."""
    named = {}
    for key, value in settings.items():
        if isinstance(value, type) and key.endswith(("optimizer", "optimizer.name", "._target_")):
            section = key.removesuffix(".name").removesuffix("._target_")
            if (name := plugins.name_of(value)) is None:
                raise UsageError(f"{key} needs a class that can be imported. Put it in a module.")
            named[f"{section}._target_"] = name
        else:
            named[key] = value
    return named


def _is_object(key: str, value: Any) -> bool:
    """Whether its description would not give it back. A task may tell a tuple from a list."""
    described = plugins.describe(value)
    marks = [*plugins.marked(described), *plugins.marked(described, plugins.GIVEN)]
    is_tuple = isinstance(value, tuple) and key.startswith("task.options.")
    return is_tuple or (bool(marks) and not any(plugins.marked(value)))


def _distinct(names: Sequence[str]) -> list[str]:
    return [name if name not in names[:at] else f"{name}_{at}" for at, name in enumerate(names)]
