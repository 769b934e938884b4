"""However a batch is shared among threads, the features and gradients are the plain network's."""

import pytest
import torch
from torch.testing import assert_close

import torchrl_options as tro
from tests.helpers import gradients, scramble
from tests.runs.helpers import run, weights
from torchrl_options.modules.threaded import Threaded

ENCODERS = {
    "nature": (tro.NatureEncoder, [4, 36, 36]),
    "impala": (tro.ImpalaEncoder, [12, 12, 3]),
    "small": (tro.SmallImageEncoder, [9, 9]),
}


@pytest.fixture(params=ENCODERS.values(), ids=ENCODERS)
def encoder(request, float64):
    kind, shape = request.param
    return scramble(kind(shape, width=0.25), 0.05)


def pictures(encoder, *batch):
    return torch.randint(256, (*batch, *encoder.shape), dtype=torch.uint8)


def results(encoder, images):
    features = encoder.encode(images)
    return features, gradients(features.square().sum(), encoder.parameters())


def record(encoder, rollout):
    with torch.no_grad(), encoder.threaded.recording():
        for step in rollout.unbind(1):
            encoder.encode(step)


@pytest.mark.parametrize(("threads", "count"), [(1, 5), (2, 17), (3, 25), (4, 1), (2, 0)])
def test_shares_give_the_whole(encoder, threads, count):
    images = pictures(encoder, count)
    plain = results(encoder, images)
    encoder.threaded = Threaded(threads)
    assert_close(results(encoder, images), plain)
    with torch.no_grad():
        assert_close(encoder.encode(images), plain[0])


@pytest.mark.parametrize("same_pictures", [True, False])
def test_a_recording_serves_only_its_own_pictures(encoder, same_pictures):
    images = pictures(encoder, 7, 3)
    plain, calls = results(encoder, images), []
    encoder.threaded = Threaded(2)
    record(encoder, images if same_pictures else images.flip(0))
    linear = encoder.network[-2].forward
    encoder.network[-2].forward = lambda values: calls.append(1) or linear(values)
    assert_close(results(encoder, images), plain)
    assert bool(calls) != same_pictures


def test_a_hook_sees_the_whole_batch(encoder):
    encoder.threaded, seen = Threaded(2), []
    encoder.network.register_forward_hook(lambda *given: seen.append(len(given[-1])))
    encoder.encode(pictures(encoder, 16))
    assert seen == [16]


def test_a_recording_is_used_once(encoder):
    images, encoder.threaded = pictures(encoder, 4, 3), Threaded(2)
    record(encoder, images)
    results(encoder, images)
    later = results(scramble(encoder, 0.05), images)
    encoder.threaded = None
    assert_close(later, results(encoder, images))


def test_a_gradient_can_be_differentiated_again(encoder):
    def penalty():
        first = torch.autograd.grad(
            encoder.encode(images).square().sum(), [*encoder.parameters()], create_graph=True
        )
        return gradients(sum(each.square().sum() for each in first), encoder.parameters())

    images = pictures(encoder, 16)
    plain = penalty()
    encoder.threaded = Threaded(2)
    assert_close(penalty(), plain)


def test_a_run_learns_the_same_with_any_number_of_threads(tmp_path):
    settings = ("algo=oc_hd", "env=Corridor", "agent.encoder=small", "total_frames=96")
    for threads in (1, 2):
        run(tmp_path / str(threads), *settings, f"threads={threads}")
    assert_close(weights(tmp_path / "1"), weights(tmp_path / "2"), atol=1e-5, rtol=0)
