"""Numbers and tables as the docs show them."""

from collections.abc import Iterable, Sequence
from statistics import fmean, stdev

from scipy.stats import ttest_ind

from torchrl_options.analysis.page import format_cell

HEADINGS = {
    "train_return": "Training return",
    "eval_return": "Evaluation return",
    "eval_length": "Episode length",
    "hellinger": "Hellinger",
    "hellinger_weighted": "Weighted by use",
    "option_use": "Option use (%)",
    "largest_share": "Largest share (%)",
    "loss_critic": "Value loss",
    "option_duration": "Duration",
    "hellinger_in_bounds": "Within bounds",
    "state_bits": "State bits",
    "time_probe": "Time probe R²",
}


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], names: int = 2) -> str:
    """The first ``names`` columns align left, and the rest right."""
    rule = ["---"] * names + ["--:"] * (len(headings) - names)
    return "".join(f"| {' | '.join(row)} |\n" for row in [headings, rule, *rows])


def cell(value: float | list[float]) -> str:
    """A number, or shares as percentages on one line."""
    if isinstance(value, list):
        return "\N{NO-BREAK SPACE}".join(f"{100 * share:.0f}" for share in value)
    return format_cell(value)


def seed_row(run: dict, names: Sequence[str]) -> list[str]:
    """A run's seed and figures."""
    return [run["seed"], *(cell(run[name]) for name in names)]


def plus_minus(mean: float, deviation: float) -> str:
    digits = 0 if abs(mean) >= 100 else 1 if abs(mean) >= 10 else 2
    return f"{mean:,.{digits}f} ± {deviation:,.{digits}f}".replace(" ", "\N{NO-BREAK SPACE}")


def spread(runs: Sequence[dict], name: str) -> str:
    """The mean and sample deviation of a figure over the runs."""
    values = [run[name] for run in runs]
    return plus_minus(fmean(values), stdev(values)) if len(values) > 1 else cell(*values)


def by_seed(runs: Sequence[dict], name: str) -> str:
    """A figure of each run."""
    return " / ".join(cell(run[name]) for run in runs)


def difference(runs: Sequence[dict], baseline: Sequence[dict], name: str) -> tuple[float, float]:
    """Welch's 95% interval for the difference of a figure's means."""
    ours, theirs = ([run[name] for run in each] for each in (runs, baseline))
    return ttest_ind(ours, theirs, equal_var=False).confidence_interval()


def gain(runs: Sequence[dict], baseline: Sequence[dict], name: str = "train_return") -> str:
    """That difference, with its interval."""
    if min(len(runs), len(baseline)) < 2:
        return "-"
    low, high = difference(runs, baseline, name)
    form = "+,.0f" if high - low >= 100 else "+.1f" if high - low >= 1 else "+.2f"
    return f"{(low + high) / 2:{form}} ({low:{form}} to {high:{form}})"
