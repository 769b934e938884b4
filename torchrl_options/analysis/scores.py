"""Summaries of returns, across episodes, seeds and tasks."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

# The easy mode's scores for a trivial and for a near-perfect player (Cobbe et al. 2020).
PROCGEN_EASY_RANGE = {
    "bigfish": (1, 40),
    "bossfight": (0.5, 13),
    "caveflyer": (3.5, 12),
    "chaser": (0.5, 13),
    "climber": (2, 12.6),
    "coinrun": (5, 10),
    "dodgeball": (1.5, 19),
    "fruitbot": (-1.5, 32.4),
    "heist": (3.5, 10),
    "jumper": (3, 10),
    "leaper": (3, 10),
    "maze": (5, 10),
    "miner": (1.5, 13),
    "ninja": (3.5, 10),
    "plunder": (4.5, 30),
    "starpilot": (2.5, 64),
}
RESAMPLES = 2000


def mean_interval(values: Sequence[float]) -> list[float] | None:
    """Student's 95% interval for the mean; None for a single value."""
    from scipy.stats import t  # slow to import, and training needs it only at its end

    if len(values) < 2:
        return None
    half_width = t.ppf(0.975, len(values) - 1) * np.std(values, ddof=1) / len(values) ** 0.5
    return [float(np.mean(values) - half_width), float(np.mean(values) + half_width)]


def interquartile_mean(scores_by_task: Sequence[Sequence[float]]) -> tuple[float, float, float]:
    """The mean of the middle half of all runs, and its 95% interval (Agarwal et al. 2021).

    The bootstrap resamples each task's runs on their own.
    """
    from scipy.stats import trim_mean

    rng = np.random.default_rng(0)
    resampled = np.hstack([rng.choice(runs, (RESAMPLES, len(runs))) for runs in scores_by_task])
    low, high = np.percentile(trim_mean(resampled, 0.25, axis=1), [2.5, 97.5])
    return float(trim_mean(np.concatenate(scores_by_task), 0.25)), float(low), float(high)


def probability_of_improvement(
    scores_by_task: Sequence[Sequence[float]], baseline_by_task: Sequence[Sequence[float]]
) -> tuple[float, float, float]:
    """The chance that a run beats one of the baseline on a task (Agarwal et al. 2021).

    Args:
        scores_by_task: each task's scores, one for each run.
        baseline_by_task: those of the baseline, on the same tasks.

    Returns:
        The mean over tasks, in which a tie counts as half; and its 95% bootstrap interval.
    """
    rng, chances, resampled = np.random.default_rng(0), [], []
    for ours, theirs in zip(scores_by_task, baseline_by_task, strict=True):
        wins = (np.sign(np.subtract.outer(ours, theirs)) + 1) / 2
        rows, columns = (rng.multinomial(n, [1 / n] * n, RESAMPLES) for n in wins.shape)
        chances.append(wins.mean())
        resampled.append((rows @ wins * columns).sum(1) / wins.size)
    low, high = np.percentile(np.mean(resampled, 0), [2.5, 97.5])
    return float(np.mean(chances)), float(low), float(high)


def final_score(
    metric: str, summary: Mapping[str, Any], metrics: Mapping[str, Mapping[int, float]]
) -> float | None:
    """A finished run's ``metric``: its summary's entry, else the last logged value, else None."""
    if metric in summary:
        return float(summary[metric]) if isinstance(summary[metric], Real) else None
    curve = metrics.get(metric)
    return curve[max(curve)] if curve else None


def procgen_normalized(game: str, score: float) -> float:
    """An easy-mode score on the scale where a trivial player gets 0 and the best gets 1."""
    low, high = PROCGEN_EASY_RANGE[game]
    return (score - low) / (high - low)
