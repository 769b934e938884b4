"""Encoders: observations in, feature vectors out."""

from collections.abc import Sequence
from itertools import pairwise
from math import gcd, prod
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

from torchrl_options.errors import UsageError
from torchrl_options.functional import one_hot
from torchrl_options.modules.base import orthogonal


class Encoder(TensorDictModuleBase):
    """Runs ``network`` on observations of ``shape``, under any number of batch dimensions.

    Attributes:
        autocast_dtype: set it to ``torch.bfloat16`` to run the network in that precision.
            Weights and features stay float32.

    Examples:
        >>> from tensordict import TensorDict
        >>> encoder = Encoder(nn.Linear(3, 8), shape=[3], out_features=8)
        >>> encoder(TensorDict(observation=torch.zeros(2, 5, 3)))["features"].shape
        torch.Size([2, 5, 8])
    """

    def __init__(
        self,
        network: nn.Module,
        shape: Sequence[int],
        out_features: int,
        *,
        in_key: NestedKey = "observation",
        out_key: NestedKey = "features",
    ) -> None:
        super().__init__()
        self.network = network
        self.shape = tuple(shape)
        self.out_features = out_features
        self.autocast_dtype: torch.dtype | None = None
        self.in_keys = [in_key]
        self.out_keys = [out_key]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return tensordict.set(self.out_keys[0], self.encode(tensordict[self.in_keys[0]]))

    def encode(self, observation: Tensor) -> Tensor:
        """The features of a plain tensor."""
        batch_dims = observation.ndim - len(self.shape)
        if observation.shape[batch_dims:] != self.shape:
            raise UsageError(
                f"The encoder takes observations of shape {list(self.shape)}, got "
                f"{list(observation.shape)}. Use the env and frame stack that it was built for."
            )
        flat = observation.reshape(-1, *self.shape)
        if self.autocast_dtype is None:
            features = self.network(flat)
        else:
            with torch.autocast(flat.device.type, self.autocast_dtype):
                features = self.network(flat).float()
        return features.view(*observation.shape[:batch_dims], self.out_features)


class MLPEncoder(Encoder):
    """Fully connected tanh layers on the flattened observation.

    If its entries are indices, give the number of ``categories`` of each to make them one-hot.

    Examples:
        >>> MLPEncoder([11], hidden_sizes=[64, 32]).out_features
        32
    """

    def __init__(
        self,
        shape: Sequence[int],
        hidden_sizes: Sequence[int] = (64, 64),
        categories: Sequence[int] | None = None,
        **keys: NestedKey,
    ) -> None:
        sizes = [prod(shape) if categories is None else sum(categories), *hidden_sizes]
        layers: list[nn.Module] = [_FlatFloat() if categories is None else _OneHot(categories)]
        for inputs, outputs in pairwise(sizes):
            layers += [orthogonal(nn.Linear(inputs, outputs)), nn.Tanh()]
        super().__init__(nn.Sequential(*layers), shape, sizes[-1], **keys)


class NatureEncoder(Encoder):
    """The three convolutions of Mnih et al. 2015; ``width`` scales their channels.

    Examples:
        >>> NatureEncoder([4, 84, 84]).out_features
        512
    """

    def __init__(self, shape: Sequence[int], width: float = 1.0, **keys: NestedKey) -> None:
        pixels = _Pixels(shape, min_size=36)
        channels = pairwise([pixels.channels, *_widen((32, 64, 64), width)])
        layers: list[nn.Module] = [pixels]
        for (inputs, outputs), kernel, stride in zip(channels, (8, 4, 3), (4, 2, 1), strict=True):
            layers += [orthogonal(nn.Conv2d(inputs, outputs, kernel, stride)), nn.ReLU(True)]
        super().__init__(_with_projection(layers, shape, 512), shape, 512, **keys)


class ImpalaEncoder(Encoder):
    """The residual network of Espeholt et al. 2018; ``width`` scales its 16, 32, 32 channels.

    Examples:
        >>> ImpalaEncoder([64, 64, 3], width=2).out_features
        256
    """

    pooling: type[nn.Module] = nn.Identity

    def __init__(self, shape: Sequence[int], width: float = 1.0, **keys: NestedKey) -> None:
        pixels = _Pixels(shape)
        layers: list[nn.Module] = [pixels]
        for inputs, outputs in pairwise([pixels.channels, *_widen((16, 32, 32), width)]):
            layers += [_Convolution(inputs, outputs), nn.MaxPool2d(3, stride=2, padding=1)]
            layers += [_Residual(outputs), _Residual(outputs)]
        layers += [nn.ReLU(), self.pooling(1)]
        super().__init__(_with_projection(layers, shape, 256), shape, 256, **keys)


class ImpoolaEncoder(ImpalaEncoder):
    """IMPALA with each final feature map averaged instead of flattened (Trumpp et al. 2025).

    Examples:
        >>> ImpoolaEncoder([64, 64, 3]).out_features
        256
    """

    pooling = nn.AdaptiveAvgPool2d


class JointEncoder(TensorDictModuleBase):
    """Encodes each entry of a dictionary with its own branch, then joins them in tanh layers.

    Examples:
        >>> image = NatureEncoder([3, 40, 40], in_key="camera")
        >>> JointEncoder([image, MLPEncoder([5], hidden_sizes=[], in_key="joints")]).in_keys
        ['camera', 'joints']
    """

    def __init__(
        self,
        branches: Sequence[Encoder],
        hidden_sizes: Sequence[int] = (64, 64),
        *,
        out_key: NestedKey = "features",
    ) -> None:
        super().__init__()
        self.branches: Any = nn.ModuleList(branches)
        self.joint = MLPEncoder([sum(branch.out_features for branch in branches)], hidden_sizes)
        self.out_features = self.joint.out_features
        self.in_keys = [key for branch in branches for key in branch.in_keys]
        self.out_keys = [out_key]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        parts = [branch.encode(tensordict[branch.in_keys[0]]) for branch in self.branches]
        return tensordict.set(self.out_keys[0], self.joint.encode(torch.cat(parts, -1)))


class _FlatFloat(nn.Module):
    def forward(self, observation: Tensor) -> Tensor:
        return (observation.flatten(1) if observation.ndim > 1 else observation[:, None]).to(
            torch.get_default_dtype()
        )


class _OneHot(nn.Module):
    def __init__(self, categories: Sequence[int]) -> None:
        super().__init__()
        self.categories = list(categories)

    def forward(self, indices: Tensor) -> Tensor:
        columns = indices.reshape(-1, len(self.categories)).unbind(-1)
        vectors = list(map(one_hot, columns, self.categories))
        return torch.cat(vectors, -1).to(torch.get_default_dtype())


class _Pixels(nn.Module):
    """Images in either channel order to floats in the channels-last layout; uint8 is scaled."""

    def __init__(self, shape: Sequence[int], min_size: int = 1) -> None:
        super().__init__()
        if len(shape) != 3 or sorted(shape)[1] < min_size:
            raise UsageError(
                f"This encoder takes images with a channel axis and sides of at least {min_size}, "
                f"got observations of shape {list(shape)}. Choose another encoder, such as 'mlp'."
            )
        self.channels = min(shape[0], shape[-1])
        self.channels_last = shape[-1] < shape[0]

    def forward(self, image: Tensor) -> Tensor:
        if not self.channels_last:
            image = torch.stack(image.unbind(1), -1)  # twice as fast as a permuted copy
        floats = image.permute(0, 3, 1, 2).to(torch.get_default_dtype())
        return floats.mul_(1 / 255) if image.dtype == torch.uint8 else floats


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
