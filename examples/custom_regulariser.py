"""A regulariser of your own: options should end in the doorways. An argument sets the frames."""

import sys

import torch
from tensordict import TensorDict

import torchrl_options as tro
from torchrl_options.envs.four_rooms import CELLS

IS_DOORWAY = torch.tensor([cell in [(3, 6), (6, 2), (7, 9), (10, 6)] for cell in CELLS]).float()


class EndInDoorways(tro.Term):
    """Pulls every option's termination towards one in the doorways, and zero elsewhere."""

    def forward(self, outputs, batch):
        in_doorway = batch.tensordict["observation"] @ IS_DOORWAY
        error = (outputs.termination - in_doorway[..., None]).square().mean(-1)
        return {"loss_doorways": self.coeff * error}


def main(total_frames: int = 200_000) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    env = tro.make_env("FourRooms", num_envs=32)
    agent = tro.make_agent(env.observation_spec, env.action_spec, num_options=4)
    loss = tro.OptionCriticLoss(agent, extra_terms=[EndInDoorways(coeff=0.5)])
    optimizer = torch.optim.RMSprop(loss.parameters(), lr=1e-3, eps=1e-5)

    for batch in tro.LeanCollector(env, agent, frames_per_batch=160, total_frames=total_frames):
        terms = loss(batch)
        optimizer.zero_grad()
        sum(value for key, value in terms.items() if key.startswith("loss_")).backward()
        torch.nn.utils.clip_grad_norm_(loss.parameters(), 0.5)
        optimizer.step()

    ending = tro.AgentPass(agent, TensorDict(observation=torch.eye(len(CELLS)))).termination
    doorways, rooms = (ending[IS_DOORWAY.eq(flag)].mean() for flag in (1, 0))
    print(f"termination {doorways:.2f} in doorways and {rooms:.2f} in rooms")
    print(f"return per 1,000 steps {1000 * batch['next', 'reward'].mean():.0f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
