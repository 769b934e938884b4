"""Sweeps that are repeated, fail or search; and settings that are saved and given back."""

import json
import signal

import pytest
import yaml

import torchrl_options as tro
from tests.helpers import read_table
from tests.runs.helpers import SMALL
from torchrl_options.cli.main import main
from torchrl_options.cli.sweeps import compose_config, plan_jobs
from torchrl_options.training.learner import Learner

BRIEF = [*SMALL, "env=CartPole-v1", "algo=a2c"]
RATE, GAMMA = "optimizer.lr=tag(log,interval(1e-4,1e-1))", "loss.gamma=interval(0.5,0.99)"


def sweep(run_dir, *words):
    return main(["train", "-m", *BRIEF, *words, f"run_dir={run_dir}"])


def summaries(folder):
    return {p.parent.name: json.loads(p.read_text()) for p in folder.glob("*/summary.json")}


def trials(folder):
    return read_table(folder / "trials.csv")


def test_a_sweep_finds_its_runs_however_it_is_repeated(tmp_path):
    assert sweep(tmp_path, "seed=0,1", "optimizer.lr=1e-3,1e-2") == 0
    first = summaries(tmp_path)
    assert sweep(tmp_path, "optimizer.lr=0.01,0.001", "seed=range(2)", "threads=1") == 0
    assert sweep(tmp_path, "optimizer.lr=0.01", "seed=1") == 0
    assert summaries(tmp_path) == first
    assert sweep(tmp_path, "total_frames=128", "optimizer.lr=0.01,0.001", "seed=0,1") == 0
    assert {name: s["frames"] for name, s in summaries(tmp_path).items()} == dict.fromkeys(
        first, 128
    )
    for name, summary in first.items():
        assert summaries(tmp_path / name / "earlier") == {"96": summary}


def test_long_values_still_give_each_run_a_folder(tmp_path):
    words = [f"task.options.note={'x' * 300}a,{'x' * 300}b", f"run_dir={tmp_path}"]
    names = {job.config.run_dir.removeprefix(str(tmp_path)) for job in plan_jobs(words, True)}
    assert len(names) == 2
    assert max(map(len, names)) < 255


def fail_at_seed_one(run):
    if run.config.seed == 1:
        raise ZeroDivisionError("my own bug")


FAILING = "callbacks.x={_target_:tests.cli.test_sweeps.fail_at_seed_one,_partial_:true}"


@pytest.mark.parametrize("launcher", [[], ["hydra/launcher=basic"]])
def test_an_exception_or_a_damaged_run_does_not_end_a_sweep(tmp_path, capsys, launcher):
    (tmp_path / "seed=0").mkdir()
    (tmp_path / "seed=0/config.json").write_text("{")
    assert sweep(tmp_path, "seed=0,1,2", FAILING, *launcher) == 2
    error = capsys.readouterr().err
    assert "ZeroDivisionError: my own bug" in error
    assert f"did not finish: {tmp_path / 'seed=0'}, {tmp_path / 'seed=1'}." in error
    assert list(summaries(tmp_path)) == ["seed=2"]


def test_a_search_reports_its_best_trial_and_continues_after_a_signal(
    tmp_path, monkeypatch, capsys
):
    search = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=12", "eval_episodes=4"]
    assert sweep(tmp_path / "whole", *search, RATE, GAMMA) == 0
    printed, runs = capsys.readouterr().out, summaries(tmp_path / "whole")
    best = max(runs, key=lambda name: runs[name]["eval_return"])
    assert len(runs) == 12
    assert len({summary["eval_return"] for summary in runs.values()}) > 6
    assert f"Saved in {tmp_path / 'whole' / best}\nAll trials" in printed
    config = json.loads((tmp_path / "whole" / best / "config.json").read_text())["config"]
    optunas = yaml.safe_load((tmp_path / "whole/optimization_results.yaml").read_text())
    assert optunas["best_value"] == runs[best]["eval_return"]
    chosen = {"loss.gamma": config["loss"]["gamma"], "optimizer.lr": config["optimizer"]["lr"]}
    assert optunas["best_params"] == chosen

    update, updates = Learner.update, []

    def counted(*arguments):
        updates.append(update(*arguments))
        if len(updates) == 3 * 10 + 2:  # within the first trial that earlier scores decide
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Learner, "update", counted)
    assert sweep(tmp_path / "broken", *search, RATE, GAMMA) == 130
    assert len(summaries(tmp_path / "broken")) == 10
    assert not (tmp_path / "broken/optimization_results.yaml").exists()
    assert sweep(tmp_path / "broken", GAMMA, RATE, *search) == 0
    assert len(updates) == 3 * 12
    assert sorted(summaries(tmp_path / "broken")) == sorted(runs)


