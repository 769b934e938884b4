"""Fits and checks the actions that a given policy returns."""

from typing import Any

import torch
from torch import Tensor, nn
from torchrl.data import Bounded, Categorical, MultiOneHot, OneHot, TensorSpec

from torchrl_options import functional
from torchrl_options.modules.spaces import categories_of
from torchrl_options.modules.task_view import check_all
from torchrl_options.tracing import is_at_hand

ROUNDING = 1e-6  # of an action's range, by which it may overstep a bound


class ActionForm(nn.Module):
    """The shape, type and bounds of one env's actions."""

    bounds: Tensor

    def __init__(self, spec: TensorSpec) -> None:
        super().__init__()
        self.shape, self.dtype, self.one_hot = tuple(spec.shape), spec.dtype, False
        low, high = torch.tensor(-torch.inf), torch.tensor(torch.inf)
        self.sizes: list[int] | None = None
        if isinstance(spec, OneHot):
            self.sizes = list(spec.nvec) if isinstance(spec, MultiOneHot) else [spec.shape[-1]]
            self.one_hot, low, high = True, torch.tensor(0), torch.tensor(1)
        elif isinstance(spec, Categorical):
            self.sizes = categories_of(spec)
            low, high = torch.tensor(0), torch.tensor(self.sizes).view(spec.shape) - 1
        elif isinstance(spec, Bounded):
            low, high = spec.low, spec.high
            if not spec.dtype.is_floating_point:
                self.sizes = (high.long() - low + 1).flatten().tolist()
        bounds = torch.stack([bound.cpu().double().expand(spec.shape) for bound in (low, high)])
        self.register_buffer("bounds", bounds, persistent=False)

    def recode(self, action: Tensor) -> Tensor:
        """Discrete actions as indices or as one-hot vectors, whichever the env takes."""
        if self.sizes is not None and len(self.sizes) == 1:
            if self.one_hot and action.ndim == 1:
                return functional.one_hot(action, self.sizes[0])
            if not self.shape and action.shape[1:] == (self.sizes[0],):
                return action.double().argmax(-1)
        return action

    def place_in_mask(self, action: Any) -> int | None:
        """Where a mask has this fixed action, if an action is one discrete choice."""
        values = torch.as_tensor(action).flatten()
        if self.sizes is None or len(self.sizes) > 1:
            return None
        if len(values) > 1:  # one-hot
            return int(values.double().argmax())
        return int(values[0] - self.bounds[0].flatten()[0])

    def fit(self, action: Tensor) -> Tensor:
        """``[rows, ...]`` actions within the bounds, and in the env's type."""
        return action.double().clamp(*self.bounds).to(self.dtype)

    def check(self, action: Tensor, mask: Tensor | None, running: Tensor, what: str) -> None:
        """Raise unless the ``[rows, ...]`` actions are allowed wherever their option is running."""
        values, (low, high) = action.double(), self.bounds
        slack = 0.0 if self.sizes else (ROUNDING * (high - low)).nan_to_num(posinf=0.0)
        inside = (values >= low - slack) & (values <= high + slack) & values.isfinite()
        inside = inside if self.sizes is None else inside & (values == values.round())
        sound = inside.reshape(running.shape[0], -1).all(-1)
        if self.one_hot and self.sizes is not None:
            for part in values.split(self.sizes, -1):
                sound = sound & (part.sum(-1) == 1)
        check_all(sound | ~running, action, f"{what} gave the action {{}}. {self._allowed()}")
        if mask is not None and self.sizes is not None:
            chosen = values.bool()
            if not self.one_hot:
                indices = (values - low).reshape(running.shape[0], -1).unbind(-1)
                chosen = torch.cat(list(map(functional.one_hot, indices, self.sizes)), -1)
            allowed = (mask.reshape(chosen.shape).bool() | ~chosen).all(-1)
            advice = "which action_mask forbids. Have it choose among those that the mask allows."
            check_all(allowed | ~running, action, f"{what} gave the action {{}}, {advice}")

    def _allowed(self) -> str:
        if self.one_hot:
            return "The task takes one-hot vectors."
        bounds = self.bounds if self.sizes is None else self.bounds.long()
        low, high = bounds.tolist() if is_at_hand(bounds) else ("its lowest", "highest")
        if self.sizes is not None:
            return f"The task takes whole numbers from {low} to {high}."
        return f"The task takes actions from {low} to {high}; keep within them, as with clamp."
