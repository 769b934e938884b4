"""An exported agent against the original, over whole episodes of a task's raw observations."""

import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch.testing import assert_close
from torchrl.data import Categorical, Composite, Unbounded

import torchrl_options as tro
from tests.helpers import scramble
from tests.modules.test_group import make_signs
from torchrl_options.analysis.evaluation import acting
from torchrl_options.cli.main import main
from torchrl_options.exporting.formats import export_agent

SPACES = "tests.tasks:Spaces-v0"
CASES = {
    "stacked": ("oc_hd", "Pendulum-v1", {}, None),
    "lstm": ("dac", "CartPole-v1", {}, "lstm"),
    "flat gru": ("ppo", SPACES, {"observations": "unlike_tuple", "actions": "shifted"}, "gru"),
    "pictures": ("oc", SPACES, {"observations": "dict", "actions": "bounded"}, None),
    "masked": ("ppoc", "tests.tasks:Masked-v0", {"multi": True}, None),
}


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")


def opened(path):
    """The exported step as a function of named tensors."""
    if path.suffix == ".pt2":
        return torch.export.load(path).module()
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_outputs()]

    def step(inputs):
        outputs = session.run(names, {name: value.numpy() for name, value in inputs.items()})
        return dict(zip(names, map(torch.from_numpy, outputs), strict=True))

    return step


def trained(run_dir, algo, env, options, recurrent):
    sizes = {"num_envs": 2, "rollout_length": 16, "total_frames": 64, "eval_episodes": 1}
    task, agent = {"options": options, "frame_stack": 2}, {"recurrent": recurrent}
    tro.train(
        algo, env, run_dir=run_dir, task=task, agent=agent, update={"minibatches": 2}, **sizes
    )
    return scramble(tro.load_agent(run_dir), 0.1)


def named(observation, name="observation"):
    """Gymnasium's batched observation by the names that the guide gives."""
    if isinstance(observation, np.ndarray):
        return {name: torch.tensor(observation)}
    parts = observation.items() if isinstance(observation, dict) else enumerate(observation)
    return {k: v for part, value in parts for k, v in named(value, f"{name}.{part}").items()}


def original_step(agent, step, monkeypatch):
    """The agent draws its own numbers, which are returned as the export's inputs."""
    drawn = {"uniform": [], "normal": []}

    def recording(function, kind):
        return lambda like: drawn[kind].append(function(like)) or drawn[kind][-1]

    with monkeypatch.context() as patched, torch.no_grad():
        patched.setattr(torch, "rand_like", recording(torch.rand_like, "uniform"))
        patched.setattr(torch, "randn_like", recording(torch.randn_like, "normal"))
        agent(step)
    rows = len(step)
    return {k: torch.cat([each.reshape(rows, -1) for each in v], 1) for k, v in drawn.items() if v}


def play(agent, exported, interface, envs, monkeypatch):
    """Each side carries its own state. Return the options."""
    rows, (observation, _) = envs.num_envs, envs.reset(seed=0)
    theirs = agent.initial_state(rows)
    ours = {
        k: torch.zeros(rows, *shape, dtype=kind) for k, (shape, kind) in interface.inputs.items()
    }
    first, episodes, options = np.ones(rows, bool), np.zeros(rows), []
    while episodes.min() < 2:
        given = named(observation) | {"is_init": torch.tensor(first)[:, None]}
        if "observation.action_mask" in given:
            given["action_mask"] = given["observation.action_mask"].bool()
        theirs.update(TensorDict(given, [rows]).unflatten_keys("."))
        noise = original_step(agent, theirs, monkeypatch)
        ours |= {name: value.to(interface.inputs[name][1]) for name, value in given.items()}
        outputs = exported(ours | noise)
        assert_close(outputs, {k: theirs[tuple(k.split("."))] for k in outputs}, atol=1e-4, rtol=0)
        options.append(outputs["option"])
        ours |= {k.removeprefix("next."): v for k, v in outputs.items() if k.startswith("next.")}
        theirs = theirs["next"].clone()
        observation, _, ended, cut, _ = envs.step(outputs["action"].numpy())
        episodes += (first := ended | cut)
    return torch.stack(options)


@pytest.mark.parametrize(("case", "suffix"), [*((case, "onnx") for case in CASES), ("lstm", "pt2")])
def test_an_exported_agent_plays_whole_episodes_as_the_original(
    tmp_path, monkeypatch, case, suffix
):
    agent = trained(tmp_path / "run", *CASES[case])
    interface = export_agent(agent, path := tmp_path / f"agent.{suffix}")
    assert str(Path(tro.__file__).parent).encode() not in path.read_bytes()
    _, task, options, _ = CASES[case]
    for rows in (1, 5):
        make = [lambda: gymnasium.make(task, disable_env_checker=True, **options)] * rows
        envs = gymnasium.vector.SyncVectorEnv(make, autoreset_mode="SameStep")
        used = play(agent, opened(path), interface, envs, monkeypatch)
    assert len(used.unique()) > 1 or agent.num_options == 1


def small_agent(**arguments):
    spec = Composite(observation=Unbounded((3,)))
    return scramble(tro.make_agent(spec, Categorical(4), 3, hidden_sizes=[8], **arguments), 1.0)


