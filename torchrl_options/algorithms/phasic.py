"""PPG (Cobbe et al. 2021) and DCPG (Moon et al. 2022)."""

from collections.abc import Sequence
from typing import Any

from torchrl_options.algorithms.daac import check_decoupled
from torchrl_options.algorithms.option_critic import OptionCriticLoss
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.objectives import terms
from torchrl_options.objectives.ranges import check_settings

AUXILIARY = terms.Phase("auxiliary", epochs=6, every=32, keep=32)


class PPGLoss(OptionCriticLoss):
    """PPO on two networks, whose policy features learn the value only in an auxiliary phase.

    On each rollout, train on :meth:`policy_loss` and :meth:`value_loss`. After 32 rollouts, join
    them, call :meth:`begin_phase`, and train on ``phase_loss("auxiliary", minibatch)`` with another
    optimiser.

    Args:
        agent: the agent to train. It needs a separate value network.
        value_coeff: weight of ``loss_value_prediction``, from a head on the policy's features.
        policy_anchor_coeff: weight of ``loss_policy_anchor``, which holds the behaviour still.
        critic_coeff: weight of ``loss_critic`` and, in the auxiliary phase, ``loss_kept_critic``.
        clip_epsilon: clip the ratio of probabilities to this distance from one, as PPO does; None
            gives the plain policy gradient.
        normalize_advantage: standardise the advantages over the rollout.
        extra_terms: further :class:`Term` instances, such as your own regulariser.
        options: any other argument of :class:`OptionCriticLoss`.

    Examples:
        >>> import torchrl_options as tro
        >>> env = tro.make_env("CartPole-v1", num_envs=2)
        >>> agent = tro.make_agent(env.observation_spec, env.action_spec)
        >>> loss = PPGLoss(agent)
        >>> kept = loss.add_targets(tro.LeanCollector(env, agent, frames_per_batch=10).rollout())
        >>> sorted(loss.phase_loss("auxiliary", loss.begin_phase("auxiliary", kept)).keys())
        ['loss_kept_critic', 'loss_policy_anchor', 'loss_value_prediction']
    """

    phases = (terms.Phase("policy"), AUXILIARY)
    preset = "ppg"

    def __init__(
        self,
        agent: OptionAgent,
        *,
        value_coeff: float = 0.5,
        policy_anchor_coeff: float = 1.0,
        critic_coeff: float = 0.5,
        clip_epsilon: float | None = 0.2,
        normalize_advantage: bool = True,
        extra_terms: Sequence[terms.Term] = (),
        **options: Any,
    ) -> None:
        check_settings(value_coeff=value_coeff, policy_anchor_coeff=policy_anchor_coeff)
        own = _auxiliary(
            terms.ValuePrediction(agent, value_coeff),
            terms.KeptRegression(critic_coeff),
            terms.PolicyAnchor(policy_anchor_coeff),
        )
        super().__init__(
            agent,
            critic_coeff=critic_coeff,
            clip_epsilon=clip_epsilon,
            normalize_advantage=normalize_advantage,
            extra_terms=[*own, *extra_terms],
            **options,
        )

    def check_agent(self, agent: OptionAgent) -> None:
        check_decoupled(self, agent)


class DCPGLoss(OptionCriticLoss):
    """PPO on one network, whose critic is held still until an auxiliary phase trains it.

    It is used as :class:`PPGLoss` is, but has no :meth:`value_loss`: ``loss_critic`` belongs to the
    auxiliary phase.

    Args:
        agent: the agent to train, usually built with ``shared_encoder=True``.
        value_anchor_coeff: weight of ``loss_value_anchor``, which holds the values still.
        policy_anchor_coeff: weight of ``loss_policy_anchor``, which holds the behaviour still.
        clip_epsilon: clip the ratio of probabilities to this distance from one, as PPO does; None
            gives the plain policy gradient.
        normalize_advantage: standardise the advantages over the rollout.
        extra_terms: further :class:`Term` instances, such as your own regulariser.
        options: any other argument of :class:`OptionCriticLoss`.

    Examples:
        >>> import torchrl_options as tro
        >>> env = tro.make_env("CartPole-v1", num_envs=2)
        >>> agent = tro.make_agent(env.observation_spec, env.action_spec, shared_encoder=True)
        >>> [term.name for term in DCPGLoss(agent).terms if term.phase_name == "auxiliary"]
        ['critic', 'policy_anchor']
    """

    phases = PPGLoss.phases
    preset = "dcpg"

    def __init__(
        self,
        agent: OptionAgent,
        *,
        value_anchor_coeff: float = 0.5,
        policy_anchor_coeff: float = 1.0,
        clip_epsilon: float | None = 0.2,
        normalize_advantage: bool = True,
        extra_terms: Sequence[terms.Term] = (),
        **options: Any,
    ) -> None:
        check_settings(
            value_anchor_coeff=value_anchor_coeff, policy_anchor_coeff=policy_anchor_coeff
        )
        anchors = [
            terms.ValueAnchor(value_anchor_coeff),
            *_auxiliary(terms.PolicyAnchor(policy_anchor_coeff)),
        ]
        super().__init__(
            agent,
            clip_epsilon=clip_epsilon,
            normalize_advantage=normalize_advantage,
            extra_terms=[*anchors, *extra_terms],
            **options,
        )
        _auxiliary(self.terms["critic"])


def _auxiliary(*members: terms.Term) -> Sequence[terms.Term]:
    for term in members:
        term.phase = AUXILIARY.name
    return members
