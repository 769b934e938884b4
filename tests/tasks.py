"""Small Gymnasium tasks. Runs import them as ``tests.tasks:<id>``."""

import random

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

VECTOR = Box(-1.0, 1.0, (3,))
OBSERVATIONS = {
    "box": VECTOR,
    "discrete": Discrete(5),
    "multi_discrete": MultiDiscrete([2, 4]),
    "dict": Dict(
        place=VECTOR, inner=Dict(mode=Discrete(3)), camera=Box(0, 255, (36, 36, 1), np.uint8)
    ),
    "tuple": Tuple([VECTOR, VECTOR]),
    "unlike_tuple": Tuple([VECTOR, Discrete(3, start=1)]),
    "channels_first": Box(0, 255, (2, 36, 36), np.uint8),
    "channels_last": Box(0, 255, (36, 36, 2), np.uint8),
}
# Of the runs in runs/fixtures.
STORED = {
    "grey": Box(0, 255, (6, 6), np.uint8),
    "pictured": Dict(
        place=VECTOR, inner=Dict(mode=Discrete(3)), camera=Box(0, 255, (4, 4, 3), np.uint8)
    ),
}
ACTIONS = {
    "discrete": Discrete(3),
    "multi_discrete": MultiDiscrete([2, 3]),
    "shifted": MultiDiscrete([2, 3], start=[-1, 4]),
    "binary": MultiBinary(2),
    "bounded": Box(np.float32([-0.1, 0.0]), np.float32([0.1, 2.0])),
    "unbounded": Box(-np.inf, np.inf, (2,)),
}


class Spaces(gymnasium.Env):
    """Random observations. An action outside its space is an error."""

    def __init__(self, observations="box", actions="discrete"):
        self.observation_space = (OBSERVATIONS | STORED)[observations]
        self.action_space = ACTIONS[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward, ended = float(np.sum(action)), self.np_random.random() < 0.2
        return self.observation_space.sample(), reward, ended, False, {}


class Masked(gymnasium.Env):
    """One of each choice's values is forbidden, anew at every step. Taking it is an error."""

    def __init__(self, multi=False, in_info=False):
        self.sizes, self.in_info = [3, 4] if multi else [3], in_info
        self.action_space = MultiDiscrete(self.sizes) if multi else Discrete(3)
        entries = Dict(observation=VECTOR, action_mask=MultiBinary(sum(self.sizes)))
        self.observation_space = VECTOR if in_info else entries

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe()

    def step(self, action):
        assert not (self.forbidden == action).any()
        observation, info = self._observe()
        return observation, 1.0, self.np_random.random() < 0.2, False, info

    def _observe(self):
        self.forbidden = self.np_random.integers(self.sizes)
        masks = [
            np.int8(np.arange(n) != f) for n, f in zip(self.sizes, self.forbidden, strict=True)
        ]
        if self.in_info:
            return VECTOR.sample(), {"action_mask": tuple(masks)}
        return {"observation": VECTOR.sample(), "action_mask": np.concatenate(masks)}, {}


class Recall(gymnasium.Env):
    """A cue shows at the first step only. Naming it at the last earns 1; a guess averages 0.5."""

    observation_space, action_space = Box(-1.0, 1.0, (2,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.time += 1
        ended = self.time == 6
        return (
            np.float32([0, self.time == 5]),
            float(ended and action == self.cue),
            ended,
            False,
            {},
        )


class Faulty(Spaces):
    """At its 40th step it gives a ``value`` as its observation or its reward."""

    def __init__(self, source, value):
        super().__init__()
        self.source, self.value, self.steps = source, float(value), 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps += 1
        if self.steps == 40 and self.source == "observation":
            observation[1] = self.value
        elif self.steps == 40:
            reward = self.value
        return observation, reward, *rest


class Scripted(gymnasium.Env):
    """Episodes of ``length`` steps. ``info`` and ``reward`` are functions of the env itself."""

    def __init__(self, observations=VECTOR, actions=None, info=None, reward=None, length=4):
        self.observation_space, self.action_space = observations, actions or Discrete(3)
        self.info, self.reward = info or (lambda _: {}), reward or (lambda _: 1.0)
        self.length, self.episode, self.taken = length, -1, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.episode = 0, self.episode + 1
        return self.observation_space.sample(), self.info(self)

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        self.taken.append(np.copy(action))
        ended = self.time == self.length
        return self.observation_space.sample(), self.reward(self), ended, False, self.info(self)


class Steer(gymnasium.Env):
    """Push a point to the origin, by a force that is given in the units ``low`` to ``high``."""

    observation_space = Box(-np.inf, np.inf, (1,))

    def __init__(self, low, high):
        self.action_space, self.range = Box(low, high, (1,)), (low, high)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, 1)
        return np.float32(self.place), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.place = self.place + 0.25 * np.interp(action, self.range, (-1, 1))
        return np.float32(self.place), -abs(self.place.item()), False, False, {}


class OpensOnce(Scripted):
    """Reports success in every second episode."""

    is_open = False

    def __init__(self):
        if OpensOnce.is_open:
            raise RuntimeError("the simulator is already open")
        OpensOnce.is_open = True
        super().__init__(info=lambda env: {"success": env.episode % 2 == 0 and env.time == 2})

    def close(self):
        OpensOnce.is_open = False


class Named(Scripted):
    """Pays the sum of its arguments, whatever they are called."""

    def __init__(self, **arguments):
        super().__init__(reward=lambda _: sum(arguments.values()), length=1)


class Global(Scripted):
    """Draws from every global generator."""

    def __init__(self):
        offset = np.random.rand()  # noqa: NPY002
        draws = (random.random, np.random.randn, lambda: torch.rand(()).item())
        super().__init__(
            Box(-1.0, 1.0, (3,)), reward=lambda _: offset + sum(draw() for draw in draws)
        )


class Chatty(Scripted):
    """Its ``info`` has everything that a vector env could stumble on."""

    def __init__(self):
        super().__init__(info=self.chatter)

    def chatter(self, _):
        size = self.np_random.integers(2, 6)
        sometimes = {"reward_rare": 2.0, "reward_mixed": "none", "success": [], "action_mask": None}
        return {
            "ragged": np.arange(size),
            "changing": [None, {"nested": 1}, "text", object()][size % 4],
            "reward_parts": np.ones(size),
            "reward_wild": [np.nan, np.inf, 1.0, 2.0][size % 4],
            "reward_mixed": 1,
            7: "a key that is not text",
            "episode": self,
        } | (sometimes if size == 2 else {})


for task in (Spaces, Masked, Recall, Faulty, Scripted, Steer, OpensOnce, Named, Global, Chatty):
    if f"{task.__name__}-v0" not in gymnasium.registry:
        gymnasium.register(f"{task.__name__}-v0", task)
