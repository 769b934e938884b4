"""Compiles the acting step and the gradient, whose cost on small networks is all overhead."""

import logging
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any

import torch
from tensordict.nn import CudaGraphModule
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx

from torchrl_options.training.attributes import Attributes, Place

TensorFunction = Callable[[Mapping[Any, Tensor]], dict[Any, Tensor]]
MOST_RETRACES = 8


class Compiled:
    """``function``, traced once per input shape and compiled; on CUDA, also graphed.

    Unlike ``torch.compile``, each call checks only the shapes and the few plain attributes of
    ``module``'s terms and user-written parts; full checks would cost as much as the work. A number
    that changes, such as a scheduled weight, becomes an input of the graph. Any other change is
    traced anew. State outside ``module`` is not followed.

    It warns and runs ``function`` as it is if that changes its module, or if compiling fails, as
    it does without a C++ compiler.
    """

    def __init__(self, function: TensorFunction, module: nn.Module) -> None:
        self.function = function
        self.module = module
        self._attributes = Attributes(module)
        self._marks = self._attributes.marks()
        self._scheduled: dict[Place, Tensor] = {}
        self._variants: dict[tuple, TensorFunction] = {}
        self._retraces = 0
        self._given_up = False

    def __call__(self, inputs: Mapping[Any, Tensor]) -> dict[str, Tensor]:
        if not self._given_up and (marks := self._attributes.marks()) != self._marks:
            self._follow(marks)
        signature = tuple((key, value.shape) for key, value in inputs.items())
        if not self._given_up and signature not in self._variants:
            try:
                device = next(self.module.parameters()).device
                with torch.random.fork_rng([device] * (device.type == "cuda")):
                    self._variants[signature] = self._compile(inputs)
            except Exception as error:  # torch's compiler is private, and a user's code is anything
                self._give_up(f"{type(error).__name__}: {str(error).strip()}".splitlines()[0])
        return self.function(inputs) if self._given_up else self._variants[signature](inputs)

    def _give_up(self, reason: str) -> None:
        warnings.warn(f"Running uncompiled, which is slower. {reason}", stacklevel=3)
        self._given_up = True

    def _follow(self, marks: dict[Place, Any]) -> None:
        """Hand changed numbers to the graphs, and drop those graphs that cannot take them."""
        values, like = self._attributes.read(), next(self.module.parameters())
        changed = [place for place in marks if marks[place] != self._marks.get(place, ...)]
        retrace = marks.keys() != self._marks.keys()
        for place in changed:
            value, held = values[place], self._scheduled.pop(place, None)
            if isinstance(value, Tensor | Real) and not isinstance(value, bool):
                dtype = getattr(value, "dtype", None) if isinstance(value, Tensor) else like.dtype
                fresh = torch.as_tensor(value, dtype=dtype, device=like.device).detach()
                fits = held is not None and (held.shape, held.dtype) == (fresh.shape, fresh.dtype)
                self._scheduled[place] = (
                    held.copy_(fresh) if held is not None and fits else fresh.clone()
                )
                retrace |= not fits
            else:
                retrace = True
        if retrace:
            self._retraces += bool(self._variants)
            self._variants.clear()
            self._attributes = Attributes(self.module)  # a term may have come or gone
            marks = self._attributes.marks()
        self._marks = marks
        if self._retraces > MOST_RETRACES:
            self._give_up(f"{'.'.join(changed[0])} keeps changing, and is not a number.")

    def _compile(self, example: Mapping[Any, Tensor]) -> TensorFunction:
        attributes, names = self._attributes, list[str]()
        present = attributes.read()
        attributes.write(self._scheduled)
        loose = [value for value in attributes.read().values() if isinstance(value, Tensor)]
        state = list(dict.fromkeys([*self.module.parameters(), *self.module.buffers(), *loose]))

        # The tracer follows tensors by identity, so the module's own become graph inputs.
        def flat(*tensors: Tensor) -> list[Tensor]:
            outputs = self.function(dict(zip(example, tensors[len(state) :], strict=True)))
            names.extend(outputs)
            return list(outputs.values())

        copies = [value.clone(memory_format=torch.contiguous_format) for value in example.values()]
        try:
            with attributes.preserved() as changed:
                graph = make_fx(flat)(*state, *copies)
        finally:
            attributes.write({place: present[place] for place in self._scheduled})
            self._marks = attributes.marks()
        if changed:
            raise RuntimeError(f"It changes {'.'.join(changed[0])}; do that in a term's prepare.")
        for node in graph.graph.nodes:
            if node.target is torch.ops.aten.nonzero.default or _indexes_by_mask(node):
                raise RuntimeError("It picks out steps by a mask, whose count a graph would fix.")
        for node in graph.graph.nodes:
            node.meta.clear()
        state = [tensor.detach() for tensor in state]
        on_cuda = state[0].is_cuda
        with torch.no_grad():
            compiled = torch._inductor.standalone_compile(
                graph,
                [*state, *copies],
                dynamic_shapes="from_example_inputs",
                options={"config_patches": {"cpp_wrapper": not on_cuda}},
            )
        kernel: Any = partial(compiled, *state)
        if on_cuda:
            logging.getLogger("tensordict").setLevel(logging.WARNING)  # it announces each capture
            kernel = CudaGraphModule(kernel, device=state[0].device)

        def run(inputs: Mapping[Any, Tensor]) -> dict[str, Tensor]:
            outputs = kernel(*[value.contiguous() for value in inputs.values()])
            return dict(zip(names, outputs, strict=True))

        return run


def _indexes_by_mask(node: torch.fx.Node) -> bool:
    if node.target not in (torch.ops.aten.index.Tensor, torch.ops.aten.masked_select.default):
        return False
    given = [each.meta.get("val") for each in node.all_input_nodes[1:]]
    return any(isinstance(each, Tensor) and each.dtype == torch.bool for each in given)
