"""One update: each phase of an algorithm in turn, with its minibatches and optimisers."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from torch import Tensor

from torchrl_options.errors import UsageError
from torchrl_options.functional import explained_variance
from torchrl_options.objectives.loss import AgentLoss
from torchrl_options.objectives.terms import Phase
from torchrl_options.objectives.terms.base import losses_among
from torchrl_options.training import plan
from torchrl_options.training.compilation import Compiled, TensorFunction
from torchrl_options.training.optimizers import Optimizer, layered

Entries = dict[Any, Any]
MOST_KEPT_BYTES = 10**8  # of past rollouts in a checkpoint


class Stage:
    """A phase at work: its optimisers, and the gradient of its terms."""

    def __init__(
        self, loss: AgentLoss, phases: list[Phase], phase: Phase, optimizers: dict[str, Optimizer]
    ) -> None:
        self.loss, self.phases, self.phase, self.optimizers = loss, phases, phase, optimizers
        self.gradient: TensorFunction = self.differentiate
        self.whole_step: TensorFunction | None = None

    def compile(self) -> None:
        """Compile the gradient; and with it the optimisers' step, if no other rank has a share."""
        self.gradient = Compiled(self.differentiate, self.loss)
        optimizers = self.optimizers.values()
        if self.loss.ranks.size == 1 and all(each.is_traceable for each in optimizers):
            self.whole_step = Compiled(
                lambda entries: self.apply(self.differentiate(entries)),
                self.loss,
                lambda: [tensor for each in optimizers for tensor in each.traced_state()],
            )

    def apply(self, results: dict[str, Tensor]) -> dict[str, Tensor]:
        """Step by the gradients among ``results``, and put their norms in their place."""
        for name, optimizer in self.optimizers.items():
            gradient = self.loss.ranks.mean(results.pop(f"gradient/{name}"))
            results[f"grad_norm_{name}"] = optimizer.step(gradient)
        return results

    def differentiate(self, entries: Mapping[NestedKey, Tensor]) -> dict[str, Tensor]:
        """Its terms on a batch's entries and, as ``gradient/<name>``, each optimiser's gradient."""
        batch = TensorDict(dict(entries), entries[self.loss.tensor_keys.option].shape)
        terms = plan.terms_of(self.loss, self.phases, self.phase.name)
        results = self.loss.evaluate_terms(batch, terms)
        total: Any = sum(losses_among(results))
        parameters = [p for optimizer in self.optimizers.values() for p in optimizer.parameters]
        if not parameters:  # its terms only measure
            return {name: value.detach() for name, value in results.items()}
        if not all(parameter.requires_grad for parameter in parameters):
            raise UsageError(
                "A weight was frozen during the run, which its optimiser would still move. Freeze "
                "it before the run, or start a second run with init_from or options_from."
            )
        # One, unless the loss is not finite: its gradient is then NaN, which no optimiser applies.
        seed = 1 + 0 * total.detach()
        gradients = iter(torch.autograd.grad(total, parameters, seed, materialize_grads=True))
        flat = {
            f"gradient/{name}": torch.cat([next(gradients).flatten() for _ in each.parameters])
            for name, each in self.optimizers.items()
        }
        return {name: value.detach() for name, value in results.items()} | flat


