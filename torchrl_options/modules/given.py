"""Wires what a list of :class:`Option` gives into parts that run beside the learned ones."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor, nn
from torchrl.data import TensorSpec

from torchrl_options.envs.layout import ObservationLayout
from torchrl_options.keys import RAW_REWARD, Keys
from torchrl_options.modules.base import KeyedModule
from torchrl_options.modules.critics import ElapsedValue, OptionValueCritic
from torchrl_options.modules.given_choices import GivenInitiation, GivenTermination, OptionClock
from torchrl_options.modules.given_policies import GivenPolicies
from torchrl_options.modules.option import Option
from torchrl_options.modules.task_view import TaskView, check_all, row_values

_FUNCTIONS = ("termination", "initiation", "reward")


class GivenOptions(KeyedModule):
    """The parts that an agent needs for its given options. :func:`make_agent` builds it.

    Args:
        options: as :func:`choices_of` returns them.
        firsts: likewise.
        entries: one env's specs of what the options' functions may read.
        layout: how the env has joined and stacked those, if it has.
        action_spec: one env's.
        value_size: the width of the critic's features.
        keys: the key names.

    Attributes:
        names: of the options.
        learned_policy: for each option, whether its policy is learned, ``[K]``.
        own_reward: whether it has a reward of its own, ``[K]``.
        plain: whether every part of it is learned, ``[K]``.
        firsts: the first option with the same learned policy, ``[K]``.
        diverse: one option for each learned policy that follows the task's reward.
    """

    learned_policy: Tensor
    own_reward: Tensor
    plain: Tensor
    firsts: Tensor

    def __init__(
        self,
        options: Sequence[Option],
        firsts: Sequence[int],
        entries: Mapping[NestedKey, TensorSpec],
        layout: ObservationLayout | None,
        action_spec: TensorSpec,
        value_size: int,
        keys: Keys,
    ) -> None:
        super().__init__(keys)
        self.functions = nn.ModuleList()  # those that are modules, so that they are saved and moved
        options = [self._with_frozen_copies(option) for option in options]
        self.names = [str(option.name) for option in options]
        self.layout, self._ranks = layout, {key: spec.ndim for key, spec in entries.items()}
        self.in_keys, self.out_keys = list(entries), []
        given = {
            part: torch.tensor([getattr(option, part) is not None for option in options])
            for part in ("policy", *_FUNCTIONS)
        }
        masks = {
            "learned_policy": ~given["policy"],
            "own_reward": given["reward"],
            "plain": ~torch.stack(list(given.values())).any(0),
            "firsts": torch.tensor(firsts),
        }
        for name, mask in masks.items():
            self.register_buffer(name, mask, persistent=False)
        self.all_plain = bool(self.plain.all())
        free = ~(given["policy"] | given["reward"])
        self._distinct = list(dict.fromkeys(firsts))
        self.diverse = [k for k in self._distinct if free[k]]

        self.policies = GivenPolicies(options, action_spec, keys) if given["policy"].any() else None
        primitives = self._primitives(options) if keys.action_mask in entries else {}
        # Only the copy of a given policy stays in the agent.
        self.options = options = [replace(option, policy=None, index=None) for option in options]
        restricted = bool(given["initiation"].any() or primitives)
        self.initiation = GivenInitiation(options, primitives, keys) if restricted else None
        self.termination = GivenTermination(options, keys)
        durations = [option.duration for option in options]
        timed, own = self.termination.timed, replace(keys, option_values=keys.own_values)
        self.clock = OptionClock(keys) if timed else None
        self.elapsed_critic = ElapsedValue(value_size, durations, keys=keys) if timed else None
        self.own_critic = None
        if given["reward"].any():
            self.own_critic = OptionValueCritic(value_size, len(options), keys=own)

    def parts(self) -> dict[str, Any]:
        """The TensorDictModules among its parts, by name."""
        return {name: part for name, part in self.named_children() if name != "functions"}

    def view(self, tensordict: TensorDictBase, like: Tensor) -> TaskView:
        """The raw entries of any steps, for an agent that computes in tensors ``like`` this."""
        found = {key: tensordict.get(key, None) for key in self.in_keys}
        entries = {key: value for key, value in found.items() if value is not None}
        key, first = next(iter(entries.items()))
        batch = first.shape[: first.ndim - self._ranks[key]]
        return TaskView(entries, batch, self.layout, like)

    def rewards(self, before: TaskView, after: TaskView, steps: TensorDictBase) -> Tensor:
        """The running option's own reward at each of the ``steps``; zero if it has none."""
        keys = self.tensor_keys
        reward = steps.get(("next", RAW_REWARD), None)
        reward = steps["next", keys.reward] if reward is None else reward
        outcome = after.of_task().set("reward", before.rows(reward))
        for name in ("done", "terminated"):
            outcome.set(name, before.rows(steps["next", getattr(keys, name)]))
        inputs = before.of_task().set("action", before.rows(steps[keys.action]))
        inputs.set("next", outcome)
        running = self.firsts[steps[keys.option]]
        rewards = torch.zeros_like(running, dtype=before.dtype)
        for k, option in enumerate(self.options):
            if option.reward is not None and k in self._distinct:
                what = f"The reward of the option {option.name!r}"
                own = row_values(option.reward, inputs.clone(), what, before)
                problem = f"{what} returned {{}}. It must be finite."
                check_all(own.isfinite() | (running != k), own, problem)
                rewards = own.to(rewards).where(running == k, rewards)
        return rewards

    def _primitives(self, options: Sequence[Option]) -> dict[int, int]:
        fixed = {k: o.policy for k, o in enumerate(options) if not callable(o.policy)}
        places = {
            k: self.policies.form.place_in_mask(action)
            for k, action in fixed.items()
            if action is not None and self.policies is not None
        }
        return {k: place for k, place in places.items() if place is not None}

    def _with_frozen_copies(self, option: Option) -> Option:
        parts = {name: getattr(option, name) for name in _FUNCTIONS}
        copies: dict[str, Any] = {
            name: deepcopy(part).requires_grad_(False).eval()
            for name, part in parts.items()
            if isinstance(part, nn.Module)
        }
        self.functions.extend(copies.values())
        return replace(option, **copies)
