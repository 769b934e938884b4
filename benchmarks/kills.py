"""Kills and signals runs at every stage, and counts what is lost: python -m benchmarks.kills"""

import multiprocessing
import os
import random
import signal
import time
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from torch.testing import assert_close

import torchrl_options as tro
from benchmarks.markdown import table
from torchrl_options.cli.main import main
from torchrl_options.runs import checkpoints, earlier, loop, retention
from torchrl_options.runs.trainee import Trainee

INTERVAL = 128  # frames between checkpoints
SETTINGS = (
    *("algo=oc_hd", "env=FourRooms", "task.options.max_steps=20", "optimizer.anneal=false"),
    *("num_envs=4", "rollout_length=8", "log_every=64", f"checkpoint_every={INTERVAL}"),
    *("eval_every=192", "eval_episodes=16", "threads=1", "device=cpu"),
)
SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGUSR2, signal.SIGINT)
# What each stage's faults wait for, and then at most how many seconds.
STAGES = {
    "training": (Trainee, "collect", 0.3),
    "evaluation": (Trainee, "evaluate", 0.03),
    "saving": (checkpoints, "save_checkpoint", 0.02),
    "extending": (earlier, "keep_result", 0.004),
    "sweep": (Trainee, "collect", 0.8),
}


class Fault(NamedTuple):
    """A signal, and the frames that the run had trained on but did not keep."""

    stage: str
    kind: signal.Signals
    lost: int


def child(arguments: list[str], stage: str, reached, progress) -> None:
    """``train``, which tells when it reaches the ``stage``, and its latest seed and frames."""
    owner, name, _ = STAGES[stage]
    original, learn = getattr(owner, name), loop.Run._learn

    def announced(*given):
        reached.value = True
        return original(*given)

    def counted(run, bar):
        learn(run, bar)
        progress.value = run.config.seed << 32 | run.frames

    setattr(owner, name, announced)
    loop.Run._learn = counted
    quietly(arguments, check=False)


def quietly(arguments: list[str], check: bool = True) -> None:
    with redirect_stdout(StringIO()), redirect_stderr(errors := StringIO()):
        status = main(["train", *arguments])
    assert status == 0 or not check, errors.getvalue()


def strike(arguments: list[str], stage: str, kind: signal.Signals, delay: float) -> tuple[int, int]:
    """Signal a new process at the ``stage``; return the seed and frames that it had got to."""
    # Forking from a server that has done the imports saves seconds at every start.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torchrl_options.cli.train", "torch._dynamo"])
    reached, progress = context.RawValue("b", False), context.RawValue("q", 0)
    process = context.Process(target=child, args=[arguments, stage, reached, progress])
    process.start()
    while not reached.value:
        assert process.is_alive(), f"the run ended before its {stage}"
        time.sleep(0.0005)
    time.sleep(delay)
    assert process.is_alive(), "the run ended before the signal"
    os.kill(process.pid, kind)
    process.join()
    return divmod(progress.value, 2**32)


def results(folder: Path) -> dict[bytes, dict]:
    """By its summary, the final weights of every finished result in or below ``folder``."""
    summaries = [path for path in folder.rglob("summary.json") if ".partial" not in str(path)]
    return {path.read_bytes(): tro.load_agent(path.parent).state_dict() for path in summaries}


def campaign(folder: Path, stage: str, kinds: list[signal.Signals]) -> list[Fault]:
    """Strike once with each of the ``kinds``, finish the work, and compare with an unbroken run."""
    chance, broken, faults = random.Random(0), folder / "broken", []
    total = {"extending": INTERVAL, "sweep": 3 * INTERVAL}.get(stage, 6 * INTERVAL * len(kinds))
    sweep = ["-m", f"seed=range({3 * len(kinds)})"] * (stage == "sweep")

    def command(run_dir: Path) -> list[str]:
        if (run_dir / "config.json").exists():
            return [f"resume={run_dir}", f"total_frames={total}"]
        return [*sweep, *SETTINGS, f"total_frames={total}", f"run_dir={run_dir}"]

    for kind in kinds:
        if stage == "extending":
            quietly(command(broken))
            total += INTERVAL
        before = results(broken)
        seed, frames = strike(command(broken), stage, kind, chance.uniform(0, STAGES[stage][2]))
        saved = retention.list_checkpoints(broken / f"seed={seed}" if sweep else broken)
        faults.append(
            Fault(stage, kind, max(frames - max(map(retention.frames_of, saved), default=0), 0))
        )
        after = results(broken)
        assert_close({summary: after[summary] for summary in before}, before, atol=0, rtol=0)
    quietly(command(broken))
    quietly(command(folder / "whole"))
    for config in (folder / "whole").rglob("config.json"):
        pair = config.parent, broken / config.parent.relative_to(folder / "whole")
        assert_close(*(tro.load_agent(each).state_dict() for each in pair), atol=0, rtol=0)
        whole, ours = map(tro.read_metrics, pair)
        assert ours["train_return"] == whole["train_return"]
        assert ours["eval_return"].items() >= whole["eval_return"].items()
    return faults


def report(each_stage: int = 10) -> None:
    """Print the most frames that each kind of fault has cost."""
    rows, kinds = [], list(islice(cycle(SIGNALS), each_stage))
    for stage in STAGES:
        with TemporaryDirectory() as folder:
            faults = campaign(Path(folder), stage, kinds)
        worst = [max(f.lost for f in faults if f.kind == kind) for kind in dict.fromkeys(kinds)]
        rows.append([stage, str(len(faults)), *map(str, worst)])
    print(table(["Stage", "Faults", *(kind.name for kind in dict.fromkeys(kinds))], rows, 1))
    print(f"The most frames lost, with a checkpoint every {INTERVAL}. No finished result was lost.")


if __name__ == "__main__":
    report()
