"""OC+HD on MsPacman, on a GPU if there is one. An argument sets the frames."""

import sys

import torch

from torchrl_options import LeanCollector, OptionCriticLoss, evaluate, make_agent, make_env

GAME = "MsPacmanNoFrameskip-v4"


def main(total_frames: int = 200_000) -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    env = make_env(GAME, num_envs=16, seed=0, device=device)
    agent = make_agent(env.observation_spec, env.action_spec, num_options=4, shared_encoder=True)
    loss = OptionCriticLoss(agent, hellinger_coeff=0.01, deliberation_cost=0.01)
    optimizer = torch.optim.RMSprop(loss.parameters(), lr=7e-4, eps=1e-5)

    for batch in LeanCollector(env, agent, frames_per_batch=80, total_frames=total_frames):
        terms = loss(batch)
        optimizer.zero_grad()
        sum(value for key, value in terms.items() if key.startswith("loss_")).backward()
        torch.nn.utils.clip_grad_norm_(loss.parameters(), 0.5)
        optimizer.step()

    whole_games = make_env(GAME, num_envs=4, seed=1, device=device, evaluation=True)
    result = evaluate(agent, whole_games, episodes=4)
    print(f"return {result['eval_return']:.0f}, Hellinger distance {result['hellinger']:.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
