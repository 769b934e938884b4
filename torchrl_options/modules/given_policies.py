"""Runs the policies that a user gives: functions, fixed actions, TorchRL policies and agents."""

from collections.abc import Sequence
from copy import deepcopy
from math import prod
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.data import Bounded, Categorical, Composite, MultiOneHot, OneHot, TensorSpec
from torchrl.envs import TensorDictPrimer

from torchrl_options import functional
from torchrl_options.errors import UsageError
from torchrl_options.keys import GIVEN_STATE, Keys, key_path
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.base import carried_keys, carried_spec
from torchrl_options.modules.given_choices import GivenPart
from torchrl_options.modules.group import GroupAgent
from torchrl_options.modules.option import Option
from torchrl_options.modules.spaces import categories_of
from torchrl_options.modules.task_view import TaskView, as_rows, call, check_all
from torchrl_options.tracing import is_at_hand

ROUNDING = 1e-6  # of an action's range, by which it may overstep a bound


class GivenPolicies(GivenPart):
    """Replaces the ``action`` wherever an option with a given policy runs."""

    _owns_tensordict_primers = True  # TorchRL must not also add those of the policies

    def __init__(self, options: Sequence[Option], action_spec: TensorSpec, keys: Keys) -> None:
        super().__init__(keys)
        self.form = ActionForm(action_spec)
        shared = {id(each.policy): each.policy for each in options if each.policy is not None}
        self.sources: Any = nn.ModuleList(
            _Source(policy, options, f"{GIVEN_STATE}{place}", keys)
            for place, policy in enumerate(shared.values())
        )
        states = [key for source in list[Any](self.sources) for key in source.states.values()]
        self.in_keys = [keys.option, keys.is_init, *states]
        self.out_keys = [keys.action, keys.action_log_prob, *(("next", key) for key in states)]

    def make_tensordict_primer(self) -> TensorDictPrimer:
        """The transform that makes an environment carry the policies' own state."""
        specs = {
            outer: carried_spec(source.policy)[inner]
            for source in self.sources
            for inner, outer in source.states.items()
        }
        return TensorDictPrimer(Composite(specs), expand_specs=True)

    def forward(self, tensordict: TensorDictBase, view: TaskView) -> TensorDictBase:
        keys = self.tensor_keys
        option, action = view.rows(tensordict[keys.option]), view.rows(tensordict[keys.action])
        log_prob, mask = tensordict[keys.action_log_prob], view.entries.get(keys.action_mask)
        for source in self.sources:
            running = source.serves[option]
            # A policy with a memory must see every step.
            if source.states or not is_at_hand(running) or running.any():
                own = self._act(source, tensordict, view, option)
                self.form.check(
                    own, mask if mask is None else view.rows(mask), running, source.what
                )
                action = self.form.fit(own).where(running.view(-1, *[1] * (own.ndim - 1)), action)
                log_prob = log_prob.masked_fill(running.view(view.batch), 0.0)
        tensordict.set(keys.action_log_prob, log_prob)
        return tensordict.set(keys.action, action.view(tensordict[keys.action].shape))

    def proposals(self, tensordict: TensorDictBase, view: TaskView) -> dict[int, Tensor]:
        """By option, what each given policy would do at all of these steps."""
        actions = {}
        for source in self.sources:
            for k in source.serves.nonzero()[:, 0].tolist():
                option = torch.full([prod(view.batch)], k, device=view.device)
                own = self._act(source, tensordict.copy(), view, option)
                actions[k] = self.form.fit(own.nan_to_num()).view(*view.batch, *own.shape[1:])
        return actions

    def _act(self, source: Any, carried: TensorDictBase, view: TaskView, option: Tensor) -> Tensor:
        result = source(carried, view, option)
        if isinstance(source.policy, TensorDictModuleBase) or not callable(source.policy):
            result = self.form.recode(result)
        return as_rows(result, (option.shape[0], *self.form.shape), source.what, view.device)


