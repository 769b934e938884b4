"""Four options on IDAAC's policy network, on Corridor. An argument sets the frames."""

import sys

import torch

from torchrl_options import IDAACLoss, LeanCollector, evaluate, make_agent, make_env


def main(total_frames: int = 61_440) -> None:
    torch.manual_seed(0)
    env = make_env("Corridor", num_envs=64, seed=0)
    agent = make_agent(
        env.observation_spec,
        env.action_spec,
        num_options=4,
        encoder="impala",
        width=0.5,
        selector="softmax",  # one that read the option values would let the critic steer
        shared_heads=True,
    )
    loss = IDAACLoss(agent, hellinger_coeff=0.01, selector_entropy_coeff=0.01)
    groups = loss.parameter_groups()
    optimizer = torch.optim.Adam(loss.parameters(), 5e-4, eps=1e-5)

    for batch in LeanCollector(env, agent, min(2048, total_frames), total_frames):
        steps = loss.add_targets(batch).reshape(-1)
        # No term reaches another's network, so with equal epochs one pass serves both phases.
        for rows in [rows for _ in range(3) for rows in torch.randperm(len(steps)).chunk(8)]:
            terms = loss(steps[rows])
            optimizer.zero_grad()
            sum(value for key, value in terms.items() if key.startswith("loss_")).backward()
            for group in groups.values():
                torch.nn.utils.clip_grad_norm_(group, 0.5)
            optimizer.step()

    result = evaluate(agent, make_env("Corridor", num_envs=64, seed=1, evaluation=True), 256)
    use = " ".join(f"{share:.0%}" for share in result["option_use"])
    print(f"return on unseen levels {result['eval_return']:.1f} of 10, option use {use}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
