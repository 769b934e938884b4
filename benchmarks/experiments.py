"""Runs the experiments behind docs/results.md: python -m benchmarks.experiments [NAME ...]

By default each run takes one core. Finished runs are skipped and interrupted ones continue. A run
leaves one small file in benchmarks/results. From those, benchmarks.tables then rebuilds the docs'
tables and curves.
"""

import argparse
import json
import math
import multiprocessing
import re
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple

from benchmarks import digests, hierarchy, published, tables
from torchrl_options.cli.main import main as command_line
from torchrl_options.cli.sweeps import compose_config
from torchrl_options.cores import usable_cores


class Job(NamedTuple):
    """One run. Runs of one ``label`` and task differ only in their seed."""

    label: str
    env: str
    seed: int
    settings: str

    @property
    def name(self) -> str:
        return re.sub(r"[^\w-]+", "-", f"{self.label}-{self.env}-{self.seed}")

    @property
    def overrides(self) -> str:
        return f"env={self.env} seed={self.seed} {self.settings}".strip()


def grid(algos: str, envs: str, seeds: range, more: str = "", label: str = "{}") -> list[Job]:
    """Every combination, with the first seed of each before any second seed."""
    return [
        Job(label.format(algo), env, seed, f"algo={algo} {more}")
        for seed, env, algo in product(seeds, envs.split(), algos.split())
    ]


def flat_ppo(env: str) -> list[Job]:
    """PPO with the discount and the initial noise that balanced options have on this task."""
    config = compose_config("algo=balanced_options", f"env={env}")
    gamma, noise = config.loss["gamma"], config.agent["initial_log_scale"]
    return grid("ppo", env, UNSEEN, f"{BRIEF} loss.gamma={gamma} agent.initial_log_scale={noise}")


UNSEEN = range(5, 10)  # seeds 0 to 4 helped to tune balanced options
MUJOCO = " ".join(published.TASKS)
MAZES = "MiniGrid-DoorKey-5x5-v0 PointMaze_UMaze-v3"
BRIEF = "eval_episodes=16"
TUNED_A2C = {
    "Hopper-v5": "agent.initial_log_scale=-0.5",
    "Swimmer-v5": "agent.initial_log_scale=-0.5 loss.gamma=0.98",
}
ABLATIONS = {
    "no balance": "loss.balance_coeff=null",
    "no duration": "loss.duration_coeff=null",
    "no Hellinger": "loss.hellinger_coeff=0",
    "no shared heads": "agent.shared_heads=false",
}
DOUBTS = {
    "ppo, 6 epochs": ("ppo", "update.epochs=6"),
    "dvac": ("dvac", ""),
    "dvac, standardised": ("dvac", "loss.standardize_value=true"),
    **{f"idaac, weight {c}": ("idaac", f"loss.order_coeff={c}") for c in (0.01, 0.1, 1, 10)},
    **{f"ppo, {n} levels": ("ppo", f"task.options.num_levels={n}") for n in (4, 64, 256)},
}
PROCGEN = "eval_every=4194304 eval_episodes=256 log_every=131072 checkpoint_every=524288"
IMPOOLA = "agent.encoder=impoola precision=bfloat16"
EXPERIMENTS = {
    "small": grid("oc_hd", "FourRooms CartPole-v1", range(3)),
    "demo": grid("balanced_options", "FourRooms", range(5), "eval_episodes=1000"),
    "first_tasks": [
        *grid("ppo balanced_options", MAZES, range(5)),
        *grid("oc_hd idaac", MAZES, range(1)),
        *grid("ppo balanced_options", "CartpoleSwingup-v1", UNSEEN),
        *grid("oc_hd idaac", "CartpoleSwingup-v1", UNSEEN[:1]),
    ],
    "paper_mujoco": grid("a2c oc oc_hd", MUJOCO, range(5), BRIEF),
    "tuned_a2c": [
        job
        for env, own in TUNED_A2C.items()
        for job in grid("a2c", env, range(5), f"{BRIEF} {own}")
    ],
    "no_cost": grid(
        "oc oc_hd", "Hopper-v5 Walker2d-v5", range(5), f"{BRIEF} loss.deliberation_cost=0"
    ),
    "balanced": grid("balanced_options", MUJOCO, UNSEEN, BRIEF),
    "flat_ppo": [job for env in published.TASKS for job in flat_ppo(env)],
    "ablations": [
        job
        for label, without in ABLATIONS.items()
        for job in grid("balanced_options", "HalfCheetah-v5", UNSEEN, f"{BRIEF} {without}", label)
    ],
    "ppoc_dac": grid("ppoc dac", "Hopper-v5 HalfCheetah-v5", range(3), BRIEF),
    "option_idaac": grid("option_idaac", "Hopper-v5", range(3), f"total_frames=4e5 {BRIEF}"),
    "mspacman": grid("oc_hd", "MsPacmanNoFrameskip-v4", range(1), "backend=ale precision=float32"),
    "corridor": grid("ppo ppg dcpg daac idaac option_idaac", "Corridor", range(10)),
    "idaac_doubts": [
        job
        for seed, (label, (algo, more)) in product(range(3), DOUBTS.items())
        for job in grid(algo, "Corridor", range(seed, seed + 1), more, label)
    ],
    "decoupled_mujoco": grid(
        "ppo ppg dcpg daac idaac", "Hopper-v5", range(2), f"total_frames=4e5 {BRIEF}"
    ),
    "procgen": [
        *grid("idaac", "procgen/bigfish", range(1), PROCGEN),
        *grid("dcpg", "procgen/bigfish", range(1), f"{PROCGEN} {IMPOOLA}", "{}, Impoola"),
        *grid("ppo", "procgen/bigfish", range(1), PROCGEN),
    ],
}
NAMES = (*EXPERIMENTS, "hierarchy")


