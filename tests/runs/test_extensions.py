"""What a user adds trains from the command line, and resumes."""

from collections import Counter, defaultdict, deque

import pytest
import torch
from torch.testing import assert_close

import torchrl_options as tro
from tests.extensions import Bonus
from tests.helpers import agent_and_rollout
from tests.runs.helpers import SMALL, run, weights
from torchrl_options.cli.main import main
from torchrl_options.runs.checkpoints import read_checkpoint

EXTENSIONS = {
    "bonus": "extra_terms.bonus._target_=tests.extensions.Bonus",
    "anchor": "extra_terms.anchor._target_=tests.extensions.Anchor",
    "rate": "terms.termination._target_=tests.extensions.FixedRate",
    "distil": "extra_terms.distil._target_=tests.extensions.Distil",
}
UPDATES = {"single step": ["algo=oc"], "epochs": ["algo=ppoc", "update.epochs=2"]}


def command(run_dir, *settings):
    assert main(["train", *SMALL, "env=CartPole-v1", f"run_dir={run_dir}", *settings]) == 0


@pytest.mark.parametrize("name", EXTENSIONS)
@pytest.mark.parametrize("update", UPDATES.values(), ids=UPDATES)
def test_an_extension_changes_what_is_learned_and_resumes(name, update, tmp_path):
    run(tmp_path / "plain", *update)
    command(tmp_path / "own", *update, EXTENSIONS[name])
    plain, own = weights(tmp_path / "plain"), weights(tmp_path / "own")
    assert any(not plain[key].equal(own[key]) for key in plain)

    assert main(["train", f"resume={tmp_path / 'own'}", "total_frames=160", "--trust"]) == 0
    metrics = tro.read_metrics(tmp_path / "own")
    if name == "anchor":
        assert list(metrics["anchor_coeff"].values()) == [1, 1 / 2, 1 / 4, 1 / 8, 1 / 16]
    if name == "distil":
        assert list(metrics["loss_distil"]) == [64, 128]
    assert ("loss_termination" in metrics) == (name != "rate")


@pytest.mark.parametrize("update", UPDATES.values(), ids=UPDATES)
def test_compiled_extensions_train_on_schedule_and_resume(update, tmp_path, recwarn):
    command(tmp_path, *update, *EXTENSIONS.values(), "compile=true", "agent.hidden_sizes=[8]")
    before = read_checkpoint(tmp_path)["terms"]
    assert main(["train", f"resume={tmp_path}", "total_frames=128", "--trust"]) == 0
    after = read_checkpoint(tmp_path)["terms"]
    assert len(before) == 3
    assert not any(before[key].equal(after[key]) for key in before)
    assert list(tro.read_metrics(tmp_path)["anchor_coeff"].values()) == [1, 1 / 2, 1 / 4, 1 / 8]
    assert not any("uncompiled" in str(warning.message) for warning in recwarn)


def test_a_bonus_gives_the_targets_of_a_task_that_pays_it():
    agent, batch = agent_and_rollout()
    bonus, paid = Bonus(0.3), batch.clone()
    tro.OptionCriticLoss(agent, extra_terms=[bonus]).add_targets(batch)
    distance = (paid["next", "observation"] - bonus.centre).norm(dim=-1, keepdim=True)
    paid["next", "reward"] += 0.3 * distance
    tro.OptionCriticLoss(agent).add_targets(paid)
    assert_close(batch["value_target"], paid["value_target"])


def test_an_algorithm_may_be_a_class_or_a_file(tmp_path):
    name = "tests.extensions.AnchoredOptionCritic"
    file = tmp_path / "mine.yaml"
    file.write_text(f"extends: oc\nalgorithm: {name}\nloss: {{anchor_coeff: 2}}\n")
    run(tmp_path / "class", f"algo={name}", "loss.anchor_coeff=2")
    run(tmp_path / "file", f"algo={file}")
    assert_close(weights(tmp_path / "class"), weights(tmp_path / "file"))
    assert tro.read_metrics(tmp_path / "file")["anchor_coeff"][32] == 2


def test_a_stored_run_imports_a_users_code_only_with_trust(tmp_path, capsys):
    run(tmp_path, EXTENSIONS["anchor"])
    assert main(["train", f"resume={tmp_path}", "total_frames=128"]) != 0
    assert "trust" in capsys.readouterr().err


class Head(tro.Term):
    def __init__(self, phase="value", used=True):
        super().__init__()
        self.phase, self.used = phase, used
        self.guess = torch.nn.Parameter(torch.zeros(()))

    def forward(self, outputs, batch):
        guess = self.guess if self.used else outputs.state_value
        return {"loss_guess": (guess - batch.value_target).square()}


def train_briefly(algo, run_dir, **settings):
    sizes = {"num_envs": 2, "rollout_length": 16, "total_frames": 64, "eval_episodes": 1}
    return tro.train(algo, "CartPole-v1", run_dir=run_dir, **sizes, **settings)


@pytest.mark.parametrize("algo", ["oc", "ppoc", "daac"])
def test_a_value_terms_own_head_trains(algo, tmp_path):
    head = Head()
    train_briefly(algo, tmp_path, extra_terms=[head])
    assert head.guess > 0


class LateBonus(tro.Term):
    def prepare(self, rollout, cut):
        rollout.write(reward=rollout.reward + 1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Head(phase="valeu"), "unknown phase"),
        (lambda: Head(used=False), "guess"),
        (LateBonus, "adjust_reward"),
    ],
)
def test_a_term_that_would_do_nothing_is_refused(make, message, tmp_path):
    with pytest.raises(tro.UsageError, match=message):
        train_briefly("ppoc", tmp_path, extra_terms=[make()])


class Tally(tro.Term):
    def __init__(self):
        super().__init__()
        self.counts, self.lists = Counter(), defaultdict(list)
        self.recent, self.seen = deque(maxlen=3), set()

    def step(self, frames):
        self.counts[1, b"a"] += 1
        self.lists[7].append(frames)
        self.recent.append(self.counts[1, b"a"])
        self.seen.add(len(self.seen))


def test_a_terms_containers_resume_and_an_optimiser_may_be_a_class(tmp_path):
    train_briefly("oc", tmp_path, extra_terms=[Tally()], optimizer=torch.optim.SGD)
    tally, names = Tally(), []
    watch = [lambda run: names.append(run.loss.terms.names[-1])]
    tro.train(resume=tmp_path, total_frames=128, extra_terms=[tally], trust=True, callbacks=watch)
    assert (tally.counts, tally.lists, tally.lists[0]) == ({(1, b"a"): 4}, {7: [32] * 4, 0: []}, [])
    assert (list(tally.recent), tally.seen, names[0]) == ([2, 3, 4], {0, 1, 2, 3}, "tally")
