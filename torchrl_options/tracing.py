"""What the graph that torch records means for checks on a tensor."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

_deferred: ContextVar[list[Tensor]] = ContextVar("deferred")


def is_readable(tensor: Tensor) -> bool:
    """Whether Python may branch on its values, which it cannot while a graph is being recorded."""
    if torch.compiler.is_compiling() or get_proxy_mode() is not None or tensor.is_meta:
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def is_traced() -> bool:
    """Whether a run's own compiling is recording a graph, rather than ``torch.compile``."""
    return not torch.compiler.is_compiling() and get_proxy_mode() is not None


def is_at_hand(tensor: Tensor) -> bool:
    """Whether Python may also read its values at no cost. On a GPU, each look is a wait."""
    return tensor.is_cpu and is_readable(tensor)


def fails(sound: Tensor) -> bool:
    """Whether any of ``sound`` is False. A graph in the making keeps the check for later."""
    if is_readable(sound):
        return not sound.all()
    if is_traced() and sound.is_cpu and (deferred := _deferred.get(None)) is not None:
        deferred.append(sound.all())
    return False


@contextmanager
def deferred_checks() -> Iterator[list[Tensor]]:
    """Gathers the outcome of each check that :func:`fails` could not make inside this context."""
    with ExitStack() as restore:
        restore.callback(_deferred.reset, _deferred.set(outcomes := list[Tensor]()))
        yield outcomes


def parameters_behind(values: Iterable[Tensor]) -> set[Tensor]:
    """The leaves that a backward pass from ``values`` would reach."""
    pending, seen, leaves = [value.grad_fn for value in values], set(), set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
            if hasattr(node, "variable"):
                leaves.add(node.variable)
    return leaves
