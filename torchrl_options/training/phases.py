"""An update as a list of phases, each a loss with its optimisers, epochs and period."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from torch import Tensor

from torchrl_options.analysis.statistics import explained_variance
from torchrl_options.errors import UsageError
from torchrl_options.objectives.base import AgentLoss
from torchrl_options.training.compilation import Compiled, TensorFunction
from torchrl_options.training.optimizers import FlatOptimizer


@dataclass
class Phase:
    """``epochs`` shuffled passes over a rollout, on the first and every ``period``-th one after."""

    loss: Callable[[TensorDictBase], TensorDictBase]
    optimizers: Mapping[str, FlatOptimizer]
    epochs: int = 1
    minibatches: int = 1
    period: int = 1

    def differentiate(self, entries: Mapping[NestedKey, Tensor]) -> dict[str, Tensor]:
        """The loss's terms on a batch's entries and, under each optimiser's name, its gradient."""
        terms = dict(self.loss(TensorDict(dict(entries), entries["option"].shape)).items())
        total: Any = sum(value for name, value in terms.items() if name.startswith("loss_"))
        parameters = [p for optimizer in self.optimizers.values() for p in optimizer.parameters]
        # One, unless the loss is not finite: its gradient is then NaN, which no optimiser applies.
        seed = 1 + 0 * total.detach()
        gradients = iter(torch.autograd.grad(total, parameters, seed, materialize_grads=True))
        flat = {
            name: torch.cat([next(gradients).flatten() for _ in optimizer.parameters])
            for name, optimizer in self.optimizers.items()
        }
        return {name: value.detach() for name, value in terms.items()} | flat


class Learner:
    """Updates an agent from each rollout by running ``phases`` in turn.

    Args:
        chunk_size: accumulate gradients over at most this many steps at a time.
        compile: compile each phase's loss and gradient. Their weights are then fixed.
    """

    def __init__(
        self, loss: AgentLoss, phases: Sequence[Phase], chunk_size: int, compile: bool = False
    ) -> None:
        self.loss = loss
        self.phases = phases
        self.chunk_size = chunk_size
        self.optimizers = {name: o for phase in phases for name, o in phase.optimizers.items()}
        self.updates = 0
        self._single_step = sum(phase.epochs * phase.minibatches for phase in phases) == 1
        if loss.ranks.generator is not None and loss.uses_rollout_statistics:
            self._single_step = False  # a traced step cannot consult the other ranks
        # Picking out the states to bootstrap from would break a trace, and wait for a GPU.
        on_cpu = next(loss.parameters()).is_cpu
        loss.targets.fixed_shapes = self._single_step and (compile or not on_cpu)
        self._differentiate: list[TensorFunction] = [
            Compiled(phase.differentiate, loss) if compile else phase.differentiate
            for phase in phases
        ]
        self._history: dict[str, list[Tensor]] = defaultdict(list)
        self._unchecked_norms: list[Tensor] = []

    def update(self, rollout: TensorDictBase, progress: float) -> None:
        """Learn from ``rollout``, collected at the fraction ``progress`` of the run."""
        for optimizer in self.optimizers.values():
            optimizer.schedule(progress)
        with self.loss.learning_from(rollout):
            if self._single_step and rollout.numel() <= self.chunk_size:
                # One pass of the networks serves both the targets and the gradient.
                self._step(0, [rollout], rollout.numel())
            else:
                self._run_phases(self.loss.add_targets(rollout, self.chunk_size))
        self.updates += 1
        self.loss.agent.step(rollout.numel() * self.loss.ranks.size)

    def check_finite(self) -> None:
        """Raise, naming the source, if a loss or gradient since the last call was not finite."""
        values, self._unchecked_norms = self._unchecked_norms, []
        if values and not math.isfinite(torch.stack(values).sum()):
            history = {name: torch.stack(each) for name, each in self._history.items()}
            bad = [name for name, each in history.items() if not each.isfinite().all()]
            names = [name for name in bad if name.startswith("loss_")]
            names = names or [name for name in bad if name.startswith("grad_norm_")]
            raise UsageError(
                f"{' and '.join(names)} became NaN or infinite by update {self.updates}, and was "
                "not applied. Lower optimizer.lr, or the weight of the term at fault."
            )

    def pop_metrics(self) -> dict[str, float]:
        """The mean of each loss term and metric since the last call."""
        history, self._history = self._history, defaultdict(list)
        return {name: torch.stack(values).nanmean().item() for name, values in history.items()}

    def state_dict(self) -> dict[str, Any]:
        optimizers = {name: o.inner.state_dict() for name, o in self.optimizers.items()}
        generator = self.loss.ranks.generator
        shuffling = None if generator is None else generator.get_state()
        return {"updates": self.updates, "optimizers": optimizers, "shuffling": shuffling}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.updates = state["updates"]
        if self.loss.ranks.generator is not None and state.get("shuffling") is not None:
            self.loss.ranks.generator.set_state(state["shuffling"])
        for name, optimizer in self.optimizers.items():
            optimizer.inner.load_state_dict(state["optimizers"][name])

    def _run_phases(self, rollout: TensorDictBase) -> None:
        keys = self.loss.tensor_keys
        fit = explained_variance(rollout[keys.old_value], rollout[keys.value_target])
        self._history["explained_variance"].append(fit)
        steps = rollout.exclude("next").reshape(-1)
        for index, phase in enumerate(self.phases):
            for _ in range(phase.epochs if self.updates % phase.period == 0 else 0):
                for rows in self._deal(rollout.shape, phase.minibatches, fit.device):
                    self._step(index, self.loss.chunks(steps, rows, self.chunk_size), len(rows))

    def _deal(self, shape: torch.Size, minibatches: int, device: torch.device) -> Tensor:
        """The rows of each minibatch: an even share of every env's steps, or else whole envs.

        However the envs are split among ranks, a step lands in the same minibatch.
        """
        envs, length = shape
        whole = self.loss.agent.recurrent
        piles, size, span = (envs // minibatches, minibatches, length) if whole else (*shape, 1)
        shuffled = self.loss.ranks.shuffles(piles, size, device)
        hands = (shuffled + size * torch.arange(piles, device=device)[:, None]).view(
            -1, minibatches
        )
        return (span * hands.T[..., None] + torch.arange(span, device=device)).flatten(1)

    def _step(self, phase: int, chunks: Iterable[TensorDictBase], size: int) -> None:
        optimizers, gradients = self.phases[phase].optimizers, dict[str, Tensor]()
        for chunk in chunks:
            results = self._differentiate[phase](dict(chunk.items(True, True)))
            for name in optimizers:
                gradient = results.pop(name).mul_(chunk.numel() / size)
                gradients[name] = gradient.add_(gradients[name]) if name in gradients else gradient
            for name, value in results.items():
                self._history[name].append(value)
        for name, optimizer in optimizers.items():
            norm = optimizer.step(self.loss.ranks.mean(gradients[name]))
            self._history[f"grad_norm_{name}"].append(norm)
            self._unchecked_norms.append(norm)
