"""Option-critic, with A2C and PPO as its one-option cases."""

from collections.abc import Sequence
from typing import Any

from torchrl_options.errors import UsageError
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.objectives import terms
from torchrl_options.objectives.loss import AgentLoss
from torchrl_options.objectives.ranges import check_settings
from torchrl_options.objectives.targets import OptionTargets
from torchrl_options.objectives.terms.base import has_parameters


class OptionCriticLoss(AgentLoss):
    """The option-critic loss (Bacon et al. 2017) with the Hellinger regulariser (Hyun et al. 2019).

    It returns ``loss_objective``, ``loss_critic`` and ``loss_entropy``. With several options it
    adds ``loss_termination`` and ``loss_selector`` if those parts have parameters, and
    ``loss_hellinger`` if that has a weight.

    Args:
        agent: the agent to train. With one option, the settings of options have no effect.
        gamma: the discount.
        lmbda: the λ of the returns: 0 bootstraps after one step, and 1 only at the rollout's end.
        entropy_coeff: weight of the running option's entropy, which is maximised.
        critic_coeff: weight of the critic's squared error.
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
        reduction: ``mean``, ``sum`` or ``none``, for the ``loss_*`` entries.

    Examples:
        >>> import torchrl_options as tro
        >>> env = tro.make_env("FourRooms", num_envs=2)
        >>> agent = tro.make_agent(env.observation_spec, env.action_spec, num_options=4)
        >>> loss = OptionCriticLoss(agent, hellinger_coeff=0.01, deliberation_cost=0.01)
        >>> batch = tro.LeanCollector(env, agent, frames_per_batch=10).rollout()
        >>> sum(value for key, value in loss(batch).items() if key.startswith("loss_")).backward()
    """

    preset = "oc"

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
        check_settings(
            entropy_coeff=entropy_coeff,
            critic_coeff=critic_coeff,
            hellinger_coeff=hellinger_coeff,
            hellinger_target=hellinger_target,
            selector_entropy_coeff=selector_entropy_coeff,
            clip_epsilon=clip_epsilon,
            clip_value=clip_value,
        )
        flat = agent.num_options == 1
        targets = OptionTargets(
            gamma, lmbda, 0.0 if flat else deliberation_cost, normalize_advantage
        )
        always = [
            terms.PolicyGradient(clip_epsilon=clip_epsilon),
            terms.ValueRegression(critic_coeff, clip_value),
            terms.EntropyBonus(entropy_coeff),
        ]
        super().__init__(agent, always, targets, reduction)
        if not flat:
            learned = has_parameters(agent.selector)
            if double_actor:
                _check_no_cost(deliberation_cost or termination_margin)
                self.add_term(terms.HighLevelGradient(clip_epsilon=clip_epsilon))
            else:
                if has_parameters(agent.termination):
                    self.add_term(terms.TerminationGradient(termination_margin))
                if learned:
                    self.add_term(terms.SelectorGradient(clip_epsilon=clip_epsilon))
            self.terms.offer(*[terms.SelectorEntropy(selector_entropy_coeff)] * learned)
            if agent.given is None or len(agent.given.diverse) > 1:
                self.terms.offer(terms.HellingerBonus(hellinger_coeff, hellinger_target))
        for term in extra_terms:
            self.add_term(term)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "deliberation_cost" and "choice" in self.terms.names:
            _check_no_cost(value)
        super().__setattr__(name, value)


def _check_no_cost(cost: float) -> None:
    if cost:
        raise UsageError(
            "double_actor has no termination term, so deliberation_cost and termination_margin "
            "must be 0. To make its options last, use TargetDuration, as balanced_options does."
        )
