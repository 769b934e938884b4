"""Tells whether a graph would stay true to a user's code, by what that code can reach."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from dis import get_instructions
from functools import partial
from inspect import isclass, isfunction, ismodule, unwrap
from itertools import chain
from types import CodeType, FunctionType
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Generator, Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torchrl.modules import GRUModule, LSTMModule

from torchrl_options.modules.option import Option
from torchrl_options.modules.recurrence import GRULayer, LSTMLayer
from torchrl_options.objectives.loss import AgentLoss
from torchrl_options.objectives.terms import Term
from torchrl_options.training.attributes import OF_EVERY_MODULE

_LIBRARIES = {"torch", "tensordict", "torchrl", "torchrl_options", "math", "operator", "_operator"}
_SCALARS = (bool, int, float, str, type(None))
# These leave the graph: for Python's numbers, for the world outside, or for another generator.
_ESCAPES = {"item", "numpy", "tolist", "print", "open", "getattr", "globals", "manual_seed"}
_CONSTRUCTORS = {"tensor", "as_tensor", "asarray", "new_tensor"}
_SPECIAL_METHODS = {"__call__", "__getattr__", "__getitem__"}


def why_untraceable(loss: AgentLoss) -> str | None:
    """Why a graph might not do all that ``loss`` and its agent do; None if it would."""
    agent = loss.agent
    if agent.given is not None and not agent.unit.is_cpu:
        return "on a GPU, a graph could not check what its given options do"
    for part in agent.modules():
        scanned = isinstance(part, GRULayer | LSTMLayer) and agent.unit.is_cpu
        if isinstance(part, GRUModule | LSTMModule) and not scanned:
            return "TorchRL's recurrent modules split a batch by its values"
    if not Reach(loss).is_closed:
        return "one of your parts uses more than torch, constants and its own tensors"
    return None


class Reach:
    """What the user-written parts of ``module`` read, beside tensors that those parts own.

    Attributes:
        readers: each gives the present value of a global, enclosed or class-level constant, or of
            a setting or the structure of the library's modules.
        is_closed: whether they reach nothing else but torch. A graph would freeze anything else,
            such as NumPy's random numbers or a field of some settings object.
    """

    def __init__(self, module: nn.Module) -> None:
        self._parts, self._weights = list(module.modules()), list(module.parameters())
        tables = (
            "_modules",
            "_parameters",
            "_forward_hooks",
            "_forward_pre_hooks",
            "_backward_hooks",
        )
        self._tables = [getattr(part, name).values() for part in self._parts for name in tables]
        self.readers: list[Callable[[], Any]] = [self._structure]
        self._seen: set[int] = set(map(id, self._parts))
        self.is_closed = all(map(self._follow_part, self._parts))

    def _structure(self) -> int:
        """Changes if a part, a weight or a hook comes or goes, or a weight is moved or frozen."""
        held = tuple(map(id, chain.from_iterable(self._tables)))
        return hash((held, *((each.data_ptr(), each.requires_grad) for each in self._weights)))

    def _follow_part(self, part: nn.Module) -> bool:
        if not self._follow([part._forward_hooks, part._forward_pre_hooks, part._backward_hooks]):
            return False
        held = {name: value for name, value in vars(part).items() if name not in OF_EVERY_MODULE}
        if type(part).__module__.startswith(("torchrl_options.modules.", "torch.")):
            switches = [name for name, value in held.items() if isinstance(value, bool | float)]
            self.readers += [partial(vars(part).get, name) for name in switches]
        if _is_library(type(part)):  # such as a TensorDictModule around a user's function
            return self._follow([*_functions_in([*held.values()])])
        plain = [value for value in held.values() if not isinstance(value, Tensor)]
        return all(map(self._follow, [type(part), *plain]))

    def _follow(self, value: Any) -> bool:
        if isinstance(value, _SCALARS) or id(value) in self._seen:
            return True
        if isinstance(value, list | tuple | set | dict):
            return all(map(self._follow, value.values() if isinstance(value, dict) else value))
        if isinstance(value, Tensor):
            self.readers.append(partial(getattr, value, "_version"))  # counts changes in place
            return not value.requires_grad
        if isinstance(value, TensorDictBase | nn.Module | Generator):
            return False
        if isinstance(value, partial):
            return self._follow([value.func, value.args, value.keywords])
        if _is_library(value):
            return True
        self._seen.add(id(value))
        if isclass(value):
            return self._follow_class(value)
        if isinstance(value, property | staticmethod | classmethod):
            return self._follow(getattr(value, "fget", None) or value.__func__)  # type: ignore[union-attr]
        return isfunction(value) and self._follow_function(value)

    def _follow_class(self, kind: type) -> bool:
        own = vars(kind)
        names = {n for n in own if not n.startswith(("__", "_abc")) or n in _SPECIAL_METHODS}
        names -= {"step", "check_agent"} if issubclass(kind, Term) else set()  # never traced
        bases = [base for base in kind.__bases__ if base is not object]
        return self._follow(bases) and all(self._watch(own, name) for name in names)

    def _follow_function(self, function: FunctionType) -> bool:
        names = set(_names(function.__code__))
        cells = function.__closure__ or ()
        self.readers += [partial(getattr, cell, "cell_contents") for cell in cells]
        defaults = [function.__defaults__, function.__kwdefaults__]
        return names.isdisjoint(_ESCAPES) and all(
            [
                *map(self._follow, [*defaults, *(cell.cell_contents for cell in cells)]),
                *(
                    self._watch(function.__globals__, n)
                    for n in names & function.__globals__.keys()
                ),
            ]
        )

    def _watch(self, namespace: Any, name: str) -> bool:
        self.readers.append(partial(namespace.get, name))
        return self._follow(namespace[name])


class StayingInTorch(TorchFunctionMode):
    """Raises where values would leave a trace unseen, to come back as constants."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        listed = [each for each in args if isinstance(each, list | tuple)]
        gathers = name in _CONSTRUCTORS and any(isinstance(x, Tensor) for x in tree_leaves(listed))
        if gathers or name in ("tolist", "numpy", "__array__"):
            raise RuntimeError(f"It reads a tensor's values, in {name}.")
        return func(*args, **kwargs or {})


