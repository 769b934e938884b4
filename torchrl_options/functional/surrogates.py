"""Per-step losses whose gradients are the update rules. All are minimised."""

import torch
from torch import Tensor

from torchrl_options.functional.shapes import check_same_shape


def policy_gradient_loss(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """The score-function surrogate.

    Args:
        log_prob: of what was chosen, ``[*batch]``.
        advantage: ``[*batch]``. It gets no gradient.

    Returns:
        Minus their product, ``[*batch]``.
    """
    check_same_shape(log_prob, advantage)
    return -log_prob * advantage.detach()


def clipped_surrogate_loss(ratio: Tensor, advantage: Tensor, clip_epsilon: float) -> Tensor:
    """PPO's surrogate, for the ``ratio`` of an action's new probability to its old one.

    Args:
        ratio: the new probability over the old one, ``[*batch]``.
        advantage: ``[*batch]``. It gets no gradient.
        clip_epsilon: the distance from one beyond which the ratio gains nothing.

    Returns:
        The loss of each step, ``[*batch]``.
    """
    check_same_shape(ratio, advantage)
    advantage = advantage.detach()
    clipped = ratio.clamp(1 - clip_epsilon, 1 + clip_epsilon)
    return -torch.minimum(ratio * advantage, clipped * advantage)


def squared_error(prediction: Tensor, target: Tensor) -> Tensor:
    """Regression on a fixed target.

    Args:
        prediction: ``[*batch]``.
        target: ``[*batch]``. It gets no gradient.

    Returns:
        The square of their difference, ``[*batch]``.
    """
    check_same_shape(prediction, target)
    return (prediction - target.detach()).square()


def clipped_squared_error(value: Tensor, old_value: Tensor, target: Tensor, clip: float) -> Tensor:
    """Regression that gains nothing by moving further than ``clip`` from ``old_value``.

    Args:
        value: the prediction, ``[*batch]``.
        old_value: the prediction before the update, ``[*batch]``.
        target: ``[*batch]``. It gets no gradient.
        clip: the distance from ``old_value`` beyond which nothing is gained.

    Returns:
        The larger of the errors with and without clipping, ``[*batch]``.
    """
    check_same_shape(value, old_value)
    clipped = old_value + (value - old_value).clamp(-clip, clip)
    return torch.maximum(squared_error(value, target), squared_error(clipped, target))


def termination_loss(termination: Tensor, advantage: Tensor, margin: float = 0.0) -> Tensor:
    """Makes an option end where its ``advantage`` over choosing anew is below ``-margin``.

    Args:
        termination: β(s, ω), ``[*batch]``.
        advantage: Q(s, ω) - V(s), ``[*batch]``. It gets no gradient.
        margin: is added to the advantage, so that options last longer.

    Returns:
        The loss of each step, ``[*batch]``.
    """
    check_same_shape(termination, advantage)
    return termination * (advantage + margin).detach()
