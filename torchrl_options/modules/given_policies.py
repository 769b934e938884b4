"""Runs the policies that a user gives: functions, fixed actions, TorchRL policies and agents."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import compress
from math import prod
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torchrl.data import Composite, TensorSpec
from torchrl.envs import TensorDictPrimer

from torchrl_options.errors import UsageError
from torchrl_options.keys import GIVEN_STATE, Keys, key_path
from torchrl_options.modules.action_form import ActionForm
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.base import carried_keys, carried_spec
from torchrl_options.modules.given_choices import GivenPart
from torchrl_options.modules.group import GroupAgent
from torchrl_options.modules.option import Option
from torchrl_options.modules.task_view import TaskView, as_rows, call
from torchrl_options.tracing import is_at_hand


class GivenPolicies(GivenPart):
    """Replaces the ``action`` wherever an option with a given policy runs."""

    _owns_tensordict_primers = True  # TorchRL must not also add those of the policies

    def __init__(self, options: Sequence[Option], action_spec: TensorSpec, keys: Keys) -> None:
        super().__init__(keys)
        self.form = ActionForm(action_spec)
        shared = {id(each.policy): each.policy for each in options if each.policy is not None}
        sources: dict[str, Any] = {
            str(place): _Source(policy, options, f"{GIVEN_STATE}{place}", keys)
            for place, policy in enumerate(shared.values())
            if callable(policy)
        }
        if len(sources) < len(shared):
            sources["fixed"] = _FixedActions(options, self.form)
        self.sources: Any = nn.ModuleDict(sources)
        states = [key for source in sources.values() for key in source.states.values()]
        self.in_keys = [keys.option, keys.is_init, *states]
        self.out_keys = [keys.action, keys.action_log_prob, *(("next", key) for key in states)]

    def make_tensordict_primer(self) -> TensorDictPrimer:
        """The transform that makes an environment carry the policies' own state."""
        specs = {
            outer: carried_spec(source.policy)[inner]
            for source in self.sources.values()
            for inner, outer in source.states.items()
        }
        return TensorDictPrimer(Composite(specs), expand_specs=True)

    def forward(self, tensordict: TensorDictBase, view: TaskView) -> TensorDictBase:
        keys = self.tensor_keys
        option, action = view.rows(tensordict[keys.option]), view.rows(tensordict[keys.action])
        log_prob, mask = tensordict[keys.action_log_prob], view.entries.get(keys.action_mask)
        for source in self.sources.values():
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
        for source in self.sources.values():
            for k in source.serves.nonzero()[:, 0].tolist():
                option = torch.full([prod(view.batch)], k, device=view.device)
                own = self._act(source, tensordict.copy(), view, option)
                actions[k] = self.form.fit(own.nan_to_num()).view(*view.batch, *own.shape[1:])
        return actions

    def _act(self, source: Any, carried: TensorDictBase, view: TaskView, option: Tensor) -> Tensor:
        if isinstance(source, _FixedActions):
            return source.actions[option]
        result = source(carried, view, option)
        if isinstance(source.policy, TensorDictModuleBase):
            result = self.form.recode(result)
        return as_rows(result, (option.shape[0], *self.form.shape), source.what, view.device)


class _FixedActions(nn.Module):
    """The options that always take one action, as one table, since there may be many."""

    serves: Tensor
    actions: Tensor

    def __init__(self, options: Sequence[Option], form: ActionForm) -> None:
        super().__init__()
        serves = [not (option.policy is None or callable(option.policy)) for option in options]
        actions = torch.zeros(len(options), *form.shape, dtype=torch.double, device="cpu")
        for k, option in compress(enumerate(options), serves):
            action, what = form.recode(torch.as_tensor(option.policy)[None]), _policy_of([option])
            if action.numel() != prod(form.shape):
                raise UsageError(
                    f"{what} is the action {option.policy!r}, but the task's actions have the "
                    f"shape {list(form.shape)}. Give that many numbers. Option.primitives is only "
                    "for a task with one discrete action."
                )
            row = as_rows(action, (1, *form.shape), what, actions.device)
            form.check(row, None, torch.tensor([True], device="cpu"), what)
            actions[k] = row[0]
        self.what, self.states = _policy_of([*compress(options, serves)]), dict[str, str]()
        self.register_buffer("serves", torch.tensor(serves), persistent=False)
        self.register_buffer("actions", form.fit(actions), persistent=False)


class _Source(nn.Module):
    """One given policy, which several options may share. A module is copied and frozen."""

    serves: Tensor
    indices: Tensor

    def __init__(self, policy: Any, options: Sequence[Option], prefix: str, keys: Keys) -> None:
        super().__init__()
        serves = [option.policy is policy for option in options]
        own = [option for option in options if option.policy is policy]
        self.what = _policy_of(own)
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
        if not isinstance(policy, TensorDictModuleBase):
            return call(policy, view.of_task(), self.what)
        is_agent = isinstance(policy, OptionAgent)
        steps = view.of_env() if is_agent and policy.preprocessor is None else view.of_task()
        if is_agent and self.keys.option_mask not in policy.in_keys:
            steps = steps.exclude(self.keys.option_mask)  # which is about other options
        first = policy.tensor_keys.is_init if isinstance(policy, OptionAgent) else "is_init"
        steps.set(first, view.rows(carried[self.keys.is_init]))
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


def _policy_of(options: Sequence[Option]) -> str:
    return f"The policy of the option {' or '.join(repr(option.name) for option in options)}"
