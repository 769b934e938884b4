"""Resident memory over a 20M-frame run: python -m benchmarks.long_run [key=value ...]"""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from torchrl_options import read_metrics

DEFAULTS = "algo=oc_hd env=FourRooms num_envs=128 total_frames=2e7 eval_every=2e6 threads=1"


def main() -> None:
    with TemporaryDirectory() as folder:
        settings = [*DEFAULTS.split(), *sys.argv[1:], f"run_dir={folder}"]
        command = [sys.executable, "-m", "torchrl_options", "train", *settings]
        run, megabytes = psutil.Popen(command, stdout=subprocess.DEVNULL), {}
        while run.poll() is None:
            with suppress(psutil.Error, KeyError, FileNotFoundError):
                frames = max(read_metrics(Path(folder))["seconds"])
                megabytes[frames] = run.memory_info().rss / 1e6
            time.sleep(5)
    for frames in list(megabytes)[:: max(len(megabytes) // 10, 1)]:
        print(f"{frames:>12,} frames {megabytes[frames]:>7,.0f} MB")
    print(f"Exit status {run.returncode}; at most {max(megabytes.values()):,.0f} MB")


if __name__ == "__main__":
    main()
