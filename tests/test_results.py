import json
import math
import subprocess
import sys
from multiprocessing.process import BaseProcess

import pytest

from benchmarks import ant_maze, comparisons, digests, experiments, jobs, own_options, tables
from benchmarks.hierarchy import CONTESTS, contest, treasure, verdicts
from tests.runs.helpers import SMALL, run, wait_for
from torchrl_options.runs import checkpoints

SOUND = {"option_use": [0.7, 0.1, 0.2, 0.0], "option_duration": 5.0, "hellinger_weighted": 0.8}


def test_the_published_tables_are_those_of_the_committed_runs():
    page = "".join(each.read_text(encoding="utf-8") for each in tables.PAGES)
    assert tables.fill(page) == page
    edited = page.replace("| ppo | 8", "| ppo | 7")
    assert edited != page
    assert tables.fill(edited) == page


def test_every_committed_run_is_one_that_the_command_would_repeat():
    others = {own_options.FOLDER, contest.FOLDER, ant_maze.FOLDER}
    for folder in set(digests.RESULTS.iterdir()) - others:
        planned = {frozenset(job.overrides.split()) for job in experiments.EXPERIMENTS[folder.name]}
        for runs in digests.load(folder.name).values():
            assert {frozenset(run["overrides"].split()) for run in runs} <= planned


def test_a_gain_has_welchs_interval():
    runs, baseline = ([{"train_return": r} for r in each] for each in ([300, 500], [100, 100]))
    # Only one side varies: a standard error of 100, and t = 12.706 at one degree of freedom.
    with pytest.warns(RuntimeWarning, match="identical"):
        assert comparisons.gain(runs, baseline) == "+300 (-971 to +1,571)"
    assert comparisons.gain(runs[:1], baseline) == "-"


@pytest.mark.parametrize(
    "flaw",
    [
        {"option_use": [0.72, 0.09, 0.1, 0.09]},
        {"option_duration": 4.9},
        {"hellinger_weighted": 0.79},
    ],
)
def test_sound_options_meet_all_three_goals(flaw):
    assert comparisons.has_sound_options(SOUND)
    assert not comparisons.has_sound_options(SOUND | flaw)


@pytest.mark.parametrize("task", CONTESTS, ids=lambda task: task.name)
def test_a_contest_reports_every_seed_with_the_settings_that_tuning_chose(task):
    for entry in (*task.tuning_runs(), *task.reporting_runs()):
        assert json.loads(entry.path.read_text())["settings"] == entry.trial


@pytest.mark.parametrize(
    ("scores", "swapped", "control", "missed"),
    [
        ((27, 27.2, 26.8), 18, (22, 23, 22.5), []),
        ((27, 27.2, 26.8), 21, (22, 23, 22.5), ["choice"]),
        ((27, 27.2, 26.8), 18, (24, 24.1, 23.9), ["double"]),
        ((24, 24.2, 23.8), 18, (20, 20.1, 20.2), ["half"]),
        ((21, 29, 29), 18, (22, 23, 22.5), ["lead"]),
    ],
)
def test_a_win_needs_all_four_conditions(scores, swapped, control, missed):
    runs = [{"score": score, "uniform": 13, "single": swapped} for score in scores]
    assert (
        verdicts.shortfalls(treasure.CONTEST, runs, [{"score": each} for each in control]) == missed
    )


def test_a_deadline_saves_a_run_and_the_same_command_finishes_it(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "RESULTS", tmp_path / "results")
    job = jobs.Job("a2c", "FourRooms", 0, "algo=a2c total_frames=1e9 eval_episodes=1 compile=false")
    run_dir, result = (
        tmp_path / "runs/trial" / job.name,
        tmp_path / f"results/trial/{job.name}.json",
    )

    def time_is_up_once_it_trains(process, timeout=None):
        monkeypatch.setattr(BaseProcess, "join", join)
        wait_for(lambda: log.exists() and "train_return" in log.read_text())

    join, log = BaseProcess.join, run_dir / "metrics.csv"
    monkeypatch.setattr(BaseProcess, "join", time_is_up_once_it_trains)
    assert jobs.run("trial", job, tmp_path / "runs", [], math.inf) is None
    assert json.loads(result.read_text())["summary"] is None
    frames = checkpoints.read_checkpoint(run_dir)["progress"]["frames"]
    jobs.run("trial", job, tmp_path / "runs", [f"total_frames={frames + 80}"], math.inf)
    assert json.loads(result.read_text())["summary"]["frames"] == frames + 80


ENDLESS = """
from pathlib import Path
from benchmarks import digests, experiments
digests.RESULTS = Path({folder!r}, "results")
settings = "total_frames=1e9 compile=false"
experiments.EXPERIMENTS["small"] = experiments.grid("a2c", "FourRooms", range(2), settings)
experiments.main()
"""


def test_a_signal_saves_the_present_run_and_starts_no_other(tmp_path):
    arguments = ["small", "--jobs", "1", "--runs", tmp_path]
    script = ENDLESS.format(folder=str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", script, *arguments]) as process:
        log = tmp_path / "small/a2c-FourRooms-0/metrics.csv"
        try:
            wait_for(lambda: log.exists() and "train_return" in log.read_text())
        finally:
            process.terminate()
    assert checkpoints.read_checkpoint(log.parent)["progress"]["frames"] > 0
    assert [*(tmp_path / "small").iterdir()] == [log.parent]


def test_a_run_with_other_settings_is_not_taken_for_a_jobs_own(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "RESULTS", tmp_path / "results")
    job = jobs.Job("a2c", "CartPole-v1", 0, " ".join(["algo=a2c", *SMALL]))
    run(tmp_path / "trial" / job.name, "algo=a2c", "loss.gamma=0.5")
    assert "other settings" in jobs.run("trial", job, tmp_path, [], math.inf)
    assert not digests.RESULTS.exists()
    run(tmp_path / "again" / job.name, "algo=a2c")
    assert jobs.run("again", job, tmp_path, [], math.inf) is None


def test_a_failed_job_is_reported(tmp_path):
    assert "failed" in jobs.run("trial", jobs.Job("a2c", "Nope-v0", 0, ""), tmp_path, [], math.inf)
