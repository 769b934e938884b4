"""TorchRL's multi-agent layout: a nested group with shared weights and an option each."""

import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close
from torchrl.collectors import Collector
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase, SerialEnv, StepCounter

import torchrl_options as tro
from tests.helpers import scramble, total

MEMBERS = 3


class Signs(EnvBase):
    """Each member is paid for naming the sign of its own number."""

    def __init__(self):
        super().__init__()
        self.observation_spec = self._grouped(observation=Unbounded((MEMBERS, 1)))
        self.full_action_spec = self._grouped(action=Categorical(2, (MEMBERS,)))
        self.full_reward_spec = self._grouped(reward=Unbounded((MEMBERS, 1)))

    def _grouped(self, **specs):
        return Composite(agents=Composite(specs, shape=(MEMBERS,)))

    def _set_seed(self, seed):
        pass

    def _reset(self, tensordict):
        return TensorDict(agents=TensorDict({"observation": torch.randn(MEMBERS, 1)}, [MEMBERS]))

    def _step(self, tensordict):
        group = tensordict["agents"]
        right = (group["observation"] > 0) == group["action"].bool()[:, None]
        result = self._reset(None).set(("agents", "reward"), right.float())
        return result.set("done", torch.tensor([False]))


def make_signs():
    return Signs().append_transform(StepCounter(max_steps=5))


@pytest.mark.parametrize("kind", [tro.OptionCriticLoss, tro.IDAACLoss])
def test_a_groups_loss_is_the_mean_of_its_members_own(kind):
    env = SerialEnv(2, make_signs)
    settings = {"num_options": 4, "selector": "softmax", "shared_encoder": False}
    agent = scramble(tro.make_agent(env.observation_spec, env.full_action_spec, **settings))
    collector = Collector(env, agent, frames_per_batch=24, auto_register_policy_transforms=True)
    batch = next(iter(collector))
    options = batch["agents", "option"]
    assert options.shape == (2, 12, MEMBERS)
    assert (options[..., 0] != options[..., 1]).any()

    single = tro.make_agent(Composite(observation=Unbounded((1,))), Categorical(2), **settings)
    single.load_state_dict(agent.state_dict())
    critics = []
    for member in range(MEMBERS):
        own = batch["agents"][:, :, member].clone()
        own["next"] = batch["next", "agents"][:, :, member].clone()
        own.update(batch.select("is_init", ("next", "done"), ("next", "terminated"), strict=False))
        critics.append(kind(single)(own)["loss_critic"])
    terms = kind(agent)(batch)
    assert total(terms).isfinite()
    assert_close(terms["loss_critic"], torch.stack(critics).mean())


def test_a_group_learns_and_is_saved_and_reported_on(tmp_path, monkeypatch):
    monkeypatch.setattr("torchrl_options.analysis.report.SAMPLE_STEPS", 20)
    monkeypatch.setattr("torchrl_options.analysis.report.FORCED_STEPS", 10)
    sizes = {"num_envs": 2, "rollout_length": 32, "total_frames": 640, "eval_episodes": 2}
    tro.train("dac", make_signs, run_dir=tmp_path, optimizer={"lr": 3e-3}, **sizes)
    agent = tro.load_agent(tmp_path)
    assert tro.evaluate(agent, make_signs(), 10)["eval_return"] > 4  # guessing scores 2.5
    assert tro.write_report(agent, make_signs(), tmp_path / "page.html").exists()


def test_a_group_finds_options_and_then_has_them_beside_one_with_each_members_own_reward(tmp_path):
    sizes = {"num_envs": 2, "rollout_length": 8, "total_frames": 32, "eval_episodes": 1}
    tro.train("diayn", make_signs, run_dir=tmp_path / "found", **sizes)
    seen = []

    def note(td):
        seen.extend(td["next", "reward"].flatten().tolist())
        return 0.0

    options = [tro.Option(tro.load_agent(tmp_path / "found"), index=1), tro.Option(reward=note)]
    tro.train("dac", make_signs, agent={"options": options}, run_dir=tmp_path / "mixed", **sizes)
    assert set(seen) == {0.0, 1.0}