def check_graph(graph: torch.fx.Graph, may_draw: bool) -> None:
    """Raise if it has fixed a shape that depends on values, or draws numbers that it must not."""
    for node in graph.nodes:
        tags = getattr(node.target, "tags", ())
        given = [each.meta.get("val") for each in node.all_input_nodes[1:]]
        masked = any(isinstance(each, Tensor) and each.dtype == torch.bool for each in given)
        plain_index = node.target is torch.ops.aten.index.Tensor and not masked
        if torch.Tag.dynamic_output_shape in tags and not plain_index:
            raise RuntimeError("It picks out values, as by a mask, whose count a graph would fix.")
    if draws_numbers(graph) and not may_draw:
        raise RuntimeError("It draws random numbers.")


def draws_numbers(graph: torch.fx.Graph) -> bool:
    """Whether any of its operations is random."""
    seeded = torch.Tag.nondeterministic_seeded
    return any(seeded in getattr(node.target, "tags", ()) for node in graph.nodes)


def _functions_in(values: Iterable[Any]) -> Iterator[Any]:
    """Those among ``values``, and those of any options in them."""
    for value in values:
        if isinstance(value, list | tuple | Option):
            yield from _functions_in(vars(value).values() if isinstance(value, Option) else value)
        elif callable(value) and not isinstance(value, weakref.ref):
            yield value


def _is_library(value: Any) -> bool:
    """Whether it is one of the known libraries, or part of one. Their wrappers do not count."""
    if isfunction(value):
        home = unwrap(value).__globals__.get("__name__")
    else:
        home = value.__name__ if ismodule(value) else getattr(value, "__module__", None)
    return str(home or type(value).__module__).partition(".")[0] in _LIBRARIES


def _names(code: CodeType) -> Iterator[str]:
    """The globals and attributes that it and its inner functions name."""
    if any(each.opname == "IMPORT_NAME" for each in get_instructions(code)):
        yield "globals"
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
