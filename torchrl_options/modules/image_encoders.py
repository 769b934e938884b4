"""Convolutional encoders."""

from collections.abc import Sequence
from itertools import pairwise
from math import ceil, gcd, log2, prod

import torch
from tensordict import NestedKey
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

from torchrl_options.envs.specs import LARGE_IMAGE_SIDE, Hints, guess_hints
from torchrl_options.errors import UsageError
from torchrl_options.modules.base import orthogonal
from torchrl_options.modules.encoders import Encoder, ToFloat
from torchrl_options.modules.threaded import Threaded
from torchrl_options.tracing import is_at_hand


class ImageEncoder(Encoder):
    """What the built-in convolutional encoders share.

    Attributes:
        threaded: a run sets it, to share each batch among the threads of a CPU.
    """

    threaded: Threaded | None = None

    def _features(self, rows: Tensor) -> Tensor:
        plain = is_at_hand(rows) and not (rows.requires_grad or torch.is_autocast_enabled("cpu"))
        hooks = (part._forward_hooks or part._forward_pre_hooks for part in self.network.modules())
        if self.threaded is None or not plain or any(hooks):
            return super()._features(rows)
        return self.threaded(self.network, rows, self.autocast_dtype)


class NatureEncoder(ImageEncoder):
    """The three convolutions of Mnih et al. 2015, for pictures with sides of 36 or more.

    Args:
        shape: of one picture, with its channels first or last. It may be grey, with no channel
            axis, or a stack of pictures, whose channels are then joined.
        width: scales the numbers of channels.
        channels_last: where the channels are; by default it is told from the shape.
        keys: ``in_key`` and ``out_key``, as for :class:`Encoder`.

    Examples:
        >>> NatureEncoder([4, 84, 84]).out_features
        512
    """

    def __init__(
        self,
        shape: Sequence[int],
        width: float = 1.0,
        channels_last: bool | None = None,
        **keys: NestedKey,
    ) -> None:
        pixels = _Pixels(shape, channels_last, LARGE_IMAGE_SIDE)
        channels = pairwise([pixels.channels, *_widen((32, 64, 64), width)])
        layers: list[nn.Module] = [pixels]
        for (inputs, outputs), kernel, stride in zip(channels, (8, 4, 3), (4, 2, 1), strict=True):
            layers += [orthogonal(nn.Conv2d(inputs, outputs, kernel, stride)), nn.ReLU(True)]
        super().__init__(_with_projection(layers, shape, 512), shape, 512, **keys)


class ImpalaEncoder(ImageEncoder):
    """The residual network of Espeholt et al. 2018, with 16, 32 and 32 channels.

    Args:
        shape: of one picture, as for :class:`NatureEncoder`.
        width: scales the numbers of channels.
        channels_last: where the channels are; by default it is told from the shape.
        keys: ``in_key`` and ``out_key``, as for :class:`Encoder`.

    Examples:
        >>> ImpalaEncoder([64, 64, 3], width=2).out_features
        256
    """

    pooling: type[nn.Module] = nn.Identity

    def __init__(
        self,
        shape: Sequence[int],
        width: float = 1.0,
        channels_last: bool | None = None,
        **keys: NestedKey,
    ) -> None:
        pixels = _Pixels(shape, channels_last)
        layers: list[nn.Module] = [pixels]
        for inputs, outputs in pairwise([pixels.channels, *_widen((16, 32, 32), width)]):
            layers += [_Convolution(inputs, outputs), nn.MaxPool2d(3, stride=2, padding=1)]
            layers += [_Residual(outputs), _Residual(outputs)]
        layers += [nn.ReLU(), self.pooling(1)]
        super().__init__(_with_projection(layers, shape, 256), shape, 256, **keys)


class ImpoolaEncoder(ImpalaEncoder):
    """IMPALA with each final feature map averaged instead of flattened (Trumpp et al. 2025).

    Args:
        shape: of one picture, as for :class:`NatureEncoder`.
        width: scales the numbers of channels.
        channels_last: where the channels are; by default it is told from the shape.
        keys: ``in_key`` and ``out_key``, as for :class:`Encoder`.

    Examples:
        >>> ImpoolaEncoder([64, 64, 3]).out_features
        256
    """

    pooling = nn.AdaptiveAvgPool2d


