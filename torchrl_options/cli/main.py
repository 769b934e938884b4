"""Reads the command line, and turns bad input into one message."""

import argparse
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from textwrap import fill
from typing import Any

from torchrl_options.algorithms.preset_files import ALGORITHMS
from torchrl_options.errors import UsageError

INTERRUPTED = 130

_ALGORITHMS = ", ".join([*ALGORITHMS, "or your own class or YAML file"])
EXAMPLES = f"""\
{fill(_ALGORITHMS, 88, initial_indent="algorithms: ", subsequent_indent=" " * 12)}
tasks:      an id of Gymnasium, MiniGrid, Gymnasium-Robotics or EnvPool, <module>:<id>,
            <module>:<function>, envpool/<id>, procgen/<game>, FourRooms, Corridor, Treasure
settings of train:
            seed, total_frames, num_envs, rollout_length, run_dir, backend, device,
            precision, threads, logger, keep_last, keep_best, init_from, options_from,
            checkpoint, and nested ones such as agent.num_options or
            loss.hellinger_coeff (--cfg lists them all)
settings of evaluate:
            checkpoint, episodes, option, uniform, greedy, video, seed, device,
            task.options.<name>
settings of report:
            checkpoint, position
settings of compare:
            out (.html, .pdf, .svg, .png, .tex or .csv), metric, direction, baseline,
            checkpoint
settings of export:
            out (.onnx or .pt2), checkpoint, greedy, noise
checkpoint: best, a frame count or a file; by default the newest

examples:
  torchrl-options train algo=oc_hd env=Hopper-v5 seed=0 total_frames=2e6 run_dir=runs/hopper
  torchrl-options train algo=balanced_options env=Walker2d-v5 --report
  torchrl-options train algo=ppo env=MiniGrid-DoorKey-5x5-v0
  torchrl-options train algo=idaac env=procgen/bigfish
  torchrl-options train --multirun algo=oc,oc_hd env=CartPole-v1 seed=0,1,2 run_dir=runs/sweep
  torchrl-options train --multirun seed=0,1,2 threads=1 hydra/launcher=joblib
  torchrl-options train --multirun hydra/sweeper=optuna 'loss.gamma=interval(0.9,0.999)'
  torchrl-options train my_settings.yaml seed=1
  torchrl-options train resume=runs/hopper
  torchrun --standalone --nproc-per-node=2 -m torchrl_options train algo=ppo env=Hopper-v5
  torchrl-options evaluate runs/hopper episodes=100 option=2 video=true
  torchrl-options report runs/hopper
  torchrl-options compare runs/sweep out=sweep.html
  torchrl-options compare runs/sweep metric=train_length out=figure.pdf out=table.tex
  torchrl-options export runs/hopper checkpoint=best out=agent.onnx
"""
COMMANDS = {
    "train": ("train an agent", "FILE.yaml key=value"),
    "evaluate": ("play a run's agent and print its return", "RUN_DIR key=value"),
    "report": ("write report.html in each run's folder", "RUN_DIR key=value"),
    "compare": ("compare the runs in these folders", "FOLDER key=value"),
    "export": ("write a run's agent for ONNX or torch.export", "RUN_DIR out=FILE key=value"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command; return its exit status."""
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("torchrl-options", epilog=EXAMPLES, formatter_class=layout)
    commands = parser.add_subparsers(required=True, dest="command", metavar="command")
    for name, (summary, usage) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, epilog=EXAMPLES, formatter_class=layout)
        command.add_argument("arguments", nargs="*" if name == "train" else "+", metavar=usage)
        if name != "compare":
            trust = "let a stored run import the task's module, wrappers and _target_ it names"
            command.add_argument("--trust", action="store_true", help=trust)
    train = commands.choices["train"]
    train.add_argument("-m", "--multirun", action="store_true", help="run every combination")
    train.add_argument("--report", action="store_true", help="write a report after each run")
    train.add_argument("--cfg", action="store_true", help="print the resolved config and stop")
    # argparse leaves over the arguments that follow a flag.
    parsed, more = parser.parse_known_args(argv)
    flags = vars(parsed)
    name, arguments = flags.pop("command"), [*flags.pop("arguments"), *more]
    return reported(_run, name, arguments, **flags)


def reported(function: Callable[..., int], *arguments: Any, **settings: Any) -> int:
    """The exit status of ``function``; what a user can fix or has asked for gets no traceback.

    Each warning takes one line, once.
    """
    said = set()

    def say_once(message: Warning | str, *_: Any) -> None:
        if str(message) not in said:
            said.add(str(message))
            print(f"warning: {message}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = say_once  # type: ignore[assignment]
            return function(*arguments, **settings)
    except (UsageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(
            "Interrupted. A run continues from its last checkpoint with resume=.", file=sys.stderr
        )
        return INTERRUPTED


def _run(name: str, arguments: Sequence[str], **flags: bool) -> int:
    # Importing torch takes seconds, which --help must not wait for.
    own_file = name in ("train", "compare")
    module = import_module(f"torchrl_options.cli.{name if own_file else 'commands'}")
    return getattr(module, name)(arguments, **flags)
