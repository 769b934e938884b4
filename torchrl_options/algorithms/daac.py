"""DAAC and IDAAC (Raileanu and Fergus 2021)."""

from collections.abc import Sequence
from typing import Any

from torchrl_options.algorithms.option_critic import OptionCriticLoss
from torchrl_options.errors import UsageError, check_positive
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.objectives.ranges import check_settings
from torchrl_options.objectives.terms import AdvantagePrediction, OrderInvariance, Phase, Term


class DAACLoss(OptionCriticLoss):
    """PPO on separate policy and value networks, with an advantage head on the policy's features.

    Call :meth:`add_targets` once per rollout, then :meth:`policy_loss` and :meth:`value_loss` on
    its minibatches, with one optimiser for each of :meth:`parameter_groups`.

    Args:
        agent: the agent to train.
        advantage_coeff: weight of ``loss_advantage``; None leaves it out.
        clip_epsilon: clip the ratio of probabilities to this distance from one, as PPO does; None
            gives the plain policy gradient.
        clip_value: clip the value regression to this distance from the rollout's values; None does
            not.
        normalize_advantage: standardise the advantages over the rollout.
        extra_terms: further :class:`Term` instances, such as your own regulariser.
        options: any other argument of :class:`OptionCriticLoss`.

    Examples:
        >>> import torchrl_options as tro
        >>> env = tro.make_env("CartPole-v1", num_envs=2)
        >>> agent = tro.make_agent(env.observation_spec, env.action_spec)
        >>> loss = DAACLoss(agent, gamma=0.999)
        >>> batch = loss.add_targets(tro.LeanCollector(env, agent, frames_per_batch=10).rollout())
        >>> list(loss.value_loss(batch).keys())
        ['loss_critic']
    """

    phases = (Phase("policy"), Phase("value", epochs=9))
    preset = "daac"

    def __init__(
        self,
        agent: OptionAgent,
        *,
        advantage_coeff: float | None = 0.25,
        clip_epsilon: float | None = 0.2,
        clip_value: float | None = 0.2,
        normalize_advantage: bool = True,
        extra_terms: Sequence[Term] = (),
        **options: Any,
    ) -> None:
        check_settings(advantage_coeff=advantage_coeff)
        own = [] if advantage_coeff is None else [AdvantagePrediction(agent, advantage_coeff)]
        super().__init__(
            agent,
            clip_epsilon=clip_epsilon,
            clip_value=clip_value,
            normalize_advantage=normalize_advantage,
            extra_terms=[*own, *extra_terms],
            **options,
        )

    def check_agent(self, agent: OptionAgent) -> None:
        check_decoupled(self, agent)


class IDAACLoss(DAACLoss):
    """DAAC whose policy features are trained to hide how far an episode has gone.

    :meth:`policy_loss` adds ``loss_discriminator``, which reaches only the discriminator, and
    ``loss_confusion``, which reaches only the policy encoder. One backward pass serves both.

    Args:
        agent: the agent to train.
        order_coeff: weight of ``loss_confusion``; None leaves the discriminator out.
        discriminator_hidden_size: units of the discriminator's hidden layer; none by default.
        extra_terms: further :class:`Term` instances, such as your own regulariser.
        options: any other argument of :class:`DAACLoss`.

    Examples:
        >>> import torchrl_options as tro
        >>> env = tro.make_env("CartPole-v1", num_envs=2)
        >>> loss = IDAACLoss(tro.make_agent(env.observation_spec, env.action_spec))
        >>> list(loss.parameter_groups())
        ['policy', 'value', 'discriminator']
    """

    preset = "idaac"

    def __init__(
        self,
        agent: OptionAgent,
        *,
        order_coeff: float | None = 0.001,
        discriminator_hidden_size: int | None = None,
        extra_terms: Sequence[Term] = (),
        **options: Any,
    ) -> None:
        check_settings(order_coeff=order_coeff)
        check_positive("discriminator_hidden_size", discriminator_hidden_size)
        super().__init__(agent, **options)
        if order_coeff is not None:
            self.add_term(OrderInvariance(agent, order_coeff, discriminator_hidden_size))
        for term in extra_terms:
            self.add_term(term)


def check_decoupled(loss: OptionCriticLoss, agent: OptionAgent) -> None:
    """Raise if the critic of ``agent`` would shape its behaviour, which ``loss`` must prevent."""
    if agent.value_encoder is None:
        raise UsageError(
            f"{type(loss).__name__} keeps value gradients out of the policy network, so it "
            "needs a separate value network. Build the agent with shared_encoder=False."
        )
    if agent.selector is not None and agent.tensor_keys.option_values in agent.selector.in_keys:
        raise UsageError(
            "A selector that reads the option values lets the value network steer the agent, "
            f"which {type(loss).__name__} is meant to prevent. Use selector='softmax'."
        )
