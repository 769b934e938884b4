"""A small MDP and options of every kind, solved exactly over state, option and elapsed steps."""

from itertools import product

import torch
from tensordict import TensorDict
from torchrl.data import Categorical, Composite, Unbounded

import torchrl_options as tro
from tests.helpers import scramble

STATES, ACTIONS, GAMMA = 3, 2, 0.8
END, SUBGOAL = STATES, 2
SCRIPT, SEEKER, FREE, PRIMITIVE, SHORT, LONG = CHOICES = range(6)
DURATIONS = {SCRIPT: 3, PRIMITIVE: 1, SHORT: 1, LONG: 2}
# Each place is a state, the option that acts there, and the steps that this has taken before.
PLACES = [(s, k, e) for s in range(STATES) for k in CHOICES for e in range(DURATIONS.get(k, 1))]
ONE_HOT = torch.eye(STATES + 1, dtype=torch.float64)[:, :STATES]


def state_of(steps):
    return steps["observation"].argmax(-1)


class Mixed:
    """The agent is tabular, and its critics hold the true values."""

    def __init__(self, cost=0.0):
        self.transition = torch.randn(STATES, ACTIONS, STATES + 1).softmax(-1)
        self.reward, self.own_reward = torch.randn(2, STATES, ACTIONS)
        self.start = torch.randn(STATES).softmax(-1)
        options = [
            tro.Option(lambda td: state_of(td) % 2, termination=3),
            tro.Option(
                termination=lambda td: state_of(td) == SUBGOAL,
                initiation=lambda td: state_of(td) != SUBGOAL,
                reward=lambda td: (
                    self.own_reward[state_of(td), td["action"]] + td["next", "observation"][:, 2]
                ),
            ),
            tro.Option(),
            tro.Option(1, termination=1),
            tro.Option(termination=[1, 2]),
        ]
        spec = Composite(observation=Unbounded((STATES,)))
        self.agent = agent = tro.make_agent(
            spec,
            Categorical(ACTIONS),
            options=options,
            encoder=torch.nn.Identity(),
            selector="softmax",
            min_prob=0.0,
        )
        scramble(agent, 1.0)
        self.pi = agent.policy.logits(ONE_HOT[:END]).softmax(-1).clone()
        self.pi[:, SCRIPT] = torch.eye(2)[[0, 1, 0]]
        self.pi[:, PRIMITIVE] = torch.eye(2)[1]
        self.pi[:, LONG] = self.pi[:, SHORT]
        self.allowed = torch.ones(STATES, len(CHOICES), dtype=torch.bool)
        self.allowed[SUBGOAL, SEEKER] = False
        odds = agent.selector.logits(ONE_HOT[:END]).exp() * self.allowed
        self.mu = odds / odds.sum(-1, keepdim=True)
        self.learned_beta = agent.termination.logits(ONE_HOT[:END]).sigmoid()[:, FREE]
        self._solve_choice(cost)
        self._solve_acting()
        self._set_critics()

    def beta(self, state, option, taken):
        if option == FREE:
            return self.learned_beta[state]
        return torch.tensor(
            float(state == SUBGOAL if option == SEEKER else taken >= DURATIONS[option])
        )

    def choices(self, state, previous, taken):
        """Each (place, started, probability) on reaching a state; None is no previous option."""
        ends = torch.tensor(1.0) if previous is None else self.beta(state, previous, taken)
        found = [((state, k, 0), True, ends * self.mu[state, k]) for k in CHOICES]
        found += [((state, previous, taken * (previous in DURATIONS)), False, 1 - ends)]
        return [each for each in found if each[2] > 0]

    def moves(self, state, option):
        for action, reached in product(range(ACTIONS), range(STATES + 1)):
            chance = self.pi[state, option, action] * self.transition[state, action, reached]
            if chance > 0:
                yield action, reached, chance

    def steps(self, state, previous, taken):
        """Each (step, probability) from that arrival."""
        for (_, option, _), started, choice in self.choices(state, previous, taken):
            for action, reached, move in self.moves(state, option):
                step = (state, -1 if previous is None else previous, taken, option, started)
                yield (*step, action, reached), (choice * move).item()

    def batch(self, paths, truncate_first=False):
        state, previous, taken, option, started, action, reached = torch.tensor(paths).unbind(-1)
        terminated = (reached == END)[..., None]
        done = terminated.clone()
        done[:, 0] |= truncate_first
        return TensorDict(
            observation=ONE_HOT[state],
            is_init=(previous == -1)[..., None],
            previous_option=previous.clamp(min=0),
            option_steps=taken,
            option=option,
            option_started=started.bool()[..., None],
            action=action,
            action_log_prob=self.pi[state, option, action].log().detach(),
            next={
                "observation": ONE_HOT[reached],
                "option_steps": taken * (1 - started) + 1,
                "reward": self.reward[state, action][..., None],
                "terminated": terminated,
                "done": done,
            },
            batch_size=state.shape,
        )

    def visited_steps(self):
        """Every one-step path, and how often it is expected, discounted."""
        arrivals = [((s, None, 0), self.start[s]) for s in range(STATES)]
        for (state, option, taken), visits in zip(PLACES, self.visits, strict=True):
            for _, reached, move in self.moves(state, option):
                arrivals += [((reached, option, taken + 1), GAMMA * visits * move)] * (
                    reached != END
                )
        steps = [
            ([step], weight.item() * chance)
            for arrival, weight in arrivals
            for step, chance in self.steps(*arrival)
        ]
        return self.batch([path for path, _ in steps]), torch.tensor([each for _, each in steps])

    def _solve_choice(self, cost):
        chain, earned = torch.zeros(len(PLACES), len(PLACES)), torch.zeros(len(PLACES))
        for row, (state, option, taken) in enumerate(PLACES):
            for action, reached, move in self.moves(state, option):
                earned[row] += move * self.reward[state, action]
                following = [] if reached == END else self.choices(reached, option, taken + 1)
                for place, started, choice in following:
                    chain[row, PLACES.index(place)] += move * choice
                    earned[row] -= GAMMA * cost * started * move * choice
        resolvent = torch.linalg.inv(torch.eye(len(PLACES)) - GAMMA * chain)
        self.q = dict(zip(PLACES, resolvent @ earned, strict=True))
        first = torch.stack([self.start[s] * self.mu[s, k] * (e == 0) for s, k, e in PLACES])
        self.performance, self.visits = first @ resolvent @ earned, first @ resolvent

    def _solve_acting(self):
        """The seeker alone, until its subgoal or the episode's end."""
        pi = self.pi[:, SEEKER]
        arrive = torch.einsum("sa,sat->st", pi, self.transition[..., :END])
        earned = (pi * self.own_reward).sum(-1) + arrive[:, SUBGOAL]
        going_on = arrive * (torch.arange(STATES) != SUBGOAL)
        self.own_resolvent = torch.linalg.inv(torch.eye(STATES) - GAMMA * going_on)
        self.w = self.own_resolvent @ earned

    @torch.no_grad()
    def _set_critics(self):
        given = self.agent.given
        heads = self.agent.critic.values, given.elapsed_critic.terms, given.own_critic.values
        for head in heads:
            head.bias.zero_()
        heads[2].weight[SEEKER] = self.w
        curves = heads[1].weight.view(len(CHOICES), 2, STATES)
        for state, option in product(range(STATES), CHOICES):
            count = DURATIONS.get(option, 1)
            values = torch.stack([self.q[state, option, taken] for taken in range(count)])
            heads[0].weight[option, state] = values[0]
            passed = torch.arange(count) / count
            basis = torch.stack([passed, passed**2], -1)
            curves[option, :, state] = torch.linalg.pinv(basis) @ (values - values[0])
