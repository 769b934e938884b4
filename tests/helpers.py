import csv
from copy import deepcopy

import torch

from torchrl_options import LeanCollector, make_agent, make_env
from torchrl_options.runs.build import build_learner, build_loss


def scramble(module, scale=0.3):
    """Move the weights away from their start, where all options are nearly the same."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(scale * torch.randn_like(parameter))
    return module


def agent_and_rollout(name="CartPole-v1", num_options=3, length=24, **agent_arguments):
    """A scrambled agent and a [4, length] batch in which episodes end in every way."""
    env = make_env(name, 4, backend="gymnasium", max_episode_steps=11)
    agent = make_agent(env.observation_spec, env.action_spec, num_options, **agent_arguments)
    return scramble(agent), LeanCollector(env, agent, 4 * length).rollout()


def total(terms):
    return sum(value for key, value in terms.items() if key.startswith("loss_"))


def gradients(value, parameters):
    parameters = list(parameters)
    if not parameters:
        return ()
    return torch.autograd.grad(value, parameters, retain_graph=True, materialize_grads=True)


def parts_reached(value, parts):
    """The names of the modules in which ``value`` has a gradient."""
    return {
        name
        for name, part in parts.items()
        if any(gradient.any() for gradient in gradients(value, part.parameters()))
    }


def learner_of(config, env, agent, ranks=None):
    """The learner that a run with ``config`` would give ``agent``."""
    loss = build_loss(config, agent)
    loss.ranks = ranks or loss.ranks
    with torch.random.fork_rng(devices=[]):
        example = LeanCollector(env, deepcopy(agent), 2 * env.batch_size[0]).rollout()
    return build_learner(config, loss, example)


def read_table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))
