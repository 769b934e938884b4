"""TorchRL's own DQN and PPO choose among scripted options on Taxi, through OptionEnv."""

from functools import partial

import gymnasium
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.envs import ExplorationType, set_exploration_type
from torchrl.modules import (
    MLP,
    EGreedyModule,
    MaskedCategorical,
    ProbabilisticActor,
    QValueActor,
    ValueOperator,
)
from torchrl.objectives import ClipPPOLoss, DQNLoss, SoftUpdate
from torchrl.objectives.value import GAE

import torchrl_options as tro

GAMMA, ENVS, STATES = 0.95, 128, 500
TAXI = gymnasium.make("Taxi-v4").unwrapped
MOVES = torch.tensor([[TAXI.P[s][move][0][1] for move in range(4)] for s in range(STATES)])


def drive_to(stand, name):
    """Follow the shortest path to one of the four stands."""
    there = torch.tensor([tuple(TAXI.decode(s))[:2] == stand for s in range(STATES)])
    distance = torch.zeros(STATES)
    for _ in range(10):
        distance = (distance[MOVES].amin(-1) + 1).masked_fill(there, 0)
    best_move = distance[MOVES].argmin(-1)
    return tro.Option(
        policy=lambda td: best_move[td["observation"]],
        termination=lambda td: there[td["observation"]],
        initiation=lambda td: ~there[td["observation"]],
        name=name,
    )


def make_option_env(seed):
    env = tro.make_env("Taxi-v4", ENVS, seed, rewards="raw", normalize_observations=False)
    options = [*map(drive_to, TAXI.locs, ["red", "green", "yellow", "blue"])]
    options += [tro.Option(4, 1, name="pick up"), tro.Option(5, 1, name="drop off")]
    agent = tro.make_agent(env.observation_spec, env.action_spec, options=options)
    return tro.OptionEnv(env, agent, gamma=GAMMA)


network = partial(MLP, STATES, num_cells=[64], activation_class=torch.nn.ReLU)


def dqn(env, total_frames):
    policy = QValueActor(network(6), action_space="categorical", action_mask_key="action_mask")
    noise = EGreedyModule(env.action_spec, 0.5, 0.5, action_mask_key="action_mask")
    loss = DQNLoss(policy, action_space="categorical", loss_function="smooth_l1")
    loss.make_value_estimator(gamma=GAMMA)
    target, optimizer = SoftUpdate(loss, tau=0.1), torch.optim.Adam(loss.parameters(), 1e-2)
    memory = ReplayBuffer(storage=LazyTensorStorage(20_000), batch_size=256)
    explorer = TensorDictSequential(policy, noise)
    for batch in Collector(env, explorer, frames_per_batch=4 * ENVS, total_frames=total_frames):
        memory.extend(batch.reshape(-1))
        for _ in range(16):
            descend(optimizer, loss(memory.sample()))
            target.step()
    return policy


def ppo(env, total_frames):
    policy = ProbabilisticActor(
        TensorDictModule(network(6), ["observation"], ["logits"]),
        in_keys={"logits": "logits", "mask": "action_mask"},
        distribution_class=MaskedCategorical,
        return_log_prob=True,
    )
    critic = ValueOperator(network(1))
    advantage = GAE(gamma=GAMMA, lmbda=0.8, value_network=critic)
    loss = ClipPPOLoss(policy, critic, normalize_advantage=True)
    optimizer = torch.optim.Adam(loss.parameters(), 1e-2)
    for batch in Collector(env, policy, frames_per_batch=8 * ENVS, total_frames=total_frames):
        steps = advantage(batch).reshape(-1)
        for _ in range(8):
            descend(optimizer, loss(steps))
    return policy


def descend(optimizer, terms):
    optimizer.zero_grad()
    sum(value for name, value in terms.items() if name.startswith("loss")).backward()
    optimizer.step()


@torch.no_grad()
@set_exploration_type(ExplorationType.DETERMINISTIC)
def first_episodes(policy, seed):
    """The mean score and steps of each env's first episode. One that goes on counts as 200."""
    play = make_option_env(seed).rollout(20, policy, break_when_any_done=False)
    done = play["next", "done"]
    first = done.cumsum(1) - done.long() == 0
    steps = (play["steps_to_next_obs"] * first).sum(1).where(done.any(1), 200.0)
    return (play["next", "raw_reward"] * first).sum(1).mean().item(), steps.mean().item()


def main(total_frames=40_960, seed=0):
    results = {}
    for learn in (dqn, ppo):
        torch.manual_seed(seed)
        policy = learn(make_option_env(seed), total_frames)
        results[learn.__name__] = score, steps = first_episodes(policy, seed + 1000)
        print(f"{learn.__name__}: return {score:.1f} in {steps:.1f} steps")
    return results


if __name__ == "__main__":
    main()