def train_until(deadline: float, arguments: list[str]) -> None:
    """Run the command ``train`` in a process that starts with the libraries already imported."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torchrl_options.cli.train"])
    training = context.Process(target=command_line, args=(["train", *arguments],))
    training.start()
    training.join(None if math.isinf(deadline) else deadline - time.monotonic())
    training.terminate()  # at which it saves a checkpoint
    training.join()


def run(experiment: str, job: Job, runs: Path, machine: list[str], deadline: float) -> None:
    """Train until the job ends or, by the monotonic clock, ``deadline`` comes; then digest it."""
    run_dir, result = (
        runs / experiment / job.name,
        digests.RESULTS / experiment / f"{job.name}.json",
    )
    finished = result.exists() and json.loads(result.read_text())["summary"]
    if finished or time.monotonic() > deadline:
        return
    if not (run_dir / "summary.json").exists():
        fresh = [*job.overrides.split(), f"run_dir={run_dir}"]
        arguments = [f"resume={run_dir}"] if (run_dir / "config.json").exists() else fresh
        train_until(deadline, [*arguments, *machine])
    if (run_dir / "metrics.csv").exists():
        digests.write(result, run_dir, job.label, job.overrides)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--jobs", type=int, default=usable_cores(), help="runs at a time")
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where the runs are kept")
    parser.add_argument("--only", default="", help="a pattern for runs, such as Hopper-v5-0")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1, help="of each run")
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop and save after this")
    arguments = parser.parse_args()
    deadline = time.monotonic() + 60 * arguments.minutes
    machine = [f"device={arguments.device}", f"threads={arguments.threads}"]
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"no experiment {unknown.pop()}; choose from {', '.join(NAMES)}")
    names = arguments.names or NAMES
    jobs = [(name, job) for name in names for job in EXPERIMENTS.get(name, ())]
    jobs = [(name, job) for name, job in jobs if re.search(arguments.only, job.name)]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        list(pool.map(lambda job: run(*job, arguments.runs, machine, deadline), jobs))
    if "hierarchy" in names:
        hierarchy.run(arguments.jobs, arguments.only, deadline)
    tables.main()


if __name__ == "__main__":
    main()
