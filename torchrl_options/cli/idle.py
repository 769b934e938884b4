"""Refuses a typed setting that no run would use, since its runs would mislead."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torchrl_options.errors import UsageError
from torchrl_options.training.config import Config


class _Need(NamedTuple):
    settings: tuple[str, ...]
    is_met: Callable[[Config], object]
    remedy: str


_NEEDS = (
    _Need(
        ("loss.hellinger_", "auxiliary.balance_", "auxiliary.duration_"),
        lambda config: config.agent.num_options > 1,
        "the agent has one option. Add agent.num_options=4",
    ),
    _Need(
        ("loss.hellinger_target",),
        lambda config: config.loss.hellinger_coeff,
        "the Hellinger term has no weight. Add loss.hellinger_coeff=0.05",
    ),
    _Need(
        ("auxiliary.target_duration",),
        lambda config: config.auxiliary.duration_coeff,
        "the duration term has no weight. Add auxiliary.duration_coeff=1",
    ),
    _Need(
        ("agent.eps_", "agent.annealing_"),
        lambda config: config.agent.selector == "epsilon_greedy",
        "the selector is not ε-greedy. Add agent.selector=epsilon_greedy",
    ),
    _Need(
        ("value_optimizer.",),
        lambda config: config.update.uses_value_optimizer,
        "the critic shares the policy's optimiser. Add update.separate_critic=true",
    ),
    _Need(
        ("update.value_every",),
        lambda config: config.update.value_epochs,
        "the critic has no phase of its own. Add update.value_epochs=9",
    ),
    _Need(
        ("discriminator_optimizer.", "auxiliary.discriminator_"),
        # A user's own term may claim that optimiser.
        lambda config: config.auxiliary.order_coeff is not None or config.extra_terms,
        "there is no discriminator. Add auxiliary.order_coeff=0.001",
    ),
)


def refuse_idle_settings(arguments: Sequence[str], configs: Sequence[Config]) -> None:
    """Only typed settings count, since a file saved from ``--cfg`` holds unused ones too."""
    for need in _NEEDS:
        typed = [each for each in arguments if each.lstrip("+").startswith(need.settings)]
        if typed and not any(map(need.is_met, configs)):
            raise UsageError(f"{typed[0]} would do nothing, because {need.remedy}, or drop it.")
