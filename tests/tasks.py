"""Small Gymnasium tasks. Runs import them as ``tests.tasks:<id>``."""

import gymnasium
import numpy as np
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
        self.observation_space, self.action_space = OBSERVATIONS[observations], ACTIONS[actions]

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


for task in (Spaces, Masked, Recall, Faulty):
    if f"{task.__name__}-v0" not in gymnasium.registry:
        gymnasium.register(f"{task.__name__}-v0", task)
