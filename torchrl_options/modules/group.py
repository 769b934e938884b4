"""One agent for all members of a group, in TorchRL's multi-agent layout."""

from dataclasses import fields, replace
from typing import Any

from tensordict import NestedKey, TensorDictBase, unravel_key
from torch import Tensor, nn
from torchrl.data import Composite, TensorSpec
from torchrl.envs import TensorDictPrimer

from torchrl_options.errors import UsageError, check_choice
from torchrl_options.keys import RAW_REWARD, Keys, key_path
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.base import carried_spec

_OUTCOMES = ("reward", RAW_REWARD, "done", "terminated", "truncated")
_LABELS = (("collector", "traj_ids"), ("collector", "mask"))


class GroupAgent(OptionAgent):
    """An agent whose members share its weights, while each runs an option of its own.

    It reads and writes under ``group``, whose batch has one more dimension than the env's. A
    reward or end flag that the group lacks is taken from the root. :func:`make_agent` builds it.

    Args:
        group: the group's key, such as ``agents``.
        members: how many it has.
        parts: the arguments of :class:`OptionAgent`, with keys as they are within the group.
    """

    _owns_tensordict_primers = True  # TorchRL must not also add those of the parts

    def __init__(self, group: str, members: int, **parts: Any) -> None:
        super().__init__(**parts)
        self.group, self.members = group, members
        self.in_keys = list(map(self.outer_key, self.inputs))
        self._written, self.out_keys = self.out_keys, list(map(self.outer_key, self.out_keys))

    def of_one_member(self) -> OptionAgent:
        """An agent with the same parts, which takes the entries of any members as its rows."""
        parts: dict[str, Any] = {k: part for k, part in self.named_children() if k != "execution"}
        return OptionAgent(**parts, keys=self.tensor_keys)

    def make_tensordict_primer(self) -> TensorDictPrimer:
        """The transform that makes an environment carry each member's option and memory."""
        spec = carried_spec(nn.ModuleList(self.children())).expand(self.members)
        return TensorDictPrimer(Composite({self.group: spec}), expand_specs=True)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        members = super().forward(self.per_member(tensordict))
        if ("next", self.group) not in tensordict.keys(True):
            tensordict.set(("next", self.group), members.empty())
        for key in self._written:
            tensordict.set(self.outer_key(key), members[key])
        return tensordict

    def per_member(self, steps: TensorDictBase) -> TensorDictBase:
        if (members := steps.get(self.group, None)) is None:
            return steps  # they are the members' already
        members, keys = members.copy(), self.tensor_keys
        if (after := steps.get(("next", self.group), None)) is not None:
            members.set("next", after.copy())
        if (alive := members.get("mask", None)) is not None:
            members.set(("collector", "mask"), alive.view(members.shape))
        outcomes = [("next", getattr(keys, name, name)) for name in _OUTCOMES]
        for key in (keys.is_init, *outcomes, *_LABELS):
            shared = steps.get(key, None)
            if isinstance(shared, Tensor) and members.get(key, None) is None:
                members.set(key, self.for_members(shared, steps.ndim))
        return members

    def member_rows(self, steps: TensorDictBase) -> TensorDictBase:
        members = self.per_member(steps)
        return members if members is steps or steps.ndim == 0 else members.transpose(-1, -2)

    def store_members(self, steps: TensorDictBase, rows: TensorDictBase) -> TensorDictBase:
        if rows is not steps:
            own = rows.exclude("next", "collector", self.tensor_keys.is_init).transpose(-1, -2)
            steps[self.group].update(dict(own.items(True, True)))
        return steps

    def for_members(self, values: Tensor, batch_dims: int) -> Tensor:
        return values.unsqueeze(batch_dims).repeat_interleave(self.members, batch_dims)

    def outer_key(self, key: NestedKey) -> NestedKey:
        path = key_path(key)
        if path[0] == "next":
            return ("next", self.group, *path[1:])
        return key if key == self.tensor_keys.is_init else (self.group, *path)

    def inner_key(self, key: NestedKey) -> NestedKey:
        return within(self.group, key)


def find_group(
    spec: Composite, action_spec: TensorSpec, named: list[NestedKey], group: str | None
) -> str | None:
    """The group of one env's observation ``spec`` that an agent is for, if any.

    That is ``group``; or the one that the ``named`` keys lie in; or the only one, if the actions
    have a row for each of its members and there is no observation outside it.
    """
    groups = [k for k, each in spec.items() if isinstance(each, Composite) and each.ndim == 1]
    if group is not None:
        check_choice("group of agents", group, groups)
        return group
    if isinstance(action_spec, Composite):
        named = [*named, *action_spec.keys(True, True)]
    meant = [name for name in groups if any(key_path(key)[0] == name for key in named)]
    if not meant and "observation" not in spec.keys():  # noqa: SIM118
        meant = [name for name in groups if action_spec.shape[:1] == spec[name].shape]
    if len(meant) > 1:
        raise UsageError(f"The env has the groups {meant}. Make an agent for each, with group=.")
    return meant[0] if meant else None


def within(group: str, key: NestedKey) -> NestedKey:
    """``key`` without a leading ``group``."""
    path = key_path(key)
    return unravel_key(path[1:]) if path[0] == group and len(path) > 1 else key


def keys_within(group: str, keys: Keys) -> Keys:
    """``keys``, each without a leading ``group``."""
    return replace(keys, **{f.name: within(group, getattr(keys, f.name)) for f in fields(keys)})
