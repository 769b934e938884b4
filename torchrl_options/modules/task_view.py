"""What the functions of an option see, and the checks on what they return."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from torch import Tensor

from torchrl_options.envs.layout import ObservationLayout
from torchrl_options.errors import UsageError
from torchrl_options.tracing import fails


class TaskView:
    """Some steps' raw entries, with a row for each step.

    Args:
        entries: as the env gives them, each ``[*batch, ...]``.
        batch: the shape of the steps.
        layout: how ``make_env`` joined and stacked the task's observations, if it did.
        like: a tensor of the agent's type and device.
    """

    def __init__(
        self,
        entries: Mapping[NestedKey, Tensor],
        batch: torch.Size,
        layout: ObservationLayout | None,
        like: Tensor,
    ) -> None:
        self.entries, self.batch, self.layout = entries, batch, layout
        self.device, self.dtype = like.device, like.dtype
        self._task: TensorDict | None = None

    def rows(self, values: Tensor) -> Tensor:
        """``[*batch, ...]`` values as ``[rows, ...]``."""
        return values.reshape(prod(self.batch), *values.shape[len(self.batch) :])

    def of_env(self) -> TensorDict:
        """The entries as the env gives them. They are copies, which a function may change."""
        return self._in_rows().clone()

    def of_task(self) -> TensorDict:
        """The entries as the task itself names and shapes them. They are copies too."""
        if self._task is None:
            self._task = self._in_rows()
            if self.layout is not None:
                own: dict[Any, Any] = self.layout.restore(self._task)
                self._task = self._task.exclude("observation").update(own)
        return self._task.clone()

    def _in_rows(self) -> TensorDict:
        rows: dict[Any, Any] = {key: self.rows(each) for key, each in self.entries.items()}
        return TensorDict(rows, [prod(self.batch)])


def call(function: Callable[[TensorDictBase], Any], steps: TensorDictBase, what: str) -> Any:
    """The result of a user's ``function``. ``what`` names it in an error."""
    try:
        with torch.no_grad():
            return function(steps)
    except Exception as error:  # a user's code is anything
        shapes = {key: list(value.shape) for key, value in steps.items(True, True)}
        reason = str(error).strip().rstrip(".")
        raise UsageError(
            f"{what} failed with {type(error).__name__}: {reason}. It was given {shapes}."
        ) from error


def as_rows(result: Any, shape: tuple[int, ...], what: str, device: torch.device) -> Tensor:
    """A function's ``result`` as a tensor of ``shape``, from which it may differ in axes of 1."""
    try:
        values = torch.as_tensor(result, device=device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"{what} must return a tensor, not a {type(result).__name__}.") from error
    if isinstance(result, bool | int | float) and len(shape) == 1:
        return values.expand(shape)
    sizes = [[size for size in each if size != 1] for each in (values.shape, shape)]
    if sizes[0] != sizes[1]:
        raise UsageError(
            f"{what} returned the shape {list(values.shape)} for {shape[0]} steps. It must return "
            f"{list(shape)}, with a row for each step."
        )
    return values.reshape(shape)


def row_values(
    function: Callable[[TensorDictBase], Any], steps: TensorDictBase, what: str, like: TaskView
) -> Tensor:
    """One value of ``function`` for each of the ``steps``, in the shape of the view ``like``."""
    values = as_rows(call(function, steps, what), (steps.shape[0],), what, like.device)
    return values.view(like.batch)


def check_all(sound: Tensor, values: Tensor, problem: str) -> None:
    """Raise ``problem``, with the first of ``values`` that is not ``sound`` in its last ``{}``."""
    if fails(sound):
        before, _, after = problem.rpartition("{}")
        raise UsageError(f"{before}{values[~sound][0].tolist()}{after}")
