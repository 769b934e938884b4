"""A loss's terms, by name, and which of them holds each of its settings."""

import re
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from torchrl_options.errors import check_choice
from torchrl_options.objectives.terms import Term
from torchrl_options.plugins import label_of


class TermList(nn.ModuleList):
    """The terms in order. An index may be a number or a term's name.

    Attributes:
        names: of the terms, all different.
        waiting: terms without parameters that join the list once they are given a weight.
        replaced: the names of those replaced so far, by which a compiled loss notices.
    """

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []
        self.waiting: dict[str, Term] = {}
        self.replaced: list[str] = []

    def __getitem__(self, index: Any) -> Any:
        return super().__getitem__(self._position(index) if isinstance(index, str) else index)

    def __iter__(self) -> Iterator[Any]:
        return super().__iter__()

    def add(self, term: Term, name: str | None = None) -> None:
        """Append ``term``. A name that is taken gets a number."""
        wanted = name or own_name(term)
        numbered = (f"{wanted}_{count}" for count in range(2, len(self) + 3))
        self.names.append(next(each for each in (wanted, *numbered) if each not in self.names))
        self.append(term)

    def replace(self, name: str, term: Term | None) -> None:
        """Put ``term`` in the place of the one called ``name``; None leaves that place out."""
        self.replaced.append(name)
        if self.waiting.pop(name, None) is not None:
            if term is not None:
                self.add(term, name)
        elif term is not None:
            _hand_on_phase(self[name], term)
            self[self._position(name)] = term
        else:
            del self[self._position(name)]
            self.names.remove(name)

    def holders(self, setting: str) -> list[tuple[Term, str]]:
        """Each term that holds ``setting``, with its attribute."""
        named = [*zip(self.names, self, strict=True), *self.waiting.items()]
        weighted = [(term, "coeff") for name, term in named if setting == f"{name}_coeff"]
        return weighted + [(t, t.settings[setting]) for _, t in named if setting in t.settings]

    def offer(self, *terms: Term) -> None:
        """Add each of these terms, which have no parameters, as soon as it has a weight."""
        self.waiting |= {term.name: term for term in terms}
        self.admit_weighted()

    def admit_weighted(self) -> None:
        """Let in the waiting terms that now have a weight."""
        for name, term in list(self.waiting.items()):
            if isinstance(term.coeff, Tensor) or term.coeff:
                self.add(self.waiting.pop(name), name)

    def _position(self, name: str) -> int:
        check_choice("term", name, self.names)
        return self.names.index(name)


def _hand_on_phase(old: Term, new: Term) -> None:
    """A phase that the algorithm gave a term stays with its place, unless ``new`` has its own."""
    if "phase" in vars(old) and "phase" not in vars(new) and new.phase in ("policy", "value"):
        new.phase = old.phase


def own_name(term: Any) -> str:
    """The name that a term, or its class, gives itself: its ``name``, or else that of its class."""
    return getattr(term, "name", "") or re.sub(r"(?<!^)(?=[A-Z])", "_", label_of(term)).lower()
