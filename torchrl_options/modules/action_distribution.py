"""The interface of an option policy's output."""

from typing import Protocol, Self

from torch import Tensor


class ActionDistribution(Protocol):
    """What losses and analyses ask of an option policy's output."""

    def of_option(self, option: Tensor) -> Self:
        """From the distributions of all options, those of one option at each step.

        Args:
            option: which one, ``[*batch]``.

        Returns:
            One distribution for each step, without the dimension of the options.
        """

    def pairs(self) -> tuple[Self, Self]:
        """From the distributions of all options, both members of every pair."""

    def select(self, options: Tensor) -> Self:
        """From the distributions of all options, those of the same few at every step.

        Args:
            options: their numbers, ``[M]``. A number may repeat.

        Returns:
            The distributions of those M options, in that order.
        """

    def with_certain(self, option: int, action: Tensor) -> Self:
        """Make one option all but always take ``action``.

        Args:
            option: its number.
            action: one for each step, in the form that :meth:`sample` returns for one option.

        Returns:
            The distributions of all options, with that one's replaced.
        """

    def sample(self) -> Tensor:
        """A random action."""

    def mode(self) -> Tensor:
        """The greedy action."""

    def log_prob(self, action: Tensor) -> Tensor:
        """How likely an action is.

        Args:
            action: in the form that :meth:`sample` returns.

        Returns:
            Its log-probability, ``[*batch]`` for one option.
        """

    def entropy(self) -> Tensor:
        """Entropy in nats."""

    def hellinger(self, other: Self) -> Tensor:
        """Hellinger distance to ``other``.

        Args:
            other: distributions of the same kind and shape.

        Returns:
            A distance from 0 to 1 for each distribution, ``[*batch]`` for one option.
        """

    def kl(self, other: Self) -> Tensor:
        """KL(self || other).

        Args:
            other: distributions of the same kind and shape.

        Returns:
            The divergence in nats for each distribution, ``[*batch]`` for one option.
        """

    def as_vector(self, action: Tensor) -> Tensor:
        """An action as a network's input.

        Args:
            action: in the form that :meth:`sample` returns.

        Returns:
            One-hot if discrete, else a vector about zero, ``[*batch, action_size]``.
        """

    def parameters(self) -> Tensor:
        """The numbers that depend on the state, joined along the last dimension."""

    def with_parameters(self, parameters: Tensor) -> Self:
        """Rebuild distributions from stored numbers.

        Args:
            parameters: in the form that :meth:`parameters` returns.

        Returns:
            The same kind of distribution, with those parameters.
        """


def pair_distances(policies: ActionDistribution) -> Tensor:
    """The Hellinger distance of each pair of options, ``[*batch, pairs]``."""
    first, second = policies.pairs()
    return first.hellinger(second)
