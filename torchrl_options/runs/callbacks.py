"""A user's code that a run calls as it goes."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from tensordict import TensorDictBase

from torchrl_options.errors import UsageError

if TYPE_CHECKING:
    from torchrl_options.runs.loop import Run


class Callback:
    """Override any of these methods. A plain function serves as :meth:`on_update`.

    Each gets the :class:`Run`, through which it can read and change the agent and the loss, log
    numbers, or stop. Under ``torchrun`` every rank calls them, but only the first evaluates.

    Examples:
        >>> class FadeEntropy(Callback):
        ...     def on_update(self, run):
        ...         run.loss.entropy_coeff = 0.01 * max(1 - run.frames / run.config.total_frames, 0)
    """

    def on_start(self, run: "Run") -> None:
        """Before the first rollout, also of a resumed run.

        Args:
            run: the run that is starting.
        """

    def on_rollout(self, run: "Run", rollout: TensorDictBase) -> None:
        """With each rollout, before the update learns from it.

        Args:
            run: the run in progress.
            rollout: the steps just collected, ``[num_envs, time]``.
        """

    def on_update(self, run: "Run") -> None:
        """After each rollout's update.

        Args:
            run: the run in progress.
        """

    def on_evaluation(self, run: "Run", result: Mapping[str, Any]) -> None:
        """After each evaluation.

        Args:
            run: the run in progress.
            result: what :func:`evaluate` returned.
        """

    def on_end(self, run: "Run", summary: Mapping[str, Any]) -> None:
        """After the run has finished and written its summary.

        Args:
            run: the finished run.
            summary: its results, by name.
        """


class _AfterUpdates(Callback):
    def __init__(self, function: Callable[["Run"], Any]) -> None:
        self.function = function

    def on_update(self, run: "Run") -> None:
        self.function(run)


def as_callback(given: Any) -> Callback:
    """``given`` itself, or a callback that calls this function after each update."""
    if isinstance(given, Callback):
        return given
    if not callable(given) or isinstance(given, type):
        raise UsageError(f"A callback must be a function or an instance of Callback, not {given}.")
    return _AfterUpdates(given)
