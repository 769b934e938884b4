"""Both streams' targets and gradients with given options, against the exact solution."""

import pytest
import torch
from torch.testing import assert_close

import torchrl_options as tro
from tests.helpers import gradients, scramble, total
from tests.objectives import mixed
from tests.objectives.mixed import DURATIONS, END, GAMMA, PLACES, SEEKER, STATES, Mixed

pytestmark = pytest.mark.usefixtures("float64")


def loss_of(mdp, **settings):
    loss = tro.OptionCriticLoss(mdp.agent, gamma=GAMMA, **settings)
    loss.terms["own_critic"].scaled = False
    return loss


@pytest.mark.parametrize(("cost", "lmbda"), [(0.0, 0.0), (0.3, 0.6), (0.0, 1.0)])
@pytest.mark.parametrize("truncated", [False, True])
def test_the_expected_targets_of_both_streams_are_the_true_values(cost, lmbda, truncated):
    mdp = Mixed(cost)
    loss = loss_of(mdp, lmbda=lmbda, deliberation_cost=cost)
    with torch.no_grad():
        for state, option, taken in PLACES:
            paths, chances = [], []
            for action, reached, move in mdp.moves(state, option):
                first = (state, option, taken, option, taken == 0, action, reached)
                arrival = (
                    (0, None, 0) if truncated or reached == END else (reached, option, taken + 1)
                )
                for second, chance in mdp.steps(*arrival):
                    paths.append([first, second])
                    chances.append(move.item() * chance)
            batch, chances = (
                loss.add_targets(mdp.batch(paths, truncated))[:, 0],
                torch.tensor(chances),
            )
            assert_close(chances @ batch["value_target"][:, 0], mdp.q[state, option, taken])
            assert_close(chances @ batch["advantage"][:, 0], torch.tensor(0.0))
            if option == SEEKER:
                assert_close(chances @ batch["own_target"], mdp.w[state])


@pytest.mark.parametrize(
    ("term", "part", "settings"),
    [
        ("loss_termination", "termination", {"deliberation_cost": 0.3}),
        ("loss_selector", "selector", {"deliberation_cost": 0.3}),
        ("loss_selector", "selector", {"clip_epsilon": 0.2}),
        ("loss_choice", "termination", {"double_actor": True}),
        ("loss_choice", "selector", {"double_actor": True, "clip_epsilon": 0.2}),
    ],
)
def test_the_choice_follows_the_gradient_of_the_tasks_return(term, part, settings):
    mdp = Mixed(settings.get("deliberation_cost", 0.0))
    batch, weights = mdp.visited_steps()
    entries = loss_of(mdp, reduction="none", **settings)(batch)
    parameters = list(getattr(mdp.agent, part).parameters())
    truth = gradients(-mdp.performance, parameters)
    assert truth[0].abs().max() > 1e-4
    assert_close(gradients(weights @ entries[term][:, 0], parameters), truth)


@pytest.mark.parametrize("clip_epsilon", [None, 0.2])
def test_each_policy_follows_its_own_stream_and_a_given_one_none(clip_epsilon):
    mdp = Mixed()
    loss, weight = (
        loss_of(mdp, reduction="none", clip_epsilon=clip_epsilon),
        mdp.agent.policy.logits.weight,
    )

    def by_option(value):
        return gradients(value, [weight])[0].view(len(mixed.CHOICES), -1)

    batch, weights = mdp.visited_steps()
    found, truth = (
        by_option(weights @ loss(batch)["loss_objective"][:, 0]),
        by_option(-mdp.performance),
    )
    assert_close(found[[mixed.FREE, mixed.SHORT]], truth[[mixed.FREE, mixed.SHORT]])
    assert not found[[mixed.SCRIPT, mixed.PRIMITIVE, mixed.LONG]].any()

    visits = mdp.start @ mdp.own_resolvent
    steps = [(s, *move) for s in range(STATES) for move in mdp.moves(s, SEEKER)]
    batch = mdp.batch([[(s, -1, 0, SEEKER, True, action, end)] for s, action, end, _ in steps])
    weights = torch.stack([visits[s] * chance for s, *_, chance in steps]).detach()
    truth = by_option(-mdp.start @ mdp.w)
    assert truth.abs().max() > 1e-3
    assert_close(by_option(weights @ loss(batch)["loss_objective"][:, 0]), truth)


