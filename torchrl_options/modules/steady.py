"""Makes a user's networks give the same outputs in acting and in learning."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torch import nn

_SAME_IN_BOTH_MODES = (
    *(nn.Linear, nn.Conv2d, nn.MaxPool2d, nn.AdaptiveAvgPool2d, nn.Tanh, nn.ReLU),
    *(nn.Sequential, nn.ModuleList, nn.Flatten, nn.Identity),
)


def mode_dependent_layers(part: nn.Module) -> list[nn.Module]:
    """The layers of ``part`` that may behave otherwise in training mode, such as dropout."""
    layers = [layer for layer in part.modules() if _may_depend_on_mode(layer)]
    kinds = {type(layer).__name__ for layer in layers if layer.training}
    if known := sorted(kind for kind in kinds if "Dropout" in kind or "BatchNorm" in kind):
        warnings.warn(
            f"An agent runs {' and '.join(known)} in evaluation mode, so that it learns from the "
            "features that it acted on. Dropout then does nothing, and batch statistics stay as "
            "they are; LayerNorm has neither drawback. Call eval() on them to silence this.",
            stacklevel=2,
        )
    return layers


@contextmanager
def evaluation_mode(layers: Sequence[nn.Module]) -> Iterator[None]:
    """Inside this context, ``layers`` are in evaluation mode."""
    training = [layer for layer in layers if layer.training]
    for layer in training:
        layer.training = False
    try:
        yield
    finally:
        for layer in training:
            layer.training = True


def _may_depend_on_mode(layer: nn.Module) -> bool:
    if isinstance(layer, nn.RNNBase):  # cuDNN has no gradient for them in evaluation mode
        return layer.dropout > 0
    ours = type(layer).__module__.startswith(("torchrl_options.", "tensordict."))
    return not ours and type(layer) not in _SAME_IN_BOTH_MODES
