import pytest

from benchmarks import comparisons, digests, experiments, own_options, tables

SOUND = {"option_use": [0.7, 0.1, 0.2, 0.0], "option_duration": 5.0, "hellinger_weighted": 0.8}


def test_the_published_tables_are_those_of_the_committed_runs():
    page = tables.PAGE.read_text(encoding="utf-8")
    assert tables.fill(page) == page
    edited = page.replace("| ppo | 0 |", "| ppo | 7 |")
    assert edited != page
    assert tables.fill(edited) == page


def test_every_committed_run_is_one_that_the_command_would_repeat():
    for folder in set(digests.RESULTS.iterdir()) - {own_options.FOLDER}:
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
