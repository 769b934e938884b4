"""An option as a user describes it: each of its parts is given, or else learned."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

from tensordict import TensorDictBase

from torchrl_options.errors import UsageError

RowFunction = Callable[[TensorDictBase], Any]


@dataclass(frozen=True, eq=False)
class Option:
    """One option for ``make_agent(..., options=[...])``. What you leave out is learned.

    Each function takes a TensorDict with one row per step, which holds the task's own observation
    entries, and returns one value per row. Given parts never change in training.

    Args:
        policy: a function that returns actions; a TorchRL policy; an agent, such as one from
            :func:`load_agent`; or one action to take every time. A module is copied.
        termination: a number of steps; a list of such numbers, among which the selector chooses;
            a probability; or a function that returns a condition or a probability.
        initiation: a function that returns where the option may start; by default everywhere.
        reward: a function that returns what a learned policy is to maximise; by default the
            task's reward. It also gets the ``action``, and under ``"next"`` the entries after the
            step and the task's ``reward``.
        name: for reports, metrics and errors; by default its number among the choices.
        index: if ``policy`` is an agent with options, the one of them to follow. By default that
            agent chooses among them itself.
        subgoal: whether a ``termination`` function that gives True or 1 also ends the return of
            ``reward``, as reaching a subgoal does. If False, that return goes on as after a time
            limit.

    Examples:
        >>> left = Option(policy=lambda td: -td["observation"][:, :1], termination=8, name="left")
        >>> options = [left, Option(), Option()]
    """

    policy: Any = None
    termination: int | float | Sequence[int] | RowFunction | None = None
    initiation: RowFunction | None = None
    reward: RowFunction | None = None
    name: str | None = None
    _: KW_ONLY
    index: int | None = None
    subgoal: bool = True

    def __post_init__(self) -> None:
        option = "an option" if self.name is None else f"the option {self.name!r}"
        if not (self.name is None or (isinstance(self.name, str) and self.name.strip())):
            raise UsageError(f"An option's name must be text, got {self.name!r}.")
        for part in ("initiation", "reward"):
            if not (getattr(self, part) is None or callable(getattr(self, part))):
                raise UsageError(f"The {part} of {option} must be a function of a TensorDict.")
        if isinstance(self.policy, str | type) or hasattr(self.policy, "__fspath__"):
            raise UsageError(
                f"The policy of {option} is {self.policy!r}. Give a function, a module or an "
                "action; for a stored run, give load_agent(path)."
            )
        if getattr(self.policy, "shape", None) == ():  # as it will be once saved and loaded
            object.__setattr__(self, "policy", self.policy.item())
        if self.policy is not None and self.reward is not None:
            raise UsageError(
                f"The policy of {option} is given, so its reward would train nothing. Leave out "
                "one of the two."
            )
        if self.index is not None and self.index not in range(
            getattr(self.policy, "num_options", 0)
        ):
            raise UsageError(
                f"The index of {option} is {self.index}, but its policy is not an agent with such "
                "an option. Count from 0, or leave index out."
            )
        if not _is_termination(self.termination):
            raise UsageError(
                f"The termination of {option} must be a positive whole number of steps, a list of "
                f"different ones, a probability or a function; got {self.termination!r}."
            )

    @classmethod
    def primitives(cls, actions: int | Sequence[str]) -> list[Self]:
        """An option of one step for each discrete action.

        Args:
            actions: how many there are, or their names in order.

        Returns:
            The options, in the order of the actions.

        Examples:
            >>> [option.name for option in Option.primitives(2)]
            ['action 0', 'action 1']
        """
        names = (
            [f"action {k}" for k in range(actions)] if isinstance(actions, Integral) else actions
        )
        if isinstance(names, str) or len(names) == 0:  # type: ignore[arg-type]
            raise UsageError(
                f"Option.primitives takes the number of actions or a list of their names, and "
                f"needs at least one. It got {actions!r}."
            )
        return [cls(action, 1, name=name) for action, name in enumerate(names)]  # type: ignore[arg-type]

    @property
    def duration(self) -> int:
        """Its fixed number of steps; 0 if it has none."""
        return int(self.termination) if isinstance(self.termination, Integral) else 0


def choices_of(options: Sequence[Option]) -> tuple[list[Option], list[int]]:
    """What a selector chooses among: each option, once for each of its durations, with a name.

    Returns:
        Those choices; and for each, the first that belongs to the same option.
    """
    if not isinstance(options, Sequence) or not options:
        raise UsageError("options must be a list of at least one Option.")
    choices: list[Option] = []
    firsts: list[int] = []
    for position, option in enumerate(options):
        if not isinstance(option, Option):
            raise UsageError(f"options[{position}] must be an Option, got {option!r}.")
        name, ending = option.name or str(len(choices)), option.termination
        variants = [replace(option, name=name)]
        if isinstance(ending, Sequence):
            variants = [replace(option, name=f"{name} x{n}", termination=n) for n in ending]
        firsts += [len(choices)] * len(variants)
        choices += variants
    names = [choice.name for choice in choices]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"Two options are called {repeated[0]!r}. Rename one.")
    return choices, firsts


def _is_termination(given: Any) -> bool:
    def is_count(value: Any) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0

    if isinstance(given, Sequence):
        return bool(given) and all(map(is_count, given)) and len(set(given)) == len(given)
    is_probability = isinstance(given, Real) and not isinstance(given, Integral)
    return (
        given is None or callable(given) or is_count(given) or (is_probability and 0 <= given <= 1)
    )
