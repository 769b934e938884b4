"""How a task's observations reach the networks."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from torch import nn
from torchrl import envs

import torchrl_options as tro
from tests.tasks import VECTOR


def pixels(*shape, high=255):
    return Box(0, high, shape, np.uint8)


def first_layers(observations, **arguments):
    """Each branch's first layer, with what it gets over a few steps."""
    env = tro.make_env("Scripted-v0", 2, observations=observations, **arguments)
    agent, seen = tro.make_agent(env.observation_spec, env.action_spec), {}
    for branch in [*getattr(agent.encoder, "branches", ()), agent.encoder]:
        for layer in [m for m in branch.modules() if isinstance(m, nn.Linear | nn.Conv2d)][:1]:
            layer.register_forward_pre_hook(lambda layer, inputs: seen.update({layer: inputs[0]}))
    return seen, tro.LeanCollector(env, agent, 6).rollout()


@pytest.mark.parametrize("normalize", [None, False])
@pytest.mark.parametrize(
    "observations",
    [pixels(128), pixels(2, 3), pixels(40, 40), pixels(7, 7, 3), Dict(ram=pixels(9), at=VECTOR)],
    ids=str,
)
def test_no_bytes_reach_a_network_unscaled(observations, normalize):
    seen, _ = first_layers(observations, normalize_observations=normalize)
    assert all(0.5 < inputs.abs().max() <= 1 for inputs in seen.values())


@pytest.mark.parametrize(
    ("shape", "channels", "sides"),
    [
        ((7, 7, 3), 3, (7, 7)),
        ((7, 9, 3), 3, (7, 9)),
        ((12, 12, 3), 3, (12, 12)),
        ((5, 5, 20), 20, (5, 5)),
        ((3, 40, 44), 3, (40, 44)),
        ((3, 7, 9), 3, (7, 9)),
        ((9, 6), 1, (9, 6)),
        ((2, 8, 9, 3), 6, (8, 9)),
    ],
)
def test_frames_stack_on_the_channels(shape, channels, sides):
    settings = {"normalize_observations": False, "length": 99}
    _, single = first_layers(pixels(*shape), **settings)
    ((layer, inputs),) = first_layers(pixels(*shape), frame_stack=4, **settings)[0].items()
    assert isinstance(layer, nn.Conv2d)
    assert inputs.shape == (2, 4 * channels, *sides)
    frames = single["observation"][0, [0, 0, 1, 2]].numpy()
    if shape[-2:] != sides:
        frames = np.moveaxis(frames, -1, -3)
    assert (255 * inputs[0]).numpy() == pytest.approx(frames.reshape(-1, *sides), abs=1e-3)


def test_a_dicts_pictures_get_convolutions_and_the_rest_is_one_vector():
    rest = Dict(at=VECTOR, mode=Discrete(3, start=-1))
    space = Dict(eyes=Dict(left=pixels(40, 40, 3)), map=Box(0, 1, (2, 6, 6)), **rest)
    seen, batch = first_layers(space)
    assert sorted(layer.in_channels for layer in seen) == [2, 3]
    assert {key: value.shape[2:] for key, value in batch["observation"].items(True, True)} == {
        ("eyes", "left"): (40, 40, 3),
        "map": (2, 6, 6),
        "vector": (6,),
    }


def test_a_vector_is_what_gymnasium_would_flatten_it_to():
    choices = MultiDiscrete([[2, 3], [4, 2]], start=[[1, -2], [0, 7]])
    inner = Tuple([Discrete(4, start=2), MultiBinary((2, 2)), Box(-9, 9, (), np.int16)])
    space, given = Dict(z=choices, a=inner, m=Box(-1, 1, (2, 3), np.float64)), []

    def record(env):
        return gymnasium.wrappers.TransformObservation(env, lambda o: given.append(o) or o, None)

    env = tro.make_env("Scripted-v0", observations=space, wrappers=[record])
    seen = env.rollout(4)["observation"][0]
    assert seen.numpy() == pytest.approx(np.stack([spaces.flatten(space, o) for o in given[:4]]))


def test_entries_are_chosen_by_name_and_text_is_left_out_once():
    space = Dict(goal=Dict(at=VECTOR, kind=Discrete(5)), mission=spaces.Text(9), speed=VECTOR)
    with pytest.warns(UserWarning, match="'mission' is left out") as caught:
        env = tro.make_env("Scripted-v0", 4, observations=space)
    assert len(caught) == 1
    assert env.reset()["observation"].shape == (4, 11)
    for entries, size in [(["goal"], 8), (["goal.kind", "speed"], 8), (["speed"], 3)]:
        env = tro.make_env("Scripted-v0", observations=space, entries=entries)
        assert env.reset()["observation"].shape == (1, size)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"observations": Dict(a=VECTOR, b=spaces.Sequence(VECTOR))}, "'b' is a Sequence"),
        ({"observations": spaces.Graph(VECTOR, None)}, "Graph"),
        ({"observations": Tuple([VECTOR, spaces.OneOf([VECTOR])])}, "'1' is a OneOf"),
        ({"observations": spaces.Text(5)}, "Text"),
        ({"actions": Dict(a=VECTOR)}, "action space is a Dict"),
    ],
)
def test_any_other_space_is_refused_by_name(arguments, message):
    with pytest.raises(tro.UsageError, match=message):
        tro.make_env("Scripted-v0", **arguments)


@pytest.mark.parametrize(
    ("space", "change", "message"),
    [
        (VECTOR, lambda seen: seen[:2], r"shape \[3\], but found shape \[2\]"),
        (Discrete(4), lambda _: 4, "not among the values"),
        (pixels(6, 6, 3), lambda seen: seen / 255, "uint8, cannot hold"),
    ],
)
def test_a_task_that_breaks_its_own_space_is_told_so(space, change, message):
    wrapper = partial(gymnasium.wrappers.TransformObservation, func=change, observation_space=None)
    with pytest.raises(tro.UsageError, match=message):
        tro.make_env("Scripted-v0", observations=space, wrappers=[wrapper]).reset()


def test_an_entry_may_have_the_name_of_the_joined_vector():
    _, batch = first_layers(Dict(vector=pixels(5), at=VECTOR))
    assert sorted(value.shape[-1] for value in batch["observation"].values()) == [3, 5]


def test_a_picture_that_a_transform_has_reordered_is_read_anew():
    env = tro.make_env("Scripted-v0", observations=pixels(8, 8, 3))
    env = env.append_transform(envs.ToTensorImage(in_keys=["observation"]))
    agent = tro.make_agent(env.observation_spec, env.action_spec)
    assert agent.encoder.network[1].in_channels == 3
    assert agent.normalizer.moments[0].mean[0].shape == (3, 1, 1)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda make: make().append_transform(envs.StepCounter()),
        lambda make: envs.TransformedEnv(make(), envs.CatFrames(2, -1, ["observation"])),
        lambda make: make().append_transform(envs.DTypeCastTransform(torch.float32, torch.float64)),
        lambda make: envs.SerialEnv(2, make),
        lambda make: make().append_transform(envs.CatTensors(["observation"], "joined")),
    ],
    ids=["counter", "frames", "cast", "serial", "joined"],
)
def test_the_request_to_normalise_outlasts_transforms(wrap):
    for normalize in (None, False):
        env = wrap(lambda n=normalize: tro.make_env("CartPole-v1", 2, normalize_observations=n))
        agent = tro.make_agent(env.observation_spec, env.action_spec)
        assert (agent.normalizer is None) == (normalize is False)
