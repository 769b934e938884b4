"""Carries the state of a TorchRL env's transforms to another env, which may differ from it."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.nn.parameter import is_lazy
from torchrl.envs import EnvBase, ParallelEnv, SerialEnv

_STATISTICS = "_extra_state"  # where VecNorm keeps its own
_FIRST_WORKER = "worker0"


def read_transforms(env: EnvBase) -> dict[str, Any]:
    """The env's ``state_dict``, which needs a reset first if it has, or may have, lazy buffers."""
    if isinstance(env, SerialEnv | ParallelEnv) or any(map(is_lazy, env.buffers())):
        env.reset()
    return env.state_dict()


def load_transforms(env: EnvBase, state: Mapping[str, Any], statistics_only: bool = False) -> None:
    """Load those entries of another env's ``state_dict`` that ``env`` has too.

    With ``statistics_only``, constants such as a reward's scale stay the env's own.
    """
    if _has_tensors(state):
        env.load_state_dict(_fitting(read_transforms(env), state, statistics_only), strict=False)


def has_empty_statistics(state: Mapping[str, Any]) -> bool:
    """Whether an env's ``state_dict`` shows a ``VecNorm`` that has seen at most a reset."""
    if _FIRST_WORKER in state:
        return any(map(has_empty_statistics, state.values()))
    return any(
        name.startswith("count") and isinstance(count, Tensor) and count.max() <= 1
        for key, statistics in state.items()
        if key.endswith(_STATISTICS) and isinstance(statistics, Mapping)
        if "squares" not in statistics  # those of this library's reward scale
        for name, count in statistics.items()
    )


def _fitting(own: Mapping[str, Any], stored: Mapping[str, Any], statistics_only: bool) -> Any:
    first = stored.get(_FIRST_WORKER, stored)
    if _FIRST_WORKER in own:
        workers = ((k, _fitting(own[k], stored.get(k, first), statistics_only)) for k in own)
        return OrderedDict(workers)
    return OrderedDict(
        (key, first[key])
        for key in own.keys() & first.keys()
        if (key.endswith(_STATISTICS) or not statistics_only) and _alike(own[key], first[key])
    )


def _alike(own: Any, stored: Any) -> bool:
    if isinstance(own, Mapping) and isinstance(stored, Mapping):
        return not own or own.keys() == stored.keys()
    sized = all(isinstance(each, Tensor) and not is_lazy(each) for each in (own, stored))
    return sized and own.shape == stored.shape


def _has_tensors(state: Any) -> bool:
    return (
        any(map(_has_tensors, state.values())) if isinstance(state, Mapping) else state is not None
    )
