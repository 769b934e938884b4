"""Probabilities of options and actions."""

import math

import torch
from torch import Tensor

from torchrl_options.functional.shapes import check_same_shape

# Its exponential is exactly zero, yet unlike -inf it can be multiplied by that zero.
LOG_ZERO = -1e30
LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def one_hot(index: Tensor, size: int) -> Tensor:
    """A boolean one-hot vector. Unlike torch's, it never reads the index back, so it traces.

    Args:
        index: integers below ``size``, ``[*batch]``.
        size: the length of each vector.

    Returns:
        ``[*batch, size]``, True at each index.
    """
    return index.unsqueeze(-1) == torch.arange(size, device=index.device)


def floored_log_softmax(logits: Tensor, floor: float = 0.0, mask: Tensor | None = None) -> Tensor:
    """Log-probabilities that sum to one and give each allowed choice at least ``floor``.

    Choices where ``mask`` is False get probability zero.

    Args:
        logits: of the choices, ``[*batch, n]``.
        floor: the least probability of an allowed choice.
        mask: True for the choices that are allowed, ``[*batch, n]``; by default all.

    Returns:
        The log-probabilities, ``[*batch, n]``.
    """
    log_probs = _masked(logits, mask).log_softmax(-1)
    if floor == 0:
        return log_probs
    choices = logits.shape[-1] if mask is None else mask.sum(-1, keepdim=True, dtype=logits.dtype)
    return _masked((log_probs.exp() * (1 - choices * floor) + floor).log(), mask)


def epsilon_greedy(values: Tensor, epsilon: Tensor, mask: Tensor | None = None) -> Tensor:
    """Probability of each choice: the best allowed one, or with ``epsilon`` any allowed one.

    Args:
        values: of the choices, ``[*batch, n]``.
        epsilon: the probability of drawing evenly, as a tensor with one number.
        mask: True for the choices that are allowed, ``[*batch, n]``; by default all.

    Returns:
        The probabilities, ``[*batch, n]``.
    """
    best = _masked(values, mask).argmax(-1, keepdim=True)
    greedy = torch.zeros_like(values).scatter_(-1, best, 1.0)
    if mask is None:
        return greedy.lerp_(torch.full_like(values, 1 / values.shape[-1]), epsilon)
    return greedy * (1 - epsilon) + epsilon * mask / mask.sum(-1, keepdim=True).clamp(min=1)


def choice_probs(option_probs: Tensor, termination: Tensor, previous_option: Tensor) -> Tensor:
    """Probability of each option running next: DAC's high-level policy, ``[*batch, K]``.

    Args:
        option_probs: the selector's probabilities, ``[*batch, K]``.
        termination: the previous option's probability of ending, ``[*batch]``.
        previous_option: its number, ``[*batch]``.

    Returns:
        The probability that each option is kept or drawn, ``[*batch, K]``.

    Examples:
        >>> choice_probs(torch.tensor([0.5, 0.5]), torch.tensor(0.2), torch.tensor(0))
        tensor([0.9000, 0.1000])
    """
    check_same_shape(option_probs[..., 0], termination, previous_option)
    staying = one_hot(previous_option, option_probs.shape[-1]).to(option_probs.dtype)
    return torch.lerp(staying, option_probs, termination.unsqueeze(-1))


def sample_categorical(probs: Tensor) -> Tensor:
    """Draw an index along the last dimension. Unlike ``multinomial``, it never waits for a GPU.

    Args:
        probs: the probabilities, ``[*batch, n]``.

    Returns:
        The indices, ``[*batch]``.
    """
    # An exponential race. The noise is finite and positive, so a zero probability cannot win.
    uniform = torch.rand_like(probs).clamp(min=torch.finfo(probs.dtype).tiny)
    return (probs / -uniform.log()).argmax(-1)


def clipped_gaussian_log_prob(
    action: Tensor, loc: Tensor, scale: Tensor, bounds: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    """Log-probability of a diagonal Gaussian sample that was clipped to ``bounds``.

    An action on a bound gets the mass of the whole tail beyond it (Fujita and Maeda 2018).

    Args:
        action: the sample after clipping, ``[*batch, n]``.
        loc: the means, ``[*batch, n]``.
        scale: the deviations, ``[*batch, n]``.
        bounds: the lowest and highest values, each ``[n]``; None for neither.

    Returns:
        The sum over the entries, ``[*batch]``.
    """
    score = (action - loc) / scale
    log_prob = (-LOG_SQRT_2PI - scale.log()).addcmul(score, score, value=-0.5)
    if bounds is not None:
        at_low, at_high = action <= bounds[0], action >= bounds[1]
        log_tail = torch.special.log_ndtr(score.where(at_low, -score))
        log_prob = log_tail.where(at_low | at_high, log_prob).masked_fill(at_low & at_high, 0.0)
    return log_prob.sum(-1)


def clipped_gaussian_entropy(
    loc: Tensor,
    scale: Tensor,
    bounds: tuple[Tensor, Tensor] | None = None,
    unit: Tensor | float = 1.0,
) -> Tensor:
    """Entropy of a diagonal Gaussian that is clipped to ``bounds``, and so has a mass on each.

    For a centred mean it peaks where the scale is 1.5 times the bounds' radius, so a bonus on it
    cannot inflate the scale without end. With bounds, only its first derivatives are exact.

    Args:
        loc: the means, ``[*batch, n]``.
        scale: the deviations, ``[*batch, n]``.
        bounds: the lowest and highest values, each ``[n]`` and possibly infinite; None for neither.
        unit: the length that the density between the bounds is measured against, ``[n]`` or one.

    Returns:
        The mean of minus the log-probability in nats, ``[*batch]``.
    """
    check_same_shape(loc, scale)
    whole = (scale / unit).log() + (0.5 + LOG_SQRT_2PI)
    if bounds is None:
        return whole.sum(-1)
    # The slopes have closed forms, which cost far less than a backward pass through all this.
    with torch.no_grad():
        low, high, width = *bounds, scale * 2**0.5
        # The distances from the mean to the bounds, as erfc takes them, up to 8 scales.
        gaps = torch.stack([loc - low, high - loc]).div_(width).clamp_(-(32**0.5), 32**0.5)
        tails, squares = torch.special.erfc(gaps).mul_(0.5), gaps * gaps  # the mass on each bound
        density, surprise = squares.neg().exp_().mul_(math.pi**-0.5), tails.log().add_(whole)
        lost = (tails * surprise).addcmul_(gaps, density, value=0.5).sum(0)
        pull = density.mul_(surprise.add_(squares).add_(0.5))  # the fall of that loss, by the gap
        kept = 1 - tails.addcmul_(gaps, pull).sum(0)
        rest = (whole - lost).addcmul_(kept, whole, value=-1)
    entropy = rest.addcmul(kept, whole)
    if loc.requires_grad:
        entropy = entropy.addcmul((pull[0] - pull[1]) / width, loc - loc.detach())
    return entropy.where(low < high, 0.0).sum(-1)


def _masked(scores: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return scores
    check_same_shape(scores, mask)
    return scores.masked_fill(mask.logical_not(), LOG_ZERO)  # Gymnasium's masks are int8
