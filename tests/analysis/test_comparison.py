from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from scipy.stats import mannwhitneyu

from torchrl_options.analysis import latex, scores
from torchrl_options.analysis.comparison import Comparison
from torchrl_options.analysis.curves import band, plot_use_over_training
from torchrl_options.analysis.groups import RunResult, group_runs

SEEDS = count()


def result(score, algo="oc", env="Hopper-v5", **settings):
    summary = None if score is None else {"eval_return": score, "option_use": [1.0], "hellinger": 0}
    return RunResult(algo, env, next(SEEDS), {"lr": 1} | settings, {}, summary, score)


def test_the_interval_of_the_mean_covers_it_95_percent_of_the_time():
    intervals = map(scores.mean_interval, np.random.default_rng(0).normal(3, 2, (2000, 5)))
    assert np.mean([low < 3 < high for low, high in intervals]) == pytest.approx(0.95, abs=0.015)
    assert scores.mean_interval([1.0]) is None


def test_the_iqm_ignores_outliers_and_resamples_within_tasks():
    middle, low, high = scores.interquartile_mean([[-100, 1, 2, 3], [4, 5, 6, 1000]])
    assert low < middle == 3.5 < high
    assert scores.interquartile_mean([[0, 0], [1, 1]]) == (0.5, 0.5, 0.5)


def test_runs_with_other_settings_are_not_averaged_together():
    runs = [result(1.0), result(3.0), result(None), result(9.0, lr=2), result(5.0, "a2c")]
    table = Comparison(group_runs(runs)).score_table()
    columns = ("runs", "seeds", "unfinished", "mean", "deviation")
    assert [[row[name] for name in columns] for row in table] == [
        ["a2c", 1, 0, 5, None],
        ["oc lr=1", 2, 1, 2, pytest.approx(2**0.5)],
        ["oc lr=2", 1, 0, 9, None],
    ]


def test_a_repeated_seed_counts_once_and_a_finished_run_is_preferred():
    run = result(1.0)
    assert group_runs([replace(run, summary=None, score=None), run, run]) == {
        ("Hopper-v5", "oc"): [run]
    }


def test_procgen_scores_are_normalised_per_game_in_easy_mode_only():
    runs = [
        result(40.0, env="procgen/bigfish"),
        result(7.5, env="procgen/maze"),
        result(0.0, env="procgen/miner", **{"task.options.difficulty": "hard"}),
    ]
    (row,) = Comparison(group_runs(runs)).procgen_table()
    assert (row["games"], row["mean"]) == (2, 0.75)


def test_a_short_seed_does_not_cut_its_groups_curve():
    frames, mean, deviation, seeds = band([{0: 0.0, 10: 10.0, 20: 20.0}, {5: 7.0, 15: 17.0}])
    assert (frames.tolist(), mean.tolist()) == ([0, 5, 10, 15, 20], [0, 6, 11, 16, 20])
    assert seeds.tolist() == [1, 2, 2, 2, 1]
    assert deviation == pytest.approx([np.nan, *[2**0.5] * 3, np.nan], nan_ok=True)


def test_the_probability_of_improvement_is_mann_and_whitneys_statistic():
    ours, theirs = np.random.default_rng(1).integers(5, size=(2, 12)) + np.array([[1], [0]])
    chance, low, high = scores.probability_of_improvement([ours], [theirs[:9]])
    assert low < chance == pytest.approx(mannwhitneyu(ours, theirs[:9]).statistic / 108)
    assert chance < high < 1
    # Tasks count alike, however many runs and whatever scale they have.
    assert scores.probability_of_improvement([[2] * 9, [100]], [[1], [200]]) == (0.5, 0.5, 0.5)


def test_a_group_is_measured_against_the_baseline_in_the_direction_that_is_better():
    groups = group_runs([result(1.0, "a2c"), result(4.0, "a2c"), result(3.0), result(5.0)])

    def chances(**settings):
        return [row["P(better)"] for row in Comparison(groups, **settings).score_table()]

    assert chances() == [None, 0.75]
    assert chances(baseline="oc") == [0.25, None]
    assert chances(minimize=True) == [None, 0.25]


def labels(*settings, given=()):
    runs = [replace(result(1.0, **each), given=given) for each in settings]
    return [label for _, label in group_runs(runs)]


def test_labels_name_what_was_varied_and_not_what_follows_from_it():
    adam, own = {"name": "adam", "eps": 1e-5}, {"target": "SGD"}
    runs = [result(1.0, **adam), replace(result(1.0, **own), given=["target"])]
    assert [label for _, label in group_runs(runs)] == ["oc target=SGD", "oc"]
    both = [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    assert labels(*both, given=["a", "b"]) == ["oc a=1 b=2", "oc a=3 b=4"]
    assert labels({"a": 1}, {"a": 1, "b": 2}, given=["a"]) == ["oc b=2", "oc"]
    assert labels({"a": 1}, {"a": None}, given=["a"]) == ["oc a=1", "oc a=null"]


def test_labels_are_short_yet_distinct_and_in_numerical_order():
    assert labels({"lr": 0.00123456}, {"lr": 10}, {"lr": 2.0}, {"lr": 2}) == [
        *("oc lr=0.00123", "oc lr=2", "oc lr=10")
    ]
    assert labels({"lr": 0.99991}, {"lr": 0.99992}) == ["oc lr=0.99991", "oc lr=0.99992"]
    assert len(set(labels({"file": "a" + "/x" * 40}, {"file": "b" + "/x" * 40}))) == 2


def test_a_hundred_groups_leave_room_for_the_curves_and_name_the_best():
    long = "loss.a_rather_long_name_of_a_setting"
    runs = [
        replace(result(float(n), **{long: n}), metrics={"train_return": {1: 0.0, 9: float(n)}})
        for n in range(100)
    ]
    figure = Comparison(group_runs(runs)).curve_figure("train_return")
    FigureCanvasAgg(figure).draw()
    (legend,), (axes,) = figure.legends, figure.axes
    names = [text.get_text() for text in legend.get_texts()]
    assert names == [*(f"oc {long}={n}" for n in range(99, 89, -1)), "90 other groups"]
    box = legend.get_window_extent()
    assert 0 <= box.x0 < box.x1 <= figure.bbox.x1
    assert 0 <= box.y0 < box.y1 <= axes.get_tightbbox().y0
    assert axes.bbox.height / figure.dpi > 2


def test_the_use_of_64_options_has_a_row_each_in_place_of_repeated_colours():
    figure = plot_use_over_training([{10: 1 / 64, 20: float(k == 40)} for k in range(64)])
    assert not figure.legends
    assert figure.axes[0].collections[0].get_array()[:, 1].argmax() == 40


def test_a_latex_table_keeps_a_users_text_as_text():
    runs = [result(1500.0, r"\input{x}_50%&"), result(2.0), result(4e-5)]
    rows = latex.score_table(Comparison(group_runs(runs)).score_table(), "eval_return").splitlines()
    assert rows[3].startswith(r"Task & Runs & Seeds & eval\_return &")
    escaped = r"\textbackslash{}input\{x\}\_50\%\&"
    assert rows[5] == rf"Hopper-v5 & {escaped} & 1 & $1{{,}}500$ & $1{{,}}500$ & -- \\"
    assert rows[6].startswith(r" & oc & 2 & $1$ $\pm$ $1.41$ & $1$ [$4 \times 10^{-5}$, $2$] & $0$")