def test_a_search_averages_seeds_minimises_a_logged_metric_and_outlives_failures(tmp_path, capsys):
    search = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "metric=loss_critic"]
    words = ["loss.gamma=0.9,1.5,0.1", "seed=0,1", "hydra.sweeper.direction=minimize"]
    assert sweep(tmp_path, *search, *words) == 0
    rows = {float(row["loss.gamma"]): row for row in trials(tmp_path)}
    assert "did not finish" in rows.pop(1.5)["error"]
    for gamma, row in rows.items():
        own = [tro.read_metrics(each) for each in tmp_path.glob(f"loss.gamma={gamma},seed=*")]
        assert float(row["loss_critic"]) == sum(each["loss_critic"][96] for each in own) / 2
    lowest = min(rows, key=lambda gamma: float(rows[gamma]["loss_critic"]))
    assert f"Settings: loss.gamma={lowest}\n" in capsys.readouterr().out


def test_a_search_for_an_unknown_metric_ends_after_one_run(tmp_path, capsys):
    assert sweep(tmp_path, "hydra/sweeper=optuna", "metric=eval_retrun", RATE) == 2
    assert "Did you mean 'eval_return'" in capsys.readouterr().err.splitlines()[-1]
    assert len(summaries(tmp_path)) == 1


def saved(path, capsys, *words):
    assert main(["train", *words, "--cfg"]) == 0
    path.write_text(capsys.readouterr().out)
    return str(path)


def test_saved_settings_under_another_algo_keep_only_what_the_user_changed(tmp_path, capsys):
    own = ["env=Hopper-v5", "loss.gamma=0.9", "total_frames=2e6"]
    file = saved(path := tmp_path / "saved.yaml", capsys, "algo=oc_hd", *own)
    ppo = compose_config("algo=ppo", *own)
    assert (ppo.agent["num_options"], ppo.loss["hellinger_coeff"]) == (1, 0)
    assert compose_config(file, "algo=ppo") == ppo
    jobs = plan_jobs([file, "algo=oc_hd,ppo"], multirun=True)
    assert [job.config.agent["num_options"] for job in jobs] == [4, 1]
    path.write_text(path.read_text().replace("algo: oc_hd", "algo: ppo"))
    assert compose_config(file) == ppo


@pytest.mark.parametrize(
    "words",
    [
        "algo=oc_hd env=Hopper-v5 value_optimizer=null",
        "algo=balanced_options termination_optimizer=null loss.balance_coeff=null",
        "algo=daac update.value_epochs=null",
        "algo=ppo optimizer._target_=torch.optim.SGD optimizer.momentum=0.9",
        "algo=oc terms.entropy=null extra_terms.x._target_=tests.extensions.Bonus",
        "algo=tests.extensions.AnchoredOptionCritic loss.anchor_coeff=2",
        "env=FrozenLake-v1 task.options={desc:[SF,'1e3'],is_slippery:no,map_name:'no'}",
        "run_dir=runs/${odd",
        "-m algo=a2c,oc loss.deliberation_cost=0.1 run_dir=runs/sweep",
    ],
)
def test_what_cfg_prints_gives_the_same_runs(tmp_path, capsys, words):
    words, many = words.removeprefix("-m ").split(), words.startswith("-m")
    file = saved(tmp_path / "saved.yaml", capsys, *words, *["-m"] * many)
    again, first = ([job.config for job in plan_jobs(each, many)] for each in ([file], words))
    assert again == first


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("no", False),
        ("Off", False),
        ("yes", True),
        ("None", None),
        ("'no'", "no"),
        ("north", "north"),
        ("[on, 'a,no,b',{on:no}]", [True, "a,no,b", {"on": False}]),
    ],
)
def test_a_word_on_the_command_line_means_what_it_does_in_a_file(text, value):
    assert compose_config(f"task.options.x={text}").task.options == {"x": value}
