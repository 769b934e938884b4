"""Traces an agent's step, and writes it for ONNX or for ``torch.export``."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from importlib.util import find_spec
from io import StringIO
from pathlib import Path

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.export import ExportedProgram

from torchrl_options import files
from torchrl_options.errors import UsageError, install_hint
from torchrl_options.exporting.recurrence import with_any_batch_size
from torchrl_options.exporting.step import AgentStep
from torchrl_options.modules.agent import OptionAgent

# Recurrent layers and attention are tagged as random too, for their dropout.
_SAMPLERS = ("rand", "normal", "uniform", "multinomial", "bernoulli", "exponential", "poisson")
_ADVICE = (
    "Your own modules and functions must be tensor operations for any batch size, with no "
    "len() of a batch (use shape[0]), no branching on values, no NumPy and no state outside "
    "the TensorDict."
)


@dataclass
class Interface:
    """An exported agent's ``inputs`` and ``outputs``: by name, one env's shape and the type."""

    inputs: dict[str, tuple[tuple[int, ...], torch.dtype]]
    outputs: dict[str, tuple[tuple[int, ...], torch.dtype]]

    def __str__(self) -> str:
        width = max(map(len, [*self.inputs, *self.outputs]))
        return "\n".join(
            f"{side:<6}  {name:<{width}}  {str(dtype).removeprefix('torch.'):<7}  "
            f"[{', '.join(['batch', *map(str, shape)])}]"
            for side, forms in [("input", self.inputs), ("output", self.outputs)]
            for name, (shape, dtype) in forms.items()
        )


def export_agent(
    agent: OptionAgent,
    path: str | Path,
    *,
    greedy: bool = False,
    noise: bool = True,
    example: TensorDictBase | None = None,
) -> Interface:
    """Write one step of an agent, for any batch size, as a file that needs no TorchRL.

    The step takes the task's observation, ``is_init`` and the carried state, and gives ``action``,
    ``option`` and, as ``next.<name>``, each part of the state. It draws no random number.

    Args:
        agent: any agent. It stays as it is.
        path: a ``.onnx`` file, or a ``.pt2`` file for ``torch.export.load``.
        greedy: take the likeliest action and option. By default they are sampled.
        noise: take the random numbers as the inputs ``uniform`` and ``normal``, which is the
            default. With False, the agent is greedy and an option ends where its probability of
            ending is over one half.
        example: a step of the task, such as ``env.reset()``. Only an agent that was wired by hand
            needs it.

    Returns:
        The names, shapes and types of the inputs and outputs.

    Raises:
        UsageError: if a part of the agent cannot be traced.
    """
    path = check_format(path)
    if not isinstance(agent, OptionAgent):
        raise UsageError(f"export_agent takes an OptionAgent, not a {type(agent).__name__}.")
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        with _explained("traced"):
            step = AgentStep(agent, example, greedy or not noise, noise)
            batch = {name: {0: torch.export.Dim("batch")} for name in step.inputs}
            program = torch.export.export(
                with_any_batch_size(step), (step.inputs,), dynamic_shapes=(batch,), strict=False
            )
        outputs = _checked(program, step)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # which has this machine's paths
    with files.replacing(path) as written:
        if path.suffix == ".pt2":
            torch.export.save(program, written)
        else:
            with _explained("converted to ONNX"):
                _save_onnx(program, step, written)
    return Interface(_forms(step.inputs), _forms(outputs))


def check_format(path: str | Path) -> Path:
    """``path``, if it names a format that can be written."""
    path = Path(path).expanduser()
    if path.suffix not in (".onnx", ".pt2") or path.is_dir():
        raise UsageError(
            f"Name a file that ends in .onnx, or in .pt2 for torch.export, not {path}."
        )
    if path.suffix == ".onnx" and find_spec("onnxscript") is None:
        raise UsageError(f"ONNX needs another package. {install_hint('onnx')}")
    return path


def _checked(program: ExportedProgram, step: AgentStep) -> dict[str, Tensor]:
    """The outputs for a batch of one, once the trace has shown that it acts as the agent does."""
    for node in program.graph.nodes:
        seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if seeded and any(word in str(node.target) for word in _SAMPLERS):
            raise UsageError(
                f"The agent draws random numbers with {node.target}, which cannot become an input. "
                "Draw them with torch.rand_like or torch.randn_like."
            )
    module = program.module()
    for rows in (slice(None), slice(1)):
        inputs = {
            name: (torch.rand_like(value) if value.is_floating_point() else value)[rows]
            for name, value in step.inputs.items()
        }
        with _explained("traced"):
            outputs = module(inputs)
            torch.testing.assert_close(outputs, step(inputs), equal_nan=True)
    return outputs


def _save_onnx(program: ExportedProgram, step: AgentStep, path: Path) -> None:
    batch = {name: {0: "batch"} for name in step.inputs}
    converted = torch.onnx.export(
        program,
        dynamic_shapes=(batch,),
        input_names=list(step.inputs),
        output_names=list(step.outputs),
        verbose=False,
    )
    assert converted is not None
    converted.save(path, external_data=False)


@contextmanager
def _explained(verb: str) -> Iterator[None]:
    """One message for whatever fails inside, in place of the exporters' pages of logs."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    except UsageError:
        raise
    except Exception as error:
        cause = error.__cause__ or error
        reason = " ".join(str(cause).split())[:300]
        raise UsageError(
            f"The agent cannot be {verb} ({type(cause).__name__}: {reason}). {_ADVICE}"
        ) from error
    finally:
        logging.disable(before)


def _forms(tensors: Mapping[str, Tensor]) -> dict[str, tuple[tuple[int, ...], torch.dtype]]:
    return {name: (tuple(value.shape[1:]), value.dtype) for name, value in tensors.items()}