class SmallImageEncoder(ImageEncoder):
    """Two or more 3 x 3 convolutions for grids and small pictures, then 128 features.

    Each convolution halves the sides, until they are 4 or less.

    Args:
        shape: of one picture, as for :class:`NatureEncoder`.
        width: scales the numbers of channels.
        channels_last: where the channels are; by default it is told from the shape.
        keys: ``in_key`` and ``out_key``, as for :class:`Encoder`.

    Examples:
        >>> SmallImageEncoder([7, 7, 3]).out_features
        128
    """

    def __init__(
        self,
        shape: Sequence[int],
        width: float = 1.0,
        channels_last: bool | None = None,
        **keys: NestedKey,
    ) -> None:
        pixels = _Pixels(shape, channels_last)
        depth = max(2, ceil(log2(max(pixels.sides) / 4)))
        layers: list[nn.Module] = [pixels]
        for inputs, outputs in pairwise(
            [pixels.channels, *_widen([16] + [32] * (depth - 1), width)]
        ):
            layers += [orthogonal(nn.Conv2d(inputs, outputs, 3, 2, padding=1)), nn.ReLU(True)]
        super().__init__(_with_projection(layers, shape, 128), shape, 128, **keys)


class _Pixels(ToFloat):
    """Pictures of any form to floats of shape ``[count, channels, height, width]``."""

    def __init__(self, shape: Sequence[int], channels_last: bool | None, min_side: int = 1) -> None:
        super().__init__()
        if channels_last is None:
            channels_last = guess_hints(shape, uint8=True).channels_last
        self.channels_last = channels_last
        self.sides = tuple(shape[Hints(channels_last=channels_last).side_axes])
        if len(shape) not in (2, 3, 4) or min(self.sides) < min_side:
            raise UsageError(
                f"This encoder takes images with sides of at least {min_side}, got observations "
                f"of shape {list(shape)}. Choose another encoder, such as 'small' or 'mlp'."
            )
        self.channels = prod(shape) // prod(self.sides)

    def forward(self, values: Tensor) -> Tensor:
        # Convolutions are fastest with the channels last in memory.
        if not self.channels_last:
            planes = values.reshape(-1, self.channels, *self.sides).unbind(1)
            values = torch.stack(planes, -1)  # twice as fast as a permuted copy
        elif values.ndim == 5:
            values = torch.cat(values.unbind(1), -1)
        return super().forward(values.permute(0, 3, 1, 2))


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = _Convolution(channels, channels)
        self.second = _Convolution(channels, channels)

    def forward(self, maps: Tensor) -> Tensor:
        return self.second(self.first(maps.relu()).relu_()).add_(maps)


class _Convolution(nn.Conv2d):
    """A 3 x 3 convolution that keeps the size of its input."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)
        nn.init.xavier_uniform_(self.weight)
        nn.init.zeros_(self.get_parameter("bias"))

    def forward(self, maps: Tensor) -> Tensor:
        # So few channels would leave most of a GPU's matrix units idle.
        if maps.is_cuda and self.in_channels < 32:
            return self.folded(maps, gcd(maps.shape[-1], 8 if self.in_channels < 8 else 4))
        return super().forward(maps)

    def folded(self, maps: Tensor, fold: int) -> Tensor:
        """The same result, with each ``fold`` pixels of a row taken as the channels of one."""
        count, channels, height, width = maps.shape
        wide = maps.permute(0, 2, 3, 1).reshape(count, height, width // fold, fold * channels)
        shifted = [pad(self.weight, (fold - 1 + at, 2 * fold - 2 - at)) for at in range(fold)]
        weight = torch.cat(shifted).unflatten(-1, (3, fold)).movedim(-1, 1).flatten(1, 2)
        bias = self.get_parameter("bias").repeat(fold)
        result = conv2d(wide.permute(0, 3, 1, 2), weight, bias, padding=1).permute(0, 2, 3, 1)
        return result.reshape(count, height, width, self.out_channels).permute(0, 3, 1, 2)


def _widen(channels: Sequence[int], width: float) -> list[int]:
    return [max(1, round(count * width)) for count in channels]


def _with_projection(layers: list[nn.Module], shape: Sequence[int], features: int) -> nn.Module:
    network = nn.Sequential(*layers, nn.Flatten())
    with torch.no_grad():
        flat_size = network(torch.zeros(1, *shape)).shape[-1]
    return network.extend([orthogonal(nn.Linear(flat_size, features)), nn.ReLU()])
