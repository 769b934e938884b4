"""The two ablations of DAAC (Raileanu and Fergus 2021)."""

from typing import Any

from torchrl_options.algorithms.daac import DAACLoss
from torchrl_options.algorithms.option_critic import OptionCriticLoss
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.objectives.ranges import check_settings
from torchrl_options.objectives.terms import AdvantagePrediction, ValuePrediction


class AACLoss(OptionCriticLoss):
    """PPO with DAAC's advantage head, for an agent whose critic shares the policy's encoder.

    Args:
        agent: the agent to train.
        advantage_coeff: weight of ``loss_advantage``.
        clip_epsilon: clip the ratio of probabilities to this distance from one, as PPO does; None
            gives the plain policy gradient.
        clip_value: clip the value regression to this distance from the rollout's values; None does
            not.
        normalize_advantage: standardise the advantages over the rollout.
        options: any other argument of :class:`OptionCriticLoss`.
    """

    preset = "aac"

    def __init__(
        self,
        agent: OptionAgent,
        *,
        advantage_coeff: float = 0.25,
        clip_epsilon: float | None = 0.2,
        clip_value: float | None = 0.2,
        normalize_advantage: bool = True,
        **options: Any,
    ) -> None:
        check_settings(advantage_coeff=advantage_coeff)
        super().__init__(
            agent,
            clip_epsilon=clip_epsilon,
            clip_value=clip_value,
            normalize_advantage=normalize_advantage,
            **options,
        )
        self.add_term(AdvantagePrediction(agent, advantage_coeff))


class DVACLoss(DAACLoss):
    """DAAC whose policy network predicts the value instead of the advantage.

    Args:
        agent: the agent to train.
        value_coeff: weight of ``loss_value_prediction``.
        standardize_value: standardise its target over each rollout, as DAAC's advantage is.
        advantage_coeff: as for :class:`DAACLoss`, but left out by default.
        options: any other argument of :class:`DAACLoss`.
    """

    preset = "dvac"

    def __init__(
        self,
        agent: OptionAgent,
        *,
        value_coeff: float = 0.25,
        standardize_value: bool = False,
        advantage_coeff: float | None = None,
        **options: Any,
    ) -> None:
        check_settings(value_coeff=value_coeff)
        super().__init__(agent, advantage_coeff=advantage_coeff, **options)
        self.add_term(ValuePrediction(agent, value_coeff, standardize_value))
