"""A training env's preprocessing, frozen into a module."""

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import TensorSpec
from torchrl.envs import TensorDictPrimer

from torchrl_options.errors import UsageError
from torchrl_options.modules.base import KeyedModule

_HISTORY = "frame_history"


class Preprocessor(KeyedModule):
    """Replaces raw observations with stacked and normalised ones, which fit the spec ``result``.

    Args:
        normalizer: the mean, the scale, and the limit to which the result is clipped.
    """

    mean: Tensor
    scale: Tensor

    def __init__(
        self,
        result: TensorSpec,
        frame_stack: int,
        normalizer: tuple[Tensor, Tensor, float] | None,
    ) -> None:
        super().__init__(None)
        self.result, self.frame_stack = result, frame_stack
        self.frame_shape = (*result.shape[:-1], result.shape[-1] // frame_stack)
        mean, scale, self.limit = normalizer or (None, None, 0.0)
        self.register_buffer("mean", mean)
        self.register_buffer("scale", scale)
        self.in_keys = [self.tensor_keys.observation]
        self.out_keys = [self.tensor_keys.observation]
        if frame_stack > 1:
            self.in_keys += [_HISTORY, self.tensor_keys.is_init]
            self.out_keys += [("next", _HISTORY)]

    def make_tensordict_primer(self) -> TensorDictPrimer:
        """The transform that makes an environment carry the earlier frames."""
        history = {_HISTORY: self.result.clone()} if self.frame_stack > 1 else {}
        return TensorDictPrimer(history, expand_specs=True)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        frames = tensordict[self.tensor_keys.observation].to(self.result.dtype)
        if frames.shape[-len(self.frame_shape) :] != self.frame_shape:
            raise UsageError(
                f"A loaded agent takes raw observations of shape {list(self.frame_shape)}, got "
                f"{list(frames.shape)}. It stacks and normalises them itself."
            )
        if self.mean is not None:
            frames = ((frames - self.mean) / self.scale).clamp(-self.limit, self.limit)
        if self.frame_stack > 1:
            first = tensordict[self.tensor_keys.is_init]
            first = first.view(*first.shape[:-1], *[1] * len(self.frame_shape))
            shifted = torch.cat([tensordict[_HISTORY][..., frames.shape[-1] :], frames], -1)
            frames = frames.tile(self.frame_stack).where(first, shifted)
            tensordict.set(("next", _HISTORY), frames)
        return tensordict.set(self.out_keys[0], frames)
