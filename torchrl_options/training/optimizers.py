"""An optimiser together with its gradient clipping and its schedule."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from torchrl_options import plugins
from torchrl_options.errors import UsageError, check_choice, check_positive
from torchrl_options.tracing import is_traced

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "rmsprop": partial(torch.optim.RMSprop, foreach=False),
    "adam": partial(torch.optim.Adam, fused=True),
}
DEFAULTS = {"name": "rmsprop", "lr": 7e-4, "eps": 1e-5, "anneal": True, "max_grad_norm": 0.5}

# Idle options and dead units have zero gradient, so their moments decay to denormals and zeros,
# on which a CPU's square root is nine times slower. This is far too small to move a weight.
NUDGE = 1e-15


class Optimizer:
    """Clips and applies flat gradients.

    Args:
        parameters: what it trains.
        settings: those of ``DEFAULTS``. Or, in place of ``name`` and ``eps``, the ``_target_`` of
            any optimiser with its further arguments.
        flatten: make the parameters views of one vector, which takes a few operations a step.
            Only one optimiser may do that to a parameter. A user's own never does, since it may
            look at their shapes.
    """

    def __init__(
        self, parameters: Sequence[nn.Parameter], settings: Mapping[str, Any], flatten: bool = True
    ) -> None:
        check_optimizer(settings)
        self.parameters = parameters
        own = dict(settings)
        self.anneal, self.limit = own.pop("anneal"), own.pop("max_grad_norm")
        self.tensors: Sequence[Tensor] = parameters
        if "_target_" in own:
            self.inner = plugins.instantiate(own | {"_args_": [list(parameters)]})
        else:
            if flatten:
                self.tensors = [parameters_to_vector(parameters).detach()]
                vector_to_parameters(self.tensors[0], parameters)
            self.inner = OPTIMIZERS[own.pop("name")](self.tensors, **own)
        self._nudge = 0.0 if "_target_" in own else NUDGE
        self._rates = [group["lr"] for group in self.inner.param_groups]
        self._rate = self.tensors[0].new_tensor(self._rates[0])  # for a graph to read
        self.is_traceable = self.tensors is not parameters and self._rate.is_cpu

    def schedule(self, progress: float) -> None:
        """Set the learning rate for the fraction ``progress`` of the run."""
        for group, rate in zip(self.inner.param_groups, self._rates, strict=True):
            group["lr"] = rate * (1 - progress if self.anneal else 1.0)
        if self.is_traceable:
            self._rate.fill_(self.inner.param_groups[0]["lr"])

    def traced_state(self) -> list[Tensor]:
        """The tensors that a graph of :meth:`step` reads and changes."""
        (weights,), moments = self.tensors, self.inner.state[self.tensors[0]]
        if not moments:  # torch would make them in its first step
            adam = isinstance(self.inner, torch.optim.Adam)
            names = ["exp_avg", "exp_avg_sq"] if adam else ["square_avg"]
            moments |= {"step": torch.zeros((), dtype=torch.float32)}
            moments |= {name: torch.zeros_like(weights) for name in names}
        return [weights, self._rate, *moments.values()]

    def load_state_dict(self, state: dict[str, Any] | None) -> bool:
        """Go on from the inner optimiser's ``state``, if it is that of parameters like these."""
        if state is None or len(state["param_groups"][0]["params"]) != len(self.tensors):
            return False
        if self.tensors is not self.parameters:
            sizes = {moment.numel() for own in state["state"].values() for moment in own.values()}
            if sizes and self.tensors[0].numel() not in sizes:
                return False
        self.inner.load_state_dict(state)
        return True

    def step(self, gradient: Tensor) -> Tensor:
        """Clip and apply a flat gradient, if it is finite; return its norm before clipping."""
        norm, limit = torch.linalg.vector_norm(gradient), self.limit
        # Zeroing a bad gradient needs no look at it, which on a GPU would be a wait.
        gradient = gradient.mul_(limit / norm.clamp(min=limit)).nan_to_num_().add_(self._nudge)
        if is_traced():
            self._traced_step(gradient)
            return norm
        if self.tensors is not self.parameters:
            self.tensors[0].grad = gradient
        else:
            parts = gradient.split([tensor.numel() for tensor in self.tensors])
            for tensor, part in zip(self.tensors, parts, strict=True):
                tensor.grad = part.view_as(tensor)
        self.inner.step()
        return norm

    def _traced_step(self, gradient: Tensor) -> None:
        """Torch's own steps take the rate and the count as numbers, which a graph would fix."""
        (weights,), (settings,) = self.tensors, self.inner.param_groups
        moments = self.inner.state[weights]
        count = moments["step"].add_(1).double()
        if "betas" in settings:
            first, second = settings["betas"]
            mean, square = moments["exp_avg"], moments["exp_avg_sq"]
            unbiased = [(1 / (1 - decay**count)).to(weights) for decay in (first, second)]
            square = square.lerp_(gradient.square(), 1 - second) * unbiased[1]
            gradient = mean.lerp_(gradient, 1 - first) * unbiased[0]
        else:
            square = moments["square_avg"].lerp_(gradient.square(), 1 - settings["alpha"])
        weights.sub_(self._rate * gradient / (square.sqrt() + settings["eps"]))


def layered(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """An optimiser's ``settings`` after ``changes``. A new kind keeps only the common ones."""
    kind = next((key for key in ("_target_", "name") if key in changes), None)
    if kind is None or (kind == "name" and "_target_" not in settings):
        return {**settings, **changes}
    common = {key: settings[key] for key in ("lr", "anneal", "max_grad_norm")}
    return {**(DEFAULTS if kind == "name" else {}), **common, **changes}


def check_optimizer(settings: Mapping[str, Any], section: str = "optimizer") -> None:
    """Raise on settings that :class:`Optimizer` cannot take."""
    if "_target_" not in settings:
        for name in settings:
            check_choice("setting", f"{section}.{name}", [f"{section}.{key}" for key in DEFAULTS])
        check_choice("optimizer", settings["name"], OPTIMIZERS)
    if not isinstance(settings["anneal"], bool):
        raise UsageError(f"{section}.anneal must be true or false, got {settings['anneal']!r}.")
    for name in ("lr", "max_grad_norm", *["eps"] * ("_target_" not in settings)):
        if not isinstance(settings[name], int | float):
            raise UsageError(f"{section}.{name} must be a number, got {settings[name]!r}.")
        check_positive(f"{section}.{name}", settings[name])
