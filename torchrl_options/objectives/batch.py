"""Checked access to the entries of a batch."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor
from torch.nn.functional import pad

from torchrl_options import functional
from torchrl_options.errors import UsageError
from torchrl_options.keys import BatchKeys
from torchrl_options.ranks import Ranks
from torchrl_options.tracing import is_readable

if TYPE_CHECKING:
    from torchrl_options.modules.agent import OptionAgent
    from torchrl_options.objectives.targets import OptionTargets

KNOWN_TARGET = "shifted_valid"  # TorchRL's mask of the steps that have a target
AFTER_STEP = ("reward", "done", "terminated")
_COLUMNS = (*AFTER_STEP, "is_init", "option_started", "advantage", "value_target", "old_value")


class Batch:
    """A batch as terms see it: each :class:`BatchKeys` field is an attribute, such as ``option``.

    All but the actions come as ``[*batch]``, without the trailing 1 that TorchRL stores some of
    them with. An entry of any other shape raises. Any other entry is an attribute too, as
    it is stored, such as what a term remembered.

    Attributes:
        tensordict: the entries themselves.
        targets: the loss's :class:`OptionTargets`, with its discount and deliberation cost.
        ranks: the processes that share the rollout.
    """

    def __init__(
        self,
        tensordict: TensorDictBase,
        keys: BatchKeys,
        mask_keys: Sequence[NestedKey],
        ranks: Ranks,
        targets: "OptionTargets",
    ) -> None:
        self.targets = targets
        self.tensordict = tensordict
        self.tensor_keys = keys
        self.ranks = ranks
        self._mask_keys = mask_keys

    def __getattr__(self, name: str) -> Tensor:
        if name.startswith("_"):
            raise AttributeError(name)
        key = self.key(name)
        value = self.tensordict.get(key, None)
        if value is None:
            known = hasattr(self.tensor_keys, name)
            rename = f", or name the entry with loss.set_keys({name}=...)" if known else ""
            raise UsageError(
                f"The batch has no {key!r}. Collect it with this agent and call "
                f"loss.add_targets(batch) before splitting it{rename}."
            )
        is_field = name in _COLUMNS or hasattr(self.tensor_keys, name)
        if name in ("action", "chosen_action") or not is_field:
            return value
        expected = (*self.tensordict.shape, 1) if name in _COLUMNS else self.tensordict.shape
        if value.shape != expected:
            raise UsageError(
                f"{key!r} must have shape {list(expected)}, got {list(value.shape)}. "
                "Reshape it; it would broadcast into a wrong loss."
            )
        return value.squeeze(-1) if name in _COLUMNS else value

    @property
    def agent(self) -> "OptionAgent":
        """The agent that the loss trains."""
        assert self.targets.loss is not None
        return self.targets.loss.agent

    def key(self, name: str) -> NestedKey:
        """Where an entry is stored.

        Args:
            name: a field of :class:`BatchKeys`, or the name of any other entry.

        Returns:
            Its key in ``tensordict``. Those of the reward and the end flags are under "next".
        """
        key = getattr(self.tensor_keys, name, name)
        return ("next", key) if name in AFTER_STEP else key

    def write(self, **entries: Tensor) -> None:
        """Store tensors in the batch.

        Args:
            entries: each ``[*batch, ...]``, named by a field of :class:`BatchKeys` or by a new
                name. A field's comes as ``[*batch]``, without TorchRL's trailing 1.
        """
        for name, value in entries.items():
            self.tensordict.set(self.key(name), value.unsqueeze(-1) if name in _COLUMNS else value)

    @property
    def valid(self) -> Tensor | None:
        """Which steps are real, if the batch is padded."""
        masks = [self.tensordict.get(key, None) for key in self._mask_keys]
        found = [mask.view(self.tensordict.shape) for mask in masks if mask is not None]
        return torch.stack(found).all(0) if found else None

    def mean(self, values: Tensor) -> Tensor:
        """The mean over the real steps of all ranks. Each rank must make the same call.

        Args:
            values: ``[*batch, ...]``.

        Returns:
            Their mean, without the batch dimensions.
        """
        steps = values.reshape(self.tensordict.numel(), *values.shape[self.tensordict.ndim :])
        if (valid := self.valid) is None:
            return self.ranks.mean(steps.mean(0))
        valid = valid.view(-1, *[1] * (steps.ndim - 1))
        return self.ranks.mean(steps.where(valid, 0.0).sum(0)) / self.ranks.mean(valid.sum())

    def number_steps(self, cut: Tensor) -> None:
        """Store each step's episode and place in it, which outlast any split of the rollout.

        Args:
            cut: True at the steps that the next column does not continue, ``[*batch, time]``.
        """
        # A random start keeps the episodes of different rollouts apart, should they be joined.
        first_episode = torch.randint(2**62, (), device=cut.device)
        self.write(
            episode_index=first_episode + functional.episode_index(cut),
            step_index=torch.arange(cut.numel(), device=cut.device).view(cut.shape),
        )

    def has_next(self, keys: Sequence[NestedKey]) -> bool:
        """Whether the next states are stored, as they are unless a collector is ``compact_obs``.

        Args:
            keys: the agent's ``state_keys``. Only the first is looked for.

        Returns:
            True if it is under "next", or if there are no keys.
        """
        return not keys or self.tensordict.get(("next", keys[0]), None) is not None

    def sequence_starts(self) -> Tensor:
        """Of numbered steps, those that do not follow from the column before."""
        follows = (self.episode_index.diff() == 0) & (self.step_index.diff() == 1)
        return pad(~follows, (1, 0), value=True)

    def cuts(self, carried: Sequence[NestedKey]) -> Tensor:
        """The steps that the next column does not continue.

        Joined, sliced and shuffled rollouts break off without a ``done``, so a step continues only
        where the ``carried`` entries under "next" are also the next column's.

        Args:
            carried: the entries to compare, usually the agent's ``state_keys``.

        Returns:
            True at those steps and in the last column, ``[*batch, time]``.
        """
        steps = self.tensordict
        if steps.ndim == 0 or "time" in steps.names[:-1]:
            raise self._time_not_last(f"has shape {list(steps.shape)} and names {steps.names}")
        pairs, stored = [(self.option, self.previous_option)], steps.keys(True)
        if compact := not self.has_next(carried):
            steps.pop(KNOWN_TARGET, None)
        else:
            pairs += [(steps["next", key], steps[key]) for key in carried if key in stored]
        if (ids := steps.get(("collector", "traj_ids"), None)) is not None:
            pairs.append((ids, ids))
        follows = self._follows(pairs, steps.ndim - 1)
        if is_readable(follows) and steps.names[-1] != "time":
            self._check_time_is_last(pairs, follows)
        cut = pad(~follows, (0, 1), value=True)
        return self._without_unknown_steps(cut) if compact else cut

    def _without_unknown_steps(self, cut: Tensor) -> Tensor:
        """Mask the steps whose targets need a next state, and cut each return just before them."""
        if cut.shape[-1] == 1:
            raise UsageError(
                "A batch without next observations needs two steps per env, since the last serves "
                "only to bootstrap from. Raise frames_per_batch, or set compact_obs=False."
            )
        # Keeping the terminal steps among them would favour the actions that end an episode.
        out_of_time = self.tensordict.get(("next", "truncated"), None)
        unknown = cut & ~self.terminated
        unknown = unknown if out_of_time is None else unknown | out_of_time.view(cut.shape)
        unknown = pad(unknown[..., :-1], (0, 1), value=True)
        self.tensordict.set(KNOWN_TARGET, ~unknown)
        return cut | pad(unknown[..., 1:], (0, 1))

    def _follows(self, pairs: Sequence[tuple[Tensor, Tensor]], dim: int, gap: int = 1) -> Tensor:
        """For each step, whether the one ``gap`` places further along ``dim`` continues it."""
        earlier, later = partial(_earlier, dim=dim, gap=gap), partial(_later, dim=dim, gap=gap)
        follows = ~(earlier(self.done) | later(self.is_init))
        for after, before in pairs:
            same = earlier(after) == later(before)
            if same.ndim > follows.ndim:
                same = same.flatten(follows.ndim)
                # A minimum of bytes is ten times as fast, but torch's compiler gets it wrong.
                same = same.byte().amin(-1).bool() if is_readable(same) else same.all(-1)
            follows = follows & same
        if (valid := self.valid) is not None:
            follows = follows & earlier(valid) & later(valid)
        return follows

    def _check_time_is_last(self, pairs: Sequence[tuple[Tensor, Tensor]], follows: Tensor) -> None:
        """Raise if the steps make up episodes in another order, and not along the last axis."""

        def unbroken(follows: Tensor, dim: int, gap: int) -> bool:
            restarts = _earlier(self.done, dim, gap) & _later(self.is_init, dim, gap)
            return follows.numel() > 0 and (follows | restarts).float().mean().item() > 0.9

        last, length = self.tensordict.ndim - 1, self.tensordict.shape[-1]
        if unbroken(follows, last, 1):
            return
        orders = {(dim, 1): f"has its steps in order along dimension {dim}" for dim in range(last)}
        for envs in range(2, length // 2 + 1):
            if length % envs == 0:
                orders[last, envs] = f"is a flattened [time, {envs}] batch"
        for (dim, gap), found in orders.items():
            across = self._follows(pairs, dim, gap)
            if across.any() and unbroken(across, dim, gap):
                raise self._time_not_last(found)

    def _time_not_last(self, found: str) -> UsageError:
        return UsageError(
            f"Targets need a batch of shape [*batch, time], with time last; this one {found}. "
            "Transpose it, or stack its steps with torch.stack(steps, -1)."
        )


def _earlier(values: Tensor, dim: int, gap: int) -> Tensor:
    return values.narrow(dim, 0, values.shape[dim] - gap)


def _later(values: Tensor, dim: int, gap: int) -> Tensor:
    return values.narrow(dim, gap, values.shape[dim] - gap)
