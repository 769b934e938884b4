"""Which checkpoints a run has, which are its best, and which it keeps."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchrl_options import files
from torchrl_options.errors import UsageError
from torchrl_options.runs import folder
from torchrl_options.runs.config import Config

# Exactly the names that a run writes. Any other file beside them is the user's.
_OWN_NAME = re.compile(r"checkpoint-(\d{12})(\.torchrl)?")
_SCORES_FILE = "scores.json"


def checkpoint_path(run_dir: Path, frames: int) -> Path:
    """Where the run saves its checkpoint at ``frames``."""
    return run_dir / folder.CHECKPOINTS / f"checkpoint-{frames:012d}.torchrl"


def list_checkpoints(run_dir: Path) -> list[Path]:
    """The run's checkpoints, newest first, whether sound or not."""
    paths = (run_dir / folder.CHECKPOINTS).glob("checkpoint-*")
    return sorted((path for path in paths if _OWN_NAME.fullmatch(path.name)), reverse=True)


def frames_of(checkpoint: Path) -> int:
    """The frame count in the name of one of :func:`list_checkpoints`."""
    return int(checkpoint.name.removeprefix("checkpoint-").removesuffix(".torchrl"))


class Scores:
    """The returns of a run's checkpoints, by frame count, and the ``metric`` that ranks them."""

    def __init__(self, run_dir: Path) -> None:
        self.run_dir, self.path = run_dir, run_dir / folder.CHECKPOINTS / _SCORES_FILE
        advice = "Restore it. If you delete it, the run forgets which checkpoint is its best."
        stored = files.read_json(self.path, advice) if self.path.exists() else {}
        self.metric = str(stored.get("metric", "train_return"))
        try:
            self.returns = {
                int(frames): {name: float(value) for name, value in own.items()}
                for frames, own in stored.get("returns", {}).items()
            }
        except (AttributeError, TypeError, ValueError) as error:
            raise UsageError(f"{self.path} is damaged ({error}). {advice}") from error

    def record(self, frames: int, returns: Mapping[str, Any], config: Config) -> None:
        """Store the ``returns`` of the newest checkpoint. Call it before that is saved."""
        self.metric = "eval_return" if config.eval_every else "train_return"
        kept = {frames_of(path) for path in list_checkpoints(self.run_dir)}
        known = {k: v for k, v in returns.items() if v is not None and math.isfinite(v)}
        self.returns = {at: own for at, own in self.returns.items() if at in kept and at < frames}
        self.returns[frames] = known
        files.write_json(self.path, {"metric": self.metric, "returns": self.returns})

    def ranking(self) -> list[Path]:
        """The checkpoints that have a score, best first. Of equal ones the newer comes first."""
        paths = list_checkpoints(self.run_dir)
        scores = {path: self.returns.get(frames_of(path), {}) for path in paths}
        # A run that has begun to evaluate only lately has nothing else to go by.
        metric = self.metric if any(self.metric in s for s in scores.values()) else "train_return"
        scored = [path for path in paths if metric in scores[path]]
        return sorted(scored, key=lambda path: -scores[path][metric])

    def would_keep(self, evaluation: float, config: Config) -> bool:
        """Whether a checkpoint with this evaluation would be among the best."""
        rivals = (self.returns[frames_of(path)].get("eval_return") for path in self.ranking())
        return sum(each is not None and each > evaluation for each in rivals) < config.keep_best

    def prune(self, config: Config) -> None:
        """Delete all but the newest and the best checkpoints."""
        best = self.ranking()[: config.keep_best]
        for path in list_checkpoints(self.run_dir)[config.keep_last :]:
            if path not in best:
                files.remove(path)


def choose_checkpoint(run_dir: Path, choice: str | int | Path) -> Path:
    """The checkpoint that ``choice`` means: ``best``, a frame count, or a file."""
    if choice == "best":
        if not (ranking := Scores(run_dir).ranking()):
            raise UsageError(
                f"No checkpoint of {run_dir} has a recorded return, so none is the best. "
                f"{_listing(run_dir)}"
            )
        return ranking[0]
    if (frames := frame_count(choice)) is not None:
        rollout = folder.stored_rollout(run_dir)  # a run saves at the end of a rollout
        near = [path for path in _reachable(run_dir) if 0 <= frames_of(path) - frames < rollout]
        if not near:
            raise UsageError(f"{run_dir} has no checkpoint at {frames} frames. {_listing(run_dir)}")
        return min(near, key=frames_of)
    path = Path(str(choice)).expanduser()
    for candidate in (path, run_dir / folder.CHECKPOINTS / path):
        if candidate.exists():
            return candidate
    raise UsageError(f"checkpoint must be best, a frame count or a file, and there is no {path}.")


def run_and_checkpoint(place: str, checkpoint: str | None) -> tuple[Path, str | None]:
    """A run's folder and the choice among its checkpoints. ``place`` may be one of those itself."""
    path = Path(place).expanduser()
    inside = path.exists() and path.absolute().parent.name == folder.CHECKPOINTS
    if checkpoint is None and inside and not (path / folder.CONFIG_FILE).exists():
        return path.absolute().parent.parent, str(path)
    return path, checkpoint


def frame_count(choice: object) -> int | None:
    """The number that ``choice`` spells, as in 500000, 500_000, 500,000 or 5e5; else None."""
    number = re.fullmatch(r"\d[\d_,]*(\.\d+)?([eE]\+?\d\d?)?", str(choice))
    return round(float(re.sub("[_,]", "", number[0]))) if number else None


def _reachable(run_dir: Path) -> list[Path]:
    """With those at which the run had finished before it was extended."""
    earlier = sorted((run_dir / folder.EARLIER).glob("*"))
    return [path for each in (run_dir, *earlier) for path in list_checkpoints(each)]


def _listing(run_dir: Path) -> str:
    counts = sorted(set(map(frames_of, _reachable(run_dir))))
    return f"Choose from: {', '.join(map(str, counts))}." if counts else "It has saved none yet."
