"""Decides how the arrays of a task's observation space become the entries of a batch."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from gymnasium import Space, spaces

from torchrl_options.envs.layout import Entry, Leaf, ObservationLayout
from torchrl_options.envs.specs import Hints, asks_for_statistics, guess_hints
from torchrl_options.errors import UsageError, check_choice

Path = tuple[str | int, ...]


def plan_layout(
    space: Space,
    frame_stack: int = 1,
    normalize: bool | None = False,
    entries: Sequence[str] | None = None,
) -> ObservationLayout:
    """Pictures and other bytes stay apart. All else joins in one vector, with indices one-hot.

    Args:
        space: one env's observation space.
        frame_stack: how many recent observations to join.
        normalize: whether agents should standardise the entries. None leaves out only large
            pictures that use the whole range of uint8.
        entries: the dotted names of the entries to keep; by default all but text.
    """
    leaves = _usable(_chosen(dict(_walk(space)), entries))
    apart = {path: box for path, box in leaves.items() if _stays_apart(box, alone=not path)}
    planned = [_array_entry(path, box, frame_stack, normalize) for path, box in apart.items()]
    if joined := [_leaf(path, part) for path, part in leaves.items() if path not in apart]:
        hints = Hints(None if normalize is False else "numbers")
        size = sum(leaf.size for leaf in joined)
        name = "vector"
        while any(path[0] == name for path in apart):
            name += "_"
        planned.append(Entry((name,), tuple(joined), (size,), hints))
    if len(planned) == 1:
        planned = [replace(planned[0], name=())]
    return ObservationLayout(tuple(planned), frame_stack)


def _walk(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for name, part in parts:
            yield from _walk(part, (*path, name))
    else:
        yield path, space


def _chosen(leaves: dict[Path, Space], entries: Sequence[str] | None) -> dict[Path, Space]:
    if entries is None:
        return leaves
    names = {path: [_dotted(path[: end + 1]) for end in range(len(path))] for path in leaves}
    known = dict.fromkeys(name for own in names.values() for name in own)
    if not known:
        raise UsageError("This task's observation is one array, so it has no entries to choose.")
    wanted = [entries] if isinstance(entries, str) else list(map(str, entries))
    for name in wanted:
        check_choice("observation entry", name, known)
    return {path: part for path, part in leaves.items() if set(names[path]) & set(wanted)}


def _usable(leaves: dict[Path, Space]) -> dict[Path, Space]:
    arrays = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    text = [path for path, part in leaves.items() if part.dtype and part.dtype.kind in "US"]
    for path, part in leaves.items():
        if path not in text and not isinstance(part, arrays):
            raise UsageError(
                f"The observation {f'entry {_dotted(path)!r} ' * bool(path)}is a "
                f"{type(part).__name__} space, which no network here can read. Leave it out with "
                "entries (task.entries), or change it with wrappers (task.wrappers)."
            )
    usable = {path: part for path, part in leaves.items() if path not in text}
    usable = {path: part for path, part in usable.items() if 0 not in (part.shape or ())}
    if not usable:
        raise UsageError(
            "The observation has no numbers for a network to read, and Text is left out. Choose "
            "other entries (task.entries), or encode it with wrappers (task.wrappers)."
        )
    if text:
        names = ", ".join(repr(_dotted(path)) for path in text)
        warnings.warn(f"The agent does not read text, so {names} is left out.", stacklevel=2)
    return usable


def _stays_apart(space: Space, alone: bool) -> bool:
    """Whether it keeps its shape and type. In a float vector, bytes would go unscaled."""
    if not isinstance(space, spaces.Box):
        return False
    uint8 = space.dtype == np.uint8
    return alone or guess_hints(space.shape, uint8).image or bool(uint8 and space.high.max() > 1)


def _array_entry(path: Path, box: Space, frame_stack: int, normalize: bool | None) -> Entry:
    assert isinstance(box, spaces.Box)
    uint8, shape, axis = box.dtype == np.uint8, box.shape or (1,), -1
    hints = guess_hints(shape, uint8)
    if hints.image:
        if len(shape) == 2 and frame_stack > 1:
            shape = (1, *shape)
        axis = -1 if len(shape) == 3 and hints.channels_last else -len(shape)
    in_bytes = bool(uint8) and normalize is not True  # a user's encoder may keep bytes as they are
    if normalize is None:
        normalize = asks_for_statistics(shape, hints, bool(uint8 and box.high.max() == 255))
    if normalize:
        hints = replace(hints, normalize="channels" if hints.image else "numbers")
    return Entry(tuple(map(str, path)), (_leaf(path, box),), shape, hints, in_bytes, axis)


def _leaf(path: Path, space: Space) -> Leaf:
    shape = tuple(map(int, space.shape or ()))
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Leaf(path, shape)
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return Leaf(
        path, shape, tuple(np.ravel(counts).tolist()), tuple(np.ravel(space.start).tolist())
    )


def _dotted(path: Path) -> str:
    return ".".join(map(str, path))
