"""A run compiles a user's code by default only where a graph stays true to it."""

import random
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tensordict.nn import TensorDictModule
from torch import nn

import torchrl_options as tro
from tests import extensions
from tests.helpers import agent_and_rollout
from torchrl_options.training import compilation
from torchrl_options.training.attributes import Attributes
from torchrl_options.training.traceable import Reach, why_untraceable

GAIN, SETTINGS, TABLE = 2.0, SimpleNamespace(gain=2.0), torch.ones(3)
LEARNED = torch.ones(3, requires_grad=True)


def noisy(x):
    return x + random.random()


def imports_late(x):
    import time

    return x * time.time()


class Scaled(nn.Module):
    offset = 0.0

    def __init__(self, function=None):
        super().__init__()
        self.layer, self.function = nn.Linear(3, int(np.prod([3]))), function

    def forward(self, x):
        return GAIN * self.layer(x).tanh() + self.offset


class Stepping(Scaled):
    def step(self, x):
        return noisy(x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * SETTINGS.gain,
        lambda x: x * LEARNED,
        lambda x: torch.as_tensor(np.sin(x)),
        lambda x: x * x.tolist()[0],
        lambda x: print(x) or x,
        lambda x: [noisy(row) for row in x],
        partial(noisy),
        imports_late,
        torch.no_grad()(noisy),
    ],
)
def test_code_that_leaves_torch_is_found(function):
    assert not Reach(Scaled(function)).is_closed
    assert not Reach(TensorDictModule(function, ["x"], ["y"])).is_closed


def test_so_are_a_hook_a_helper_method_and_an_option():
    hooked = nn.Linear(3, 3)
    hooked.register_forward_hook(lambda _, inputs, output: noisy(output))
    assert not Reach(hooked).is_closed
    assert not Reach(Stepping()).is_closed
    options = [tro.Option(termination=lambda td: noisy(td["observation"][:, 0]) > 1), tro.Option()]
    agent, _ = agent_and_rollout(num_options=1, options=options)
    assert why_untraceable(tro.OptionCriticLoss(agent))


def test_code_in_plain_torch_is_compiled():
    options = [tro.Option(termination=lambda td: td["observation"][:, 0] > GAIN), tro.Option()]
    agent, _ = agent_and_rollout(num_options=1, options=options, recurrent="gru")
    terms = [extensions.Bonus(), extensions.Anchor()]
    assert why_untraceable(tro.OptionCriticLoss(agent, extra_terms=terms)) is None
    assert Reach(Scaled(torch.tanh)).is_closed


def test_a_graph_follows_a_constant_that_changes(monkeypatch, uncompiled_graphs):
    module, x = Scaled(), torch.ones(3)
    function = compilation.Compiled(lambda entries: {"y": module(entries["x"])}, module)
    first = function({"x": x})["y"]
    monkeypatch.setitem(globals(), "GAIN", 4.0)
    assert function({"x": x})["y"].allclose(2 * first)
    monkeypatch.setattr(Scaled, "offset", 1.0)
    assert function({"x": x})["y"].allclose(2 * first + 1)


def test_so_it_does_a_tensor_that_changes_in_place(uncompiled_graphs):
    table, x = torch.ones(3), torch.ones(3)
    module = Scaled(lambda x: x + table.double().float())
    function = compilation.Compiled(lambda entries: {"y": module.function(entries["x"])}, module)
    assert function({"x": x})["y"].tolist() == [2, 2, 2]
    table[1] = 5
    assert function({"x": x})["y"].tolist() == [2, 6, 2]


def test_code_that_keeps_a_list_runs_at_every_call(uncompiled_graphs):
    seen = []
    module = Scaled(lambda x: seen.append(1) or x + 1)
    function = compilation.Compiled(lambda entries: {"y": module.function(entries["x"])}, module)
    with pytest.warns(UserWarning, match="outside its module"):
        function({"x": TABLE})
    before = len(seen)
    function({"x": TABLE})
    assert len(seen) == before + 1


@pytest.mark.parametrize(
    "function",
    [lambda x: x * torch.tensor([x.mean(), x.max()]).sum(), lambda x: x * len(x.unique())],
)
def test_values_that_slip_past_the_trace_are_not_frozen(function, uncompiled_graphs):
    compiled = compilation.Compiled(lambda entries: {"y": function(entries["x"])}, Scaled())
    with pytest.warns(UserWarning, match="uncompiled"):
        compiled({"x": torch.ones(3)})
    assert compiled({"x": torch.arange(3.0)})["y"].tolist() == [0, 3, 6]


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net[0].register_forward_hook(lambda _, inputs, output: 0.1 * output),
        lambda net: setattr(net[1], "negative_slope", 0.9),
        lambda net: net.__setitem__(1, nn.Tanh()),
        lambda net: net.load_state_dict({k: -v for k, v in net.state_dict().items()}, assign=True),
    ],
)
def test_a_graph_follows_changes_to_torchs_own_modules(change, uncompiled_graphs):
    net, x = nn.Sequential(nn.Linear(3, 9), nn.LeakyReLU()), torch.ones(3)
    compiled = compilation.Compiled(lambda entries: {"y": net(entries["x"])}, net)
    before = compiled({"x": x})["y"]
    change(net)
    assert compiled({"x": x})["y"].equal(net(x))
    assert not before.equal(net(x))


def test_a_compiled_option_still_names_its_bad_action(uncompiled_graphs, recwarn):
    env = tro.make_env("Pendulum-v1", 4)
    faster = tro.Option(policy=lambda td: 3.0 * (td["observation"][:, 2].abs() > 1.5), name="wild")
    agent = tro.make_agent(env.observation_spec, env.action_spec, options=[faster])
    collector = tro.LeanCollector(env, agent, 400, compile=True)
    with pytest.raises(tro.UsageError, match=r"'wild' gave the action \[3.0\]"):
        collector.rollout()
    assert not any("uncompiled" in str(warning.message) for warning in recwarn)


def test_a_trial_leaves_nested_containers_as_they_were():
    part = Scaled(abs)
    part.seen = {"a": [1], "b": ([2], TABLE)}
    with Attributes(part).preserved() as changed:
        part.seen["a"].append(0)
        part.seen["b"][0].append(0)
    assert (changed, part.seen) == ([("", "seen")], {"a": [1], "b": ([2], TABLE)})
