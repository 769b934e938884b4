"""In a graph, the built-in recurrent layers compute what TorchRL's own do."""

import pytest
import torch
from tensordict import TensorDict
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torchrl.modules import set_recurrent_mode

from torchrl_options.modules.recurrence import GRULayer, LSTMLayer


@pytest.mark.parametrize("kind", [GRULayer, LSTMLayer])
@pytest.mark.parametrize(
    ("shape", "unrolled"),
    [((2, 9), True), ((6, 4), True), ((12,), True), ((5, 1), True), ((7,), False)],
)
def test_a_graph_gives_torchrls_outputs_and_gradients_for_other_episode_ends(
    kind, shape, unrolled, float64
):
    layer = kind(3, 5, in_key="x", out_key="y")
    weights, states = list(layer.parameters()), layer.in_keys[1:-1]

    def inputs():
        starts = torch.rand(*shape, 1) < 0.3
        starts[..., 0, :] = True
        stored = [torch.randn(*shape, 1, 5) for _ in states]
        return [torch.randn(*shape, 3, requires_grad=True), *stored, starts, torch.randn(*shape, 5)]

    def outputs_and_gradients(*tensors):
        *entries, seed = tensors[len(weights) :]
        with set_recurrent_mode(unrolled):
            steps = layer(TensorDict(dict(zip(layer.in_keys, entries, strict=True)), shape))
        carried = [] if unrolled else [steps["next", key] for key in states]
        return steps["y"], *carried, *torch.autograd.grad(steps["y"], [entries[0], *weights], seed)

    graph, others = make_fx(outputs_and_gradients)(*weights, *inputs()), inputs()
    assert_close(graph(*weights, *others), outputs_and_gradients(*weights, *others))
