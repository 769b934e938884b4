"""The command that compares runs."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from torchrl_options import files
from torchrl_options.analysis import latex
from torchrl_options.analysis.comparison import Comparison
from torchrl_options.analysis.groups import RunResult, group_runs
from torchrl_options.analysis.page import format_cell, save_figure, write_page
from torchrl_options.cli.settings import take
from torchrl_options.errors import UsageError, check_choice
from torchrl_options.runs import folder
from torchrl_options.runs.metrics_log import METRICS_FILE
from torchrl_options.runs.results import read_result
from torchrl_options.runs.retention import frame_count

FORMATS = (".html", ".pdf", ".svg", ".png", ".tex", ".csv")
_SETTINGS = ("metric", "direction", "baseline", "checkpoint")


def compare(arguments: Sequence[str]) -> int:
    outs, words = take(arguments, "out")
    paths = [_checked_out(Path(out).expanduser()) for out in outs or ["comparison.html"]]
    given: dict[str, str] = {}
    for name in _SETTINGS:  # a label or a metric's name is text, whatever its characters
        values, words = take(words, name)
        given |= {name: values[-1]} if values else {}
    metric, checkpoint = given.get("metric", "eval_return"), given.get("checkpoint")
    check_choice("direction", given.get("direction", "maximize"), ["maximize", "minimize"])
    if checkpoint not in (None, "best") and frame_count(checkpoint) is None:
        raise UsageError("compare reads many runs, so its checkpoint is best or a frame count.")
    runs, unreadable = _read_runs(words, metric, checkpoint)
    groups = group_runs(runs)
    if "baseline" in given:
        check_choice("baseline", given["baseline"], dict.fromkeys(label for _, label in groups))
    comparison = Comparison(
        groups, metric, given.get("baseline"), given.get("direction") == "minimize"
    )
    for row in comparison.score_table():
        score = f"{format_cell(row['mean'])} ± {format_cell(row['deviation'])}"
        print(f"{row['task']}  {row['runs']}  {score}  (seeds: {row['seeds']})")
    counted = sum(map(len, groups.values()))
    overview = f"{counted} runs in {len(groups)} groups"
    if counted < len(runs):
        overview += f"; left out {len(runs) - counted} that repeat another's settings and seed"
    if unreadable:
        overview += f"; left out {unreadable} that cannot be read"
    print(overview)
    for path in paths:
        _write(path, comparison, overview, given)
        print(f"Comparison: {path}")
    return 0


def _checked_out(path: Path) -> Path:
    if path.suffix.lower() not in FORMATS:
        raise UsageError(f"out must name a file that ends in {', '.join(FORMATS)}, got {path}.")
    if path.name == METRICS_FILE and (path.parent / folder.CONFIG_FILE).exists():
        raise UsageError(f"{path} is a run's own log. Choose another name for out.")
    return path


def _read_runs(
    folders: Sequence[str], metric: str, checkpoint: str | None
) -> tuple[list[RunResult], int]:
    """The runs in these folders, and how many others are damaged."""
    for word in folders:
        if "=" in word and "/" not in word and not Path(word).exists():
            check_choice("setting", word.partition("=")[0], ["out", *_SETTINGS])
    run_dirs, runs = folder.find_runs(map(Path, folders)), []
    for run_dir in run_dirs:
        try:
            runs.append(read_result(run_dir, metric, checkpoint))
        except (UsageError, OSError) as error:
            warnings.warn(f"Left out {run_dir}. {error}", stacklevel=2)
    if not runs:
        raise UsageError("There is no run that can be read. Give folders that train wrote to.")
    names = {name for run in runs for name in run.metrics} | {"eval_return"}
    for run in runs:
        names |= {k for k, v in (run.summary or {}).items() if isinstance(v, int | float | None)}
    check_choice("metric", metric, sorted(names))
    if checkpoint is not None and (lacking := sum(run.score is None for run in runs)):
        message = (
            f"{lacking} of {len(runs)} runs have no {metric} at checkpoint={checkpoint}. "
            "Evaluations are logged every eval_every frames; metric=train_return needs none."
        )
        if lacking == len(runs):
            raise UsageError(message)
        warnings.warn(message, stacklevel=2)
    return runs, len(run_dirs) - len(runs)


def _write(path: Path, comparison: Comparison, overview: str, given: dict[str, str]) -> None:
    kind, curve = path.suffix.lower(), given.get("metric", "train_return")
    if kind == ".html":
        when = f"at checkpoint={given['checkpoint']}" if "checkpoint" in given else "at the end"
        write_page(path, "Comparison", overview, comparison.sections(when), ["pdf", "svg"])
        _write(path.with_suffix("") / "scores.tex", comparison, overview, given)
    elif kind == ".tex":
        files.write_text(path, latex.score_table(comparison.score_table(), comparison.metric))
    elif kind == ".csv":
        files.write_csv(path, comparison.curve_rows(curve) or comparison.score_table())
    elif (figure := comparison.curve_figure(curve) or comparison.score_figure()) is not None:
        save_figure(figure, path)
    else:
        raise UsageError(f"No run has a curve or a score of {curve} yet, so there is no figure.")
