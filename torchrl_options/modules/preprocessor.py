"""What a training env did to its task's observations, as a module."""

from tensordict import TensorDictBase, unravel_key
from tensordict.utils import expand_as_right
from torchrl.data import Composite
from torchrl.envs import TensorDictPrimer

from torchrl_options.envs.layout import ObservationLayout
from torchrl_options.modules.base import KeyedModule


class Preprocessor(KeyedModule):
    """Replaces a task's observation with the entries of ``layout``, and stacks their frames.

    It also takes those entries themselves, as :func:`make_env` gives them without a frame stack.
    """

    def __init__(self, layout: ObservationLayout) -> None:
        super().__init__(None)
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
