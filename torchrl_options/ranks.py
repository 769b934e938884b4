"""The processes of a data-parallel run. Each holds an equal share of every rollout's envs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed

from torchrl_options.errors import UsageError


@dataclass
class Ranks:
    """This process's place in the default ``torch.distributed`` group. By default it is alone.

    Args:
        rank: its number, from 0.
        size: how many processes there are.
        generator: seeded alike in every rank; alone, torch's global one serves.

    Examples:
        >>> Ranks().mean(torch.tensor(3.0))
        tensor(3.)
    """

    rank: int = 0
    size: int = 1
    generator: torch.Generator | None = None

    def mean(self, values: Tensor) -> Tensor:
        """The mean over ranks. Each must make the same call.

        Args:
            values: this rank's, of the same shape in every rank.

        Returns:
            Their mean, of that shape.
        """
        return values if self.size == 1 else self.sum(values / self.size)

    def sum(self, values: Tensor) -> Tensor:
        """The sum over ranks. Each must make the same call.

        Args:
            values: this rank's, of the same shape in every rank.

        Returns:
            Their sum, of that shape.
        """
        if self.size > 1:
            values = values.clone()
            with _connected():
                distributed.all_reduce(values)
        return values

    def any(self, flag: bool) -> bool:
        """Agree on a flag. Each rank must make the same call.

        Args:
            flag: this rank's.

        Returns:
            Whether any rank's is set.
        """
        return flag if self.size == 1 else bool(self.mean(torch.tensor(float(flag))))

    def gather(self, value: Any) -> list[Any]:
        """Share a value with all ranks. Each must make the same call.

        Args:
            value: this rank's; anything that can be pickled.

        Returns:
            Every rank's value, in the order of the ranks.
        """
        values = [value] * self.size
        if self.size > 1:
            with _connected():
                distributed.all_gather_object(values, value)
        return values

    def shuffles(self, rows: int, length: int, device: torch.device) -> Tensor:
        """This rank's share of the random permutations that one process would draw for all.

        Args:
            rows: how many permutations each rank gets.
            length: of each permutation.
            device: where the result goes.

        Returns:
            ``[rows, length]`` indices. Each row holds every number below ``length`` once.
        """
        source = device if self.generator is None else self.generator.device
        draws = torch.rand(self.size, rows, length, generator=self.generator, device=source)
        return draws[self.rank].to(device).argsort(-1)


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise UsageError(
            "Another rank has stopped; its output says why. resume= continues from the last "
            f"checkpoint. ({str(error).splitlines()[0][:200]})"
        ) from error
