"""Run by torchrun: each rank updates from half of a rollout, and then alone from all of it."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector

import torchrl_options as tro
from tests.helpers import learner_of, scramble
from torchrl_options.cli.main import ALGORITHMS
from torchrl_options.cli.sweeps import compose_config
from torchrl_options.envs.rewards import RunningMoments
from torchrl_options.runs.build import build_agent
from torchrl_options.training.distributed import SharedMoments, join_ranks

CASES = {algo: f"algo={algo}" for algo in ALGORITHMS} | {
    "no pairs in one rank": "algo=idaac loss.order_coeff=1",
    "recurrent": "algo=option_idaac agent.recurrent=gru",
    "normalised in one step": "algo=oc_hd loss.normalize_advantage=true",
}
SHAPE = "env=CartPole-v1 num_envs=8 rollout_length=12 compile=false agent.hidden_sizes=[8]"


def updated_weights(case, ranks, share):
    config = compose_config(*SHAPE.split(), *CASES[case].split())
    config.update["minibatches"] = min(config.update.get("minibatches", 1), 4)
    torch.manual_seed(0)
    env = tro.make_env(config.env, config.num_envs, max_episode_steps=7)
    agent = scramble(build_agent(config, env), 0.1)
    rollouts = list(tro.LeanCollector(env, agent, 96, 192))
    rollouts[1]["statistics_count"] += 96  # so that the first one's statistics apply to it
    ranks.generator.manual_seed(0)
    learner = learner_of(config, env, agent, ranks)
    start = parameters_to_vector(learner.loss.parameters())
    for rollout in rollouts:
        if case == "no pairs in one rank":
            rollout["next", "done"][4:] = True
        learner.update(rollout[share], 0.0)
    paired = not np.isnan(learner.pop_metrics().get("discriminator_accuracy", 0))
    return parameters_to_vector(learner.loss.parameters()) - start, paired


def moments_error(ranks):
    rows = np.random.default_rng(0).normal(1000, 50, (3, 2, 20))  # round, rank, row
    own, whole = RunningMoments(), RunningMoments()
    shared = SharedMoments(own, ranks)
    for part in rows:
        own.update(part[ranks.rank])
        shared.merge()
    whole.update(rows.ravel())
    return np.abs([own.mean - whole.mean, own.scale - whole.scale]).max()


def main(folder):
    torch.set_default_dtype(torch.float64)
    ranks = join_ranks(torch.device("cpu"), seed=0)
    results = {"moments": moments_error(ranks)}
    for case in CASES:
        split, paired = updated_weights(case, ranks, slice(4 * ranks.rank, 4 * ranks.rank + 4))
        whole, _ = updated_weights(case, tro.Ranks(generator=torch.Generator()), slice(None))
        error, change = (split - whole).abs().max().item(), whole.abs().max().item()
        results[case] = {"error": error, "change": change, "paired": paired}
    Path(folder, f"{ranks.rank}.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1])
