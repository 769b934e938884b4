"""Compiles the acting step and the gradient, whose cost on small networks is all overhead."""

import logging
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from tensordict.nn import CudaGraphModule
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx

TensorFunction = Callable[[Mapping[Any, Tensor]], dict[Any, Tensor]]


class Compiled:
    """``function``, traced once per input shape and compiled; on CUDA, also graphed.

    Unlike ``torch.compile``, it checks nothing but shapes on each call; those checks would cost
    as much as the work. So ``function`` must have no side effects and read no changing state
    except the parameters and buffers of ``module``, which must be updated in place.

    If compiling fails, as it does without a C++ compiler, it warns and runs ``function`` as is.
    """

    def __init__(self, function: TensorFunction, module: nn.Module) -> None:
        self.function = function
        self.module = module
        self._variants: dict[tuple, TensorFunction] = {}

    def __call__(self, inputs: Mapping[Any, Tensor]) -> dict[str, Tensor]:
        signature = tuple((key, value.shape) for key, value in inputs.items())
        if signature not in self._variants:
            try:
                device = next(self.module.parameters()).device
                with torch.random.fork_rng([device] * (device.type == "cuda")):
                    self._variants[signature] = self._compile(inputs)
            except RuntimeError as error:
                reason = str(error).strip().splitlines()[0]
                warnings.warn(f"Running uncompiled, which is slower. {reason}", stacklevel=2)
                self._variants[signature] = self.function
        return self._variants[signature](inputs)

    def _compile(self, example: Mapping[Any, Tensor]) -> TensorFunction:
        state = [*self.module.parameters(), *self.module.buffers()]
        names: list[str] = []

        # The tracer follows tensors by identity, so the module's own become graph inputs.
        def flat(*tensors: Tensor) -> list[Tensor]:
            outputs = self.function(dict(zip(example, tensors[len(state) :], strict=True)))
            names.extend(outputs)
            return list(outputs.values())

        copies = [value.clone(memory_format=torch.contiguous_format) for value in example.values()]
        graph = make_fx(flat)(*state, *copies)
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
        kernel = partial(compiled, *state)
        if on_cuda:
            logging.getLogger("tensordict").setLevel(logging.WARNING)  # it announces each capture
            kernel = CudaGraphModule(kernel, device=state[0].device)

        def run(inputs: Mapping[Any, Tensor]) -> dict[str, Tensor]:
            outputs = kernel(*[value.contiguous() for value in inputs.values()])
            return dict(zip(names, outputs, strict=True))

        return run
