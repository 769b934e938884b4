"""OC+HD on Hopper, with TorchRL's own envs and transforms. An argument sets the frames."""

import sys
from functools import partial

import torch
from torchrl.collectors import Collector
from torchrl.envs import Compose, DoubleToFloat, GymEnv, ParallelEnv, RewardScaling, RewardSum

from torchrl_options import OptionCriticLoss, make_agent


def main(total_frames: int = 102_400) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the networks are too small to gain from more
    transforms = Compose(DoubleToFloat(), RewardSum(), RewardScaling(loc=0.0, scale=0.02))
    env = ParallelEnv(2, partial(GymEnv, "Hopper-v5")).append_transform(transforms)
    env.set_seed(0)
    agent = make_agent(env.observation_spec, env.action_spec, num_options=4)
    loss = OptionCriticLoss(agent, hellinger_coeff=0.01, deliberation_cost=0.01)
    optimizer = torch.optim.RMSprop(loss.parameters(), lr=7e-4, eps=1e-5)
    collector = Collector(
        env,
        agent,
        frames_per_batch=64,
        total_frames=total_frames,
        auto_register_policy_transforms=True,  # carries the option from step to step
    )

    returns = []
    for batch in collector:
        terms = loss(batch)
        optimizer.zero_grad()
        sum(value for key, value in terms.items() if key.startswith("loss_")).backward()
        torch.nn.utils.clip_grad_norm_(loss.parameters(), 0.5)
        optimizer.step()
        returns += batch["next", "episode_reward"][batch["next", "done"]].tolist()
    collector.shutdown()
    recent = torch.tensor(returns[-20:]).mean()
    print(f"return {recent:.0f}, Hellinger distance {terms['hellinger']:.2f}")


if __name__ == "__main__":  # the workers import this file
    main(*map(int, sys.argv[1:]))
