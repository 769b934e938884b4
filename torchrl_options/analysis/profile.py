"""Everything measurable about an agent's options, from a batch of any collector."""

import math
from dataclasses import dataclass

import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrl_options.analysis import statistics
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.agent_pass import AgentPass

# An option is in use from this fraction of an even share: 10% of the steps, with four options.
IN_USE = 0.4
COLLAPSED = 0.9  # the share of steps from which one option has taken over
DISTINCT = 0.5  # the use-weighted Hellinger distance from which options count as different
LASTING = 2.0  # the mean duration from which they count as extended in time


@dataclass
class OptionProfile:
    """What :func:`profile_options` measures. Pairs come in the order of ``option_pairs``."""

    use: Tensor  # [K] fractions of the steps
    duration: float  # mean steps between changes of option
    termination_rate: float
    switches: Tensor  # [K, K] counts, from the option that ended to the one drawn next
    run_options: Tensor  # [runs]
    run_lengths: Tensor  # [runs]
    hellinger: Tensor  # [states, pairs]
    kl: Tensor  # [states, pairs], the mean of both directions
    features: Tensor  # [states, width]
    feature_options: Tensor  # [states], the option running in each of those states
    names: list[str]  # of the options
    learned: list[int] | None = None  # if some are given: those that learn the task's own reward

    @property
    def effective_options(self) -> float:
        return statistics.effective_options(self.use).item()

    @property
    def hellinger_weighted(self) -> float:
        return statistics.use_weighted_mean(self.hellinger.mean(0), self.use).item()

    def verdict(self) -> str:
        """One plain line on whether the options are used, distinct and lasting."""
        count = len(self.use)
        if count == 1:
            return "flat: a single policy, with no options"
        leader = f"option {self.names[self.use.argmax()]} takes {self.use.max():.0%} of steps"
        if self.use.max() >= COLLAPSED:
            return f"collapsed: {leader}"
        in_use = (self.use >= IN_USE / count).sum()
        used = f"{in_use} of {count} options share the steps"
        if in_use == 1:
            return f"uneven: 1 of {count} options is in real use; {leader}"
        distance = f"use-weighted Hellinger distance {self.hellinger_weighted:.2f}"
        duration = f"{self.duration:.1f} steps"
        if self.hellinger_weighted < DISTINCT:
            return f"alike: {used}, but they act much the same ({distance})"
        if (among_learned := self._distance_of_learned()) < DISTINCT:
            distance = f"use-weighted Hellinger distance {among_learned:.2f}"
            return f"alike: {used}, but the learned ones act much the same ({distance})"
        if self.duration < LASTING:
            return f"fleeting: {used} and differ ({distance}), but last only {duration}"
        return f"distinct: {used}, differ ({distance}) and last {duration}"

    def _distance_of_learned(self) -> float:
        """A script is far from any random policy, and would hide how alike the others are."""
        used = [k for k in self.learned or () if self.use[k] >= IN_USE / len(self.use)]
        if len(used) < 2:
            return math.inf
        use = torch.zeros_like(self.use).index_copy(0, torch.tensor(used), self.use[used])
        return statistics.use_weighted_mean(self.hellinger.mean(0), use).item()


@torch.no_grad()
def profile_options(agent: OptionAgent, batch: TensorDictBase, states: int = 1000) -> OptionProfile:
    """Measure a ``[*batch, time]`` batch.

    Args:
        agent: the agent that collected it.
        batch: the steps, with time last.
        states: the networks run on at most so many of them.

    Returns:
        The options' use, durations, switches and distances, and the sampled states' features.

    Examples:
        >>> import torchrl_options as tro
        >>> env = tro.make_env("FourRooms", num_envs=4)
        >>> agent = tro.make_agent(env.observation_spec, env.action_spec, num_options=2)
        >>> batch = tro.LeanCollector(env, agent, frames_per_batch=400).rollout()
        >>> profile_options(agent, batch).switches.shape
        torch.Size([2, 2])
    """
    keys, batch = agent.tensor_keys, agent.member_rows(batch)
    real = batch.get(("collector", "mask"), torch.ones_like(batch[keys.option], dtype=torch.bool))
    edge = torch.arange(batch.shape[-1], device=real.device) == 0
    option, previous = batch[keys.option][real], batch[keys.previous_option][real]
    is_init, started = (batch[key].squeeze(-1)[real] for key in (keys.is_init, keys.option_started))
    chosen = spread(len(option), states)
    outputs = AgentPass(agent, batch.exclude("next")[tuple(real.nonzero()[chosen].T)])
    first, second = outputs.shown_policies().pairs()
    run_options, run_lengths = statistics.option_runs(option, is_init | edge.expand_as(real)[real])
    return OptionProfile(
        use=statistics.option_use(option, agent.num_options).cpu(),
        duration=statistics.option_duration(option, previous, is_init).item(),
        termination_rate=statistics.termination_rate(started, is_init).item(),
        switches=statistics.switch_counts(
            option, previous, started & ~is_init, agent.num_options
        ).cpu(),
        run_options=run_options.cpu(),
        run_lengths=run_lengths.cpu(),
        hellinger=first.hellinger(second).cpu(),
        kl=((first.kl(second) + second.kl(first)) / 2).cpu(),
        features=outputs.features.cpu(),
        feature_options=option[chosen].cpu(),
        names=agent.option_names,
        learned=None if agent.given is None else agent.given.diverse,
    )


def spread(count: int, limit: int) -> Tensor:
    """Up to ``limit`` of the indices below ``count``, at random but the same on every call.

    A fixed stride could fall in step with a gait, or with the length of the rows.
    """
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:limit].sort().values
