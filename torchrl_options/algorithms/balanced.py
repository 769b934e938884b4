"""The recipe for options that are distinct, used and lasting."""

from collections.abc import Sequence
from typing import Any

from torchrl_options.algorithms.option_critic import OptionCriticLoss
from torchrl_options.errors import UsageError
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.selectors import EpsilonGreedySelector
from torchrl_options.objectives.ranges import check_settings
from torchrl_options.objectives.terms import HellingerFloor, OccupancyBalance, TargetDuration, Term


class BalancedOptionsLoss(OptionCriticLoss):
    """DAC on PPO, with terms that keep the options apart, in use and running for a while.

    Build the agent with ``selector="softmax"`` and ``shared_heads=True``. The weights suit
    rollouts of a few thousand steps, in which each option's share can be measured.

    Args:
        agent: the agent to train.
        balance_coeff: weight of :class:`OccupancyBalance`; None leaves it out.
        duration_coeff: weight of :class:`TargetDuration`; None leaves it out.
        target_duration: the mean number of steps between changes of option to aim for.
        hellinger_coeff: weight of the mean distance between options, which is maximised.
        hellinger_target: the distance beyond which a pair of options earns nothing more.
        hellinger_floor: the distance that :class:`HellingerFloor` keeps, if the actions are
            discrete and no option has a given part; None leaves it out. The preset passes 0.55.
        selector_entropy_coeff: weight of the selector's entropy.
        clip_epsilon: clip the ratio of probabilities to this distance from one, as PPO does; None
            gives the plain policy gradient.
        double_actor: train termination and selector as one policy, as DAC does.
        normalize_advantage: standardise the advantages over the rollout.
        extra_terms: further :class:`Term` instances, such as your own regulariser.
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

    preset = "balanced_options"

    def __init__(
        self,
        agent: OptionAgent,
        *,
        balance_coeff: float | None = 1.2,
        duration_coeff: float | None = 1.0,
        target_duration: float = 12.0,
        hellinger_coeff: float = 0.05,
        hellinger_target: float = 0.9,
        hellinger_floor: float | None = None,
        selector_entropy_coeff: float = 0.01,
        clip_epsilon: float | None = 0.2,
        double_actor: bool = True,
        normalize_advantage: bool = True,
        extra_terms: Sequence[Term] = (),
        **options: Any,
    ) -> None:
        check_settings(
            balance_coeff=balance_coeff,
            duration_coeff=duration_coeff,
            hellinger_floor=hellinger_floor,
        )
        own: list[Term] = []
        mask = agent.plain_options()
        plain = agent.num_options if mask is None else int(mask.sum())
        if balance_coeff is not None and plain > 1:
            own.append(OccupancyBalance(agent.num_options, balance_coeff, clip_epsilon))
        if duration_coeff is not None and agent.num_options > 1 and plain:
            own.append(TargetDuration(target_duration, duration_coeff, clip_epsilon))
        if hellinger_floor is not None and mask is None and plain > 1 and agent.policy.sizes:
            own.append(HellingerFloor(agent.num_options, hellinger_floor))
        super().__init__(
            agent,
            hellinger_coeff=hellinger_coeff,
            hellinger_target=hellinger_target,
            selector_entropy_coeff=selector_entropy_coeff,
            clip_epsilon=clip_epsilon,
            double_actor=double_actor,
            normalize_advantage=normalize_advantage,
            extra_terms=[*own, *extra_terms],
            **options,
        )

    def check_agent(self, agent: OptionAgent) -> None:
        if isinstance(agent.selector, EpsilonGreedySelector):
            raise UsageError(
                "BalancedOptionsLoss trains the selector, and an ε-greedy one has nothing to "
                "train. Build the agent with selector='softmax'."
            )
