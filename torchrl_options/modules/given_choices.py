"""The given parts that decide when an option runs: initiation sets, terminations and a clock."""

from collections.abc import Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import Composite, Unbounded
from torchrl.envs import TensorDictPrimer

from torchrl_options.keys import Keys
from torchrl_options.modules.base import KeyedModule
from torchrl_options.modules.execution import carried_entry
from torchrl_options.modules.option import Option
from torchrl_options.modules.task_view import TaskView, check_all, row_values


class GivenPart(KeyedModule):
    """A part of an agent that is also called with a :class:`TaskView` of the raw entries."""


class GivenInitiation(GivenPart):
    """Writes ``option_mask``: the options' initiation sets, within any mask that the env gives.

    Args:
        primitives: for each option that always takes one discrete action, that action's place in
            ``action_mask``. It may start only where that allows it.
    """

    def __init__(self, options: Sequence[Option], primitives: dict[int, int], keys: Keys) -> None:
        super().__init__(keys)
        self.options, self.primitives = options, primitives
        self.in_keys, self.out_keys = [], [keys.option_mask]

    def forward(self, tensordict: TensorDictBase, view: TaskView) -> TensorDictBase:
        keys = self.tensor_keys
        mask = torch.ones(*view.batch, len(self.options), dtype=torch.bool, device=view.device)
        if (outer := tensordict.get(keys.option_mask, None)) is not None:
            mask = mask & outer.bool()
        columns, actions = list(mask.unbind(-1)), tensordict.get(keys.action_mask, None)
        for k, option in enumerate(self.options):
            if option.initiation is not None:
                what = f"The initiation of the option {option.name!r}"
                allowed = row_values(option.initiation, view.of_task(), what, view)
                if allowed.dtype != torch.bool:
                    problem = f"{what} returned {{}}. It must return True or False."
                    check_all((allowed == 0) | (allowed == 1), allowed, problem)
                columns[k] = columns[k] & allowed.bool()
            if k in self.primitives and actions is not None:
                columns[k] = columns[k] & actions[..., self.primitives[k]].bool()
        return tensordict.set(keys.option_mask, torch.stack(columns, -1))


class GivenTermination(GivenPart):
    """Writes the given ones into ``termination``, and ``subgoal_reached`` for own rewards."""

    durations: Tensor

    def __init__(self, options: Sequence[Option], keys: Keys) -> None:
        super().__init__(keys)
        self.options = options
        durations = torch.tensor([option.duration for option in options])
        self.register_buffer("durations", durations, persistent=False)
        self.timed = bool((durations > 1).any())
        self.any_learned = len(options) > 1 and any(o.termination is None for o in options)
        self.in_keys = [keys.option_steps] * self.timed + [keys.termination] * self.any_learned
        self.out_keys = [keys.termination, keys.subgoal_reached]

    def forward(self, tensordict: TensorDictBase, view: TaskView) -> TensorDictBase:
        keys, shape = self.tensor_keys, (*view.batch, len(self.options))
        if self.timed:
            steps = carried_entry(tensordict, keys.option_steps)
        else:
            steps = self.durations.new_ones(view.batch)
        # Only the previous option's column counts, so one clock serves them all.
        ends: Tensor = (steps[..., None] >= self.durations).to(view.dtype)
        learned = tensordict[keys.termination] if self.any_learned else ends.new_zeros(shape)
        columns: list[Tensor] = list(learned.where(self.durations == 0, ends).unbind(-1))
        reached = list(ends.new_zeros(shape, dtype=torch.bool).unbind(-1))
        for k, option in enumerate(self.options):
            if callable(option.termination):
                what = f"The termination of the option {option.name!r}"
                values = row_values(option.termination, view.of_task(), what, view)
                if values.dtype != torch.bool:
                    problem = f"{what} returned {{}}. It must be a condition or lie in [0, 1]."
                    check_all((values >= 0) & (values <= 1), values, problem)
                if option.subgoal:
                    reached[k] = values == 1
                columns[k] = values.to(ends.dtype)
            elif option.termination is not None and not option.duration:
                columns[k] = ends.new_full(view.batch, float(option.termination))  # type: ignore[arg-type]
        tensordict.set(keys.subgoal_reached, torch.stack(reached, -1))
        return tensordict.set(keys.termination, torch.stack(columns, -1))


class OptionClock(KeyedModule):
    """Carries ``option_steps``, the steps that the previous option has taken since it started."""

    def __init__(self, keys: Keys) -> None:
        super().__init__(keys)
        self.in_keys = [keys.option_steps, keys.option_started]
        self.out_keys = [("next", keys.option_steps)]

    def make_tensordict_primer(self) -> TensorDictPrimer:
        """The transform that makes an environment carry the count."""
        spec = Composite({self.tensor_keys.option_steps: Unbounded((), dtype=torch.int64)})
        return TensorDictPrimer(spec, expand_specs=True)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        keys = self.tensor_keys
        steps = tensordict[keys.option_steps].masked_fill(
            tensordict[keys.option_started][..., 0], 0
        )
        return tensordict.set(self.out_keys[0], steps + 1)
