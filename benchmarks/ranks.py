"""How well a second rank is used: python -m benchmarks.ranks

Each rank has one thread and the envs of the single process, so twice its rate would be ideal.
"""

import subprocess
import sys
from tempfile import TemporaryDirectory

from torchrl_options import read_metrics

TORCHRUN = "-m torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1"
WORK = {  # settings, and the envs and frames of one rank
    "algo=oc_hd env=Hopper-v5 compile=true": (16, 80_000),
    "algo=ppo env=Hopper-v5 compile=true": (16, 61_440),
    "algo=idaac env=Corridor eval_every=null": (64, 12_288),
}


def rate(settings: str, ranks: int) -> float:
    """Frames per second from the first log, when compiling is over, to the last."""
    envs, frames = (ranks * count for count in WORK[settings])
    sizes = f"num_envs={envs} total_frames={frames} threads=1 device=cpu eval_episodes=1"
    launcher = TORCHRUN * (ranks > 1)
    with TemporaryDirectory() as folder:
        words = f"{launcher} -m torchrl_options train {settings} {sizes}".split()
        subprocess.run([sys.executable, *words, f"run_dir={folder}"], check=True, stdout=sys.stderr)
        (first, start), *_, (last, end) = read_metrics(folder)["seconds"].items()
    return (last - first) / (end - start)


def main() -> None:
    print("| Work | One process | Two ranks | Efficiency |\n|---|--:|--:|--:|")
    for settings in WORK:
        one, two = rate(settings, 1), rate(settings, 2)
        name = ", ".join(word.split("=")[1] for word in settings.split()[:2])
        print(f"| {name} | {one:,.0f} | {two:,.0f} | {two / one / 2:.0%} |", flush=True)


if __name__ == "__main__":
    main()
