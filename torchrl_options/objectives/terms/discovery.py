"""Terms that replace the task's reward with a learned one, which tells the options apart."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchrl.modules import MLP

from torchrl_options import functional
from torchrl_options.errors import UsageError, check_positive
from torchrl_options.modules import spaces
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.agent_pass import AgentPass
from torchrl_options.modules.columns import find_columns, named_places
from torchrl_options.modules.recipe import read_recipe
from torchrl_options.objectives.batch import Batch
from torchrl_options.objectives.terms.base import Term
from torchrl_options.objectives.terms.return_scale import ReturnScale

MOST_INPUTS = 8192


class SkillReward(Term):
    """A network reads some of the observation, and the options earn a reward that it gives.

    A subclass gives :meth:`reward`, and in ``forward`` the loss that trains the network. Batches
    hold its standardised inputs as ``skill_before`` and ``skill_after``.

    Args:
        agent: from :func:`make_agent`.
        outputs: of the network.
        entries: what it reads, such as ``["position"]`` or ``["observation[0:2]"]``; by default
            all that the agent is given.
        hidden_sizes: its ReLU layers.
    """

    name, optimizer, in_keys = "skills", "skills", ()
    columns: Tensor

    def __init__(
        self,
        agent: OptionAgent,
        outputs: int,
        entries: Sequence[str] | None,
        hidden_sizes: Sequence[int],
    ) -> None:
        super().__init__()
        if agent.recipe is None:
            raise UsageError(f"{type(self).__name__} needs the specs that make_agent records.")
        spec = read_recipe(agent.recipe)[0]
        read = {key: spec[key] for key in spaces.measurements(spec, agent.tensor_keys)}
        layout = spaces.layout_behind(spec)
        masks = find_columns(entries or [*named_places(read, layout)], read, layout)
        self.read = list(masks)
        columns = torch.cat([mask.flatten() for mask in masks.values()]).nonzero()[:, 0]
        if len(columns) > MOST_INPUTS:
            raise UsageError(
                f"Skills are found from at most {MOST_INPUTS:,} numbers, and these entries have "
                f"{len(columns):,}. Name fewer with entries, or shrink the picture with a wrapper."
            )
        self.register_buffer("columns", columns, persistent=False)
        self.network = MLP(len(columns), outputs, num_cells=hidden_sizes, activation_class=nn.ReLU)
        self.scale = ReturnScale(1)

    def reward(self, batch: Batch) -> Tensor:
        """The reward that the running option earns.

        Args:
            batch: steps that hold ``skill_before`` and ``skill_after``, ``[*batch]``.

        Returns:
            The reward at each step, before it is scaled, ``[*batch]``.
        """
        raise NotImplementedError

    @torch.no_grad()
    def adjust_reward(self, rollout: Batch, reward: Tensor) -> Tensor:
        agent, steps = rollout.agent, rollout.tensordict
        for name, states in [("before", steps), ("after", agent.next_states(steps))]:
            seen = AgentPass(agent, states).standardized
            parts: list[Tensor] = [
                seen[key].reshape(*steps.shape, -1).to(agent.unit) for key in self.read
            ]
            rollout.write(**{f"skill_{name}": torch.cat(parts, -1)[..., self.columns]})
        own = self.reward(rollout)
        return own / self.scale(rollout, torch.ones_like(own)[..., None], own, rollout.terminated)


class SkillClassifier(SkillReward):
    """DIAYN (Eysenbach et al. 2019): r = log q(ω | s') - log p(ω), where q guesses the option.

    Args:
        agent: from :func:`make_agent`.
        entries: what q reads, as for :class:`SkillReward`.
        hidden_sizes: its ReLU layers.
    """

    out_keys = ("loss_skills", "skill_reward", "skill_accuracy")

    def __init__(
        self,
        agent: OptionAgent,
        entries: Sequence[str] | None = None,
        hidden_sizes: Sequence[int] = (128, 128),
    ) -> None:
        super().__init__(agent, agent.num_options, entries, hidden_sizes)

    def reward(self, batch: Batch) -> Tensor:
        return _surprise(self.network(batch.skill_after), batch.option)

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        logits = self.network(batch.skill_after)
        reward, right = _surprise(logits, batch.option), logits.argmax(-1) == batch.option
        return {
            "loss_skills": -self.coeff * reward,
            "skill_reward": reward,
            "skill_accuracy": right.to(reward),
        }


class SkillDistance(SkillReward):
    """METRA (Park et al. 2024): r = (φ(s') - φ(s)) · z, where each step moves φ only a little.

    Args:
        agent: from :func:`make_agent`.
        entries: as for :class:`SkillReward`.
        hidden_sizes: likewise.
        dimensions: of φ. By default there is one for each option, whose z is its centred one-hot
            vector. Otherwise the z are unit vectors: evenly around a circle for 2, else random.
        reward_cap: the most that an option earns or loses in a step, as a share of what the longest
            allowed move along its z would earn. It makes a steady pace pay more than leaps.
    """

    out_keys = ("loss_skills", "loss_multiplier", "skill_reward", "skill_step", "multiplier")
    directions: Tensor
    SLACK, FIRST_MULTIPLIER = 1e-3, 30.0

    def __init__(
        self,
        agent: OptionAgent,
        entries: Sequence[str] | None = None,
        hidden_sizes: Sequence[int] = (128, 128),
        dimensions: int | None = None,
        reward_cap: float | None = None,
    ) -> None:
        check_positive("dimensions", dimensions)
        if reward_cap is not None and not 0 < reward_cap <= 1:
            raise UsageError(f"reward_cap is a share above 0 and up to 1, got {reward_cap}.")
        super().__init__(agent, dimensions or agent.num_options, entries, hidden_sizes)
        self.register_buffer("directions", _directions(agent.num_options, dimensions))
        longest = math.sqrt(self.directions.shape[1]) * self.directions[0].norm().item()
        self.limit = math.inf if reward_cap is None else reward_cap * longest
        self.log_multiplier = nn.Parameter(torch.tensor(math.log(self.FIRST_MULTIPLIER)))

    def reward(self, batch: Batch) -> Tensor:
        reward = (self._move(batch) * self.directions[batch.option]).sum(-1)
        return reward.clamp(-self.limit, self.limit)

    def forward(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        move = self._move(batch)
        reward, size = (move * self.directions[batch.option]).sum(-1), move.square().mean(-1)
        room, multiplier = (1 - size).clamp(max=self.SLACK), self.log_multiplier.detach().exp()
        return {
            "loss_skills": -self.coeff * (reward + multiplier * room),
            "loss_multiplier": self.log_multiplier * room.detach(),
            "skill_reward": reward,
            "skill_step": size,
            "multiplier": multiplier.expand_as(reward),
        }

    def _move(self, batch: Batch) -> Tensor:
        before, after = self.network(torch.stack([batch.skill_before, batch.skill_after])).unbind()
        return after - before


def _surprise(logits: Tensor, option: Tensor) -> Tensor:
    return functional.pick(logits.log_softmax(-1), option) + math.log(logits.shape[-1])


def _directions(count: int, dimensions: int | None) -> Tensor:
    if dimensions is None:
        return (torch.eye(count) - 1 / count) * count / (count - 1)
    if dimensions > 2:
        return nn.functional.normalize(torch.randn(count, dimensions), dim=-1)
    angles = 2 * math.pi * torch.arange(count) / (count if dimensions == 2 else 2)
    return torch.stack([angles.cos(), angles.sin()], -1)[:, :dimensions]
