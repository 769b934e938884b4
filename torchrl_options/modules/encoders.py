"""Encoders: observations in, feature vectors out."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from torchrl_options.errors import UsageError
from torchrl_options.functional import one_hot
from torchrl_options.modules.base import orthogonal


class Encoder(TensorDictModuleBase):
    """Runs ``network`` on observations of ``shape``, under any number of batch dimensions.

    Args:
        network: maps ``[count, *shape]`` observations to ``[count, out_features]``.
        shape: of one observation.
        out_features: the width of the network's output.
        in_key: the entry that it reads.
        out_key: the entry that it writes.

    Attributes:
        autocast_dtype: set it to ``torch.bfloat16`` to run the network in that precision.
            Weights and features stay float32.

    Examples:
        >>> from tensordict import TensorDict
        >>> encoder = Encoder(nn.Linear(3, 8), shape=[3], out_features=8)
        >>> encoder(TensorDict(observation=torch.zeros(2, 5, 3)))["features"].shape
        torch.Size([2, 5, 8])
    """

    in_keys: list[Any]
    out_keys: list[Any]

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
        """Encode a plain tensor.

        Args:
            observation: ``[*batch, *shape]``.

        Returns:
            Its features, ``[*batch, out_features]``.
        """
        batch_dims = observation.ndim - len(self.shape)
        if observation.shape[batch_dims:] != self.shape:
            raise UsageError(
                f"The encoder takes observations of shape {list(self.shape)}, got "
                f"{list(observation.shape)}. Use the env and frame stack that it was built for."
            )
        features = self._features(observation.reshape(-1, *self.shape))
        return features.view(*observation.shape[:batch_dims], self.out_features)

    def _features(self, rows: Tensor) -> Tensor:
        if self.autocast_dtype is None:
            return self.network(rows)
        with torch.autocast(rows.device.type, self.autocast_dtype):
            return self.network(rows).float()


class MLPEncoder(Encoder):
    """Fully connected tanh layers on the flattened observation. Uint8 is scaled to [0, 1].

    Args:
        shape: of one observation.
        hidden_sizes: the width of each layer. The last is that of the features.
        categories: for entries that are indices, how many values each has. They become one-hot.
        keys: ``in_key`` and ``out_key``, as for :class:`Encoder`.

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


class JointEncoder(TensorDictModuleBase):
    """Encodes each entry of a dictionary with its own branch, then joins them in tanh layers.

    Args:
        branches: an encoder for each entry, each with its own ``in_key``.
        hidden_sizes: the layers that join them.
        out_key: the entry that it writes.

    Examples:
        >>> from torchrl_options import NatureEncoder
        >>> image = NatureEncoder([3, 40, 40], in_key="camera")
        >>> JointEncoder([image, MLPEncoder([5], hidden_sizes=[], in_key="joints")]).in_keys
        ['camera', 'joints']
    """

    in_keys: list[Any]
    out_keys: list[Any]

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


class ToFloat(nn.Module):
    """Gives its input the type of the network that it is part of. Bytes are scaled to [0, 1]."""

    unit: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("unit", torch.ones(()), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        floats = values.to(self.unit.dtype)
        return floats.mul_(1 / 255) if values.dtype == torch.uint8 else floats


class _FlatFloat(ToFloat):
    def forward(self, values: Tensor) -> Tensor:
        return super().forward(values.flatten(1) if values.ndim > 1 else values[:, None])


class _OneHot(ToFloat):
    def __init__(self, categories: Sequence[int]) -> None:
        super().__init__()
        self.categories = list(categories)

    def forward(self, values: Tensor) -> Tensor:
        columns = values.reshape(-1, len(self.categories)).unbind(-1)
        return super().forward(torch.cat(list(map(one_hot, columns, self.categories)), -1))
