"""Distances between action distributions. Each reduces the last dimension."""

import torch
from torch import Tensor

from torchrl_options.functional.shapes import check_same_shape


def hellinger_categorical(p: Tensor, q: Tensor) -> Tensor:
    """Hellinger distance, in [0, 1], between two vectors of probabilities.

    Args:
        p: the first vector, ``[*batch, n]``.
        q: the second, ``[*batch, n]``.

    Returns:
        ‖√p - √q‖ / √2, ``[*batch]``. Its gradient is finite, also where the two are equal.

    Examples:
        >>> hellinger_categorical(torch.tensor([1.0, 0.0]), torch.tensor([0.5, 0.5]))
        tensor(0.5412)
    """
    check_same_shape(p, q)
    squared = 0.5 * (_safe_sqrt(p) - _safe_sqrt(q)).square().sum(-1)
    return _safe_sqrt(squared.clamp(max=1.0))


def hellinger_gaussian(loc_p: Tensor, scale_p: Tensor, loc_q: Tensor, scale_q: Tensor) -> Tensor:
    """Hellinger distance, in [0, 1], between two diagonal Gaussians.

    Scales that are the same throughout a batch may come without its dimensions, which is faster.

    Args:
        loc_p: the first one's means, ``[*batch, n]``.
        scale_p: its deviations, ``[*batch, n]``.
        loc_q: the second one's means, ``[*batch, n]``.
        scale_q: its deviations, ``[*batch, n]``.

    Returns:
        The distances, ``[*batch]``. Their gradient is finite, also where the two are equal.

    Examples:
        >>> zero, one = torch.zeros(1), torch.ones(1)
        >>> hellinger_gaussian(zero, one, one, one)
        tensor(0.3428)
    """
    check_same_shape(loc_p, loc_q)
    check_same_shape(scale_p, scale_q)
    if scale_p.shape != loc_p.shape[loc_p.ndim - max(scale_p.ndim, 1) :]:
        check_same_shape(loc_p, scale_p)
    # Both parts are written in differences, so near-equal Gaussians lose no precision.
    gap = scale_p - scale_q
    scale_part = torch.log1p(0.5 * (gap / scale_p) * (gap / scale_q))
    shift = (loc_p - loc_q) / torch.hypot(scale_p, scale_q)
    log_overlap = -0.5 * scale_part.addcmul(shift, shift, value=0.5).sum(-1)
    return _safe_sqrt(-torch.expm1(log_overlap))


def hellinger_of_product(distances: Tensor) -> Tensor:
    """Hellinger distance between two products of independent factors, from the factors' own.

    Args:
        distances: between each pair of factors, ``[*batch, factors]``.

    Returns:
        The distance between the products, ``[*batch]``.
    """
    largest = 1 - torch.finfo(distances.dtype).eps
    log_overlap = torch.log1p(-distances.square().clamp(max=largest)).sum(-1)
    return _safe_sqrt(-torch.expm1(log_overlap))


def kl_categorical(p: Tensor, q: Tensor) -> Tensor:
    """KL(p || q) between two vectors of probabilities; infinite where only ``q`` is zero.

    Args:
        p: the first vector, ``[*batch, n]``.
        q: the second, ``[*batch, n]``.

    Returns:
        The divergence in nats, ``[*batch]``.
    """
    check_same_shape(p, q)
    possible = p > 0
    return (p * (p.where(possible, 1.0).log() - q.where(possible, 1.0).log())).sum(-1)


def kl_gaussian(loc_p: Tensor, scale_p: Tensor, loc_q: Tensor, scale_q: Tensor) -> Tensor:
    """KL(p || q) between two diagonal Gaussians.

    Args:
        loc_p: the first one's means, ``[*batch, n]``.
        scale_p: its deviations, ``[*batch, n]``.
        loc_q: the second one's means, ``[*batch, n]``.
        scale_q: its deviations, ``[*batch, n]``.

    Returns:
        The divergence in nats, ``[*batch]``.
    """
    check_same_shape(loc_p, scale_p, loc_q, scale_q)
    ratio = scale_p / scale_q
    gap = (loc_p - loc_q) / scale_q
    return (0.5 * (ratio.square() + gap.square() - 1.0) - ratio.log()).sum(-1)


def option_pairs(num_options: int, device: torch.device | None = None) -> tuple[Tensor, Tensor]:
    """The two members of each of the K(K-1)/2 pairs of options: (0, 1), (0, 2), ...

    Args:
        num_options: K, the number of options.
        device: where to put the result.

    Returns:
        The first members and the second ones, each ``[K(K-1)/2]``.
    """
    first, second = torch.triu_indices(num_options, num_options, offset=1, device=device)
    return first, second


def pair_weights(use: Tensor) -> Tensor:
    """Weigh each pair of options by the product of their use.

    Args:
        use: each option's fraction of the steps, ``[K]``.

    Returns:
        The weights, ``[K(K-1)/2]``, in the order of :func:`option_pairs`. They add up to one, or
        to zero if only one option is used.
    """
    first, second = option_pairs(len(use), use.device)
    weight = use[first] * use[second]
    return weight / weight.sum().clamp(min=torch.finfo(weight.dtype).tiny)


def _safe_sqrt(x: Tensor) -> Tensor:
    """Square root with slope zero at zero, where the true slope is infinite."""
    zero = x == 0
    return x.masked_fill(zero, 1.0).sqrt().masked_fill(zero, 0.0)
