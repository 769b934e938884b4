"""The term that trains the critic."""

from typing import ClassVar

from torch import Tensor

from torchrl_options import functional
from torchrl_options.modules.agent_pass import AgentPass
from torchrl_options.objectives.batch import Batch
from torchrl_options.objectives.terms.base import Term


class ValueRegression(Term):
    """Regression of Q(s, option) on the value target.

    Args:
        coeff: its weight.
        clip: as in PPO, gain nothing by moving further than this from the rollout's values.
    """

    name, phase = "critic", "value"
    in_keys, out_keys = (), ("loss_critic",)
    settings: ClassVar = {"clip_value": "clip"}

    def __init__(self, coeff: float = 0.5, clip: float | None = None) -> None:
        super().__init__(coeff)
        self.clip = clip

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        value, target = outputs.value_of(batch.option, batch.option_started), batch.value_target
        if self.clip is None:
            error = functional.squared_error(value, target)
        else:
            error = functional.clipped_squared_error(value, batch.old_value, target, self.clip)
        return {"loss_critic": self.coeff * error}
