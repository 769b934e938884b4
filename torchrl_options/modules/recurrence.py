"""TorchRL's recurrent layers, in a form that a graph can hold wherever the episodes end.

TorchRL splits a batch at its episode ends, so its shapes depend on the data. While a graph is
recorded, these layers scan over time instead, forwards and then backwards.
"""

from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch._higher_order_ops.scan import scan_op
from torch.fx.experimental import proxy_tensor
from torch.nn.functional import linear
from torchrl.modules import GRUModule, LSTMModule

from torchrl_options.tracing import is_traced

# From the gates' shares of the input and of the last output, ``[*batch, gates, width]``, and the
# states, to the next states. The first state is the output. Each unit depends on its own column.
Cell = Callable[..., tuple[Tensor, ...]]


class GRULayer(GRUModule):
    """A ``GRUModule`` of one layer."""

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if not (is_traced() and tensordict["is_init"].is_cpu):
            return super().forward(tensordict)
        return _traceable(self, self.gru, _gru_cell, tensordict)


class LSTMLayer(LSTMModule):
    """An ``LSTMModule`` of one layer."""

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        if not (is_traced() and tensordict["is_init"].is_cpu):
            return super().forward(tensordict)
        return _traceable(self, self.lstm, _lstm_cell, tensordict)


def _gru_cell(of_input: Tensor, of_output: Tensor, output: Tensor) -> tuple[Tensor, ...]:
    x, h = of_input.unbind(-2), of_output.unbind(-2)
    reset, keep = (x[0] + h[0]).sigmoid(), (x[1] + h[1]).sigmoid()
    new = (x[2] + reset * h[2]).tanh()
    return (new + keep * (output - new),)


def _lstm_cell(
    of_input: Tensor, of_output: Tensor, _: Tensor, memory: Tensor
) -> tuple[Tensor, ...]:
    write, keep, new, show = (of_input + of_output).unbind(-2)
    memory = keep.sigmoid() * memory + write.sigmoid() * new.tanh()
    return show.sigmoid() * memory.tanh(), memory


def _traceable(module: Any, layer: Any, cell: Cell, steps: TensorDictBase) -> TensorDictBase:
    """What ``module`` writes; but when it unrolls, the states after every step."""
    value, *states = (steps[key] for key in module.in_keys[: len(module.out_keys)])
    length, width = steps.shape[-1] if module.recurrent_mode else 1, layer.hidden_size
    of_input = linear(value, layer.weight_ih_l0, layer.bias_ih_l0).unflatten(-1, (-1, width))
    of_input, starts, *stored = (
        each.reshape(-1, length, *each.shape[steps.ndim :]).transpose(0, 1).contiguous()
        for each in (of_input, steps["is_init"], *(state.squeeze(-2) for state in states))
    )
    weights = layer.weight_hh_l0, layer.bias_hh_l0
    if not module.recurrent_mode:
        stored = [state.masked_fill(starts, 0.0) for state in stored]
    if length > 1:
        after = _Unrolled.apply(cell, of_input, *weights, starts, *stored)
    else:
        after = cell(of_input, linear(stored[0], *weights).view_as(of_input), *stored)
    after = [state.transpose(0, 1).reshape(*steps.shape, 1, width) for state in after]
    for key, result in zip(module.out_keys, (after[0].squeeze(-2), *after), strict=True):
        steps.set(key, result)
    return steps


class _Unrolled(torch.autograd.Function):
    """The states along ``[time, rows]`` steps, from the stored ones at each of the ``starts``."""

    @staticmethod
    def forward(ctx: Any, cell: Cell, *tensors: Tensor) -> tuple[Tensor, ...]:
        of_input, weight, bias, starts, *stored = (each.detach() for each in tensors)
        count = len(stored)

        def step(*given: Tensor) -> list[Tensor]:
            *states, of_input, start, weight, bias = given
            before = [
                new.where(start, old) for old, new in zip(states, states[count:], strict=False)
            ]
            of_output = (_product(before[0], weight) + bias).view_as(of_input)
            after = cell(of_input, of_output, *before)
            return [*after, *map(torch.clone, after), of_output]

        first = [state[0] for state in stored]
        *after, of_output = _scan(step, first, [*stored, of_input, starts], weight, bias)
        before = [
            own.where(starts, last.roll(1, 0)) for own, last in zip(stored, after, strict=True)
        ]
        ctx.cell, ctx.inputs, ctx.others = cell, (of_input, of_output, *before), (starts, weight)
        return tuple(after)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        count, (starts, weight) = len(seeds), ctx.others

        def step(*given: Tensor) -> list[Tensor]:
            later, seeds, (*inputs, start, transposed) = (
                given[:count],
                given[count : 2 * count],
                given[2 * count :],
            )
            totals = tuple(map(torch.add, later, seeds))
            to_input, to_output, *earlier = torch.func.vjp(ctx.cell, *inputs)[1](totals)
            earlier[0] = earlier[0] + _product(to_output.flatten(1), transposed)
            return [
                *(each.masked_fill(start, 0.0) for each in earlier),
                to_input,
                to_output.clone(),
            ]

        nothing = [torch.zeros_like(seed[0]) for seed in seeds]
        backwards = [each.flip(0).contiguous() for each in (*seeds, *ctx.inputs, starts)]
        to_input, to_output = _scan(step, nothing, backwards, weight.T.contiguous())
        to_output, outputs = to_output.view(-1, len(weight)), backwards[count + 2].flatten(0, 1)
        return (
            None,
            to_input.flip(0),
            to_output.T @ outputs,
            to_output.sum(0),
            None,
            *[None] * count,
        )


def _scan(
    step: Callable, first: list[Tensor], sequences: list[Tensor], *fixed: Tensor
) -> list[Tensor]:
    """Record a loop of ``step``, which returns what it carries on and then what it emits."""
    carried = [each.clone(memory_format=torch.contiguous_format) for each in first]
    emitted = scan_op(step, carried, sequences, fixed)[len(first) :]
    # The loop gives fake tensors, which real ones cannot meet. No value is read during a trace.
    tracer = proxy_tensor.get_proxy_mode().tracer  # type: ignore[union-attr]
    with proxy_tensor.disable_proxy_modes_tracing():
        blanks = [first[0].new_zeros(each.shape) for each in emitted]
    proxies = [proxy_tensor.get_proxy_slot(each, tracer).proxy for each in emitted]
    return proxy_tensor.track_tensor_tree(blanks, proxies, constant=None, tracer=tracer)


def _product(rows: Tensor, weight: Tensor) -> Tensor:
    """``rows @ weight.T``. For so few rows, a fused loop beats a call of the matrix library."""
    return (rows.unsqueeze(1) * weight).sum(-1) if len(rows) <= 4 else rows @ weight.T
