"""What a term is, and the phases of an update that terms belong to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tensordict import NestedKey
from torch import Tensor, nn

from torchrl_options.errors import UsageError
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.agent_pass import AgentPass
from torchrl_options.objectives.batch import Batch


@dataclass(frozen=True)
class Phase:
    """A stage of each update, with its own terms and its own optimiser.

    Args:
        name: what its terms give as their ``phase``. In a run, ``update.<name>_epochs`` and its
            like change the fields below, and ``<name>_optimizer`` sets its optimiser.
        epochs: shuffled passes over its steps.
        minibatches: gradient steps in each pass; by default as many for each rollout as the first
            phase takes.
        every: it runs after every so many rollouts, starting as soon as it has enough of them.
        keep: how many of the latest rollouts it trains on. With more than one, its terms
            ``remember`` anew from all of them when it starts.

    Examples:
        >>> Phase("auxiliary", epochs=6, every=32, keep=32).keep
        32
    """

    name: str
    epochs: int = 1
    minibatches: int | None = None
    every: int = 1
    keep: int = 1

    def __post_init__(self) -> None:
        for field, value in vars(self).items():
            counts = field != "name" and not (field == "minibatches" and value is None)
            if counts and not (isinstance(value, int) and value > 0):
                raise UsageError(
                    f"In the {self.name} phase, {field!r} must be a positive integer, got {value}."
                )


class Term(nn.Module):
    """One part of a loss. A subclass overrides ``forward``, or any of the hooks below.

    For each rollout a loss calls :meth:`remember`, :meth:`adjust_reward` and :meth:`prepare` once,
    in that order. It then calls ``forward`` on each minibatch. Keep state between rollouts in
    buffers, numbers or Python's containers, which a run saves, and change it in a hook.

    Args:
        coeff: the term's weight, which ``forward`` applies. Assign to it to schedule it.

    Attributes:
        name: by which a loss finds it, as in ``loss.<name>_coeff``; by default from its class.
        phase: ``policy``, ``value``, or a :class:`Phase` of its own.
        optimizer: the entry of ``loss.parameter_groups()`` that gets the term's own parameters; by
            default that of its phase. Any other name gets an optimiser of its own.
        in_keys: the batch's entries that it reads, beyond the agent's inputs and the fields of
            :class:`BatchKeys`. They are checked for, and minibatches leave out the other next
            observations. None, the default, keeps everything.
        out_keys: the names that ``forward`` returns; None if it does not say.
        settings: for each of the loss's settings that it holds, the attribute that holds it.

    Examples:
        >>> class LateTermination(Term):
        ...     def forward(self, outputs, batch):
        ...         return {"loss_late": self.coeff * outputs.termination.mean(-1)}
        >>> extra_terms = [LateTermination(coeff=0.01)]
    """

    name = ""
    phase: str | Phase = "policy"
    optimizer: str | None = None
    in_keys: Sequence[NestedKey] | None = None
    out_keys: Sequence[str] | None = None
    settings: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        # A user's subclass may read and return more than its built-in parent declares.
        if not cls.__module__.startswith("torchrl_options."):
            for name in ("in_keys", "out_keys"):
                source = next(parent for parent in cls.__mro__ if name in vars(parent))
                if source.__module__.startswith("torchrl_options."):
                    setattr(cls, name, None)

    def __init__(self, coeff: float = 1.0) -> None:
        super().__init__()
        self.coeff = coeff

    @property
    def phase_name(self) -> str:
        """The name of its phase."""
        return self.phase.name if isinstance(self.phase, Phase) else self.phase

    @property
    def is_built_in(self) -> bool:
        """Whether its class is one of this library's, which need no watching."""
        return type(self).__module__.startswith("torchrl_options.")

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        """Compute the term's losses and metrics.

        Args:
            outputs: the agent's pass over the batch, which all terms share.
            batch: the steps, with their targets and what the terms remembered, ``[*batch]``.

        Returns:
            Named tensors of shape ``[*batch]``. Names that start with ``loss_`` are minimised. The
            others are metrics, which are averaged, skipping NaN, and carry no gradient.
        """
        return {}

    def check_agent(self, agent: OptionAgent) -> None:
        """Raise if the term cannot train ``agent``. The loss calls it when it gets the term.

        Args:
            agent: the loss's agent.
        """

    def remember(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        """Keep values of the networks from before the update.

        Args:
            outputs: the agent's pass over the batch.
            batch: the steps, ``[*batch]``. A rollout may come flattened and in several parts.

        Returns:
            Named tensors, each ``[*batch, ...]``. Batches then have them by these names.
        """
        return {}

    def adjust_reward(self, rollout: Batch, reward: Tensor) -> Tensor:
        """Change the reward that the targets use, such as by adding a bonus.

        Args:
            rollout: ``[*batch, time]`` steps, with what the terms remembered.
            reward: as the terms before this one left it, ``[*batch, time]``.

        Returns:
            The reward to use, ``[*batch, time]``.
        """
        return reward

    def prepare(self, rollout: Batch, cut: Tensor) -> None:
        """Store what needs the whole rollout and its targets, with :meth:`Batch.write`.

        Args:
            rollout: ``[*batch, time]`` steps, which have their targets.
            cut: True at the steps that the next column does not continue, ``[*batch, time]``.
        """

    def arrange(self, minibatch: Batch) -> Tensor | None:
        """If the term couples steps, keep them together when a minibatch is split into chunks.

        Args:
            minibatch: its ``[rows]`` steps, without the agent's inputs or the "next" entries.

        Returns:
            A ``[rows]`` order that keeps them together in even-sized chunks, or None for any order.
        """
        return None

    def step(self, frames: int) -> None:
        """Advance a schedule. It is called after each update.

        Args:
            frames: how many were collected since the last call.
        """

    def overrides(self, *hooks: str) -> bool:
        """Ask which hooks the term uses.

        Args:
            hooks: names of methods of :class:`Term`, such as ``"prepare"``.

        Returns:
            Whether its class has its own version of any of them.
        """
        return any(getattr(type(self), hook) is not getattr(Term, hook) for hook in hooks)


def has_parameters(part: nn.Module | None) -> bool:
    """Whether there is such a part, and anything in it to train."""
    return part is not None and next(part.parameters(), None) is not None


def losses_among(entries: Mapping[str, Tensor]) -> list[Tensor]:
    """Those of a term's or a loss's entries that are minimised."""
    return [value for name, value in entries.items() if name.startswith("loss_")]
