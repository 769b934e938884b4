"""IDAAC on bigfish with a stock Collector. An argument sets the frames; learning takes millions."""

import sys

import torch
from torchrl.collectors import Collector

from torchrl_options import IDAACLoss, evaluate, make_agent, make_env

GAME, GAMMA, VALUE_EVERY = "procgen/bigfish", 0.999, 32


def main(total_frames: int = 4_096_000) -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    env = make_env(GAME, num_envs=64, seed=0, device=device)  # scales rewards at 0.99
    agent = make_agent(env.observation_spec, env.action_spec, encoder="impala", min_prob=0.0)
    loss = IDAACLoss(
        agent, gamma=GAMMA, advantage_coeff=0.05, order_coeff=0.01, discriminator_hidden_size=4
    )
    groups = loss.parameter_groups()
    optimizers = {name: torch.optim.Adam(group, 5e-4, eps=1e-5) for name, group in groups.items()}
    collector = Collector(
        env,
        agent,
        frames_per_batch=min(64 * 256, total_frames),
        total_frames=total_frames,
        auto_register_policy_transforms=True,
    )

    def run_phase(steps, phase_loss, networks, epochs):
        for _ in range(epochs):
            for rows in torch.randperm(len(steps)).chunk(8):
                terms = phase_loss(steps[rows])
                sum(value for key, value in terms.items() if key.startswith("loss_")).backward()
                for name in networks:
                    torch.nn.utils.clip_grad_norm_(groups[name], 0.5)
                    optimizers[name].step()
                    optimizers[name].zero_grad()

    for index, batch in enumerate(collector):
        # Once per rollout, before shuffling.
        steps = loss.add_targets(batch, chunk_size=1024).exclude("next").reshape(-1)
        run_phase(steps, loss.policy_loss, ["policy", "discriminator"], epochs=1)
        if index % VALUE_EVERY == 0:
            run_phase(steps, loss.value_loss, ["value"], epochs=9)

    unseen_levels = make_env(GAME, num_envs=8, seed=1, device=device, evaluation=True)
    print(f"return on unseen levels {evaluate(agent, unseen_levels, 8)['eval_return']:.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
