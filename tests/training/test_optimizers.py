import copy

import pytest
import torch
from torch.nn.utils import clip_grad_norm_, parameters_to_vector
from torch.testing import assert_close

from torchrl_options.training.optimizers import DEFAULTS, Optimizer, layered


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        ({"name": "rmsprop"}, torch.optim.RMSprop),
        ({"name": "adam"}, torch.optim.Adam),
        ({"_target_": "torch.optim.AdamW", "eps": 1e-5}, torch.optim.AdamW),
    ],
)
def test_it_steps_as_torchs_optimiser_with_clipping_does(settings, kind):
    plain = torch.nn.Linear(4, 3)
    flat = copy.deepcopy(plain)
    theirs = kind(plain.parameters(), lr=0.01, eps=1e-5)
    ours = Optimizer(list(flat.parameters()), layered(DEFAULTS, settings | {"lr": 0.01}))
    for size in (0.01, 10.0, 0.0, 0.01):
        for parameter in plain.parameters():
            parameter.grad = size * torch.randn_like(parameter)
        norm = ours.step(parameters_to_vector(p.grad for p in plain.parameters()))
        assert_close(norm, clip_grad_norm_(plain.parameters(), 0.5))
        theirs.step()
    assert_close(flat.state_dict(), plain.state_dict())
