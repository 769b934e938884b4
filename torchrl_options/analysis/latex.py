"""A comparison's scores as a LaTeX table."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from torchrl_options.analysis.page import Row, format_cell

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # a row's \\ would read these
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def score_table(rows: Sequence[Row], metric: str) -> str:
    """A ``tabular`` for the booktabs package, from the rows of ``Comparison.score_table``."""
    header = ["Task", "Runs", "Seeds", _text(metric), r"IQM [95\% CI]", r"P(better) [95\% CI]"]
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{tabular}{llrrrr}",
        r"\toprule",
        _line(header),
    ]
    for task, own in groupby(rows, lambda row: row["task"]):
        lines.append(r"\midrule")
        for at, row in enumerate(own):
            mean = _number(row["mean"])
            if row["deviation"] is not None:
                mean += rf" $\pm$ {_number(row['deviation'])}"
            middle = _estimate(row["IQM"], row["IQM low"], row["IQM high"])
            chance = _estimate(row["P(better)"], row["P low"], row["P high"])
            names = ["" if at else _text(task), _text(row["runs"]), str(row["seeds"])]
            lines.append(_line([*names, mean, middle, chance]))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _text(value: str) -> str:
    return " ".join(value.split()).translate(_ESCAPES).replace("--", "-{}-")


def _number(value: Any) -> str:
    if value is None or value != value:
        return "--"
    digits, _, power = (
        format_cell(value).replace(",", "{,}").replace("inf", r"\infty").partition("e")
    )
    return rf"${digits} \times 10^{{{int(power)}}}$" if power else f"${digits}$"


def _estimate(value: float | None, low: float | None, high: float | None) -> str:
    return _number(value) + ("" if low is None else f" [{_number(low)}, {_number(high)}]")


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
