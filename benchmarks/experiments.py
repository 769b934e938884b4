"""Runs the experiments behind docs/results.md: python -m benchmarks.experiments [NAME ...]

By default each run takes one core. Finished runs are skipped and interrupted ones continue. A run
leaves one small file in benchmarks/results. From those, benchmarks.tables then rebuilds the docs'
tables and curves.
"""

import argparse
import math
import multiprocessing
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks import hierarchy, published, tables
from benchmarks.jobs import Job, run
from torchrl_options.cores import usable_cores


def grid(algos: str, envs: str, seeds: range, more: str = "", label: str = "{}") -> list[Job]:
    """Every combination, with the first seed of each before any second seed."""
    return [
        Job(label.format(algo), env, seed, f"algo={algo} {more}")
        for seed, env, algo in product(seeds, envs.split(), algos.split())
    ]


def like_a2c(envs: str, cost: float) -> list[Job]:
    """Option-critic with a2c's settings, in the place of its own for each task."""
    ending = f"loss.deliberation_cost={cost} loss.termination_margin=0"
    return [
        job
        for env in envs.split()
        for algo, weight in [("oc", ""), ("oc_hd", "loss.hellinger_coeff=0.01")]
        for job in grid(algo, env, range(5), f"{BRIEF} {ending} {weight} {AS_A2C[env]}")
    ]


UNSEEN = range(5, 10)  # seeds 0 to 4 helped to tune balanced options
FRESH = range(15, 20)  # for presets that changed after they had run on earlier seeds
MUJOCO = " ".join(published.TASKS)
MAZES = "MiniGrid-DoorKey-5x5-v0 PointMaze_UMaze-v3"
DISCRETE = "Acrobot-v1 CartPole-v1 MiniGrid-DoorKey-5x5-v0 Taxi-v4"
BRIEF = "eval_episodes=16"
UNTUNED = "loss.gamma=0.99 agent.initial_log_scale=-0.5 optimizer.lr=3e-4"  # PPO's, on any MuJoCo
HELD_OUT = "total_frames=30720 rollout_length=64 optimizer.lr=1e-3 log_every=2048 eval_episodes=64"
# In MultiRoom's own 40 steps, a run may never come upon the goal.
MINIGRID = {
    "MiniGrid-LavaGapS6-v0": "task.train_levels=4",
    "MiniGrid-MultiRoom-N2-S4-v0": "task.train_levels=2 task.options.max_steps=200",
}
EQUAL_EPOCHS = {"ppo ppg dcpg": "", "daac idaac option_idaac": "update.value_epochs=4"}
AS_A2C = {
    "Hopper-v5": "loss.gamma=0.993",
    "Walker2d-v5": "loss.gamma=0.996",
    "Swimmer-v5": "loss.gamma=0.993 optimizer.lr=4e-4 optimizer.max_grad_norm=0.01 "
    "value_optimizer.lr=3e-3 loss.lmbda=1 loss.entropy_coeff=0 agent.initial_log_scale=0",
}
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
    "discrete": grid("balanced_options", DISCRETE, range(2)),
    "first_tasks": [
        *grid("ppo balanced_options", MAZES, range(5)),
        *grid("oc_hd idaac", MAZES, range(1)),
        *grid("ppo balanced_options", "CartpoleSwingup-v1", UNSEEN),
        *grid("oc_hd idaac", "CartpoleSwingup-v1", UNSEEN[:1]),
    ],
    "oc_hd": [
        *grid("oc_hd", "Hopper-v5 Walker2d-v5", FRESH, BRIEF),
        *grid("oc_hd", "Swimmer-v5", range(25, 30), BRIEF),
    ],
    "paper_mujoco": [
        *grid("a2c", MUJOCO, range(5), BRIEF),
        *grid("oc oc_hd", "HalfCheetah-v5", range(5), BRIEF),
        *like_a2c("Hopper-v5 Walker2d-v5 Swimmer-v5", cost=0.05),
    ],
    "tuned_a2c": [
        job
        for env, own in TUNED_A2C.items()
        for job in grid("a2c", env, range(5), f"{BRIEF} {own}")
    ],
    "no_cost": like_a2c("Hopper-v5 Walker2d-v5", cost=0),
    "balanced": grid("balanced_options", MUJOCO, UNSEEN, BRIEF),
    "flat_ppo": [
        *grid("ppo", "Hopper-v5 Walker2d-v5 HalfCheetah-v5", UNSEEN, BRIEF),
        *grid("ppo", "Swimmer-v5", FRESH, BRIEF),
    ],
    "ablations": [
        job
        for label, without in ABLATIONS.items()
        for job in grid("balanced_options", "HalfCheetah-v5", UNSEEN, f"{BRIEF} {without}", label)
    ],
    "ppoc_dac": grid("ppoc dac", "Hopper-v5 HalfCheetah-v5", range(3), f"{BRIEF} {UNTUNED}"),
    "option_idaac": grid(
        "option_idaac", "Hopper-v5", range(3), f"total_frames=4e5 {BRIEF} {UNTUNED}"
    ),
    "mspacman": grid("oc_hd", "MsPacmanNoFrameskip-v4", range(1), "backend=ale precision=float32"),
    "corridor": grid("ppo ppg dcpg daac idaac option_idaac", "Corridor", range(10)),
    "minigrid": [
        job
        for (env, own), (algos, epochs) in product(MINIGRID.items(), EQUAL_EPOCHS.items())
        for job in grid(algos, env, range(10, 20), f"{HELD_OUT} {own} {epochs}")
    ],
    "idaac_doubts": [
        job
        for seed, (label, (algo, more)) in product(range(3), DOUBTS.items())
        for job in grid(algo, "Corridor", range(seed, seed + 1), more, label)
    ],
    "decoupled_mujoco": grid(
        "ppo ppg dcpg daac idaac", "Hopper-v5", range(2), f"total_frames=4e5 {BRIEF} {UNTUNED}"
    ),
    "procgen": [
        *grid("idaac", "procgen/bigfish", range(1), PROCGEN),
        *grid("dcpg", "procgen/bigfish", range(1), f"{PROCGEN} {IMPOOLA}", "{}, Impoola"),
        *grid("ppo", "procgen/bigfish", range(1), PROCGEN),
    ],
}
NAMES = (*EXPERIMENTS, "hierarchy")


def stop(pool: ThreadPoolExecutor, *_: object) -> None:
    """At a signal, start no further run, and have the present ones save and end."""
    pool.shutdown(wait=False, cancel_futures=True)
    for training in multiprocessing.active_children():
        training.terminate()
    raise SystemExit("Stopped. The same command goes on from here.")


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
    on_cpu = arguments.device == "cpu"  # where Procgen would take weeks
    names = arguments.names or [name for name in NAMES if not (on_cpu and name == "procgen")]
    jobs = [(name, job) for name in names for job in EXPERIMENTS.get(name, ())]
    jobs = [(name, job) for name, job in jobs if re.search(arguments.only, job.name)]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for kind in (signal.SIGINT, signal.SIGTERM):
            signal.signal(kind, partial(stop, pool))
        faults = pool.map(lambda job: run(*job, arguments.runs, machine, deadline), jobs)
    if failed := "\n".join(filter(None, faults)):
        raise SystemExit(failed)  # tables of the other seeds alone would mislead
    if "hierarchy" in names:
        hierarchy.run(arguments.jobs, arguments.only, deadline)
    tables.main()


if __name__ == "__main__":
    main()
