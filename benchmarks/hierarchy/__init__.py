"""Options against tuned flat controls: python -m benchmarks.experiments hierarchy"""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor

from benchmarks.hierarchy import moved_goal, treasure
from benchmarks.hierarchy.contest import Contest, Entry

CONTESTS = (treasure.CONTEST, moved_goal.CONTEST)


def run(jobs: int, only: str) -> None:
    """Tune and then report each contest. Runs whose file exists, or lacks ``only``, are skipped."""
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for contest in CONTESTS:
            for stage in (Contest.tuning_runs, Contest.reporting_runs):
                wanted = [entry for entry in stage(contest) if re.search(only, str(entry.path))]
                list(pool.map(Entry.run, [entry for entry in wanted if not entry.path.exists()]))
                if not all(entry.path.exists() for entry in stage(contest)):
                    break