class Learner:
    """Updates an agent from each rollout by running the phases of ``loss`` in turn.

    Args:
        loss: the algorithm.
        example: a short rollout, on which a trial shows what each phase trains.
        update: a run's ``update`` settings.
        optimizers: the settings of ``optimizer``, and by name the changes that others make to them.
        chunk_size: accumulate gradients over at most this many steps at a time.
        compile: compile each phase's loss and gradient.
        strict: raise if a trainable parameter would never change.
    """

    def __init__(
        self,
        loss: AgentLoss,
        example: TensorDictBase,
        update: Mapping[str, Any],
        optimizers: Mapping[str, Mapping[str, Any]],
        chunk_size: int,
        *,
        compile: bool = False,
        strict: bool = True,
    ) -> None:
        self.loss, self.chunk_size, self.updates = loss, chunk_size, 0
        phases = plan.plan_phases(loss, update)
        reached = plan.find_reached(loss, phases, self._rows(example))
        if strict:
            plan.check_all_reached(loss, reached)
        assigned = plan.assign_parameters(loss, reached, set(optimizers))
        self.optimizers: dict[str, Optimizer] = {}
        self.stages = [
            Stage(
                loss, phases, phase, self._add_optimizers(phase, assigned[phase.name], optimizers)
            )
            for phase in phases
        ]
        for stage in self.stages if compile else ():
            stage.compile()
        self._single_step = self._can_share_pass(phases, compile)
        # Picking out the states to bootstrap from would wait for a GPU.
        loss.targets.fixed_shapes = self._single_step and not loss.agent.unit.is_cpu
        self._kept: list[TensorDictBase] = []
        self._history: dict[str, list[Tensor]] = defaultdict(list)
        self._unchecked_norms: list[Tensor] = []

    def update(self, rollout: TensorDictBase, progress: float) -> None:
        """Learn from ``rollout``, collected at the fraction ``progress`` of the run."""
        for optimizer in self.optimizers.values():
            optimizer.schedule(progress)
        loss, rows = self.loss, self._rows(rollout)
        at_once = self.takes_at_once(rows.numel())
        # Alone, the one pass takes the statistics too, which a graph then does at no cost.
        watched = at_once and loss.ranks.size == 1
        if not watched:
            loss.agent.update_statistics(rows, loss.view(rows).valid, loss.ranks)
        with nullcontext() if watched else loss.unwatched():
            if at_once:
                self._step(self.stages[0], [dict(rows.items(True, True))], rows.numel())
            else:
                self._run_phases(loss.add_targets(rows, self.chunk_size))
        self.updates += 1
        loss.step(rollout.numel() * loss.ranks.size)

    def takes_at_once(self, steps: int) -> bool:
        """Whether an update on so many steps is a single pass over all of them."""
        return self._single_step and steps <= self.chunk_size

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
        """What all ranks share."""
        optimizers = {name: o.inner.state_dict() for name, o in self.optimizers.items()}
        generator = self.loss.ranks.generator
        shuffling = None if generator is None else generator.get_state()
        return {"updates": self.updates, "optimizers": optimizers, "shuffling": shuffling}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.updates = state["updates"]
        if self.loss.ranks.generator is not None and state.get("shuffling") is not None:
            self.loss.ranks.generator.set_state(state["shuffling"])
        for name, optimizer in self.optimizers.items():
            if not optimizer.load_state_dict(state["optimizers"].get(name)):
                message = f"The optimiser {name!r} now trains other parameters, so it starts anew."
                warnings.warn(message, stacklevel=2)

    def kept_rollouts(self) -> list[dict[str, Any]]:
        """The past rollouts that a phase still needs; none if they are too large to save."""
        if sum(rollout.bytes() for rollout in self._kept) > MOST_KEPT_BYTES:
            return []
        return [rollout.to("cpu").to_dict() for rollout in self._kept]

    def load_kept_rollouts(self, rollouts: Sequence[Mapping[str, Any]]) -> None:
        """Go on with these :meth:`kept_rollouts`."""
        for entries in rollouts:
            rollout = TensorDict(dict(entries))
            rollout.batch_size = rollout[self.loss.tensor_keys.option].shape
            self._kept.append(rollout.to(self.loss.agent.unit.device))

    def _add_optimizers(
        self,
        phase: Phase,
        parameters: Mapping[str, list[torch.nn.Parameter]],
        settings: Mapping[str, Mapping[str, Any]],
    ) -> dict[str, Optimizer]:
        added = {}
        for owner, own in parameters.items():
            taken = {p for optimizer in self.optimizers.values() for p in optimizer.parameters}
            name = f"{owner}_in_{phase.name}" if owner in self.optimizers else owner
            chosen = layered(settings["optimizer"], settings.get(owner, {}))
            added[name] = self.optimizers[name] = Optimizer(own, chosen, taken.isdisjoint(own))
        return added

    def _can_share_pass(self, phases: list[Phase], compile: bool) -> bool:
        """Whether one pass of the networks can serve both the targets and the only gradient."""
        (first, *later), loss = phases, self.loss
        if later or (first.epochs, first.minibatches, first.every, first.keep) != (1, 1, 1, 1):
            return False
        hooks = ("remember", "adjust_reward", "prepare")
        stateful = [
            t for t in loss.terms if not t.is_built_in or next(t.buffers(), None) is not None
        ]
        if compile and any(term.overrides(*hooks) for term in stateful):
            return False  # what they change must stay out of the trace
        pooled = loss.targets.normalize_advantage or any(
            t.overrides(*hooks[1:]) for t in loss.terms
        )
        return not (pooled and loss.ranks.generator is not None)  # a trace cannot ask other ranks

    def _rows(self, rollout: TensorDictBase) -> TensorDictBase:
        """As ``[rows, time]``, where each member of a group has a row of its own."""
        rows = self.loss.agent.member_rows(rollout)
        return rows if rows.ndim == 2 else rows.reshape(-1, rows.shape[-1])

    def _run_phases(self, rollout: TensorDictBase) -> None:
        loss, keys = self.loss, self.loss.tensor_keys
        fit = explained_variance(rollout[keys.old_value], rollout[keys.value_target])
        self._history["explained_variance"].append(fit)
        self._kept.append(self._trimmed(rollout))
        for stage in self.stages:
            phase, data = stage.phase, self._kept[-1]
            if _rollouts_until(phase, self.updates) > 1:
                continue
            minibatches = phase.minibatches or 1
            if phase.keep > 1 or loss.keeps_rollouts(phase.name):
                kept = self._kept[-phase.keep :]
                data = loss.begin_phase(phase.name, TensorDictBase.cat(kept), self.chunk_size)
                # A run that was resumed without its kept rollouts trains on those since.
                units = len(data) if loss.agent.recurrent else data.numel()
                minibatches = math.gcd(minibatches * len(kept) // phase.keep or 1, units)
            steps = data.reshape(-1)
            for _ in range(phase.epochs):
                for rows in self._deal(data.shape, minibatches, fit.device):
                    self._step(stage, self._chunks(steps, rows, data.shape[-1]), len(rows))
        phases = [stage.phase for stage in self.stages]
        needed = max(phase.keep - _rollouts_until(phase, self.updates + 1) for phase in phases)
        self._kept = self._kept[-needed:] if needed > 0 else []

    def _trimmed(self, rollout: TensorDictBase) -> TensorDictBase:
        """Without the entries under "next" that no term reads, which would double a minibatch."""
        terms = self.loss.terms
        if any(term.in_keys is None for term in terms):
            return rollout
        if all(term.is_built_in for term in terms):
            return rollout.exclude("next")
        read = rollout.select(*(key for term in terms for key in term.in_keys), strict=False)
        unread = [("next", key) for key in self.loss.agent.state_keys]
        return rollout.exclude(*unread).update(read)

    def _chunks(self, steps: TensorDictBase, rows: Tensor, length: int) -> Iterator[Entries]:
        """The minibatch ``steps[rows]`` in parts, in which each step gets the same terms."""
        loss, entries = self.loss, Entries(steps.items(True, True))
        if self.chunk_size < len(rows) and not loss.agent.recurrent:
            labels = steps.exclude(*loss.agent.inputs, "next")
            for term in loss.terms:
                order = term.arrange(loss.view(labels[rows]))
                rows = rows if order is None else rows[order]
        for part in rows.split(self.chunk_size):  # indexing a TensorDict takes twice as long
            chunk = {key: value.index_select(0, part) for key, value in entries.items()}
            if loss.agent.recurrent:  # its envs then unroll side by side
                chunk = {key: value.unflatten(0, (-1, length)) for key, value in chunk.items()}
            yield chunk

    def _deal(self, shape: torch.Size, minibatches: int, device: torch.device) -> Tensor:
        """The rows of each minibatch: an even share of every env's steps, or else whole envs.

        However the envs are split among ranks, a step lands in the same minibatch.
        """
        envs, length = shape
        whole = self.loss.agent.recurrent
        piles, size, span = (envs // minibatches, minibatches, length) if whole else (*shape, 1)
        shuffled = self.loss.ranks.shuffles(piles, size, device)
        starts = size * torch.arange(piles, device=device)[:, None]
        hands = (shuffled + starts).view(-1, minibatches)
        rows = span * hands.T[..., None] + torch.arange(span, device=device)
        return rows.flatten(1).contiguous()

    def _step(self, stage: Stage, chunks: Iterable[Entries], size: int) -> None:
        if stage.whole_step is not None and size <= self.chunk_size:
            results = stage.whole_step(*chunks)
        else:
            results = stage.apply(self._accumulate(stage, chunks, size))
        self._record(results)
        self._unchecked_norms += [results[f"grad_norm_{name}"] for name in stage.optimizers]

    def _accumulate(self, stage: Stage, chunks: Iterable[Entries], size: int) -> dict[str, Tensor]:
        """Each optimiser's gradient over the ``size`` steps of all ``chunks``."""
        gradients: dict[str, Tensor] = {}
        for chunk in chunks:
            results = stage.gradient(chunk)
            share = chunk[self.loss.tensor_keys.option].numel() / size
            for name in (f"gradient/{name}" for name in stage.optimizers):
                gradient = results.pop(name) if share == 1 else results.pop(name).mul_(share)
                gradients[name] = gradient.add_(gradients[name]) if name in gradients else gradient
            self._record(results)
        return gradients

    def _record(self, results: Mapping[str, Tensor]) -> None:
        for name, value in results.items():
            self._history[name].append(value)


def _rollouts_until(phase: Phase, updates: int) -> int:
    """After so many ``updates``, the further rollouts after which ``phase`` runs."""
    return max(phase.keep - updates, (phase.keep - updates - 1) % phase.every + 1)
