"""The compiled path computes what the plain one does."""

import pytest
import torch
from torch._inductor import config as inductor_config
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

import torchrl_options as tro
from tests.helpers import agent_and_rollout, gradients, learner_of, scramble, total
from torchrl_options.cli.sweeps import compose_config
from torchrl_options.training.compilation import Compiled
from torchrl_options.training.optimizers import DEFAULTS, Optimizer

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def make_learner(device, *overrides):
    torch.manual_seed(0)
    config = compose_config("env=Pendulum-v1", "num_envs=4", "rollout_length=8", *overrides)
    # Stacked, the observations are wide enough for the compiler's vector instructions.
    env = tro.make_env(config.env, 4, device=device, max_episode_steps=5, frame_stack=23)
    agent = tro.make_agent(env.observation_spec, env.action_spec, config.agent["num_options"])
    return env, learner_of(config, env, scramble(agent, 0.1))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "overrides",
    [("algo=oc_hd",), ("algo=idaac", "update.minibatches=2", "update.value_epochs=2")],
    ids=["oc_hd", "idaac"],
)
def test_compiled_updates_match_plain_ones(overrides, device, recwarn):
    env, plain = make_learner(device, *overrides, "compile=false")
    _, compiled = make_learner(device, *overrides, "compile=true")
    start = parameters_to_vector(plain.loss.parameters())
    for seed, rollout in enumerate(tro.LeanCollector(env, plain.loss.agent, 32, 160)):
        for learner in (plain, compiled):
            torch.manual_seed(seed)
            learner.update(rollout.clone(), 0.0)
    weights = [parameters_to_vector(learner.loss.parameters()) for learner in (plain, compiled)]
    assert (weights[0] - start).abs().max() > 5e-3
    assert_close(*weights, atol=2e-5, rtol=0)
    assert compiled.pop_metrics() == pytest.approx(plain.pop_metrics(), rel=1e-3, abs=1e-5)
    assert not any("uncompiled" in str(warning.message) for warning in recwarn)


@pytest.mark.parametrize("device", DEVICES)
def test_compiled_acting_samples_from_the_current_policy(device):
    env = tro.make_env("FourRooms", 50, device=device)
    agent = tro.make_agent(env.observation_spec, env.action_spec, 3, selector="softmax")
    collector = tro.LeanCollector(env, agent, 20_000, compile=True)
    collector.rollout()
    scramble(agent)
    batch = collector.rollout()
    outputs = tro.AgentPass(agent, batch)
    policy = outputs.policies.of_option(batch["option"])
    assert_close(batch["action_log_prob"], policy.log_prob(batch["action"]), atol=1e-5, rtol=0)
    started, running = batch["option_started"][..., 0], ~batch["is_init"][..., 0]
    ending = tro.functional.pick(outputs.termination, batch["previous_option"])
    one_hot = torch.nn.functional.one_hot
    for drawn, probs in [
        (one_hot(batch["action"]).flatten(0, 1), policy.log_probs.exp().flatten(0, 1)),
        (one_hot(batch["option"])[started], outputs.option_probs[started]),
        (started[running], ending[running]),
    ]:
        assert_close(drawn.float().mean(0), probs.mean(0), atol=0.02, rtol=0)
    assert (batch["option"] == batch["previous_option"])[~started].all()


def test_without_a_compiler_it_warns_and_still_works():
    layer, inputs = torch.nn.Linear(3, 2), {"x": torch.ones(3)}
    function = Compiled(lambda entries: {"y": layer(entries["x"]).tanh()}, layer)
    settings = {"cpp.cxx": ("no-such-compiler",), "force_disable_caches": True}
    with inductor_config.patch(settings), pytest.warns(UserWarning, match="uncompiled"):
        assert_close(function(inputs)["y"], layer(inputs["x"]).tanh())


@pytest.mark.parametrize("kind", ["oc_hd", "idaac"])
def test_torch_compile_takes_the_loss_without_a_graph_break(kind):
    agent, batch = agent_and_rollout("Pendulum-v1", selector="softmax")
    if kind == "oc_hd":
        loss = tro.OptionCriticLoss(agent, hellinger_coeff=0.1)
    else:
        loss = tro.IDAACLoss(agent)
        loss.add_targets(batch)
    values = [total(f(batch)) for f in (loss, torch.compile(loss, fullgraph=True, backend="eager"))]
    assert_close(*(gradients(value, loss.parameters()) for value in values))


@pytest.mark.parametrize("algo", ["oc_hd", "idaac"])
def test_gradients_mix_no_devices_and_never_wait_for_one(algo):
    """Meta tensors have no values, so reading one back raises, as does meeting a CPU tensor."""
    env, learner = make_learner("cpu", f"algo={algo}")
    rollout = tro.LeanCollector(env, learner.loss.agent, 32).rollout()
    if algo == "idaac":
        learner.loss.add_targets(rollout)
    groups = learner.loss.to("meta").parameter_groups()
    learner.loss.targets.fixed_shapes = True
    for stage in learner.stages:
        stage.optimizers = {name: Optimizer(groups[name], DEFAULTS) for name in stage.optimizers}
        with learner.loss.unwatched():
            results = stage.differentiate(dict(rollout.to("meta").items(True, True)))
        assert all(value.is_meta for value in results.values())
        for name, optimizer in stage.optimizers.items():
            assert optimizer.step(results[f"gradient/{name}"]).is_meta


def test_a_graph_that_the_compiler_gets_wrong_is_not_used(monkeypatch):
    def faulty(graph, *_, **__):
        return lambda *inputs: [0.8 * each for each in graph(*inputs)]

    monkeypatch.setattr(torch._inductor, "standalone_compile", faulty)
    layer, steps = torch.nn.Linear(2, 3), {"x": torch.ones(4, 2)}
    compiled = Compiled(lambda given: {"y": layer(given["x"])}, layer)
    with pytest.warns(UserWarning, match="compiled y differs"):
        assert_close(compiled(steps)["y"], layer(steps["x"]))


def test_a_sound_graph_with_a_loop_is_used(uncompiled_graphs, recwarn):
    config = compose_config("algo=a2c", "env=Pendulum-v1", "num_envs=4", "compile=true")
    env = tro.make_env(config.env, 4)
    agent = tro.make_agent(env.observation_spec, env.action_spec, recurrent="gru")
    learner_of(config, env, scramble(agent)).update(tro.LeanCollector(env, agent, 20).rollout(), 0)
    assert not any("uncompiled" in str(warning.message) for warning in recwarn)
