"""Prints the speed table: python -m benchmarks.speed [--only PATTERN] [--rounds N] [--gpu]"""

import argparse
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from operator import truediv
from statistics import median

import torch

from benchmarks.meter import Contender
from torchrl_options.cores import usable_cores
from torchrl_options.runs.build import has_bfloat16

CHEETAH, HOPPER, ANT = "HalfCheetah-v5", "Hopper-v5", "Ant-v5"
MUJOCO = (HOPPER, "Walker2d-v5", CHEETAH, "Swimmer-v5", ANT)
PACMAN, QBERT = "MsPacmanNoFrameskip-v4", "QbertNoFrameskip-v4"
OWN_ENCODER = "agent.encoder={_target_:benchmarks.uses.own_encoder,inputs:17}"
SCRIPTED = "agent.options=[{policy:{_target_:benchmarks.uses.lean_back},termination:8},{},{},{}]"

# A row's contenders by label; the others are compared with the first. Of several settings of one
# contender, the fastest is reported.
Settings = list[tuple[str, dict]]
Row = dict[str, Settings]


def one(contender: str, **arguments: object) -> Settings:
    return [(contender, arguments)]


def ours(overrides: str, device: str = "cpu", copies: int = 1) -> Settings:
    return one("ours.command", overrides=f"{overrides} device={device}", copies=copies)


def in_bfloat16(overrides: str) -> Row:
    """A further contender, on a CPU that has the instructions for it."""
    able = has_bfloat16(torch.device("cpu"))
    return {"ours, bfloat16": ours(f"{overrides} precision=bfloat16")} if able else {}


def sb3(algo: str, env: str) -> Settings:
    threads = usable_cores() if "NoFrameskip" in env else 1
    return [
        ("sb3.train", {"algo": algo, "env": env, "threads": threads, "processes": processes})
        for processes in (False, True)
    ]


def cpu_rows() -> Iterator[tuple[str, Row]]:
    yield from _training_rows()
    yield from _own_loop_rows()
    yield from _rows_of_other_uses()


def _training_rows() -> Iterator[tuple[str, Row]]:
    for env in (*MUJOCO, PACMAN, QBERT):
        settings = f"algo=oc_hd env={env}"
        row = {"SB3 A2C": sb3("a2c", env), "ours": ours(settings)}
        if env == CHEETAH:
            row["stock TorchRL A2C"] = one("stock.mujoco", env=env)
        if env == ANT:
            row["ours, threads=1"] = ours(f"{settings} threads=1")
            row["ours, backend=parallel"] = ours(f"{settings} backend=parallel")
        if env == PACMAN:
            row |= {"ours, each of two at once": ours(settings, copies=2)} | in_bfloat16(settings)
        yield f"oc_hd, {env}", row | {"simulator alone": one("ours.simulator", env=env)}
    for env in (HOPPER, CHEETAH):
        row = {"SBX PPO": sb3("sbx", env), "SB3 PPO": sb3("ppo", env)}
        row |= {a: ours(f"algo={a} env={env}") for a in ("ppo", "balanced_options", "dac", "ppoc")}
        if env == CHEETAH:
            row["ppo, own encoder"] = ours(f"algo=ppo env={env} {OWN_ENCODER}")
        yield f"PPO, {env}", row
        layers = {"LSTM": "lstm", "GRU": "gru", "no memory": "null"}
        row = {k: ours(f"algo=ppo env={env} agent.recurrent={v}") for k, v in layers.items()}
        yield f"recurrent PPO, {env}", {"RecurrentPPO": sb3("recurrent", env)} | row
    # The published minibatches are accumulated in chunks, so a short rollout has their rate.
    idaac = "algo=idaac env=procgen/coinrun rollout_length=5 update.minibatches=1"
    row = {"plain IMPALA": one("ours.plain_impala", passes=11)}
    row |= {"ours": ours(f"{idaac} precision=float32")}
    yield "idaac, coinrun", row | in_bfloat16(idaac)
    commands = {
        "SBX PPO": f"-m benchmarks.sb3 sbx {HOPPER} {{frames}}",
        "ppo": f"-m torchrl_options train algo=ppo env={HOPPER} device=cpu "
        "total_frames={frames} run_dir={folder}",
    }
    yield (
        f"whole command, {HOPPER}",
        {k: one("uses.whole_command", words=v, frames=200_000) for k, v in commands.items()},
    )


