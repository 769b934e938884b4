"""Measures of a trained agent that its summary lacks."""

import math
from contextlib import closing
from dataclasses import replace

import torch
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tensordict.nn import TensorDictModule

from torchrl_options import AgentPass, LeanCollector, OptionAgent, make_env
from torchrl_options.analysis.statistics import option_use, use_weighted_mean
from torchrl_options.envs.corridor import read_marker
from torchrl_options.modules.action_distribution import pair_distances


@torch.no_grad()
def time_probe(agent: OptionAgent) -> float:
    """R² of a fresh linear probe from the policy's features to Corridor's time step.

    It is scored on new episodes of the training levels. A perfect player picks the states for all.
    """
    player = TensorDictModule(read_marker, ["observation"], ["action"])
    steps = make_env("Corridor", 128, seed=0).rollout(64, player, break_when_any_done=False)
    column = torch.arange(64)
    time = column - (column * steps["is_init"].squeeze(-1)).cummax(1).values
    features = AgentPass(agent, steps).features
    (x_fit, x_test), (y_fit, y_test) = (
        data.flatten(0, 1).double().chunk(2) for data in (features, time)
    )
    probe = make_pipeline(StandardScaler(), RidgeCV(alphas=(0.1, 1, 10, 100)))
    return float(probe.fit(x_fit, y_fit).score(x_test, y_test))


@torch.no_grad()
def option_probes(agent: OptionAgent, task: str) -> dict[str, float]:
    """Two checks on a MuJoCo agent's options, over 8,000 new steps.

    ``state_bits`` is the mutual information between the state and the option drawn in it.
    ``hellinger_in_bounds`` is the use-weighted distance with every mean clipped to the action
    bounds, beyond which options can differ without acting differently.
    """
    torch.manual_seed(0)
    with closing(make_env(task, 8, num_threads=1)) as env:
        steps = LeanCollector(env, agent, 8000).rollout().reshape(-1)
    outputs = AgentPass(agent, steps)
    drawn = outputs.option_probs[steps["option_started"][:, 0]]
    entr = torch.special.entr
    bits = (entr(drawn.mean(0)).sum() - entr(drawn).sum(-1).mean()) / math.log(2)
    distances = pair_distances(replace(outputs.policies, loc=outputs.policies.mode()))
    use = option_use(steps["option"], agent.num_options)
    distance = use_weighted_mean(distances.mean(0), use)
    return {"state_bits": bits.item(), "hellinger_in_bounds": distance.item()}
