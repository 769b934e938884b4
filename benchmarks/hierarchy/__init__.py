"""Options against tuned flat controls: python -m benchmarks.experiments hierarchy"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.hierarchy import ant, key_corridor, moved_goal, treasure
from benchmarks.hierarchy.contest import Contest, Entry

CONTESTS = (key_corridor.CONTEST, treasure.CONTEST, moved_goal.CONTEST, ant.CONTEST)


def run(jobs: int, only: str, deadline: float) -> None:
    """Tune and then report each contest, with those unfinished runs whose path matches ``only``.

    No run starts after ``deadline``, by the monotonic clock.
    """
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for contest in CONTESTS:
            for stage in (Contest.tuning_runs, Contest.reporting_runs):
                wanted = [entry for entry in stage(contest) if entry.matches(only)]
                list(pool.map(partial(_run_if_due, deadline), wanted))
                if not all(entry.path.exists() for entry in stage(contest)):
                    break


def _run_if_due(deadline: float, entry: Entry) -> None:
    if not entry.path.exists() and time.monotonic() < deadline:
        entry.run()
