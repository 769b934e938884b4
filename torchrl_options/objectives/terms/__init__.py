"""The terms that a loss is a list of, grouped by what they train."""

from torchrl_options.objectives.terms.anchors import PolicyAnchor, ValueAnchor
from torchrl_options.objectives.terms.base import Phase, Term
from torchrl_options.objectives.terms.choice import (
    ChoiceGradient,
    HighLevelGradient,
    OccupancyBalance,
    SelectorEntropy,
    SelectorGradient,
    TargetDuration,
    TerminationGradient,
)
from torchrl_options.objectives.terms.discovery import SkillClassifier, SkillDistance, SkillReward
from torchrl_options.objectives.terms.every_option import EveryOptionGradient, EveryOptionRegression
from torchrl_options.objectives.terms.features import (
    AdvantagePrediction,
    OrderInvariance,
    ValuePrediction,
)
from torchrl_options.objectives.terms.own_rewards import OwnRewards
from torchrl_options.objectives.terms.policy import (
    EntropyBonus,
    HellingerBonus,
    HellingerFloor,
    PolicyGradient,
)
from torchrl_options.objectives.terms.value import KeptRegression, ValueRegression

__all__ = [
    "AdvantagePrediction",
    "ChoiceGradient",
    "EntropyBonus",
    "EveryOptionGradient",
    "EveryOptionRegression",
    "HellingerBonus",
    "HellingerFloor",
    "HighLevelGradient",
    "KeptRegression",
    "OccupancyBalance",
    "OrderInvariance",
    "OwnRewards",
    "Phase",
    "PolicyAnchor",
    "PolicyGradient",
    "SelectorEntropy",
    "SelectorGradient",
    "SkillClassifier",
    "SkillDistance",
    "SkillReward",
    "TargetDuration",
    "Term",
    "TerminationGradient",
    "ValueAnchor",
    "ValuePrediction",
    "ValueRegression",
]
