"""Policies over options. A selector is any TensorDictModule that writes ``option_probs``.

Each honours ``option_mask``, the initiation set, where the input has one.
"""

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from torchrl_options import functional
from torchrl_options.errors import UsageError
from torchrl_options.keys import Keys
from torchrl_options.modules.base import HEAD_GAIN, KeyedModule, orthogonal


class EpsilonGreedySelector(KeyedModule):
    """Reads ``option_values``; prefers the best option, and with probability ε any option.

    ε falls linearly from ``eps_init`` to ``eps_end`` over ``annealing_num_steps`` frames. As
    with TorchRL's ``EGreedyModule``, the schedule moves only when you call :meth:`step`.

    Args:
        eps_init: ε at the start.
        eps_end: ε at the schedule's end; by default ε stays as it is.
        annealing_num_steps: the frames that the schedule takes.
        keys: other names for the entries that it reads and writes.

    Examples:
        >>> from tensordict import TensorDict
        >>> selector = EpsilonGreedySelector(eps_init=1.0, eps_end=0.2, annealing_num_steps=100)
        >>> selector.step(100)
        >>> selector(TensorDict(option_values=torch.tensor([0.0, 1.0])))["option_probs"]
        tensor([0.1000, 0.9000])
    """

    epsilon: Tensor
    frames: Tensor

    def __init__(
        self,
        eps_init: float = 0.01,
        eps_end: float | None = None,
        annealing_num_steps: int = 1_000_000,
        *,
        keys: Keys | None = None,
    ) -> None:
        super().__init__(keys)
        self.eps_init = eps_init
        self.eps_end = eps_init if eps_end is None else eps_end
        self.annealing_num_steps = annealing_num_steps
        if not (0 <= self.eps_init <= 1 and 0 <= self.eps_end <= 1 and annealing_num_steps > 0):
            raise UsageError(
                "eps_init and eps_end must be in [0, 1] and annealing_num_steps positive, "
                f"got {eps_init}, {eps_end} and {annealing_num_steps}."
            )
        self.register_buffer("epsilon", torch.tensor(float(eps_init)))
        self.register_buffer("frames", torch.tensor(0))
        self.in_keys = [self.tensor_keys.option_values]
        self.out_keys = [self.tensor_keys.option_probs]

    def step(self, frames: int = 1) -> None:
        """Advance the schedule of ε.

        Args:
            frames: by how many frames; by default 1.
        """
        if self.eps_end != self.eps_init:
            progress = (self.frames.add_(frames) / self.annealing_num_steps).clamp(max=1.0)
            self.epsilon.copy_(self.eps_init * (1 - progress) + self.eps_end * progress)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        keys = self.tensor_keys
        mask = tensordict.get(keys.option_mask, None)
        probs = functional.epsilon_greedy(tensordict[keys.option_values], self.epsilon, mask)
        return tensordict.set(keys.option_probs, probs)


class SoftmaxSelector(KeyedModule):
    """Reads ``features``; a learned softmax over options.

    Args:
        in_features: the width of the features.
        num_options: K, the number of options.
        keys: other names for the entries that it reads and writes.

    Attributes:
        detached: set it to keep the gradient from going on into the features.

    Examples:
        >>> from tensordict import TensorDict
        >>> selector = SoftmaxSelector(8, num_options=4)
        >>> selector(TensorDict(features=torch.zeros(8)))["option_probs"].detach()
        tensor([0.2500, 0.2500, 0.2500, 0.2500])
    """

    def __init__(self, in_features: int, num_options: int, *, keys: Keys | None = None) -> None:
        super().__init__(keys)
        self.logits = orthogonal(nn.Linear(in_features, num_options), HEAD_GAIN)
        self.detached = False
        self.in_keys = [self.tensor_keys.features]
        self.out_keys = [self.tensor_keys.option_probs]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        keys = self.tensor_keys
        mask = tensordict.get(keys.option_mask, None)
        features: Tensor = tensordict[keys.features]
        logits = self.scores(features.detach() if self.detached else features)
        log_probs = functional.floored_log_softmax(logits, mask=mask)
        return tensordict.set(keys.option_probs, log_probs.exp())

    def scores(self, features: Tensor) -> Tensor:
        """Score the options, before any ``option_mask`` applies.

        Args:
            features: ``[*batch, in_features]``.

        Returns:
            Their logits, ``[*batch, K]``.
        """
        return self.logits(features)


class InterestSelector(SoftmaxSelector):
    """A softmax that each option's learned interest in the state weighs (Khetarpal et al. 2020).

    The interest I(s, ω), a sigmoid, is a soft initiation set: μ_I(ω | s) ∝ I(s, ω) μ(ω | s).

    Args:
        in_features: the width of the features.
        num_options: K, the number of options.
        keys: other names for the entries that it reads and writes.

    Examples:
        >>> InterestSelector(8, num_options=2).interest(torch.zeros(8)).detach()
        tensor([0.5000, 0.5000])
    """

    def __init__(self, in_features: int, num_options: int, *, keys: Keys | None = None) -> None:
        super().__init__(in_features, num_options, keys=keys)
        self.interest_logits = orthogonal(nn.Linear(in_features, num_options), HEAD_GAIN)

    def interest(self, features: Tensor) -> Tensor:
        """Each option's interest in the state.

        Args:
            features: ``[*batch, in_features]``.

        Returns:
            I(s, ω), from 0 to 1, ``[*batch, K]``.
        """
        return self.interest_logits(features).sigmoid()

    def scores(self, features: Tensor) -> Tensor:
        return self.logits(features) + nn.functional.logsigmoid(self.interest_logits(features))


class UniformSelector(KeyedModule):
    """Draws evenly among the options that may start.

    Args:
        num_options: K, the number of options.
        keys: other names for the entries that it reads and writes.

    Examples:
        >>> from tensordict import TensorDict
        >>> UniformSelector(2)(TensorDict(features=torch.zeros(8)))["option_probs"]
        tensor([0.5000, 0.5000])
    """

    def __init__(self, num_options: int, *, keys: Keys | None = None) -> None:
        super().__init__(keys)
        self.num_options = num_options
        self.in_keys = [self.tensor_keys.features]
        self.out_keys = [self.tensor_keys.option_probs]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        keys = self.tensor_keys
        features: Tensor = tensordict[keys.features]
        logits = features.new_zeros(*features.shape[:-1], self.num_options)
        mask = tensordict.get(keys.option_mask, None)
        log_probs = functional.floored_log_softmax(logits, mask=mask)
        return tensordict.set(keys.option_probs, log_probs.exp())
