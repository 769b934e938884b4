"""Keeps what a run has produced so far in its ``earlier`` folder, before the run goes on."""

import filecmp
import shutil
from itertools import count
from pathlib import Path

from torchrl_options import files
from torchrl_options.runs import folder, retention
from torchrl_options.runs.metrics_log import METRICS_FILE


def keep_result(run_dir: Path, frames: int) -> None:
    """Copy the run that finished at ``frames``, which then no longer counts as finished.

    The copy is a run folder itself, with the final checkpoint and the best one.
    """
    summary, earlier = run_dir / folder.SUMMARY_FILE, run_dir / folder.EARLIER
    copies = earlier.glob(f"*/{folder.SUMMARY_FILE}")  # a kill may have come just after the copy
    place = next((each.parent for each in copies if filecmp.cmp(each, summary, False)), None)
    if place is None:
        place, scores = _unused(earlier, str(frames)), retention.Scores(run_dir)
        final = [p for p in retention.list_checkpoints(run_dir) if retention.frames_of(p) == frames]
        kept = [run_dir / folder.CONFIG_FILE, run_dir / METRICS_FILE, summary, scores.path]
        with files.replacing(place) as copy:
            for path in {*kept, *final, *scores.ranking()[:1]}:
                _copy(path, copy / path.relative_to(run_dir))
    _move_views(run_dir, files.not_a_link(place))
    summary.unlink()


def set_views_aside(run_dir: Path, frames: int) -> None:
    """Move away a report or video that shows the run as it was before ``frames``."""
    _move_views(run_dir, _unused(run_dir / folder.EARLIER, f"before-{frames}"))


def _move_views(run_dir: Path, place: Path) -> None:
    for pattern in ("report.html", "report", "video.mp4", "video-*.mp4"):
        for path in run_dir.glob(pattern):
            if not (place / path.name).exists():
                place.mkdir(parents=True, exist_ok=True)
                path.rename(place / path.name)


def _unused(parent: Path, name: str) -> Path:
    places = (parent / (f"{name}-{number}" if number > 1 else name) for number in count(1))
    return next(each for each in places if not (each.exists() or each.is_symlink()))


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir() and not source.is_symlink():
        shutil.copytree(source, target, symlinks=True)
    elif source.is_file():
        shutil.copyfile(source, target)
