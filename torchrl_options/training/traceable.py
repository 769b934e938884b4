"""Tells whether a graph would stay true to a user's code, by what that code can reach."""

from collections.abc import Callable, Iterable, Iterator
from dis import get_instructions
from functools import partial
from inspect import isclass, isfunction, ismodule, unwrap
from types import CodeType, FunctionType
from typing import Any

from tensordict import TensorDictBase
from torch import Generator, Tensor, nn
from torchrl.modules import GRUModule, LSTMModule

from torchrl_options.modules.option import Option
from torchrl_options.modules.recurrence import GRULayer, LSTMLayer
from torchrl_options.objectives.loss import AgentLoss
from torchrl_options.objectives.terms import Term

_LIBRARIES = {"torch", "tensordict", "torchrl", "torchrl_options", "math", "operator", "_operator"}
_SCALARS = (bool, int, float, str, type(None))
# These leave the graph: for Python's numbers, for the world outside, or for another generator.
_ESCAPES = {"item", "numpy", "tolist", "print", "open", "getattr", "globals", "manual_seed"}
_SPECIAL_METHODS = {"__call__", "__getattr__", "__getitem__"}
_OF_EVERY_MODULE = vars(nn.Module()).keys()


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
            a setting of a built-in module.
        is_closed: whether they reach nothing else but torch. A graph would freeze anything else,
            such as NumPy's random numbers or a field of some settings object.
    """

    def __init__(self, module: nn.Module) -> None:
        self.readers: list[Callable[[], Any]] = []
        self._seen: set[int] = {id(part) for part in module.modules()}
        self.is_closed = all(map(self._follow_part, module.modules()))

    def _follow_part(self, part: nn.Module) -> bool:
        if not self._follow([part._forward_hooks, part._forward_pre_hooks, part._backward_hooks]):
            return False
        held = {name: value for name, value in vars(part).items() if name not in _OF_EVERY_MODULE}
        if type(part).__module__.startswith("torchrl_options.modules."):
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


def _functions_in(values: Iterable[Any]) -> Iterator[Any]:
    """Those among ``values``, and those of any options in them."""
    for value in values:
        if isinstance(value, list | tuple | Option):
            yield from _functions_in(vars(value).values() if isinstance(value, Option) else value)
        elif callable(value):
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
