"""PPO on CartPole, as the tutorial on adding options has it. An argument sets the frames."""

import sys

import torch
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ReplayBuffer, SamplerWithoutReplacement
from torchrl.envs import GymEnv, RewardSum

from torchrl_options import BalancedOptionsLoss, make_agent


def main(total_frames: int = 30_720) -> None:
    torch.manual_seed(0)
    env = GymEnv("CartPole-v1").append_transform(RewardSum())
    env.set_seed(0)
    actor = make_agent(
        env.observation_spec, env.action_spec, num_options=4, selector="softmax", shared_heads=True
    )
    loss = BalancedOptionsLoss(actor, clip_epsilon=0.2, gamma=0.99, lmbda=0.95)
    advantage = loss.add_targets

    optimizer = torch.optim.Adam(loss.parameters(), lr=1e-3)
    buffer = ReplayBuffer(
        storage=LazyTensorStorage(1024), sampler=SamplerWithoutReplacement(), batch_size=128
    )
    collector = Collector(
        env,
        actor,
        frames_per_batch=1024,
        total_frames=total_frames,
        auto_register_policy_transforms=True,
    )
    for batch in collector:
        with torch.no_grad():
            buffer.extend(advantage(batch))
        for _ in range(4):
            for minibatch in buffer:
                terms = loss(minibatch)
                optimizer.zero_grad()
                sum(value for key, value in terms.items() if key.startswith("loss_")).backward()
                optimizer.step()
        print(f"return {batch['next', 'episode_reward'][batch['next', 'done']].mean():.0f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
