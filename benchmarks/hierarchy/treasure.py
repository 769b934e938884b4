"""The treasure corridor, whose nearby stairs and endless coins each hide the best plan."""

from pathlib import Path

import torch
from tensordict import TensorDictBase

import torchrl_options as tro
from benchmarks.hierarchy.contest import Contender, Contest, Outcome, ReleaseHold, every, fit
from torchrl_options.envs.treasure import STAIRS

FRAMES, FINDING_FRAMES, DURATIONS = 81_920, 16_384, [1, 4, 16]
SHARED = {"num_envs": 64, "rollout_length": 32, "log_every": 4096}
SHARED |= {"update": {"epochs": 4, "minibatches": 2}}


def coins(td: TensorDictBase) -> torch.Tensor:
    return td["coins_left"] - td["next", "coins_left"]


def stairs(td: TensorDictBase) -> torch.Tensor:
    return (td["next", "position"] == STAIRS).float()


class ExtraRewards(tro.Term):
    """Adds the options' two rewards to the task's, in units of the learner's own."""

    def __init__(self, per_coin: float, at_stairs: float) -> None:
        super().__init__()
        self.per_coin, self.at_stairs = per_coin, at_stairs

    def adjust_reward(self, rollout: tro.Batch, reward: torch.Tensor) -> torch.Tensor:
        raw = rollout.tensordict["next", "raw_reward"][..., 0]
        extra = torch.where(raw == 1, self.per_coin, self.at_stairs)
        return reward * (1 + extra / raw.clamp(min=1))


def train(algo: str, seed: int, folder: Path, lr: float, spent: int = 0, **settings) -> Outcome:
    """Train on the task for the frames that have not been ``spent`` already."""
    settings |= SHARED | {"total_frames": FRAMES - spent, "optimizer": {"lr": lr}}
    settings["loss"] = {"gamma": 1.0, **settings["loss"]}
    return fit(algo, "Treasure", seed, folder, 256, spent, **settings)


def flat(seed: int, folder: Path, lr: float, entropy: float) -> Outcome:
    return train("ppo", seed, folder, lr, loss={"entropy_coeff": entropy})


def held(seed: int, folder: Path, lr: float, steps: float) -> Outcome:
    hold, loss = ReleaseHold(steps), {"selector_entropy_coeff": ENTROPIES[1]}
    return train("dac", seed, folder, lr, agent=hold.agent(2), callbacks=[hold], loss=loss)


def with_extra_rewards(seed: int, folder: Path, lr: float, weights: list[float]) -> Outcome:
    loss = {"entropy_coeff": ENTROPIES[1]}
    return train("ppo", seed, folder, lr, extra_terms=[ExtraRewards(*weights)], loss=loss)


def own_rewards(seed: int, folder: Path, lr: float, entropy: float) -> Outcome:
    options = [
        tro.Option(reward=r, termination=DURATIONS, name=r.__name__) for r in (coins, stairs)
    ]
    loss = {"selector_entropy_coeff": entropy}
    return train("dac", seed, folder, lr, agent={"options": options}, loss=loss)


def balanced(seed: int, folder: Path, lr: float, entropy: float) -> Outcome:
    loss = {"entropy_coeff": entropy, "target_duration": 8, "hellinger_coeff": 0.2}
    loss |= {"hellinger_floor": None}
    return train("balanced_options", seed, folder, lr, agent={"num_options": 2}, loss=loss)


def found(seed: int, folder: Path, lr: float, entropy: float) -> Outcome:
    tro.train(
        "metra",
        "Treasure",
        **SHARED,
        seed=seed,
        eval_episodes=1,
        run_dir=folder / "skills",
        total_frames=FINDING_FRAMES,
        agent={"num_options": 2, "hidden_sizes": [64, 64]},
        loss={"entries": ["position"], "hellinger_coeff": 0.01},
        optimizer={"lr": 3e-3},
    )
    skills = tro.load_agent(folder / "skills")
    options = [tro.Option(skills, DURATIONS, index=k) for k in range(2)]
    loss = {"selector_entropy_coeff": entropy}
    return train("dac", seed, folder, lr, FINDING_FRAMES, agent={"options": options}, loss=loss)


RATES = [3e-3, 8e-3]
ENTROPIES = [0.02, 0.06, 0.2]
CONTEST = Contest(
    "Treasure corridor",
    floor=20.0,
    best=29.0,
    random=13.0,
    recipes={
        "balanced options": Contender(balanced, every(lr=RATES, entropy=ENTROPIES)),
        "found options": Contender(found, every(lr=RATES, entropy=ENTROPIES)),
        "options with rewards": Contender(own_rewards, every(lr=RATES, entropy=ENTROPIES)),
    },
    controls={
        "PPO": Contender(flat, every(lr=RATES, entropy=ENTROPIES)),
        "PPO, held actions": Contender(held, every(lr=RATES, steps=[2, 4, 16])),
        "PPO, same rewards": Contender(
            with_extra_rewards, every(lr=RATES, weights=[[0.25, 0.0], [1.0, 0.0], [1.5, 5.0]])
        ),
    },
)
