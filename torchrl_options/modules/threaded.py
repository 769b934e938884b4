"""Runs a convolutional network on a CPU, with a share of the batch in each thread.

Torch's own threads split every operation, and spin between operations. That takes the cores from
the simulator, and from any other run. These threads sleep, and meet only once in a pass.
"""

import ctypes
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from torchrl_options.cores import side_by_side

# Each share's gradient is as large as the network, and those must be added up.
SMALLEST_SHARE, SMALLEST_SHARE_TO_TRAIN = 2, 8

Record = list[Tensor]  # a share's pictures, then the result of each layer that has weights


class Threaded:
    """Calls a network that treats each picture by itself, in up to ``threads`` threads."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._recording = False
        self._steps: list[list[Record]] = []

    def __call__(self, network: nn.Module, images: Tensor, dtype: torch.dtype | None) -> Tensor:
        """The features of ``images``, computed under autocast if there is a ``dtype``."""
        weights = [weight for weight in network.parameters() if weight.requires_grad]
        if weights and torch.is_grad_enabled():
            return _SharedPass.apply(partial(_run, network, dtype), self._plan(images), *weights)
        shares = self._split(images, SMALLEST_SHARE)
        records = [[share] if self._recording else None for share in shares]
        if self._recording:
            self._steps.append(records)  # type: ignore[arg-type]
        run = torch.no_grad()(lambda pair: _run(network, dtype, pair[0], record=pair[1]))
        return torch.cat(side_by_side(run, zip(shares, records, strict=True)))

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Keep a rollout's activations, which spares the next gradient its forward pass.

        The weights must not change until then.
        """
        self._recording, self._steps = True, []
        try:
            yield
        finally:
            self._recording = False

    def _plan(self, images: Tensor) -> list[tuple[Tensor, Sequence[Record]]]:
        """The shares of a pass with gradients, each with its recorded steps if it has any."""
        steps, self._steps = self._steps, []
        sizes = [len(steps) * len(record[0]) for record in steps[0]] if steps else []
        if sum(sizes) == len(images) > 0:
            return list(zip(images.split(sizes), zip(*steps, strict=True), strict=True))
        return [(share, ()) for share in self._split(images, SMALLEST_SHARE_TO_TRAIN)]

    def _split(self, images: Tensor, smallest: int) -> Sequence[Tensor]:
        return images.tensor_split(max(min(self.threads, len(images) // smallest), 1))


def keep_freed_memory() -> None:
    """Have glibc keep freed activations, rather than fault their pages in again at every pass."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3  # as in malloc.h
        for parameter, megabytes in {trim_threshold: 256, top_pad: 64, mmap_threshold: 32}.items():
            ctypes.CDLL(None).mallopt(parameter, megabytes * 2**20)


class _SharedPass(torch.autograd.Function):
    """Torch would run the backward passes of all shares in one thread, one after the other."""

    @staticmethod
    def forward(ctx: Any, run: Any, plan: list, *weights: Tensor) -> Tensor:
        ctx.run, ctx.shares, ctx.weights = run, [share for share, _ in plan], weights
        ctx.features = side_by_side(torch.enable_grad()(lambda pair: run(*pair)), plan)
        return torch.cat(ctx.features)

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        gradient = partial(torch.autograd.grad, inputs=ctx.weights, retain_graph=True)
        if torch.is_grad_enabled():  # a term differentiates this gradient in turn
            whole = ctx.run(torch.cat(ctx.shares))
            return None, None, *gradient(whole, grad_outputs=seed, create_graph=True)
        seeds = seed.split([len(share) for share in ctx.shares])
        total, *others = side_by_side(
            lambda pair: gradient(pair[0], grad_outputs=pair[1]),
            zip(ctx.features, seeds, strict=True),
        )
        for other in others:
            torch._foreach_add_(total, other)
        return None, None, *total


class _Recalled(torch.autograd.Function):
    """A convolution or a linear layer whose result is the next of the ``known`` ones."""

    @staticmethod
    def forward(ctx: Any, layer: nn.Module, known: Iterator[Tensor], *tensors: Tensor) -> Tensor:
        ctx.layer = layer
        ctx.save_for_backward(*tensors[:2])  # the inputs and the weight; the third is the bias
        return next(known)

    @staticmethod
    def backward(ctx: Any, seed: Tensor) -> tuple[Tensor | None, ...]:
        layer, (inputs, weight) = ctx.layer, (each.to(seed.dtype) for each in ctx.saved_tensors)
        if isinstance(layer, nn.Linear):
            return None, None, seed @ weight, seed.T @ inputs, seed.sum(0)
        shape = [len(weight)], layer.stride, layer.padding, layer.dilation, False, [0, 0], 1
        wanted = ctx.needs_input_grad[2:]
        return (
            None,
            None,
            *torch.ops.aten.convolution_backward(seed, inputs, weight, *shape, wanted),
        )


def _run(
    network: nn.Module,
    dtype: torch.dtype | None,
    images: Tensor,
    steps: Sequence[Record] = (),
    record: Record | None = None,
) -> Tensor:
    """One share's features: from its recorded ``steps`` if they fit, and added to ``record``."""
    known = map(_by_env, zip(*steps, strict=True))
    recalling = bool(steps) and next(known).equal(images)
    values = images
    with torch.autocast("cpu", dtype, enabled=dtype is not None):
        for layer in network.children():
            if not isinstance(layer, nn.Conv2d | nn.Linear):
                values = layer(values)  # a ReLU in place changes the record, but to no effect
            elif recalling:
                values = _Recalled.apply(layer, known, values, layer.weight, layer.bias)
            else:
                values = layer(values)
                if record is not None:
                    record.append(values)
    return values if dtype is None else values.float()


def _by_env(steps: Sequence[Tensor]) -> Tensor:
    """Each step's ``[envs, ...]`` values, in the order of a flattened ``[envs, time]`` batch."""
    first = steps[0]
    shape = (len(steps) * len(first), *first.shape[1:])
    last = first.ndim == 4 and not first.is_contiguous()
    layout = torch.channels_last if last else torch.contiguous_format
    joined = torch.empty(shape, dtype=first.dtype, memory_format=layout)
    for time, values in enumerate(steps):
        joined[time :: len(steps)] = values
    return joined