@pytest.mark.parametrize("noise", [True, False])
def test_a_greedy_export_draws_only_for_terminations_and_that_can_be_turned_off(tmp_path, noise):
    agent = small_agent(selector="softmax")
    interface = export_agent(agent, tmp_path / "a.pt2", greedy=noise, noise=noise)
    assert ("uniform" in interface.inputs) == noise
    inputs = {"observation": torch.randn(50, 3), "previous_option": torch.arange(50) % 3}
    inputs["is_init"] = torch.zeros(50, 1, dtype=torch.bool)
    draws = torch.rand(50, 1) if noise else torch.full((50, 1), 0.5)
    outputs = opened(tmp_path / "a.pt2")(inputs | ({"uniform": draws} if noise else {}))
    step = TensorDict(inputs, [50])
    seen = tro.AgentPass(agent, step)
    ends = seen.termination.gather(1, inputs["previous_option"][:, None]) > draws
    option = seen.option_probs.argmax(-1).where(ends[:, 0], inputs["previous_option"])
    assert 5 < ends.sum() < 45
    assert_close(outputs["option"], option)
    with acting(greedy=True):
        assert_close(outputs["action"], agent(step.set("forced_option", option))["action"])


def test_a_group_and_an_agent_wired_by_hand_export_too(tmp_path, monkeypatch):
    env = make_signs()
    agent = scramble(tro.make_agent(env.observation_spec, env.full_action_spec, 2, recurrent="gru"))
    export_agent(agent, tmp_path / "group.pt2")
    agent.recipe = None
    with pytest.raises(tro.UsageError, match="example="):
        export_agent(agent, tmp_path / "wired.pt2")
    interface = export_agent(agent, tmp_path / "wired.pt2", example=env.reset())
    step = agent.initial_state(4).set(("agents", "observation"), torch.randn(4, 3, 1))
    inputs = dict(step.flatten_keys(".").clone().items())
    inputs |= original_step(agent, step, monkeypatch)
    for name in ("group.pt2", "wired.pt2"):
        outputs = opened(tmp_path / name)({key: inputs[key] for key in interface.inputs})
        assert_close(outputs["action"], step["agents", "action"])


@pytest.mark.parametrize(
    ("probabilities", "message"),
    [
        (lambda x: x[:, :3].softmax(-1) if x.sum() > 0 else x[:, 3:6].softmax(-1), "be traced"),
        (lambda x: torch.from_numpy(x.numpy()[:, :3]).softmax(-1), "be traced"),
        (lambda x: (x[:, :3] + torch.bernoulli(x[:, :3].sigmoid())).softmax(-1), "rand_like"),
    ],
    ids=["branch", "numpy", "other randomness"],
)
def test_what_cannot_be_traced_gets_a_message_and_no_file(tmp_path, capfd, probabilities, message):
    agent = small_agent(selector=TensorDictModule(probabilities, ["features"], ["option_probs"]))
    with pytest.raises(tro.UsageError, match=message):
        export_agent(agent, tmp_path / "a.pt2")
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


def test_the_command_exports_a_checkpoint_that_plain_torch_runs(tmp_path, capsys):
    words = ["env=Pendulum-v1", "num_envs=2", "rollout_length=16", "total_frames=64"]
    words += ["checkpoint_every=32", "eval_episodes=1", "algo=a2c", f"run_dir={tmp_path}"]
    assert main(["train", *words]) == 0
    export = ["export", str(tmp_path), "checkpoint=32", "noise=no"]
    assert [main([*export, *out]) for out in ([], ["out=a.zip"], [f"out={tmp_path}/a.pt2"])] == [
        2,
        2,
        0,
    ]
    assert "input   observation           float32  [batch, 3]" in capsys.readouterr().out
    script = """import sys, torch
step = torch.export.load("a.pt2").module()
first = {"previous_option": torch.tensor([0]), "is_init": torch.tensor([[True]])}
print(step({"observation": torch.ones(1, 3), **first})["action"].item())
assert not {"torchrl", "tensordict", "torchrl_options"} & set(sys.modules)"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    agent = tro.load_agent(tmp_path / "checkpoints/checkpoint-000000000032.torchrl")
    with acting(greedy=True):
        action = agent(agent.initial_state().set("observation", torch.ones(3)))["action"]
    assert float(printed) == pytest.approx(action.item(), abs=1e-6)


def test_options_that_are_functions_or_agents_export_with_their_state(tmp_path, monkeypatch):
    options = [
        tro.Option(policy=lambda td: td["observation"][..., 2:].clamp(-2, 2), termination=8),
        tro.Option(policy=trained(tmp_path / "run", *CASES["stacked"]), termination=4),
        tro.Option(initiation=lambda td: td["observation"][..., 0] > 0),
    ]
    env = tro.make_env("Pendulum-v1")
    specs = env.observation_spec, env.action_spec
    agent = scramble(tro.make_agent(*specs, options=options, selector="softmax"), 0.1)
    interface = export_agent(agent, path := tmp_path / "agent.onnx")
    make = [lambda: gymnasium.make("Pendulum-v1")] * 4
    envs = gymnasium.vector.SyncVectorEnv(make, autoreset_mode="SameStep")
    assert len(play(agent, opened(path), interface, envs, monkeypatch).unique()) == 3
