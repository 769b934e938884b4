"""Pairs of steps from one episode, for IDAAC's order discriminator."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchrl_options.functional.shapes import check_same_shape


def episode_index(cut: Tensor) -> Tensor:
    """Number the episodes of a ``[*batch, time]`` rollout; ``cut`` marks their last steps.

    Args:
        cut: True at the last step of each episode, ``[*batch, time]``.

    Returns:
        Numbers from 0 that no two episodes share, ``[*batch, time]``.
    """
    starts = pad(cut[..., :-1], (1, 0), value=True)
    return starts.flatten().cumsum(0).view(cut.shape) - 1


def order_partners(episode: Tensor, draw: Tensor) -> Tensor:
    """For each of a flat set of steps, the position of its partner in the same episode.

    An episode's steps are lined up by ``draw`` and taken two at a time, so random draws give
    uniformly random, mutual pairs. A step that is left over gets its own position.

    Args:
        episode: the number of each step's episode, ``[steps]``.
        draw: a random number for each, ``[steps]``.

    Returns:
        The positions, ``[steps]``.

    Examples:
        >>> order_partners(torch.tensor([0, 0, 0, 1]), torch.tensor([0, 3, 1, 2]))
        tensor([2, 1, 0, 3])
    """
    check_same_shape(episode, draw)
    by_draw = draw.argsort(stable=True)
    episode, by_episode = episode[by_draw].sort(stable=True)
    line = by_draw[by_episode]
    place = torch.arange(len(line), device=line.device)
    first = torch.searchsorted(episode, episode)
    last = torch.searchsorted(episode, episode, right=True) - 1
    neighbour = torch.minimum(first + ((place - first) ^ 1), last)
    return torch.empty_like(line).scatter(0, line, line[neighbour])


def partners_adjacent(partner: Tensor) -> Tensor:
    """An order of the steps that can be cut at any even position without parting a pair.

    Args:
        partner: from :func:`order_partners`, ``[steps]``.

    Returns:
        A permutation of the positions, ``[steps]``.
    """
    place = torch.arange(len(partner), device=partner.device)
    return torch.minimum(place, partner).masked_fill(partner == place, len(place)).argsort()
