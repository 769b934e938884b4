"""Option-critic, with A2C and PPO as its one-option cases."""

from collections.abc import Sequence

from torchrl_options.errors import UsageError, check_positive
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.objectives import choice, terms
from torchrl_options.objectives.base import AgentLoss
from torchrl_options.objectives.targets import OptionTargets


class OptionCriticLoss(AgentLoss):
    """The option-critic loss (Bacon et al. 2017) with the Hellinger regulariser (Hyun et al. 2019).

    It returns ``loss_objective``, ``loss_critic`` and ``loss_entropy``. With several options it
    adds ``loss_termination``, ``loss_selector`` if the selector has parameters, and
    ``loss_hellinger`` if that has a weight.

    Args:
        hellinger_coeff: weight of the mean distance between options, which is maximised.
        hellinger_target: the distance beyond which a pair of options earns nothing more.
        selector_entropy_coeff: weight of a learned selector's entropy.
        double_actor: train termination and selector as one policy, as DAC does. ``loss_choice``
            then replaces their two terms.
        deliberation_cost: what ending an option costs, in the units of the batch's reward.
        termination_margin: like the cost, but only in the termination term, not in the returns.
        clip_epsilon: use PPO's clipped surrogate instead of the plain policy gradient; with a
            learned selector, that is PPOC.
        clip_value: clip the value regression to this distance from the rollout's values.
        normalize_advantage: standardise advantages over the rollout when computing them.
        extra_terms: further :class:`Term` instances, such as your own regulariser.

    Examples:
        >>> import torchrl_options as tro
        >>> env = tro.make_env("FourRooms", num_envs=2)
        >>> agent = tro.make_agent(env.observation_spec, env.action_spec, num_options=4)
        >>> loss = OptionCriticLoss(agent, hellinger_coeff=0.01, deliberation_cost=0.01)
        >>> batch = tro.LeanCollector(env, agent, frames_per_batch=10).rollout()
        >>> sum(value for key, value in loss(batch).items() if key.startswith("loss_")).backward()
    """

    def __init__(
        self,
        agent: OptionAgent,
        *,
        gamma: float = 0.99,
        lmbda: float = 0.95,
        entropy_coeff: float = 0.01,
        critic_coeff: float = 0.5,
        hellinger_coeff: float = 0.0,
        hellinger_target: float = 1.0,
        selector_entropy_coeff: float = 0.0,
        double_actor: bool = False,
        deliberation_cost: float = 0.0,
        termination_margin: float = 0.0,
        clip_epsilon: float | None = None,
        clip_value: float | None = None,
        normalize_advantage: bool = False,
        extra_terms: Sequence[terms.Term] = (),
        reduction: str = "mean",
    ) -> None:
        check_positive("hellinger_target", hellinger_target)
        check_positive("clip_epsilon", clip_epsilon)
        check_positive("clip_value", clip_value)
        targets = OptionTargets(gamma, lmbda, deliberation_cost, normalize_advantage)
        parts: list[terms.Term] = [
            terms.PolicyGradient()
            if clip_epsilon is None
            else terms.ClippedSurrogate(clip_epsilon),
            terms.ValueRegression(critic_coeff, clip_value),
            terms.EntropyBonus(entropy_coeff),
        ]
        if agent.num_options > 1:
            learned = agent.selector is not None and bool(list(agent.selector.parameters()))
            if double_actor:
                if deliberation_cost or termination_margin:
                    raise UsageError(
                        "double_actor has no termination term, so deliberation_cost and "
                        "termination_margin must be 0. To make its options last, use "
                        "TargetDuration (auxiliary.duration_coeff)."
                    )
                parts.append(choice.HighLevelGradient(targets, clip_epsilon))
            else:
                parts.append(choice.TerminationGradient(deliberation_cost + termination_margin))
                if learned:
                    parts.append(choice.SelectorGradient(targets, clip_epsilon))
            if learned and selector_entropy_coeff:
                parts.append(choice.SelectorEntropy(selector_entropy_coeff))
            if hellinger_coeff:
                parts.append(terms.HellingerBonus(hellinger_coeff, hellinger_target))
        super().__init__(agent, [*parts, *extra_terms], targets, reduction)
