"""Multi-updates option-critic."""

from typing import Any

from torchrl_options.algorithms.option_critic import OptionCriticLoss
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.objectives.ranges import check_settings
from torchrl_options.objectives.terms import EveryOptionGradient, EveryOptionRegression


class MOCLoss(OptionCriticLoss):
    """Option-critic in which each step may train every option (Klissarov and Precup 2021).

    Args:
        agent: the agent to train, with several learned options.
        eta: the share of rollouts that train every option. At 0 this is :class:`OptionCriticLoss`.
        options: any other argument of that class.

    Examples:
        >>> import torchrl_options as tro
        >>> env = tro.make_env("FourRooms", num_envs=2)
        >>> agent = tro.make_agent(env.observation_spec, env.action_spec, 4, selector="softmax")
        >>> MOCLoss(agent, eta=0.3).eta
        0.3
    """

    preset = "moc"

    def __init__(self, agent: OptionAgent, *, eta: float = 0.7, **options: Any) -> None:
        check_settings(eta=eta)
        super().__init__(agent, **options)
        self.replace_term("objective", EveryOptionGradient(eta, clip_epsilon=self.clip_epsilon))
        self.replace_term("critic", EveryOptionRegression(self.critic_coeff, self.clip_value))