class ActionForm(nn.Module):
    """The shape, type and bounds of one env's actions."""

    bounds: Tensor

    def __init__(self, spec: TensorSpec) -> None:
        super().__init__()
        self.shape, self.dtype, self.one_hot = tuple(spec.shape), spec.dtype, False
        low, high = torch.tensor(-torch.inf), torch.tensor(torch.inf)
        self.sizes: list[int] | None = None
        if isinstance(spec, OneHot):
            self.sizes = list(spec.nvec) if isinstance(spec, MultiOneHot) else [spec.shape[-1]]
            self.one_hot, low, high = True, torch.tensor(0), torch.tensor(1)
        elif isinstance(spec, Categorical):
            self.sizes = categories_of(spec)
            low, high = torch.tensor(0), torch.tensor(self.sizes).view(spec.shape) - 1
        elif isinstance(spec, Bounded):
            low, high = spec.low, spec.high
            if not spec.dtype.is_floating_point:
                self.sizes = (high.long() - low + 1).flatten().tolist()
        bounds = torch.stack([bound.cpu().double().expand(spec.shape) for bound in (low, high)])
        self.register_buffer("bounds", bounds, persistent=False)

    def recode(self, action: Tensor) -> Tensor:
        """Discrete actions as indices or as one-hot vectors, whichever the env takes."""
        if self.sizes is not None and len(self.sizes) == 1:
            if self.one_hot and action.ndim == 1:
                return functional.one_hot(action, self.sizes[0])
            if not self.shape and action.shape[1:] == (self.sizes[0],):
                return action.double().argmax(-1)
        return action

    def place_in_mask(self, action: Any) -> int | None:
        """Where a mask has this fixed action, if an action is one discrete choice."""
        values = torch.as_tensor(action).flatten()
        if self.sizes is None or len(self.sizes) > 1 or len(values) > 1:
            return None
        place = int(values[0] - self.bounds[0].flatten()[0])
        return place if 0 <= place < self.sizes[0] else None

    def fit(self, action: Tensor) -> Tensor:
        """``[rows, ...]`` actions within the bounds, and in the env's type."""
        return action.double().clamp(*self.bounds).to(self.dtype)

    def check(self, action: Tensor, mask: Tensor | None, running: Tensor, what: str) -> None:
        """Raise unless the ``[rows, ...]`` actions are allowed wherever their option is running."""
        values, (low, high) = action.double(), self.bounds
        slack = 0.0 if self.sizes else (ROUNDING * (high - low)).nan_to_num(posinf=0.0)
        inside = (values >= low - slack) & (values <= high + slack) & values.isfinite()
        inside = inside if self.sizes is None else inside & (values == values.round())
        sound = inside.reshape(running.shape[0], -1).all(-1)
        if self.one_hot and self.sizes is not None:
            for part in values.split(self.sizes, -1):
                sound = sound & (part.sum(-1) == 1)
        check_all(sound | ~running, action, f"{what} gave the action {{}}. {self._allowed()}")
        if mask is not None and self.sizes is not None:
            chosen = values.bool()
            if not self.one_hot:
                indices = (values - low).reshape(running.shape[0], -1).unbind(-1)
                chosen = torch.cat(list(map(functional.one_hot, indices, self.sizes)), -1)
            allowed = (mask.reshape(chosen.shape).bool() | ~chosen).all(-1)
            advice = "which action_mask forbids. Have it choose among those that the mask allows."
            check_all(allowed | ~running, action, f"{what} gave the action {{}}, {advice}")

    def _allowed(self) -> str:
        if self.one_hot:
            return "The task takes one-hot vectors."
        low, high = self.bounds.tolist() if is_at_hand(self.bounds) else ("its lowest", "highest")
        kind = "actions" if self.sizes is None else "whole numbers"
        return f"The task takes {kind} from {low} to {high}; keep within them, as with clamp."


class _Source(nn.Module):
    """One given policy, which several options may share. A module is copied and frozen."""

    serves: Tensor
    indices: Tensor

    def __init__(self, policy: Any, options: Sequence[Option], prefix: str, keys: Keys) -> None:
        super().__init__()
        serves = [option.policy is policy for option in options]
        own = [option for option in options if option.policy is policy]
        self.what = f"The policy of the option {' or '.join(repr(option.name) for option in own)}"
        self.keys, self.states = keys, dict[NestedKey, NestedKey]()
        indices = [-1 if o.index is None or o.policy is not policy else o.index for o in options]
        self.register_buffer("serves", torch.tensor(serves), persistent=False)
        self.register_buffer("indices", torch.tensor(indices), persistent=False)
        self.steered = any(option.index is not None for option in own)
        self.follows = all(option.index is not None for option in own)
        if isinstance(policy, GroupAgent):
            policy = policy.of_one_member()
        if isinstance(policy, nn.Module):
            policy = deepcopy(policy).requires_grad_(False).eval()
        self.policy = policy
        if isinstance(policy, TensorDictModuleBase):
            self.states = {key: "_".join([prefix, *key_path(key)]) for key in carried_keys(policy)}
            named = getattr(policy, "tensor_keys", keys).action
            self.action_key = named if named in policy.out_keys else "action"
            if self.action_key not in policy.out_keys:
                raise UsageError(f"{self.what} writes {policy.out_keys}, and must write 'action'.")

    def forward(self, carried: TensorDictBase, view: TaskView, option: Tensor) -> Any:
        policy = self.policy
        if not callable(policy):
            action = torch.as_tensor(policy, device=view.device)
            return action.expand(option.shape[0], *action.shape)
        if not isinstance(policy, TensorDictModuleBase):
            return call(policy, view.of_task(), self.what)
        is_agent = isinstance(policy, OptionAgent)
        steps = view.of_env() if is_agent and policy.preprocessor is None else view.of_task()
        steps.set("is_init", view.rows(carried[self.keys.is_init]))
        for inner, outer in self.states.items():
            steps.set(inner, view.rows(carried[outer]))
        if isinstance(policy, OptionAgent) and self.steered:
            index = self.indices[option]
            if self.follows:
                steps = call(lambda td: policy.follow(td, index.clamp(min=0)), steps, self.what)
            else:
                steps = call(policy, steps.set(policy.tensor_keys.forced_option, index), self.what)
        else:
            steps = call(policy, steps, self.what)
        for inner, outer in self.states.items():
            carried.set(("next", outer), steps["next", inner].reshape(carried[outer].shape))
        return steps[self.action_key]
