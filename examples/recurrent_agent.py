"""An LSTM option agent on CartPole with the velocities hidden. An argument sets the frames."""

import sys

import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.collectors import Collector
from torchrl.modules import LSTMModule

from torchrl_options import OptionCriticLoss, evaluate, make_agent, make_env


def main(total_frames: int = 153_600) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    encoder = TensorDictSequential(
        TensorDictModule(lambda state: state[..., ::2], ["observation"], ["positions"]),
        LSTMModule(input_size=2, hidden_size=64, in_key="positions", out_key="memory"),
    )
    env = make_env("CartPole-v1", num_envs=32)
    agent = make_agent(
        env.observation_spec,
        env.action_spec,
        2,
        encoder=encoder,
        selector="softmax",
        shared_heads=True,
    )
    loss = OptionCriticLoss(agent, double_actor=True, clip_epsilon=0.2, normalize_advantage=True)
    optimizer = torch.optim.Adam(loss.parameters(), lr=3e-3)
    collector = Collector(
        env,
        agent,
        frames_per_batch=1024,
        total_frames=total_frames,
        auto_register_policy_transforms=True,  # carries the option and the LSTM's state
    )

    for batch in collector:
        loss.add_targets(batch)
        for envs in [envs for _ in range(4) for envs in torch.randperm(len(batch)).chunk(2)]:
            terms = loss(batch[envs])  # whole rows, so that gradients run back through time
            optimizer.zero_grad()
            sum(value for key, value in terms.items() if key.startswith("loss_")).backward()
            torch.nn.utils.clip_grad_norm_(loss.parameters(), 0.5)
            optimizer.step()

    test_env = make_env("CartPole-v1", num_envs=16, seed=1, evaluation=True)
    print(f"return {evaluate(agent, test_env, episodes=16)['eval_return']:.0f} of 500")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