def _own_loop_rows() -> Iterator[tuple[str, Row]]:
    for name, alone in [("oc_hd, stock Collector", False), ("OptionCriticLoss alone", True)]:
        own = {"env": CHEETAH, "loss_alone": alone}
        row = {
            "stock TorchRL A2C": one("stock.mujoco", own_env=False, **own),
            "ours": one("ours.on_stock_collector", **own),
            "ours, accelerated": one("ours.on_stock_collector", accelerate=True, **own),
        }
        lean = one("ours.on_stock_collector", accelerate=True, lean=True, **own)
        yield name, row | ({} if alone else {"ours, accelerated, LeanCollector": lean})
    stock = one("stock.mujoco", env=CHEETAH, own_env=False, loss_alone=True, ppo=True)
    own_loss = one("ours.idaac_loss_alone", env=CHEETAH)
    yield "IDAACLoss alone", {"stock TorchRL PPO": stock, "ours": own_loss}


def _rows_of_other_uses() -> Iterator[tuple[str, Row]]:
    """Each at its usual size, and at ten times that."""
    floor, sizes = {"simulator alone": one("ours.simulator", env=CHEETAH)}, (16, 160)
    for name, settings in {"metra": "algo=metra", "given options": f"algo=dac {SCRIPTED}"}.items():
        row = {f"{n} envs": ours(f"{settings} env={CHEETAH} num_envs={n}") for n in sizes}
        yield name, floor | row
    macro = {f"{n} envs": one("uses.option_env", env=CHEETAH, num_envs=n) for n in sizes}
    yield "OptionEnv", floor | macro
    games = {f"{n} games": one("uses.evaluation", env=HOPPER, episodes=n) for n in (100, 1000)}
    yield "evaluate", {"simulator alone": one("ours.simulator", env=HOPPER)} | games
    yield "report", {f"{k} options": one("uses.report", env=HOPPER, num_options=k) for k in (4, 40)}
    base = f"algo=oc_hd env={CHEETAH}"
    variants = ("compile=false", "num_envs=1", "num_envs=160", "agent.num_options=64")
    yield "scaling", {"default": ours(base)} | {v: ours(f"{base} {v}") for v in variants}


def gpu_rows() -> Iterator[tuple[str, Row]]:
    pacman = f"algo=oc_hd env={PACMAN} backend=ale"
    stock = one("stock.atari", env=PACMAN, device="cuda")
    yield f"oc_hd, {PACMAN}", {"stock TorchRL A2C": stock, "ours": ours(pacman, "cuda")}
    idaac = "algo=idaac env=Corridor rollout_length=256 update.epochs=1 update.value_epochs=9"
    yield (
        "idaac update, 64 x 256",
        {
            label: one("ours.update_alone", overrides=f"{idaac} device=cuda {more}", image_size=64)
            for label, more in [
                ("eager float32", "compile=false precision=float32"),
                ("compiled bfloat16", "compile=true precision=bfloat16"),
            ]
        },
    )


def run_row(name: str, row: Row, seconds: float, rounds: int) -> Iterator[str]:
    """The table's lines: each contender's median rate, and its median ratio to the first."""
    with ExitStack() as cleanup:
        entered = [
            (label, cleanup.enter_context(closing(Contender(contender, **arguments))))
            for label, settings in row.items()
            for contender, arguments in settings
        ]
        rates: dict[Contender, list[float]] = {contender: [] for _, contender in entered}
        deadline = time.perf_counter() + 2 * rounds * seconds * len(entered)
        for done in range(1, rounds + 1):
            for contender, own in rates.items():
                own.append(contender.turn(seconds))
            if done >= 2 and time.perf_counter() > deadline:
                break
    entered.sort(key=lambda pair: median(rates[pair[1]]))
    fastest = dict(entered)
    first = rates[fastest[next(iter(row))]]
    for index, label in enumerate(row):
        contender = fastest[label]
        rate, ratio = median(rates[contender]), median(map(truediv, rates[contender], first))
        yield (
            f"| {'' if index else name} | {label} | {rate:,.{0 if rate >= 10 else 3}f} "
            f"| {ratio:.2f} | {contender.peak_megabytes:,.0f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the rows whose name has this pattern")
    parser.add_argument("--seconds", type=float, default=0.5, help="of each turn, at least")
    parser.add_argument("--rounds", type=int, default=8, help="fewer if the turns are long")
    parser.add_argument("--gpu", action="store_true", help="run the CUDA rows instead")
    arguments = parser.parse_args()
    print("| Work | Contender | Frames/s | ÷ first | Peak (MB) |\n|---|---|--:|--:|--:|")
    for name, row in gpu_rows() if arguments.gpu else cpu_rows():
        if re.search(arguments.only, name):
            print(*run_row(name, row, arguments.seconds, arguments.rounds), sep="\n", flush=True)


if __name__ == "__main__":
    main()
