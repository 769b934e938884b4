"""Compiles an agent and its loss for a training loop of one's own."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn.probabilistic import interaction_type
from torch import Tensor

from torchrl_options.errors import UsageError
from torchrl_options.objectives import checks
from torchrl_options.objectives.loss import AgentLoss
from torchrl_options.tracing import is_at_hand
from torchrl_options.training.compilation import Compiled
from torchrl_options.training.traceable import why_untraceable

_OPTIONAL_INPUTS = ("forced_option", "option_mask", "action_mask")


def accelerate[Loss: AgentLoss](loss: Loss) -> Loss:
    """Compile the calls of ``loss`` and of its agent on a CPU, for any collector and any loop.

    A batch shape is compiled at its second call, which takes up to a minute unless it is cached.
    The agent then draws other random numbers. Settings can still be assigned.

    Args:
        loss: it and its agent are changed in place.

    Returns:
        ``loss``.
    """
    if reason := why_untraceable(loss):
        raise UsageError(f"This loss cannot be accelerated, since {reason}. Leave that call out.")
    for module, kind in ((loss, _LossForward), (loss.agent, _AgentForward)):
        vars(module)["forward"] = kind(module)
    return loss


class _Forward:
    """Stands in for a module's ``forward``. A copy, as a collector's worker gets, compiles anew."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self._graphs: dict[Hashable, Compiled] = {}
        self._weights: list[Tensor] = []

    def __reduce__(self) -> tuple:
        return type(self), (self.module,)

    def plain(self, tensordict: TensorDictBase) -> TensorDictBase:
        return type(self.module).forward(self.module, tensordict)

    def traced(self, shape: torch.Size, entries: Mapping[Any, Tensor]) -> dict[Any, Tensor]:
        raise NotImplementedError

    def graph(self, shape: torch.Size, entries: Mapping[Any, Tensor]) -> Compiled | None:
        """None at the first such call, which so makes the checks of values that a graph cannot."""
        self._weights = self._weights or list(self.module.parameters())
        if not is_at_hand(self._weights[0]) or torch.is_autocast_enabled("cpu"):
            return None
        weights = tuple((each.data_ptr(), each.requires_grad) for each in self._weights)
        form = tuple((key, value.dtype) for key, value in entries.items())
        parts = tuple(getattr(self.module, "agent", self.module).children())
        kind = (shape, form, weights, parts, interaction_type())
        if (graph := self._graphs.get(kind)) is None:
            self._graphs[kind] = Compiled(partial(self.traced, shape), self.module)
        return graph


class _AgentForward(_Forward):
    def __call__(self, tensordict: TensorDictBase) -> TensorDictBase:
        agent = self.module
        optional = (agent.outer_key(getattr(agent.tensor_keys, name)) for name in _OPTIONAL_INPUTS)
        found = {key: tensordict.get(key, None) for key in (*agent.in_keys, *optional)}
        entries = {key: value for key, value in found.items() if value is not None}
        if torch.is_grad_enabled() or not (graph := self.graph(tensordict.shape, entries)):
            return self.plain(tensordict)
        for key, value in graph(entries).items():
            tensordict.set(key, value.clone())  # collectors write into them, so none may be shared
        return tensordict

    def traced(self, shape: torch.Size, entries: Mapping[Any, Tensor]) -> dict[Any, Tensor]:
        step = self.plain(TensorDict(dict(entries), shape))
        return {key: step[key] for key in self.module.out_keys}


class _LossForward(_Forward):
    def __call__(self, tensordict: TensorDictBase) -> TensorDictBase:
        loss, self._weights = self.module, list(self.module.parameters())
        entries = {k: v for k, v in tensordict.items(True, True) if isinstance(v, Tensor)}
        plain = loss.reduction == "none" or any(each.requires_grad for each in entries.values())
        if (
            plain
            or not torch.is_grad_enabled()
            or not (graph := self.graph(tensordict.shape, entries))
        ):
            return self.plain(tensordict)
        checks.check_own_play(loss.view(tensordict), loss.agent.tensor_keys)
        results: dict[Any, Any] = graph(entries)
        known = {w: results.pop(at) for at, w in enumerate(self._weights) if at in results}
        names = [name for name in results if name.startswith("loss_")]
        again = lambda: [*map(self.plain(tensordict).get, names)]  # noqa: E731
        terms = _Differentiated.apply([results[n] for n in names], [*known.values()], again, *known)
        return TensorDict(results | dict(zip(names, terms, strict=True)))

    def traced(self, shape: torch.Size, entries: Mapping[Any, Tensor]) -> dict[Any, Tensor]:
        """The entries of the loss and, by the place of each weight, the gradient of their sum."""
        results = dict[Any, Any](self.plain(TensorDict(dict(entries), shape)).items())
        total: Any = sum(value for name, value in results.items() if name.startswith("loss_"))
        trained = {at: each for at, each in enumerate(self._weights) if each.requires_grad}
        gradients = torch.autograd.grad(total, [*trained.values()], allow_unused=True)
        found = {at: each for at, each in zip(trained, gradients, strict=True) if each is not None}
        return {key: value.detach() for key, value in (results | found).items()}


class _Differentiated(torch.autograd.Function):
    """Terms whose sum has known ``gradients``. Any other use computes the terms ``again``."""

    @staticmethod
    def forward(ctx: Any, terms: list, gradients: list, again: Any, *weights: Tensor) -> tuple:
        ctx.gradients, ctx.again = gradients, again
        ctx.save_for_backward(*weights)
        return tuple(term.clone() for term in terms)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        deeper, weights = torch.is_grad_enabled(), ctx.saved_tensors
        if not deeper and len({seed.item() for seed in seeds}) == 1:
            return None, None, None, *torch._foreach_mul(ctx.gradients, seeds[0])
        with torch.enable_grad():
            total: Any = sum(map(torch.mul, ctx.again(), seeds))
        gradients = torch.autograd.grad(total, weights, create_graph=deeper, allow_unused=True)
        return None, None, None, *gradients
