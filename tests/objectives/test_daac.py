import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch.testing import assert_close

import torchrl_options as tro
from tests.helpers import agent_and_rollout, gradients, parts_reached, total
from torchrl_options.objectives.terms.features import AdvantagePrediction, OrderInvariance


def term_of(loss, kind):
    return next(term for term in loss.terms if isinstance(term, kind))


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize("hidden_size", [None, 4])
def test_which_term_reaches_which_network(name, hidden_size):
    agent, batch = agent_and_rollout(name, num_options=1, state_dependent_scale=True)
    loss = tro.IDAACLoss(agent, discriminator_hidden_size=hidden_size)
    parts = {name: part for name, part in agent.named_children() if name != "execution"}
    parts["head"] = term_of(loss, AdvantagePrediction)
    parts["discriminator"] = term_of(loss, OrderInvariance)
    terms = {key: value for key, value in loss(batch).items() if value.requires_grad}
    assert {key: parts_reached(value, parts) for key, value in terms.items()} == {
        "loss_objective": {"encoder", "policy"},
        "loss_entropy": {"encoder", "policy"},
        "loss_advantage": {"encoder", "head"},
        "loss_confusion": {"encoder"},
        "loss_discriminator": {"discriminator"},
        "loss_critic": {"value_encoder", "critic"},
    }


def test_the_groups_split_the_parameters_and_each_phase_runs_one_network_once():
    agent, batch = agent_and_rollout(num_options=1)
    loss = tro.IDAACLoss(agent)
    groups = loss.parameter_groups()
    grouped = sorted(id(parameter) for group in groups.values() for parameter in group)
    assert grouped == sorted(map(id, loss.parameters()))
    loss.add_targets(batch)
    calls = []
    for encoder in (agent.encoder, agent.value_encoder):
        encoder.register_forward_hook(lambda module, *_: calls.append(module))
    for phase, trained in [
        (loss.policy_loss, {"policy", "discriminator"}),
        (loss.value_loss, {"value"}),
    ]:
        value = total(phase(batch))
        reached = {
            n for n, group in groups.items() if any(g.any() for g in gradients(value, group))
        }
        assert reached == trained
    assert calls == [agent.encoder, agent.value_encoder]


def test_a_shared_encoder_is_refused():
    agent, _ = agent_and_rollout(shared_encoder=True)
    with pytest.raises(tro.UsageError, match="shared_encoder=False"):
        tro.DAACLoss(agent)


def test_a_selector_that_follows_the_critic_is_refused():
    agent, _ = agent_and_rollout(selector="epsilon_greedy")
    with pytest.raises(tro.UsageError, match="softmax"):
        tro.DAACLoss(agent)


def test_joined_rollouts_share_no_episode():
    agent, batch = agent_and_rollout(num_options=1)
    first, second = (tro.IDAACLoss(agent).add_targets(batch.clone()) for _ in range(2))
    assert not torch.isin(first["episode_index"], second["episode_index"]).any()


def test_advantages_are_normalised_over_the_rollout():
    agent, batch = agent_and_rollout(num_options=1)
    advantage = tro.DAACLoss(agent).add_targets(batch, chunk_size=10)["advantage"]
    raw = batch["value_target"] - batch["old_value"]
    assert_close(advantage * raw.std(correction=0) + raw.mean(), raw)


def test_the_advantage_head_learns_an_advantage_that_depends_on_the_action():
    agent, batch = agent_and_rollout(num_options=1)
    loss = tro.DAACLoss(agent, advantage_coeff=1.0)
    loss.add_targets(batch)["advantage"] = (2.0 * batch["action"] - 1).unsqueeze(-1)
    optimizer = torch.optim.Adam(term_of(loss, AdvantagePrediction).parameters(), lr=0.05)
    for _ in range(200):
        optimizer.zero_grad()
        (error := loss.policy_loss(batch)["loss_advantage"]).backward()
        optimizer.step()
    assert error < 0.02


