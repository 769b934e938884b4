"""Summarises groups of runs over their seeds, as tables, figures and a page."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from matplotlib.figure import Figure

from torchrl_options.analysis import scores
from torchrl_options.analysis.curves import Curve, band, plot_bands, plot_intervals
from torchrl_options.analysis.groups import Groups
from torchrl_options.analysis.page import Row, Section

_TITLES = {"train_return": "Training return", "eval_return": "Evaluation return"}


@dataclass
class Comparison:
    """Groups of runs, whose scores are their values of ``metric``.

    Attributes:
        baseline: the label that the others are to improve on; by default each task's first.
        minimize: whether a lower score is the better one.
    """

    groups: Groups
    metric: str = "eval_return"
    baseline: str | None = None
    minimize: bool = False

    def score_table(self) -> list[Row]:
        """Each group's scores, over the runs that have one."""
        table: list[Row] = []
        for (env, label), runs in self.groups.items():
            own, rival = self._scores(env, label), self._rival(env)
            row = {
                "task": env,
                "runs": label,
                "seeds": len(own),
                "unfinished": len(runs) - len(own),
            }
            row |= {
                "mean": fmean(own) if own else None,
                "deviation": stdev(own) if own[1:] else None,
            }
            row |= _interquartile([own] if own else []) | self._improvement([env], label, rival)
            summaries = [run.summary for run in runs if run.summary]
            hellinger = [s["hellinger"] for s in summaries if len(s["option_use"]) > 1]
            table.append(row | {"Hellinger": fmean(hellinger) if hellinger else None})
        return table

    def procgen_table(self) -> list[Row]:
        """Each label's normalised return, over its easy-mode Procgen games."""
        by_label: dict[str, dict[str, list[float]]] = defaultdict(dict)
        for (env, label), runs in self.groups.items() if self.metric in _TITLES else ():
            easy = runs[0].settings.get("task.options.difficulty", "easy") == "easy"
            game, own = env.removeprefix("procgen/"), self._scores(env, label)
            if env.startswith("procgen/") and easy and own:
                by_label[label][env] = [scores.procgen_normalized(game, each) for each in own]
        rival = self.baseline or next(iter(by_label), "")
        return [
            {"runs": label, "games": len(games), "mean": fmean(map(fmean, games.values()))}
            | _interquartile(list(games.values()))
            | self._improvement(list(games), label, rival)
            for label, games in by_label.items()
        ]

    def curve_rows(self, metric: str) -> list[Row]:
        """The numbers of :meth:`curve_figure`, for every group."""
        return [
            {"task": env, "runs": label, "metric": metric, "frames": at, "seeds": count}
            | {"mean": mean, "deviation": deviation if count > 1 else None}
            for env, groups in self._curves(metric).items()
            for label, curves in groups.items()
            for at, mean, deviation, count in zip(*(c.tolist() for c in band(curves)), strict=True)
        ]

    def curve_figure(self, metric: str) -> Figure | None:
        """The groups' curves of ``metric``; None unless some run has logged it twice."""
        panels = self._curves(metric)
        if not any(len(c) > 1 for each in panels.values() for own in each.values() for c in own):
            return None
        places = defaultdict(list)
        for groups in self._ranked().values():
            for place, label in enumerate(groups):
                places[label].append(place)
        ranking = sorted(places, key=lambda label: fmean(places[label]))
        return plot_bands(panels, _TITLES.get(metric, metric).lower(), ranking)

    def score_figure(self) -> Figure | None:
        """Each group's interquartile mean with its interval, best first; None if none has one."""
        panels = self._ranked()
        return plot_intervals(panels, f"{self.metric}, interquartile mean") if panels else None

    def sections(self, when: str = "at the end of training") -> Iterator[Section]:
        """The comparison as a page. ``when`` says where the scores were taken."""
        rival = self.baseline or "its task's first group"
        text = (
            f"The mean and sample deviation over seeds of {self.metric} {when}, and its "
            f"interquartile mean (IQM). P(better) is the probability that a run scores "
            f"{'lower' if self.minimize else 'higher'} than one of {rival}. Low and high are the "
            "ends of 95% bootstrap intervals, which under five seeds are too narrow."
        )
        yield Section("scores", "Scores", text, self.score_figure(), self.score_table())
        if table := self.procgen_table():
            text = "On easy levels; a trivial player gets 0 and a near-perfect one 1."
            yield Section("procgen", "Normalised Procgen scores", text, table=table)
        for metric in dict.fromkeys([*[self.metric] * (self.metric not in _TITLES), *_TITLES]):
            if (figure := self.curve_figure(metric)) is not None:
                text = "The mean over seeds ± one deviation; dashed where some seeds have ended."
                name, title = (metric, _TITLES[metric]) if metric in _TITLES else ("metric", metric)
                yield Section(name, title, text, figure, data=self.curve_rows(metric))

    def _scores(self, env: str, label: str) -> list[float]:
        return [run.score for run in self.groups.get((env, label), ()) if run.score is not None]

    def _rival(self, env: str) -> str:
        scored = (label for task, label in self.groups if task == env and self._scores(env, label))
        return self.baseline or next(scored, "")

    def _improvement(self, envs: Sequence[str], label: str, rival: str) -> dict[str, float | None]:
        shared = [
            e for e in envs if label != rival and self._scores(e, label) and self._scores(e, rival)
        ]
        sides = [[self._scores(env, name) for env in shared] for name in (label, rival)]
        chance = None
        if shared:
            chance = scores.probability_of_improvement(*(sides[::-1] if self.minimize else sides))
        several = all(any(len(runs) > 1 for runs in side) for side in sides)
        return _with_interval(["P(better)", "P low", "P high"], chance, several)

    def _ranked(self) -> dict[str, dict[str, list[float | None]]]:
        """By task and then best first, each group's interquartile mean and its interval."""
        panels: dict[str, dict[str, list]] = defaultdict(dict)
        for env, label in self.groups:
            if own := self._scores(env, label):
                panels[env][label] = list(_interquartile([own]).values())
        return {
            env: dict(
                sorted(groups.items(), key=lambda item: item[1][0], reverse=not self.minimize)
            )
            for env, groups in panels.items()
        }

    def _curves(self, metric: str) -> dict[str, dict[str, list[Curve]]]:
        panels: dict[str, dict[str, list[Curve]]] = defaultdict(dict)
        for (env, label), runs in self.groups.items():
            if curves := [run.metrics[metric] for run in runs if run.metrics.get(metric)]:
                panels[env][label] = curves
        return panels


def _interquartile(by_task: Sequence[Sequence[float]]) -> dict[str, float | None]:
    estimate = scores.interquartile_mean(by_task) if by_task else None
    several = any(len(runs) > 1 for runs in by_task)
    return _with_interval(["IQM", "IQM low", "IQM high"], estimate, several)


def _with_interval(
    names: Sequence[str], estimate: Sequence[float] | None, several: bool
) -> dict[str, float | None]:
    """An estimate and its low and high by these ``names``. A single run gives no interval."""
    return dict.fromkeys(names) | dict(
        zip(names[: 3 if several else 1], estimate or (), strict=False)
    )
