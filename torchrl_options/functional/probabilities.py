"""Probabilities of options and actions."""

import math

import torch
from torch import Tensor

from torchrl_options.functional.shapes import check_same_shape

# Its exponential is exactly zero, yet unlike -inf it can be multiplied by that zero.
LOG_ZERO = -1e30
LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def one_hot(index: Tensor, size: int) -> Tensor:
    """A boolean one-hot vector. Unlike torch's, it never reads the index back, so it traces."""
    return index.unsqueeze(-1) == torch.arange(size, device=index.device)


def floored_log_softmax(logits: Tensor, floor: float = 0.0, mask: Tensor | None = None) -> Tensor:
    """Log-probabilities that sum to one and give each allowed choice at least ``floor``.

    Choices where ``mask`` is False get probability zero.
    """
    log_probs = _masked(logits, mask).log_softmax(-1)
    if floor == 0:
        return log_probs
    choices = logits.shape[-1] if mask is None else mask.sum(-1, keepdim=True, dtype=logits.dtype)
    return _masked((log_probs.exp() * (1 - choices * floor) + floor).log(), mask)


def epsilon_greedy(values: Tensor, epsilon: Tensor, mask: Tensor | None = None) -> Tensor:
    """Probability of each choice: the best allowed one, or with ``epsilon`` any allowed one."""
    greedy = one_hot(_masked(values, mask).argmax(-1), values.shape[-1])
    if mask is None:
        return greedy * (1 - epsilon) + epsilon / values.shape[-1]
    return greedy * (1 - epsilon) + epsilon * mask / mask.sum(-1, keepdim=True).clamp(min=1)


def choice_probs(option_probs: Tensor, termination: Tensor, previous_option: Tensor) -> Tensor:
    """Probability of each option running next: DAC's high-level policy, ``[*batch, K]``.

    ``termination`` is the previous option's, ``[*batch]``.

    Examples:
        >>> choice_probs(torch.tensor([0.5, 0.5]), torch.tensor(0.2), torch.tensor(0))
        tensor([0.9000, 0.1000])
    """
    check_same_shape(option_probs[..., 0], termination, previous_option)
    staying = one_hot(previous_option, option_probs.shape[-1]).to(option_probs.dtype)
    return torch.lerp(staying, option_probs, termination.unsqueeze(-1))


def sample_categorical(probs: Tensor) -> Tensor:
    """Draw an index along the last dimension. Unlike ``multinomial``, it never waits for a GPU."""
    # An exponential race. The noise is finite and positive, so a zero probability cannot win.
    uniform = torch.rand_like(probs).clamp(min=torch.finfo(probs.dtype).tiny)
    return (probs / -uniform.log()).argmax(-1)


def clipped_gaussian_log_prob(
    action: Tensor, loc: Tensor, scale: Tensor, bounds: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    """Log-probability of a diagonal Gaussian sample that was clipped to ``bounds``.

    An action on a bound gets the mass of the whole tail beyond it (Fujita and Maeda 2018).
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
    cannot inflate the scale without end.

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
    # The distances from the mean to the bounds, as erfc takes them. No mass lies beyond 8 scales.
    reach = 8 * scale.detach()
    gaps = torch.stack([loc - bounds[0], bounds[1] - loc]).clamp(-reach, reach) / (scale * 2**0.5)
    tails = torch.special.erfc(gaps)  # twice the mass on each bound
    lost = tails * (tails.log() + (whole - math.log(2)))
    lost = lost.addcdiv(gaps, (gaps * gaps).exp(), value=math.pi**-0.5)
    return whole.sub(lost.sum(0), alpha=0.5).where(bounds[0] < bounds[1], 0.0).sum(-1)


def _masked(scores: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return scores
    check_same_shape(scores, mask)
    return scores.masked_fill(mask.logical_not(), LOG_ZERO)  # Gymnasium's masks are int8
