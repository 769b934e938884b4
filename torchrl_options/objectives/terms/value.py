"""The terms that train the critic."""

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
        value = outputs.value_of(batch.option, batch.option_started)
        old_value = value if self.clip is None else batch.old_value
        return {"loss_critic": self.coeff * self.error(value, old_value, batch.value_target)}

    def error(self, value: Tensor, old_value: Tensor, target: Tensor) -> Tensor:
        """The squared error, clipped if the term is.

        Args:
            value: the critic's present estimate, ``[*batch]``.
            old_value: its estimate before the update, ``[*batch]``. Only clipping uses it.
            target: what it should be, ``[*batch]``.

        Returns:
            The error at each step, without ``coeff``, ``[*batch]``.
        """
        if self.clip is None:
            return functional.squared_error(value, target)
        return functional.clipped_squared_error(value, old_value, target, self.clip)


class KeptRegression(Term):
    """Regression of Q(s, option) once more, and never clipped, for a phase on kept rollouts.

    Args:
        coeff: its weight.
    """

    name, in_keys, out_keys = "kept_critic", (), ("loss_kept_critic",)
    settings: ClassVar = {"critic_coeff": "coeff"}

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        value = outputs.value_of(batch.option, batch.option_started)
        error = functional.squared_error(value, batch.value_target)
        return {"loss_kept_critic": self.coeff * error}
