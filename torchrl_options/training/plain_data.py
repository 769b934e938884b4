"""Turns Python's containers into the lists, numbers and tensors that a checkpoint holds."""

from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

_KINDS = {
    kind.__name__: kind
    for kind in (list, tuple, set, frozenset, bytes, deque, dict, Counter, OrderedDict)
}


def pack(value: Any, outermost: bool = True) -> Any:
    """``value`` as plain data. Raises ``TypeError`` if :func:`unpack` could not bring it back."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str | Tensor | np.ndarray):
        return value
    # A default's factory is code, so only that of the attribute's first value can be used again.
    kind = dict if outermost and type(value) is defaultdict else type(value)
    if kind not in _KINDS.values():
        raise TypeError(f"a checkpoint cannot hold a {kind.__name__} there.")
    items = value.items() if isinstance(value, dict) else value
    limit = value.maxlen if isinstance(value, deque) else None
    return {"kind": kind.__name__, "items": [pack(item, False) for item in items], "limit": limit}


def unpack(packed: Any, like: Any, device: torch.device) -> Any:
    """The inverse of :func:`pack`. If ``like`` is a ``defaultdict``, it lends its default."""
    if not isinstance(packed, dict):
        return packed.to(device) if isinstance(packed, Tensor) else packed
    kind, items = _KINDS[packed["kind"]], [unpack(item, None, device) for item in packed["items"]]
    if not issubclass(kind, dict):
        return deque(items, packed["limit"]) if kind is deque else kind(items)
    if isinstance(like, defaultdict):
        return defaultdict(like.default_factory, items)
    return kind(dict(items))
