import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close

from tests.helpers import gradients, scramble
from torchrl_options import ImpalaEncoder, ImpoolaEncoder, MLPEncoder, NatureEncoder, UsageError


def encode(encoder, observation):
    return encoder(TensorDict(observation=observation))["features"]


@pytest.mark.parametrize(
    ("encoder", "shape", "parameters"),
    [
        (NatureEncoder, (4, 84, 84), 8_224 + 32_832 + 36_928 + 1_606_144),
        (ImpalaEncoder, (64, 64, 3), 97_600 + 524_544),
        (ImpoolaEncoder, (64, 64, 3), 97_600 + 8_448),
    ],
)
def test_the_networks_have_their_published_sizes(encoder, shape, parameters):
    assert sum(parameter.numel() for parameter in encoder(shape).parameters()) == parameters


@pytest.mark.parametrize("encoder", [NatureEncoder, ImpalaEncoder, ImpoolaEncoder])
def test_channel_order_and_pixel_type_do_not_matter(encoder):
    first, last = encoder((3, 40, 48), width=0.5), encoder((40, 48, 3), width=0.5)
    last.load_state_dict(first.state_dict())
    image = torch.randint(256, (2, 5, 3, 40, 48), dtype=torch.uint8)
    features = encode(first, image)
    assert features.shape == (2, 5, first.out_features)
    assert_close(encode(last, image.movedim(2, -1)), features)
    assert_close(encode(first, image[0, 0] / 255), features[0, 0])


def test_bfloat16_features_stay_within_three_percent():
    encoder, image = ImpalaEncoder((16, 16, 3)), torch.rand(4, 16, 16, 3)
    plain = encode(encoder, image)
    encoder.autocast_dtype = torch.bfloat16
    fast = encode(encoder, image)
    assert fast.dtype == torch.float32
    assert 0 < (fast - plain).norm() < 0.03 * plain.norm()


def test_wrong_observations_are_refused():
    with pytest.raises(UsageError, match="frame stack"):
        encode(MLPEncoder([4]), torch.zeros(3, 8))
    with pytest.raises(UsageError, match="'mlp'"):
        NatureEncoder([17])


@pytest.mark.parametrize("fold", [1, 2, 8])
def test_a_folded_convolution_is_the_plain_one(fold, float64):
    layer = scramble(ImpalaEncoder([5, 16, 3]).network[1])
    maps = torch.randn(2, 3, 5, 16, requires_grad=True)
    results = layer.folded(maps, fold), layer(maps)
    assert_close(*results)
    assert_close(*(gradients(each.square().sum(), [maps, *layer.parameters()]) for each in results))


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_a_gpu_gives_the_features_of_a_cpu(dtype):
    encoder = ImpalaEncoder([64, 64, 3])
    images = torch.randint(256, (8, 64, 64, 3), dtype=torch.uint8)
    expected = encoder.encode(images)
    encoder.autocast_dtype = dtype
    error = encoder.cuda().encode(images.cuda()).cpu() - expected
    assert error.norm() < (0.03 if dtype else 0.003) * expected.norm()
