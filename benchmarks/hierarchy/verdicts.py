"""Whether options have won a contest, as a table and as curves."""

from statistics import fmean

from matplotlib.figure import Figure

from benchmarks.hierarchy import CONTESTS
from benchmarks.hierarchy.contest import Contest
from benchmarks.markdown import difference, gain, spread, table
from torchrl_options.analysis.curves import plot_bands


def mean(runs: list[dict], name: str = "score") -> float:
    return fmean(run[name] for run in runs)


def shortfalls(contest: Contest, runs: list[dict], control: list[dict]) -> list[str]:
    """The conditions of a win that a recipe's ``runs`` miss."""
    gained, halfway = mean(runs) - contest.floor, (mean(runs) + contest.random) / 2
    met = {
        "lead": difference(runs, control, "score")[0] > 0,
        "double": gained >= 2 * (mean(control) - contest.floor),
        "half": gained >= (contest.best - contest.floor) / 2,
        "choice": max(mean(runs, "uniform"), mean(runs, "single")) <= halfway,
    }
    return [name for name, holds in met.items() if not holds]


def best_control(contest: Contest) -> str:
    return max(contest.reported_controls(), key=lambda name: mean(contest.results(name)))


def hierarchy() -> str:
    rows = []
    for contest in filter(Contest.is_finished, CONTESTS):
        control = contest.results(best_control(contest))
        rows.append([f"**{contest.name}**", f"best: {contest.best:.3g}", *[""] * 4])
        for name in contest.recipes:
            runs = contest.results(name)
            missed = shortfalls(contest, runs, control)
            verdict = f"misses {', '.join(missed)}" if missed else "**win**"
            swapped = (f"{mean(runs, how):.3g}" for how in ("uniform", "single"))
            rows.append(
                [name, spread(runs, "score"), gain(runs, control, "score"), *swapped, verdict]
            )
        rows += [
            [name, spread(contest.results(name), "score"), *[""] * 4]
            for name in contest.reported_controls()
        ]
    headings = ["Contender", "Score", "Over the best control", "Uniform", "Single", "Verdict"]
    return table(headings, rows, names=1)


def figure() -> Figure:
    """Each recipe's training curve, and the best control's."""
    panels = {
        contest.name: {
            name: [dict(run["curve"]) for run in contest.results(name)]
            for name in (*contest.recipes, best_control(contest))
        }
        for contest in filter(Contest.is_finished, CONTESTS)
    }
    return plot_bands(panels, "score")