@pytest.fixture
def labelled():
    """A loss whose features are the observations: (episode, time within it), known by design."""
    lengths = [[1, 4, 1, 6], [7, 1, 1, 3], [12]]
    rows = [
        [(10 * r + e, t, t == n - 1) for e, n in enumerate(row) for t in range(n)]
        for r, row in enumerate(lengths)
    ]
    table = torch.tensor(rows, dtype=torch.float32)
    done, zeros = table[..., 2:].bool(), torch.zeros(3, 12, dtype=torch.int64)
    done[:, -1] = False  # the rollout ends in mid-episode
    batch = TensorDict(
        observation=table[..., :2],
        option=zeros,
        previous_option=zeros,
        action=zeros,
        option_started=table[..., 1:2] == 0,
        is_init=table[..., 1:2] == 0,
        action_log_prob=zeros.float(),
        next={
            "observation": table[..., :2] + torch.tensor([0.0, 1.0]),
            "reward": 1.0 * done,
            "done": done,
            "terminated": done,
        },
        batch_size=[3, 12],
    )
    agent = tro.OptionAgent(
        encoder=TensorDictModule(torch.nn.Identity(), ["observation"], ["features"]),
        value_encoder=tro.MLPEncoder([2], out_key="value_features"),
        policy=tro.CategoricalOptionPolicy(2, 1, 2),
        critic=tro.OptionValueCritic(64, 1),
    )
    loss = tro.IDAACLoss(agent, reduction="none")
    return loss, term_of(loss, OrderInvariance).discriminator, batch


@pytest.mark.parametrize("minibatch_size", [36, 12])
def test_pairs_stay_in_an_episode_and_their_labels_are_right_and_balanced(labelled, minibatch_size):
    loss, discriminator, batch = labelled
    seen = []
    discriminator.register_forward_hook(lambda _, inputs, __: seen.append(inputs))
    layer = discriminator.network[0]
    for _ in range(10):
        steps = loss.add_targets(batch).reshape(-1)[torch.randperm(36)[:minibatch_size]]
        # A discriminator that compares the two times, then one that always says "first".
        for weight, bias, accuracy in [([0.0, -30.0, 0.0, 30.0], 0.0, 1.0), ([0.0] * 4, 1.0, 0.5)]:
            layer.load_state_dict({"weight": torch.tensor([weight]), "bias": torch.tensor([bias])})
            terms = loss.policy_loss(steps)
            assert terms["discriminator_accuracy"] == accuracy
        own, other = seen[-1]
        assert (own[:, 0] == other[:, 0]).all()
        alone = own[:, 1] == other[:, 1]
        assert alone[torch.isin(own[:, 0], torch.tensor([0, 2, 11, 12]))].all()  # one-step episodes
        for name in ("loss_discriminator", "loss_confusion"):
            assert ((terms[name] == 0) == alone).all()


def test_confusion_is_least_when_the_discriminator_cannot_tell(labelled):
    loss, discriminator, batch = labelled
    steps, values = loss.add_targets(batch)[2], []
    for bias in (-1.0, 0.0, 1.0):
        state = {"weight": torch.zeros(1, 4), "bias": torch.tensor([bias])}
        discriminator.network[0].load_state_dict(state)
        values.append(loss.policy_loss(steps)["loss_confusion"].mean().item() / 0.001)
    assert values == pytest.approx([0.813262, 0.693147, 0.813262], abs=1e-5)


def test_a_rollout_with_no_pair_gives_zero_order_losses(labelled):
    loss, _, batch = labelled
    terms = loss(batch[:, :1])
    assert not terms["loss_discriminator"].any()
    assert not terms["loss_confusion"].any()
    assert terms["discriminator_accuracy"].isnan()


def test_dvacs_standardised_target_has_mean_zero_and_deviation_one():
    agent, batch = agent_and_rollout(num_options=1)
    loss = tro.DVACLoss(agent, value_coeff=1.0, standardize_value=True)
    head, errors = loss.terms["value"].head, []
    torch.nn.init.zeros_(head.weight)
    for guess in (0.0, 2.0):
        torch.nn.init.constant_(head.bias, guess)
        errors.append(loss(batch)["loss_value_prediction"].item())
    assert errors == pytest.approx([1.0, 5.0], rel=1e-4)
