"""A small MDP with its exact solution: the Bellman equations, solved as a linear system."""

from itertools import product

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule

import torchrl_options as tro
from tests.helpers import scramble

STATES, OPTIONS, ACTIONS, GAMMA = 3, 2, 2, 0.8
END = STATES  # the terminal state


class Solved:
    """A random MDP, and a tabular agent whose critic holds the true option values."""

    def __init__(self, cost):
        self.transition = torch.randn(STATES, ACTIONS, STATES + 1).softmax(-1)
        self.reward = torch.randn(STATES, ACTIONS)
        self.start = torch.randn(STATES).softmax(-1)
        self.agent = tro.OptionAgent(
            encoder=TensorDictModule(torch.nn.Identity(), ["observation"], ["features"]),
            policy=tro.CategoricalOptionPolicy(STATES, OPTIONS, ACTIONS, min_prob=0.01),
            critic=tro.OptionValueCritic(STATES, OPTIONS, keys=tro.Keys(value_features="features")),
            selector=tro.SoftmaxSelector(STATES, OPTIONS),
            termination=tro.Termination(STATES, OPTIONS),
        )
        scramble(self.agent, 1.0)
        tables = tro.AgentPass(self.agent, TensorDict(observation=torch.eye(STATES)))
        self.pi = tables.policies.log_probs.exp()
        self.beta, self.mu = tables.termination, tables.option_probs

        # arrive[s, w, t]: option w in s leads to state t. switch[t, w, v]: w gives way to v.
        self.arrive = torch.einsum("swa,sat->swt", self.pi, self.transition[..., :END])
        beta = self.beta[..., None]
        switch = (1 - beta) * torch.eye(OPTIONS) + beta * self.mu[:, None]
        chain = torch.einsum("swt,twv->swtv", self.arrive, switch).reshape(STATES * OPTIONS, -1)
        earned = torch.einsum("swa,sa->sw", self.pi, self.reward)
        paid = GAMMA * cost * torch.einsum("swt,tw->sw", self.arrive, self.beta)
        resolvent = torch.linalg.inv(torch.eye(STATES * OPTIONS) - GAMMA * chain)
        self.q = (resolvent @ (earned - paid).flatten()).view(STATES, OPTIONS)
        first = self.start[:, None] * self.mu
        self.performance = (first * self.q).sum()
        self.visits = (first.flatten() @ resolvent).view(STATES, OPTIONS)
        with torch.no_grad():
            self.agent.critic.values.weight.copy_(self.q.T)
            self.agent.critic.values.bias.zero_()

    def choices(self, state, previous):
        """Each (option, started, probability) on reaching a state; None is no previous option."""
        ends = 1.0 if previous is None else self.beta[state, previous].item()
        drawn = [(w, True, ends * self.mu[state, w].item()) for w in range(OPTIONS)]
        return drawn if previous is None else [*drawn, (previous, False, 1 - ends)]

    def steps(self, state, previous, option, started):
        """Each (step, probability) of running ``option`` in ``state``."""
        for action, following in product(range(ACTIONS), range(STATES + 1)):
            chance = self.pi[state, option, action] * self.transition[state, action, following]
            yield (state, previous, option, started, action, following), chance.item()

    def batch(self, paths, truncate_first=False):
        rows = [[(s, -1 if p is None else p, *rest) for s, p, *rest in path] for path in paths]
        state, previous, option, started, action, following = torch.tensor(rows).unbind(-1)
        one_hot = torch.eye(STATES + 1)[:, :STATES]
        terminated = (following == END)[..., None]
        done = terminated.clone()
        done[:, 0] |= truncate_first
        return TensorDict(
            observation=one_hot[state],
            is_init=(previous == -1)[..., None],
            previous_option=previous.clamp(min=0),
            option=option,
            option_started=started.bool()[..., None],
            action=action,
            action_log_prob=self.pi[state, option, action].log().detach(),
            next={
                "observation": one_hot[following],
                "reward": self.reward[state, action][..., None],
                "terminated": terminated,
                "done": done,
            },
            batch_size=state.shape,
        )

    def visited_steps(self):
        """Every one-step path, and how often it is expected, discounted."""
        arrivals = GAMMA * torch.einsum("sw,swt->tw", self.visits, self.arrive)
        paths, weights = [], []
        for state, previous in product(range(STATES), [None, *range(OPTIONS)]):
            visits = self.start[state] if previous is None else arrivals[state, previous]
            for option, started, choice in self.choices(state, previous):
                for step, move in self.steps(state, previous, option, started):
                    paths.append([step])
                    weights.append(visits.item() * choice * move)
        return self.batch(paths), torch.tensor(weights)
