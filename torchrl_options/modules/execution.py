"""Call-and-return execution: which option is running at each step."""

from collections.abc import Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor
from torchrl.data import Categorical
from torchrl.envs import TensorDictPrimer

from torchrl_options import functional
from torchrl_options.errors import UsageError
from torchrl_options.functional.shapes import check_same_shape
from torchrl_options.keys import Keys
from torchrl_options.modules.base import KeyedModule, exploring
from torchrl_options.tracing import fails


class CallAndReturn(KeyedModule):
    """Keeps the previous option until it ends or an episode starts, then draws a new one.

    Reads ``option_probs``, ``termination``, ``previous_option`` and ``is_init``. Writes
    ``option``, ``option_started`` and ``("next", "previous_option")``.

    Where the input's optional ``forced_option`` is not negative, that option takes over at once.

    Termination is always sampled: rounding it would give another agent, in which an option
    whose probability stays under one half never ends. Under a deterministic exploration type,
    the new option is the likeliest one.

    Args:
        num_options: how many there are.
        names: what errors call them; by default their numbers.
        keys: the key names; by default the usual ones.

    Attributes:
        strict: whether even a forced option may start only where ``option_mask`` allows it.

    Examples:
        >>> from tensordict import TensorDict
        >>> step = TensorDict(
        ...     option_probs=torch.tensor([0.0, 1.0]),
        ...     termination=torch.tensor([1.0, 0.0]),
        ...     previous_option=torch.tensor(0),
        ...     is_init=torch.tensor([False]),
        ... )
        >>> CallAndReturn(num_options=2)(step)["option"]
        tensor(1)
    """

    def __init__(
        self, num_options: int, *, names: Sequence[str] | None = None, keys: Keys | None = None
    ) -> None:
        super().__init__(keys)
        keys = self.tensor_keys
        self.num_options = num_options
        self.names = list(names or map(str, range(num_options)))
        self.strict = False
        self.in_keys = [keys.previous_option, keys.is_init]
        if num_options > 1:
            self.in_keys += [keys.option_probs, keys.termination]
        self.out_keys = [keys.option, keys.option_started, ("next", keys.previous_option)]

    def make_tensordict_primer(self) -> TensorDictPrimer:
        """The transform that makes an environment carry the option from step to step."""
        spec = Categorical(self.num_options, shape=(), dtype=torch.int64)
        return TensorDictPrimer({self.tensor_keys.previous_option: spec}, expand_specs=True)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        keys = self.tensor_keys
        option = previous = carried_entry(tensordict, keys.previous_option)
        started = carried_entry(tensordict, keys.is_init).squeeze(-1)
        if self.num_options > 1:
            termination = functional.pick(tensordict[keys.termination], option)
            check_same_shape(started, termination)
            started = started | (torch.rand_like(termination) < termination)
            probs = tensordict[keys.option_probs]
            drawn = functional.sample_categorical(probs) if exploring() else probs.argmax(-1)
            option = drawn.where(started, option)
        mask, drawn_here = tensordict.get(keys.option_mask, None), started
        if (forced := tensordict.get(keys.forced_option, None)) is not None:
            check_same_shape(forced, option)
            takes_over = forced >= 0
            if self.strict and mask is not None:
                takes_over = takes_over & functional.pick(mask, forced.clamp(min=0))
            option, drawn_here = forced.where(takes_over, option), started & ~takes_over
            started = started | (option != previous)
        if mask is not None:
            self._check_allowed(tensordict, mask.bool(), option, drawn_here)
        # Collectors write into these tensors when they reset, so no two keys may share one.
        tensordict.set(keys.option, option.clone())
        tensordict.set(keys.option_started, started.unsqueeze(-1).clone())
        return tensordict.set(("next", keys.previous_option), option.clone())

    def nothing_may_start(self, previous: int | None) -> UsageError:
        """The error for a state in which no option may start.

        Args:
            previous: the number of the option that ended there; None at an episode's start.

        Returns:
            The error, for the caller to raise.
        """
        ended = previous is not None and f"where {self.names[previous]!r} ended"
        return UsageError(
            f"None of the options {', '.join(map(repr, self.names))} may start "
            f"{ended or 'as an episode begins'}: {self.tensor_keys.option_mask!r} allows nothing "
            "there. Widen an initiation set, add an option that may start anywhere, or end the "
            "episode there."
        )

    def _check_allowed(
        self, tensordict: TensorDictBase, mask: Tensor, option: Tensor, drawn: Tensor
    ) -> None:
        keys, wrong = self.tensor_keys, drawn & ~functional.pick(mask, option)
        if not fails(~wrong):
            return
        if mask[wrong][0].any():
            raise UsageError(
                f"The selector drew the option {self.names[option[wrong][0]]!r} where it may not "
                f"start. Have it give no probability where {keys.option_mask!r} is False."
            )
        first = tensordict[keys.is_init][wrong][0]
        raise self.nothing_may_start(
            None if first else int(tensordict[keys.previous_option][wrong][0])
        )


def carried_entry(tensordict: TensorDictBase, key: NestedKey) -> Tensor:
    """An entry that the step before has passed on."""
    value = tensordict.get(key, None)
    if value is None:
        raise UsageError(
            f"The agent's input has no {key!r}, so the option cannot be carried between steps. "
            "Pass auto_register_policy_transforms=True to the collector, or add the transforms "
            "yourself: env = env.append_transform("
            "torchrl.modules.get_env_transforms_from_module(agent)). To step by hand, start from "
            "agent.initial_state()."
        )
    return value
