"""From a hand-written TorchRL env, with an image and a vector, to a report."""

import sys

import torch
from tensordict import TensorDict
from torchrl.data import Bounded, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase, StepCounter

import torchrl_options as tro

SIZE = 7
MOVES = torch.tensor([[-1, 0], [1, 0], [0, -1], [0, 1]])


class Fetch(EnvBase):
    """Walk to a coin, which only the picture shows."""

    def __init__(self) -> None:
        super().__init__()
        picture = Bounded(0, 255, (SIZE, SIZE, 3), dtype=torch.uint8)
        self.observation_spec = Composite(picture=picture, position=Unbounded((2,)))
        self.action_spec = Categorical(len(MOVES))
        self.reward_spec = Unbounded((1,))
        self.generator = torch.Generator()

    def _set_seed(self, seed):
        self.generator.manual_seed(seed)

    def _reset(self, tensordict):
        self.player, self.coin = torch.randint(SIZE, (2, 2), generator=self.generator)
        return self._observe()

    def _step(self, tensordict):
        self.player = (self.player + MOVES[tensordict["action"]]).clamp(0, SIZE - 1)
        found = (self.player == self.coin).all()[None]
        return self._observe().update({"reward": found.float(), "terminated": found})

    def _observe(self):
        picture = torch.zeros(SIZE, SIZE, 3, dtype=torch.uint8)
        picture[(*self.player, 0)] = picture[(*self.coin, 1)] = 255
        return TensorDict(picture=picture, position=self.player.float())


def make_fetch():
    return Fetch().append_transform(StepCounter(max_steps=20))


def main(total_frames: int = 50_000) -> None:
    summary = tro.train("dac", make_fetch, total_frames=total_frames, run_dir="runs/fetch")
    agent = tro.load_agent(summary["run_dir"])
    print("mean return", tro.evaluate(agent, make_fetch(), episodes=20)["eval_return"])
    tro.write_report(agent, make_fetch(), "fetch.html")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
