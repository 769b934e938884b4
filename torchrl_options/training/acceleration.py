"""Compiles an agent and its loss for a training loop of one's own."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn.probabilistic import interaction_type
from torch import Tensor

from torchrl_options.errors import UsageError
from torchrl_options.objectives import checks
from torchrl_options.objectives.loss import AgentLoss
from torchrl_options.objectives.terms.base import losses_among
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

    may_draw = True

    def __init__(self, module: Any) -> None:
        self.module = module
        self._graphs: dict[Hashable, Compiled] = {}

    def __reduce__(self) -> tuple:
        return type(self), (self.module,)

    def plain(self, tensordict: TensorDictBase) -> TensorDictBase:
        return type(self.module).forward(self.module, tensordict)

    def traced(self, tensordict: TensorDictBase) -> dict[Any, Tensor]:
        raise NotImplementedError

    def compiled(self, given: TensorDictBase, entries: Mapping[Any, Tensor]) -> Compiled | None:
        """None at the first such call, which so makes the checks of values that a graph cannot."""
        agent = getattr(self.module, "agent", self.module)
        if not is_at_hand(agent.unit) or torch.is_autocast_enabled("cpu"):
            return None
        form = tuple((key, value.dtype) for key, value in entries.items())
        kind = (given.shape, form, agent.selector, interaction_type())  # evaluate swaps selectors
        if (known := self._graphs.get(kind)) is None:
            frame = given.empty(recurse=True)  # a group has a batch shape of its own
            self._graphs[kind] = Compiled(
                lambda tensors: self.traced(frame.clone().update(tensors)),
                self.module,
                may_draw=self.may_draw,
            )
        return known


class _AgentForward(_Forward):
    def __call__(self, tensordict: TensorDictBase) -> TensorDictBase:
        agent = self.module
        optional = (agent.outer_key(getattr(agent.tensor_keys, name)) for name in _OPTIONAL_INPUTS)
        found = {key: tensordict.get(key, None) for key in (*agent.in_keys, *optional)}
        entries = {key: value for key, value in found.items() if value is not None}
        if torch.is_grad_enabled() or not (compiled := self.compiled(tensordict, entries)):
            return self.plain(tensordict)
        results = {key: value.clone() for key, value in compiled(entries).items()}
        return tensordict.update(results)  # collectors write into them, so none may be shared

    def traced(self, tensordict: TensorDictBase) -> dict[Any, Tensor]:
        step = self.plain(tensordict)
        return {key: step[key] for key in self.module.out_keys}


class _LossForward(_Forward):
    may_draw = False  # its terms may have to be computed again

    def __call__(self, tensordict: TensorDictBase) -> TensorDictBase:
        loss = self.module
        entries = {k: v for k, v in tensordict.items(True, True) if isinstance(v, Tensor)}
        plain = loss.reduction == "none" or any(each.requires_grad for each in entries.values())
        compiled = not plain and torch.is_grad_enabled() and self.compiled(tensordict, entries)
        if not compiled or not (graph := compiled.graph_for(entries)):
            return self.plain(tensordict)
        checks.check_own_play(loss.view(tensordict), loss.agent.tensor_keys)
        results, settings = graph(entries), compiled.read_marks()
        known = {w: results.pop(at) for at, w in enumerate(loss.parameters()) if at in results}
        names = [name for name in results if name.startswith("loss_")]

        def again() -> list[Any]:
            if compiled.read_marks() != settings:
                raise UsageError("Call backward before you change an accelerated loss's settings.")
            return [*map(self.plain(tensordict).get, names)]

        terms = _Differentiated.apply([results[n] for n in names], [*known.values()], again, *known)
        return TensorDict(results | dict(zip(names, terms, strict=True)))

    def traced(self, tensordict: TensorDictBase) -> dict[Any, Tensor]:
        """The entries of the loss and, by the place of each weight, the gradient of their sum."""
        results = dict[Any, Any](self.plain(tensordict).items())
        total: Any = sum(losses_among(results))
        trained = {at: w for at, w in enumerate(self.module.parameters()) if w.requires_grad}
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
