"""What a training env did to its task's observations, as a module."""

from collections.abc import Mapping

from tensordict import NestedKey, TensorDictBase, unravel_key
from tensordict.utils import expand_as_right
from torch import Tensor
from torchrl.data import Composite
from torchrl.envs import TensorDictPrimer

from torchrl_options.envs.layout import ObservationLayout
from torchrl_options.modules.base import KeyedModule


class Preprocessor(KeyedModule):
    """Replaces a task's observation with the entries of ``layout``, and stacks their frames.

    It also takes those entries themselves, as :func:`make_env` gives them without a frame stack.

    Args:
        layout: of the env in training.
        hidden: by entry, the numbers that the agent ignores. A vector may come without them.
    """

    needed: Tensor | None

    def __init__(
        self, layout: ObservationLayout, hidden: Mapping[NestedKey, Tensor] | None = None
    ) -> None:
        super().__init__(None)
        mask, entry = (hidden or {}).get("observation"), layout.entries[0]
        plain = mask is not None and len(entry.shape) == len(entry.leaves) == 1
        needed = (~mask[-entry.shape[0] :]).nonzero()[:, 0] if plain and mask is not None else None
        self.register_buffer("needed", needed, persistent=False)
        self.layout = layout
        stacked = layout.entries if layout.frame_stack > 1 else ()
        self.histories = {each.key: unravel_key(("frame_history", *each.name)) for each in stacked}
        self.in_keys = [entry.key for entry in layout.entries]
        self.out_keys = [*self.in_keys, *(("next", key) for key in self.histories.values())]
        if stacked:
            self.in_keys += [*self.histories.values(), self.tensor_keys.is_init]

    def make_tensordict_primer(self) -> TensorDictPrimer:
        """The transform that makes an environment carry the earlier frames."""
        spec = self.layout.spec()
        histories = Composite({history: spec[key] for key, history in self.histories.items()})
        return TensorDictPrimer(histories, expand_specs=True)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        first = tensordict.get(self.tensor_keys.is_init, None)
        given = tensordict.get("observation", None)
        if (
            self.needed is not None
            and isinstance(given, Tensor)
            and given.shape[-1:] == self.needed.shape
        ):
            whole = given.new_zeros(*given.shape[:-1], *self.layout.entries[0].shape)
            tensordict = tensordict.copy().set(
                "observation", whole.index_copy(-1, self.needed, given)
            )
        frames = self.layout.read(
            tensordict, tensordict.shape if first is None else first.shape[:-1]
        )
        tensordict = tensordict.exclude("observation")
        for entry in self.layout.entries:
            frame = frames[entry.key]
            if self.histories:
                history = self.histories[entry.key]
                later = entry.push(tensordict[history], frame)
                start = entry.repeat(frame, self.layout.frame_stack)
                frame = start.where(expand_as_right(first, start), later)
                tensordict.set(("next", history), frame)
            tensordict.set(entry.key, frame)
        return tensordict
