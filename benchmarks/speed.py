"""Prints the speed table: python -m benchmarks.speed [--only TEXT] [--repeats N] [--gpu]"""

import argparse
import os
import sys
from collections.abc import Iterator
from itertools import product
from statistics import median

import torch

from benchmarks.meter import measure

MUJOCO = ("Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Swimmer-v5")
CHEETAH, PACMAN = "HalfCheetah-v5", "MsPacmanNoFrameskip-v4"

# A row's contenders by label, ours first. Of several settings, the fastest is reported.
Row = dict[str, list[tuple[str, dict]]]


def one(contender: str, **arguments: object) -> list[tuple[str, dict]]:
    return [(contender, arguments)]


def ours(overrides: str, device: str = "cpu") -> list[tuple[str, dict]]:
    return one("ours.command", overrides=f"{overrides} device={device}")


def in_bfloat16(name: str, overrides: str, peer: Row) -> Iterator[tuple[str, Row]]:
    """A further row, on a CPU that has the instructions for it."""
    if torch.cpu.get_capabilities().get("avx512_bf16"):
        yield f"{name}, bfloat16", {"ours": ours(f"{overrides} precision=bfloat16")} | peer


def sb3(algo: str, env: str) -> list[tuple[str, dict]]:
    return [
        ("sb3.train", {"algo": algo, "env": env, "threads": threads, "processes": processes})
        for threads, processes in product((1, os.cpu_count()), (False, True))
    ]


def cpu_rows() -> Iterator[tuple[str, Row]]:
    for env in (*MUJOCO, PACMAN):
        row = {"ours": ours(f"algo=oc_hd env={env}"), "SB3 A2C": sb3("a2c", env)}
        if env in MUJOCO:
            row["stock TorchRL A2C"] = one("stock.mujoco", env=env)
        yield f"oc_hd, {env}", row | {"simulator alone": one("ours.simulator", env=env)}
    peer = {"SB3 A2C": sb3("a2c", PACMAN)}
    yield from in_bfloat16(f"oc_hd, {PACMAN}", f"algo=oc_hd env={PACMAN}", peer)
    for env in ("Hopper-v5", CHEETAH):
        yield f"ppo, {env}", {"ours": ours(f"algo=ppo env={env}"), "SB3 PPO": sb3("ppo", env)}
    for env in ("Hopper-v5", CHEETAH):
        row = {algo: ours(f"algo={algo} env={env}") for algo in ("balanced_options", "dac", "ppoc")}
        yield f"options on PPO, {env}", row | {"SB3 PPO": sb3("ppo", env)}
    # The published minibatches are accumulated in chunks, so a short rollout has their rate.
    idaac = "algo=idaac env=procgen/coinrun rollout_length=10 update.minibatches=2"
    peer = {"plain IMPALA": one("ours.plain_impala", passes=11)}
    yield "idaac, coinrun", {"ours": ours(idaac)} | peer
    yield from in_bfloat16("idaac, coinrun", idaac, peer)
    for name, alone in [("oc_hd, stock Collector", False), ("OptionCriticLoss alone", True)]:
        stock = one("stock.mujoco", env=CHEETAH, own_env=False, loss_alone=alone)
        own = one("ours.on_stock_collector", env=CHEETAH, loss_alone=alone)
        yield name, {"ours": own, "stock TorchRL A2C": stock}
    stock = one("stock.mujoco", env=CHEETAH, own_env=False, loss_alone=True, ppo=True)
    own = one("ours.idaac_loss_alone", env=CHEETAH)
    yield "IDAACLoss alone", {"ours": own, "stock TorchRL PPO": stock}
    sizes = ("num_envs=1", "num_envs=160", "num_envs=512", "rollout_length=50")
    variants = ("compile=false", *sizes, "agent.num_options=2", "agent.num_options=64")
    base = f"algo=oc_hd env={CHEETAH}"
    yield "scaling", {"default": ours(base)} | {v: ours(f"{base} {v}") for v in variants}


def gpu_rows() -> Iterator[tuple[str, Row]]:
    pacman = f"algo=oc_hd env={PACMAN} backend=ale"
    yield (
        f"oc_hd, {PACMAN}",
        {
            "ours": ours(pacman, "cuda"),
            "compile=false": ours(f"{pacman} compile=false", "cuda"),
            "stock TorchRL A2C": one("stock.atari", env=PACMAN, device="cuda"),
        },
    )
    idaac = "algo=idaac env=Corridor rollout_length=256 update.epochs=1 update.value_epochs=9"
    yield (
        "idaac update, 64 x 256",
        {
            label: one("ours.update_alone", overrides=f"{idaac} device=cuda {more}", image_size=64)
            for label, more in [
                ("compiled bfloat16", "compile=true precision=bfloat16"),
                ("eager float32", "compile=false precision=float32"),
            ]
        },
    )


def run_row(row: Row, seconds: float, repeats: int) -> dict[str, dict[str, float]]:
    """Each contender's medians. The first round also picks each one's fastest setting."""
    settings, results = dict(row), {label: [] for label in row}
    for _, label in product(range(repeats), row):
        trials = [(measure(*setting, seconds), setting) for setting in settings[label]]
        result, setting = max(trials, key=lambda trial: trial[0]["frames_per_second"])
        print(label, setting[1], result, file=sys.stderr)
        settings[label] = [setting]
        results[label].append(result)
    return {
        label: {name: median(run[name] for run in runs) for name in runs[0]}
        for label, runs in results.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the rows whose name contains this")
    parser.add_argument("--seconds", type=float, default=2.0, help="of steady state per trial")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--gpu", action="store_true", help="run the CUDA rows instead")
    arguments = parser.parse_args()
    print("| Work | Contender | Frames/s | First ÷ this | First update (s) | Peak (MB) |")
    print("|---|---|--:|--:|--:|--:|")
    for name, row in gpu_rows() if arguments.gpu else cpu_rows():
        if arguments.only not in name:
            continue
        results = run_row(row, arguments.seconds, arguments.repeats)
        first = next(iter(results.values()))["frames_per_second"]
        for index, (label, result) in enumerate(results.items()):
            rate = result["frames_per_second"]
            print(
                f"| {'' if index else name} | {label} | {rate:,.0f} | {first / rate:.2f} "
                f"| {result['first_update_seconds']:.1f} | {result['peak_megabytes']:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
