"""Per-step losses whose gradients are the update rules. All are minimised."""

import torch
from torch import Tensor

from torchrl_options.functional.shapes import check_same_shape


def policy_gradient_loss(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """The score-function surrogate."""
    check_same_shape(log_prob, advantage)
    return -log_prob * advantage.detach()


def clipped_surrogate_loss(ratio: Tensor, advantage: Tensor, clip_epsilon: float) -> Tensor:
    """PPO's surrogate, for the ``ratio`` of an action's new probability to its old one."""
    check_same_shape(ratio, advantage)
    advantage = advantage.detach()
    clipped = ratio.clamp(1 - clip_epsilon, 1 + clip_epsilon)
    return -torch.minimum(ratio * advantage, clipped * advantage)


def squared_error(prediction: Tensor, target: Tensor) -> Tensor:
    """Regression on a fixed target."""
    check_same_shape(prediction, target)
    return (prediction - target.detach()).square()


def clipped_squared_error(value: Tensor, old_value: Tensor, target: Tensor, clip: float) -> Tensor:
    """Regression that gains nothing by moving further than ``clip`` from ``old_value``."""
    check_same_shape(value, old_value)
    clipped = old_value + (value - old_value).clamp(-clip, clip)
    return torch.maximum(squared_error(value, target), squared_error(clipped, target))


def termination_loss(termination: Tensor, advantage: Tensor, margin: float = 0.0) -> Tensor:
    """Makes an option end where its ``advantage`` over choosing anew is below ``-margin``."""
    check_same_shape(termination, advantage)
    return termination * (advantage + margin).detach()
