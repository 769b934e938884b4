"""Options that are found without the task's reward."""

from collections.abc import Sequence
from typing import Any

from torchrl_options.algorithms.option_critic import OptionCriticLoss
from torchrl_options.errors import UsageError
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.selectors import UniformSelector
from torchrl_options.modules.termination import ConstantTermination
from torchrl_options.objectives.terms import SkillClassifier, SkillDistance


class DiscoveryLoss(OptionCriticLoss):
    """PPO for options that are drawn at random, and last for a random time.

    Build the agent with ``selector="uniform"`` and a probability as its ``termination``. A subclass
    adds the term that gives the reward.

    Args:
        agent: the agent to train.
        clip_epsilon: as for :class:`OptionCriticLoss`, but 0.2 by default.
        normalize_advantage: likewise, but on by default.
        options: any other argument of that class, such as ``hellinger_coeff``.
    """

    preset = "diayn"

    def __init__(
        self,
        agent: OptionAgent,
        *,
        clip_epsilon: float | None = 0.2,
        normalize_advantage: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(
            agent, clip_epsilon=clip_epsilon, normalize_advantage=normalize_advantage, **options
        )

    def check_agent(self, agent: OptionAgent) -> None:
        random = isinstance(agent.termination, ConstantTermination)
        if not (random and isinstance(agent.selector, UniformSelector)) or agent.given is not None:
            raise UsageError(
                f"{type(self).__name__} draws its options at random. Build the agent with "
                "num_options of 2 or more, selector='uniform' and a termination such as 0.02."
            )


class DIAYNLoss(DiscoveryLoss):
    """Options that a classifier can tell apart by the states they visit (Eysenbach et al. 2019).

    Args:
        agent: as for :class:`DiscoveryLoss`.
        entries: what the classifier reads, such as ``["observation[0:2]"]``; by default all.
        skill_sizes: its hidden layers.
        options: any other argument of :class:`DiscoveryLoss`.

    Examples:
        >>> import torchrl_options as tro
        >>> env = tro.make_env("FourRooms", num_envs=2)
        >>> specs = env.observation_spec, env.action_spec
        >>> agent = tro.make_agent(*specs, 4, selector="uniform", termination=0.02)
        >>> "loss_skills" in DIAYNLoss(agent).out_keys
        True
    """

    def __init__(
        self,
        agent: OptionAgent,
        *,
        entries: Sequence[str] | None = None,
        skill_sizes: Sequence[int] = (128, 128),
        **options: Any,
    ) -> None:
        self.check_agent(agent)
        own = SkillClassifier(agent, entries, skill_sizes)
        super().__init__(agent, extra_terms=[own, *options.pop("extra_terms", ())], **options)


class METRALoss(DiscoveryLoss):
    """Options that each travel far in a learned space, in its own direction (Park et al. 2024).

    Args:
        agent: as for :class:`DiscoveryLoss`.
        entries: what the map into that space reads; by default all.
        skill_sizes: its hidden layers.
        dimensions: of the space; by default one for each option. See :class:`SkillDistance`.
        reward_cap: the share of the greatest reward beyond which an option gains nothing from
            more speed; by default there is no cap.
        options: any other argument of :class:`DiscoveryLoss`.
    """

    preset = "metra"

    def __init__(
        self,
        agent: OptionAgent,
        *,
        entries: Sequence[str] | None = None,
        skill_sizes: Sequence[int] = (128, 128),
        dimensions: int | None = None,
        reward_cap: float | None = None,
        **options: Any,
    ) -> None:
        self.check_agent(agent)
        own = SkillDistance(agent, entries, skill_sizes, dimensions, reward_cap)
        super().__init__(agent, extra_terms=[own, *options.pop("extra_terms", ())], **options)
