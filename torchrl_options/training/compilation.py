"""Compiles the acting step and the gradient, whose cost on small networks is all overhead."""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from numbers import Real
from typing import Any

import torch
from tensordict.nn import CudaGraphModule
from torch import Tensor, nn
from torch._inductor import config as inductor_config
from torch.fx.experimental.proxy_tensor import make_fx

from torchrl_options.tracing import deferred_checks
from torchrl_options.training.attributes import Attributes, Place, mark
from torchrl_options.training.traceable import Reach, StayingInTorch, check_graph, draws_numbers

TensorFunction = Callable[[Mapping[Any, Tensor]], dict[Any, Tensor]]
MOST_RETRACES = 4
_SLACK = 0.05  # as a share of a result; it allows for bfloat16 and for ties that fall otherwise
_SOUND = "all checks hold"
_ON_A_CPU = {
    "cpp_wrapper": True,
    "size_asserts": False,  # each call has checked the shapes already
    "cpp.use_decompose_tanh": True,
    "cpp.enable_floating_point_contract_flag": "fast",  # fused multiply-adds
}
_CONSTANTS = ("A part, or a constant that it reads,", "")
# Torch caches no graph with a loop unless it is told to. A loop's body is part of the cache's key.
_LOOPS = {f"torch.ops.higher_order.{name}": "" for name in ("scan", "while_loop")}


class Compiled:
    """``function``, traced once per input shape and compiled; on CUDA, also graphed.

    Unlike ``torch.compile``, each call checks only the shapes and the few plain attributes of
    ``module``'s terms and user-written parts; full checks would cost as much as the work. A number
    that changes, such as a scheduled weight, becomes an input of the graph. Any other change is
    traced anew, as is one of a constant that those parts read. Other state is not followed,
    except for the tensors that ``more_state`` gives.

    It warns and runs ``function`` as it is if that changes its module, draws random numbers
    where it may not, or if compiling fails, as it does without a C++ compiler. It also does so if
    a graph that draws none gives other results, for its first inputs, once it is compiled.
    """

    def __init__(
        self,
        function: TensorFunction,
        module: nn.Module,
        more_state: Callable[[], Iterable[Tensor]] = tuple,
        may_draw: bool = True,
    ) -> None:
        self._may_draw = may_draw
        self.function, self.module, self._more_state = function, module, more_state
        self._attributes, self._reach = Attributes(module), Reach(module)
        self._marks = self.read_marks()
        self._scheduled: dict[Place, Tensor] = {}
        self._variants: dict[tuple, TensorFunction] = {}
        self._retraces = 0
        self._given_up = False

    def __call__(self, inputs: Mapping[Any, Tensor]) -> dict[str, Tensor]:
        return (self.graph_for(inputs) or self.function)(inputs)

    def graph_for(self, inputs: Mapping[Any, Tensor]) -> TensorFunction | None:
        """The compiled function for such inputs and the present settings, if there is one."""
        if not self._given_up and (marks := self.read_marks()) != self._marks:
            self._follow(marks)
        signature = tuple((key, value.shape) for key, value in inputs.items())
        if not self._given_up and signature not in self._variants:
            try:
                device = next(self.module.parameters()).device
                with torch.random.fork_rng([device] * (device.type == "cuda")):
                    self._variants[signature] = self._compile(inputs)
            except Exception as error:  # torch's compiler is private, and a user's code is anything
                self._give_up(f"{type(error).__name__}: {str(error).strip()}".splitlines()[0])
        return None if self._given_up else self._variants[signature]

    def read_marks(self) -> dict[Place, Any]:
        """Something that stays equal for as long as the settings do."""
        return self._attributes.marks() | {
            _CONSTANTS: mark([read() for read in self._reach.readers])
        }

    def _give_up(self, reason: str) -> None:
        warnings.warn(f"Running uncompiled, which is slower. {reason}", stacklevel=3)
        self._given_up = True

    def _follow(self, marks: dict[Place, Any]) -> None:
        """Hand changed numbers to the graphs, and drop those graphs that cannot take them."""
        values, like = self._attributes.read(), next(self.module.parameters())
        changed = [place for place in marks if marks[place] != self._marks.get(place, ...)]
        retrace = marks.keys() != self._marks.keys()
        for place in changed:
            value, held = values.get(place), self._scheduled.pop(place, None)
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
            # A term or a hook may have come or gone.
            was_closed = self._reach.is_closed
            self._attributes, self._reach = Attributes(self.module), Reach(self.module)
            marks = self.read_marks()
            if was_closed and not self._reach.is_closed:
                self._give_up("A new part or hook uses more than torch.")
        self._marks = marks
        if self._retraces > MOST_RETRACES:
            self._give_up(f"{'.'.join(changed[0]).strip('.')} keeps changing.")

    def _compile(self, example: Mapping[Any, Tensor]) -> TensorFunction:
        attributes, names = self._attributes, list[str]()
        present, constants = attributes.read(), self._marks.get(_CONSTANTS)
        attributes.write(self._scheduled)
        loose = [value for value in attributes.read().values() if isinstance(value, Tensor)]
        own = [*self.module.parameters(), *self.module.buffers(), *loose, *self._more_state()]
        state = list(dict.fromkeys(own))

        # The tracer follows tensors by identity, so the module's own become graph inputs.
        def flat(*tensors: Tensor) -> list[Tensor]:
            with deferred_checks() as checks, StayingInTorch():
                outputs = self.function(dict(zip(example, tensors[len(state) :], strict=True)))
            outputs |= {_SOUND: torch.stack(checks).all()} if checks else {}
            names.extend(outputs)
            return list(outputs.values())

        copies = [value.clone(memory_format=torch.contiguous_format) for value in example.values()]
        try:
            with _restoring(self._more_state()), attributes.preserved() as changed:
                graph = make_fx(flat)(*state, *copies)
        finally:
            attributes.write({place: present[place] for place in self._scheduled})
            self._marks = self.read_marks()
        if constants != self._marks.get(_CONSTANTS):
            raise RuntimeError("It changes a value outside its module.")
        if changed:
            raise RuntimeError(f"It changes {'.'.join(changed[0])}; do that in a term's prepare.")
        check_graph(graph.graph, self._may_draw)
        for part in list[Any](graph.modules()):
            for node in part.graph.nodes:
                node.meta.clear()
        device = state[0].device
        on_cuda = device.type == "cuda"
        logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it looks for CUDA
        state = _with_fewer_inputs(graph, [tensor.detach() for tensor in state])
        expected = {}
        if not draws_numbers(graph.graph):  # the results of the tracing itself skip any loop
            with torch.no_grad(), _restoring(self._more_state()):
                expected = dict(zip(names, map(Tensor.clone, graph(*state, *copies)), strict=True))
        with torch.no_grad(), inductor_config.patch(unsafe_marked_cacheable_functions=_LOOPS):
            compiled = torch._inductor.standalone_compile(
                graph,
                [*state, *copies],
                dynamic_shapes="from_example_inputs",
                options={"config_patches": {} if on_cuda else dict(_ON_A_CPU)},
            )
        kernel: Any = partial(compiled, *state)
        if expected:
            with _restoring(self._more_state()):
                _check_agreement(expected, kernel(*copies))
        if on_cuda:
            logging.getLogger("tensordict").setLevel(logging.WARNING)  # it announces each capture
            kernel = CudaGraphModule(kernel, device=device)

        def run(inputs: Mapping[Any, Tensor]) -> dict[str, Tensor]:
            outputs = kernel(*[value.contiguous() for value in inputs.values()])
            results = dict(zip(names, outputs, strict=True))
            # Where a check has failed, a plain call raises the error that explains it.
            return results if results.pop(_SOUND, True) else self.function(inputs)

        return run


