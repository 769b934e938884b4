"""How an agent's steps lie in a batch. A group of agents overrides each method."""

from tensordict import NestedKey, TensorDictBase
from torch import Tensor

from torchrl_options.modules.base import KeyedModule


class SingleMember(KeyedModule):
    """An agent that acts alone, so that each step of the env is one step of its own."""

    def per_member(self, steps: TensorDictBase) -> TensorDictBase:
        """Give each member of a group a row of its own.

        Args:
            steps: an env's steps, ``[*batch]``.

        Returns:
            In a group ``[*batch, members]``; otherwise ``steps``.
        """
        return steps

    def member_rows(self, steps: TensorDictBase) -> TensorDictBase:
        """As :meth:`per_member`, but time stays the last dimension.

        Args:
            steps: an env's steps, ``[*batch, time]``.

        Returns:
            In a group ``[*batch, members, time]``; otherwise ``steps``.
        """
        return steps

    def store_members(self, steps: TensorDictBase, rows: TensorDictBase) -> TensorDictBase:
        """Copy back what has been written into the :meth:`member_rows` of ``steps``.

        Args:
            steps: an env's steps, ``[*batch, time]``.
            rows: their member rows.

        Returns:
            ``steps``, with those entries.
        """
        return steps

    def for_members(self, values: Tensor, batch_dims: int) -> Tensor:
        """Repeat an env's values for each member of a group.

        Args:
            values: ``[*batch, ...]``.
            batch_dims: how many dimensions ``batch`` has.

        Returns:
            In a group ``[*batch, members, ...]``; otherwise ``values``.
        """
        return values

    def outer_key(self, key: NestedKey) -> NestedKey:
        """Where a batch holds an entry.

        Args:
            key: as the agent's parts know it.

        Returns:
            Its key in the batch, which differs only in a group.
        """
        return key

    def inner_key(self, key: NestedKey) -> NestedKey:
        """What the agent's parts call an entry.

        Args:
            key: as a batch holds it.

        Returns:
            The key without a leading group name.
        """
        return key
