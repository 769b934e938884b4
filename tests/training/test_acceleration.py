"""An accelerated loss and agent do what the plain ones do, in a user's own loop."""

import pickle
from copy import deepcopy

import pytest
import torch
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close
from torchrl.collectors import Collector
from torchrl.envs import SerialEnv

import torchrl_options as tro
from tests.helpers import agent_and_rollout, gradients, scramble, total
from tests.modules.test_group import make_signs

pytestmark = pytest.mark.filterwarnings("error:Running uncompiled")


def pair(**arguments):
    agent, batch = agent_and_rollout("Pendulum-v1", selector="softmax", **arguments)
    plain = tro.OptionCriticLoss(agent, hellinger_coeff=0.1)
    fast = tro.accelerate(deepcopy(plain))
    for loss in (plain, fast):
        loss(batch)
    return plain, fast, batch


def test_a_loop_on_a_stock_collector_learns_the_same_weights():
    env = tro.make_env("CartPole-v1", 4)
    agent = scramble(tro.make_agent(env.observation_spec, env.action_spec, 3), 0.1)
    plain = tro.OptionCriticLoss(deepcopy(agent), hellinger_coeff=0.1)
    fast = tro.accelerate(tro.OptionCriticLoss(agent, hellinger_coeff=0.1))
    optimizers = {loss: torch.optim.SGD(loss.parameters(), 0.05) for loss in (plain, fast)}
    arguments = {"frames_per_batch": 32, "total_frames": 160}
    for batch in Collector(env, agent, auto_register_policy_transforms=True, **arguments):
        policy = tro.AgentPass(plain.agent, batch).policy_of(batch["option"])
        assert_close(batch["action_log_prob"], policy.log_prob(batch["action"]), atol=1e-5, rtol=0)
        for loss, optimizer in optimizers.items():
            optimizer.zero_grad()
            total(loss(batch)).backward()
            optimizer.step()
    assert_close(*(parameters_to_vector(loss.parameters()) for loss in optimizers))
    assert_close(agent.normalizer.state_dict(), plain.agent.normalizer.state_dict())


@pytest.mark.usefixtures("uncompiled_graphs")
class TestWithTracedGraphs:
    @pytest.mark.parametrize(
        "combine",
        [
            lambda terms: total(terms) / 4,
            lambda terms: terms["loss_critic"],
            lambda terms: total(terms) + terms["loss_objective"],
        ],
    )
    def test_any_use_of_the_terms_has_its_own_gradient(self, combine):
        *losses, batch = pair()
        assert_close(*(gradients(combine(loss(batch)), loss.parameters()) for loss in losses))

    def test_settings_and_frozen_parts_take_effect(self):
        *losses, batch = pair()
        for loss in losses:
            loss(batch)
            loss.gamma, loss.entropy_coeff = 0.5, 0.3
        assert_close(*(dict(loss(batch)) for loss in losses))
        for loss in losses:
            loss.agent.encoder.requires_grad_(False)
            for _ in range(2):
                loss.zero_grad()
                total(loss(batch)).backward()
        assert_close(*([each.grad for each in loss.parameters()] for loss in losses))

    def test_evaluation_can_force_an_option_or_swap_the_selector(self):
        agent = pair()[1].agent
        agent.selector.logits.bias.data[0] = 50.0
        for settings, low, high in [
            ({}, 1, 1),
            ({"uniform": True}, 0.2, 0.5),
            ({"option": 1}, 0, 0),
        ]:
            assert low <= tro.evaluate(agent, "Pendulum-v1", 4, **settings)["option_use"][0] <= high

    def test_a_group_gets_the_plain_terms(self):
        env = SerialEnv(2, make_signs)
        agent = tro.make_agent(env.observation_spec, env.full_action_spec, 2)
        plain = tro.OptionCriticLoss(deepcopy(agent))
        fast = tro.accelerate(tro.OptionCriticLoss(agent))
        arguments = {"frames_per_batch": 12, "total_frames": 36}
        for batch in Collector(env, agent, auto_register_policy_transforms=True, **arguments):
            assert_close(dict(fast(batch)), dict(plain(batch)))

    def test_a_random_term_keeps_the_gradient_of_its_own_draw(self):
        class Noisy(tro.Term):
            def forward(self, outputs, batch):
                return {"loss_noisy": torch.randn(batch.option.shape) * outputs.state_value}

        agent, batch = agent_and_rollout()
        loss = tro.accelerate(tro.OptionCriticLoss(agent, extra_terms=[Noisy()]))
        loss(batch)
        with pytest.warns(UserWarning, match="random numbers"):
            value = loss(batch)["loss_noisy"]
        # The term is linear in the critic's head, so that times its gradient is the term.
        head = list(agent.critic.parameters())
        assert_close(
            sum((w * g).sum() for w, g in zip(head, gradients(value, head), strict=True)), value
        )

    def test_a_copy_acts_by_its_own_weights(self):
        _, fast, batch = pair()
        for copy in (deepcopy(fast.agent), pickle.loads(pickle.dumps(fast.agent))):
            with torch.no_grad():
                step = [scramble(copy)(batch[:, 0].clone()) for _ in range(3)][-1]
            policy = tro.AgentPass(copy, step).policy_of(step["option"])
            assert_close(step["action_log_prob"], policy.log_prob(step["action"]))

    def test_actions_that_the_agent_did_not_choose_are_still_refused(self):
        _, fast, batch = pair()
        fast(batch.set("chosen_action", batch["action"]))
        with pytest.raises(tro.UsageError, match="did not choose"):
            fast(batch.set("action", -batch["action"]))


def test_it_refuses_code_that_a_graph_would_freeze():
    agent, _ = agent_and_rollout()
    agent.encoder.register_forward_hook(lambda *_: print("called"))
    with pytest.raises(tro.UsageError, match="more than torch"):
        tro.accelerate(tro.OptionCriticLoss(agent))


def test_exporting_an_accelerated_agent_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.delattr(torch._inductor, "standalone_compile")
    loss = tro.accelerate(tro.OptionCriticLoss(agent_and_rollout("Pendulum-v1")[0]))
    assert "action" in tro.export_agent(loss.agent, tmp_path / "agent.pt2").outputs