def _check_agreement(expected: Mapping[str, Tensor], outputs: Iterable[Tensor]) -> None:
    """Raise if the compiler has changed a result by far more than rounding would."""
    for (name, plain), fast in zip(expected.items(), outputs, strict=True):
        plain, fast = (each.float().nan_to_num() for each in (plain, fast))
        if (plain - fast).norm() > _SLACK * (plain.norm() + _SLACK):
            raise RuntimeError(f"The compiled {name} differs from the plain one.")


@contextmanager
def _restoring(tensors: Iterable[Tensor]) -> Iterator[None]:
    """Tracing runs the function, and must leave no step behind."""
    copies = {tensor: tensor.clone() for tensor in tensors}
    try:
        yield
    finally:
        for tensor, copy in copies.items():
            tensor.copy_(copy)


def _with_fewer_inputs(traced: torch.fx.GraphModule, state: list[Tensor]) -> list[Tensor]:
    """What ``traced`` needs of its first inputs, once it slices views from their vector itself."""
    graph = traced.graph
    inputs = graph.find_nodes(op="placeholder")
    given = dict(zip(inputs, state, strict=False))
    vectors = {
        tensor.data_ptr(): node
        for node, tensor in given.items()
        if tensor.ndim == 1 and tensor.nbytes == tensor.untyped_storage().nbytes() > 0
    }
    with graph.inserting_before(inputs[-1].next):
        for node, tensor in given.items():
            vector = vectors.get(tensor.untyped_storage().data_ptr(), node)
            if vector is not node and node.users and tensor.is_contiguous():
                span = tensor.storage_offset(), tensor.storage_offset() + tensor.numel()
                part = graph.call_function(torch.ops.aten.slice.Tensor, (vector, 0, *span))
                view = graph.call_function(torch.ops.aten.view.default, (part, list(tensor.shape)))
                node.replace_all_uses_with(view)
    for node in [node for node in given if not node.users]:
        graph.erase_node(node)
        del given[node]
    graph.set_codegen(torch.fx.graph.CodeGen())
    traced.recompile()
    return list(given.values())
