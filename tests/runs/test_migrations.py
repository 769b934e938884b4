"""A config of format 2 gives the update that its command gives under the present names."""

import json
from pathlib import Path
from zipfile import ZipFile

import pytest
import torch
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

import torchrl_options as tro
from tests.helpers import learner_of
from torchrl_options.cli.sweeps import compose_config
from torchrl_options.runs.build import build_agent
from torchrl_options.runs.compose import stored_config

# What the release of that format composed, by its command line.
with ZipFile(Path(__file__).parent / "fixtures/format2_configs.zip") as archive:
    CONFIGS = json.loads(archive.read("configs.json"))
UPGRADES = {
    "env=Hopper-v5": "env=Hopper-v5 loss.deliberation_cost=0.05 loss.termination_margin=0",
    "algo=balanced_options": "algo=balanced_options loss.hellinger_floor=null",
    "algo=ppoc": "algo=ppoc termination_optimizer.lr=5e-7 agent.detach_choice=false",
    "update.separate_critic=true": "",
    "update.termination_lr=null": "termination_optimizer=null",
    "auxiliary.balance_coeff=0.7": "extra_terms.balance._target_=torchrl_options.OccupancyBalance "
    "extra_terms.balance.coeff=0.7 extra_terms.balance.clip_epsilon=0.2",
    "loss.entropy_coeff=-0.1": "terms.entropy._target_=torchrl_options.EntropyBonus "
    "terms.entropy.coeff=-0.1",
}


def updated_weights(config):
    config.num_envs, config.rollout_length, config.compile = 2, 8, False
    config.agent["encoder"] = None
    torch.manual_seed(0)
    env = tro.make_env("CartPole-v1", 2)
    agent = build_agent(config, env)
    learner = learner_of(config, env, agent)
    learner.update(tro.LeanCollector(env, agent, 16).rollout(), 0.0)
    return parameters_to_vector(learner.loss.parameters())


@pytest.mark.parametrize("command", CONFIGS)
def test_a_stored_config_trains_as_its_upgraded_command_does(command, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"config": CONFIGS[command]}))
    stored = stored_config(tmp_path)
    upgraded = compose_config(*" ".join(UPGRADES.get(w, w) for w in command.split()).split())
    assert stored.algorithm == upgraded.algorithm
    assert_close(updated_weights(stored), updated_weights(upgraded))
