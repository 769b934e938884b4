"""An optimiser together with its gradient clipping and its schedule."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from torchrl_options.errors import check_choice
from torchrl_options.training.config import OptimizerConfig

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "rmsprop": torch.optim.RMSprop,
    "adam": partial(torch.optim.Adam, fused=True),
}

# Idle options and dead units have zero gradient, so their moments decay to denormals and zeros,
# on which a CPU's square root is nine times slower. This is far too small to move a weight.
NUDGE = 1e-15


class FlatOptimizer:
    """Makes ``parameters`` views of one vector and optimises that, in a few operations a step."""

    def __init__(self, parameters: Sequence[nn.Parameter], config: OptimizerConfig) -> None:
        check_choice("optimizer", config.name, OPTIMIZERS)
        self.parameters = parameters
        self.config = config
        self.vector = parameters_to_vector(parameters).detach()
        vector_to_parameters(self.vector, parameters)
        self.inner = OPTIMIZERS[config.name]([self.vector], lr=config.lr, eps=config.eps)

    def schedule(self, progress: float) -> None:
        """Set the learning rate for the fraction ``progress`` of the run."""
        remaining = 1 - progress if self.config.anneal else 1.0
        self.inner.param_groups[0]["lr"] = self.config.lr * remaining

    def step(self, gradient: Tensor) -> Tensor:
        """Clip and apply a flat gradient, if it is finite; return its norm before clipping."""
        norm, limit = torch.linalg.vector_norm(gradient), self.config.max_grad_norm
        # Zeroing a bad gradient needs no look at it, which on a GPU would be a wait.
        self.vector.grad = gradient.mul_(limit / norm.clamp(min=limit)).nan_to_num_().add_(NUDGE)
        self.inner.step()
        return norm
