"""The recipe for options that are distinct, used and lasting."""

from collections.abc import Sequence
from typing import Any

from torchrl_options.errors import UsageError
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.selectors import EpsilonGreedySelector
from torchrl_options.objectives.choice import OccupancyBalance, TargetDuration
from torchrl_options.objectives.option_critic import OptionCriticLoss
from torchrl_options.objectives.terms import Term


class BalancedOptionsLoss(OptionCriticLoss):
    """DAC on PPO, with terms that keep the options apart, in use and running for a while.

    Build the agent with ``selector="softmax"`` and ``shared_heads=True``. The weights suit
    rollouts of a few thousand steps, in which each option's share can be measured.

    Args:
        balance_coeff: weight of :class:`OccupancyBalance`; None leaves it out.
        duration_coeff: weight of :class:`TargetDuration`; None leaves it out.
        target_duration: the mean number of steps between changes of option to aim for.
        options: any other argument of :class:`OptionCriticLoss`.

    Examples:
        >>> import torchrl_options as tro
        >>> env = tro.make_env("FourRooms", num_envs=2)
        >>> agent = tro.make_agent(
        ...     env.observation_spec, env.action_spec, 4, selector="softmax", shared_heads=True
        ... )
        >>> terms = BalancedOptionsLoss(agent)(tro.LeanCollector(env, agent, 64).rollout())
        >>> "loss_balance" in terms
        True
    """

    def __init__(
        self,
        agent: OptionAgent,
        *,
        balance_coeff: float | None = 1.2,
        duration_coeff: float | None = 1.0,
        target_duration: float = 12.0,
        clip_epsilon: float | None = 0.2,
        extra_terms: Sequence[Term] = (),
        **options: Any,
    ) -> None:
        if isinstance(agent.selector, EpsilonGreedySelector):
            raise UsageError(
                "BalancedOptionsLoss trains the selector, and an ε-greedy one has nothing to "
                "train. Build the agent with selector='softmax'."
            )
        defaults: dict[str, Any] = {
            "double_actor": True,
            "normalize_advantage": True,
            "selector_entropy_coeff": 0.01,
            "hellinger_coeff": 0.05,
            "hellinger_target": 0.9,
        }
        own = balancing_terms(agent, balance_coeff, duration_coeff, target_duration, clip_epsilon)
        terms = [*own, *extra_terms]
        super().__init__(agent, clip_epsilon=clip_epsilon, extra_terms=terms, **defaults | options)


def balancing_terms(
    agent: OptionAgent,
    balance_coeff: float | None,
    duration_coeff: float | None,
    target_duration: float,
    clip_epsilon: float | None,
) -> list[Term]:
    """Those of the two terms that have a weight. A flat agent needs neither."""
    terms: list[Term] = []
    if balance_coeff is not None:
        terms.append(OccupancyBalance(agent.num_options, balance_coeff, clip_epsilon))
    if duration_coeff is not None:
        terms.append(TargetDuration(target_duration, duration_coeff, clip_epsilon))
    return terms if agent.num_options > 1 else []
