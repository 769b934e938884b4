import pytest
import torch
from torch.testing import assert_close
from torchrl.collectors import Collector
from torchrl.envs import GymEnv

from tests.helpers import scramble
from torchrl_options import LeanCollector, UsageError, make_agent, make_env


@pytest.mark.parametrize(
    ("name", "arguments", "frames"),
    [
        ("Hopper-v5", {"frame_stack": 2, "max_episode_steps": 25}, 30),
        ("FourRooms", {"max_steps": 17}, 30),
        ("FourRooms", {"max_steps": 17}, 3),
        ("Corridor", {}, 30),
    ],
)
def test_its_batches_are_the_stock_collectors(name, arguments, frames):
    env = make_env(name, 3, **arguments)
    encoder = "impala" if name == "Corridor" else "mlp"
    agent = scramble(make_agent(env.observation_spec, env.action_spec, 3, encoder=encoder), 0.05)
    stock = Collector(
        env, agent, frames_per_batch=frames, total_frames=180, auto_register_policy_transforms=True
    )
    lean = LeanCollector(make_env(name, 3, **arguments), agent, frames, total_frames=180)
    rollouts = []
    for collector in (lean, stock):
        torch.manual_seed(1)
        rollouts.append(torch.cat(list(collector), 1))
    ours, theirs = rollouts
    assert ours["next", "done"].sum() > 3
    assert_close(ours.to_dict(), theirs.select(*ours.keys(True, True)).to_dict(), atol=0, rtol=0)


def test_other_environments_are_sent_to_the_stock_collector():
    env = GymEnv("CartPole-v1")
    with pytest.raises(UsageError, match=r"torchrl\.collectors\.Collector"):
        LeanCollector(env, make_agent(env.observation_spec, env.action_spec), 10)
