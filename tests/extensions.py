"""A user's additions to the library, which use only its public names."""

import torch
from torch import nn

import torchrl_options as tro
from torchrl_options.functional import pick


class Bonus(tro.Term):
    """Rewards steps that end far from the running mean of the observations."""

    in_keys = (("next", "observation"),)

    def __init__(self, coeff=1.0):
        super().__init__(coeff)
        self.register_buffer("centre", torch.zeros(4))

    def adjust_reward(self, rollout, reward):
        arrivals = rollout.tensordict["next", "observation"]
        self.centre.lerp_(rollout.mean(arrivals), 0.1)
        return reward + self.coeff * (arrivals - self.centre).norm(dim=-1)


class Anchor(tro.Term):
    """Holds each option's termination near what it was before the update, less and less."""

    def remember(self, outputs, batch):
        return {"old_termination": outputs.termination}

    def forward(self, outputs, batch):
        drift = (outputs.termination - 0.9 * batch.old_termination).square().sum(-1)
        return {"loss_anchor": self.coeff * drift, "anchor_coeff": self.coeff + 0 * drift}

    def step(self, frames):
        self.coeff /= 2


class FixedRate(tro.Term):
    """In place of the termination gradient: every option ends with one probability."""

    def __init__(self, rate=0.1):
        super().__init__()
        self.rate = rate

    def forward(self, outputs, batch):
        termination = pick(outputs.termination, batch.option)
        return {"loss_rate": (termination - self.rate).square()}


class Distil(tro.Term):
    """After every second rollout, fits a head on the policy's features to both rollouts' values."""

    phase = tro.Phase("distil", epochs=2, every=2, keep=2)

    def __init__(self, agent):
        super().__init__()
        self.head = nn.Linear(agent.encoder.out_features, 1)

    def forward(self, outputs, batch):
        return {"loss_distil": (self.head(outputs.features)[..., 0] - batch.value_target).square()}


class AnchoredOptionCritic(tro.OptionCriticLoss):
    preset = "oc"

    def __init__(self, agent, anchor_coeff: float = 0.5, **options):
        super().__init__(agent, **options)
        self.add_term(Anchor(anchor_coeff))