def test_the_true_values_are_where_both_critics_rest():
    mdp = Mixed()
    batch, weights = mdp.visited_steps()
    entries = loss_of(mdp, reduction="none")(batch)
    for name in ("loss_critic", "loss_own_critic"):
        value = weights @ entries[name][:, 0]
        assert value > 1e-3
        for gradient in gradients(value, mdp.agent.value_parameters()):
            assert_close(gradient, torch.zeros_like(gradient))


def test_the_agent_acts_as_the_solved_process_does():
    mdp, count = Mixed(), 20_000
    for arrival in [(0, None, 0), (1, mixed.SCRIPT, 2), (2, mixed.SCRIPT, 3), (1, mixed.FREE, 5)]:
        steps = list(mdp.steps(*arrival))
        inputs = mdp.batch([[steps[0][0]]])[0].select(*mdp.agent.in_keys).expand(count).clone()
        played = mdp.agent(inputs)
        for option in mixed.CHOICES:
            for action in range(mixed.ACTIONS):
                truth = sum(p for step, p in steps if (step[3], step[5]) == (option, action))
                seen = ((played["option"] == option) & (played["action"] == action)).double().mean()
                assert seen.item() == pytest.approx(truth, abs=0.012)
        assert (played["next", "option_steps"] <= max(*DURATIONS.values(), arrival[2] + 1)).all()


def cart_pole(options, length=64):
    env = tro.make_env("CartPole-v1", 4, backend="gymnasium")
    agent = tro.make_agent(
        env.observation_spec, env.action_spec, options=options, selector="softmax"
    )
    return scramble(agent, 0.05), tro.LeanCollector(env, agent, 4 * length).rollout()


def test_the_units_of_an_options_reward_change_nothing():
    results = []
    for unit in (1.0, 1e4):
        torch.manual_seed(0)
        rewards = [lambda td, unit=unit: unit * td["observation"][:, 0], lambda td: td["action"]]
        agent, batch = cart_pole([*(tro.Option(reward=each) for each in rewards), tro.Option()])
        loss = tro.OptionCriticLoss(agent, normalize_advantage=True)
        results.append(gradients(total(loss(batch)), agent.parameters()))
    assert_close(*results)
    advantage = loss.add_targets(batch)["advantage"][..., 0]
    for option in range(3):
        own = advantage[batch["option"] == option]
        assert_close(
            torch.stack([own.mean(), own.std(correction=0)]),
            torch.tensor([0.0, 1.0]),
            atol=1e-6,
            rtol=0,
        )


def test_the_regularisers_leave_given_options_alone():
    options = [
        tro.Option(0),
        tro.Option(reward=lambda td: td["action"]),
        tro.Option(),
        tro.Option(),
    ]
    agent, batch = cart_pole(options)
    loss = tro.BalancedOptionsLoss(agent, hellinger_target=1.0)
    (pushed,) = gradients(loss(batch)["loss_hellinger"], [agent.policy.logits.weight])
    assert pushed.view(4, -1).any(-1).tolist() == [False, False, True, True]
    loss.add_targets(batch)
    option, previous = batch["option"], batch["previous_option"]
    balance, duration = batch["balance_advantage"], batch["duration_advantage"]
    assert balance.any()
    assert duration.any()
    assert not balance[(option < 2) | (previous < 2)].any()
    assert not duration[previous < 2].any()


def test_without_two_learned_options_there_is_nothing_to_balance_or_keep_apart():
    agent, _ = cart_pole([tro.Option(0), tro.Option(1, 4), tro.Option()], length=1)
    assert not {"hellinger", "balance"} & {*tro.BalancedOptionsLoss(agent).terms.names}


@pytest.mark.parametrize("as_type", [torch.bool, torch.int8, torch.float32])
def test_a_subgoal_ends_its_return_whatever_the_type_of_its_condition(as_type):
    for subgoal in (True, False):
        always = {"termination": lambda td: torch.ones(td.shape, dtype=as_type), "subgoal": subgoal}
        agent, batch = cart_pole([tro.Option(reward=lambda td: 1.0, **always)], length=4)
        loss = tro.OptionCriticLoss(agent)
        loss.terms["own_critic"].scaled = False
        assert (loss.add_targets(batch)["own_target"] == 1).all() == subgoal
