"""The values that each setting of a built-in loss may take."""

import math
from typing import Any

from torch import Tensor

from torchrl_options.errors import UsageError

_UP_TO_ONE = ("gamma", "lmbda", "hellinger_target", "hellinger_floor", "eta")
_POSITIVE = ("clip_epsilon", "clip_value", "hellinger_target", "target_duration")


def check_settings(**settings: Any) -> None:
    """Raise if a setting of a built-in loss is outside its range. None is left to the caller."""
    for name, value in settings.items():
        if value is None or isinstance(value, Tensor):
            continue
        if not isinstance(value, int | float) or not math.isfinite(value):
            raise UsageError(f"{name} must be a finite number, got {value!r}.")
        if name in _UP_TO_ONE and not 0 <= value <= 1:
            raise UsageError(f"{name} must be in [0, 1], got {value}.")
        if name in _POSITIVE and value <= 0:
            raise UsageError(f"{name} must be positive, got {value}.")
        if name.endswith("_coeff") and value < 0:
            raise UsageError(
                f"{name} must not be negative, got {value}: that would reverse its term. If you "
                "mean that, replace the term with one of your own."
            )
