"""A loss as one forward pass of the agent followed by a list of terms."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any, Self

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, unravel_key_list
from torch import Tensor, nn
from torchrl.objectives import LossModule, ValueEstimators

from torchrl_options.errors import UsageError, check_choice
from torchrl_options.keys import BatchKeys
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.agent_pass import AgentPass
from torchrl_options.objectives.batch import Batch
from torchrl_options.objectives.own_play import check_own_play
from torchrl_options.objectives.targets import OptionTargets
from torchrl_options.objectives.terms import Term
from torchrl_options.ranks import Ranks

_LAMBDAS: dict[str, dict] = {"GAE": {}, "TDLambda": {}, "TD0": {"lmbda": 0}, "TD1": {"lmbda": 1}}


class AgentLoss(LossModule):
    """Runs ``agent`` once on a batch and hands the outputs to each of ``terms``.

    The result holds the terms' ``loss_*`` entries, whose sum is the loss, and their metrics. The
    loss holds the agent itself, not a copy: ``loss.parameters()`` includes the agent's.

    Attributes:
        ranks: set it in data-parallel training, so that statistics cover every rank's rollout.

    Examples:
        >>> import torchrl_options as tro
        >>> from torchrl_options.objectives.terms import PolicyGradient, ValueRegression
        >>> env = tro.make_env("FourRooms", num_envs=2)
        >>> agent = tro.make_agent(env.observation_spec, env.action_spec)
        >>> loss = AgentLoss(agent, [PolicyGradient(), ValueRegression(0.5)], OptionTargets())
        >>> sorted(loss(tro.LeanCollector(env, agent, frames_per_batch=10).rollout()).keys())
        ['loss_critic', 'loss_objective']
    """

    _AcceptedKeys = BatchKeys
    default_keys = BatchKeys

    def __init__(
        self,
        agent: OptionAgent,
        terms: Sequence[Term],
        targets: OptionTargets,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        check_choice("reduction", reduction, ["mean", "sum", "none"])
        if not agent.repeatable:
            raise UsageError(
                "Even in evaluation mode, the encoder's features vary at random or with the rest "
                "of the batch, so the loss would not see the policy that acted. Remove its noise, "
                "or its normalisation over the batch; LayerNorm is safe."
            )
        for term in terms:
            term.check_agent(agent)
        self.agent = agent
        self.terms: Any = nn.ModuleList(terms).to(next(agent.parameters()))
        self.targets = targets
        self.reduction = reduction
        self.ranks = Ranks()
        self._watching = True
        self.set_keys(**{f.name: getattr(agent.tensor_keys, f.name) for f in fields(BatchKeys)})

    @property
    def in_keys(self) -> list[NestedKey]:
        """What a batch must hold before its targets are added."""
        batch = self._view(TensorDict())
        names = ("option", "option_started", "action", "action_log_prob", "reward", "done")
        counts = ["statistics_count"] * (self.agent.normalizer is not None)
        own = [batch.key(name) for name in (*names, "terminated", *counts)]
        after = [("next", key) for key in self._state_keys()]
        return unravel_key_list([*self.agent.in_keys, *own, *after])

    @property
    def value_estimator(self) -> Callable[[TensorDictBase], TensorDictBase]:
        """:meth:`add_targets`, under TorchRL's name for it."""
        return self.add_targets

    def make_value_estimator(
        self, value_type: ValueEstimators | None = None, **settings: Any
    ) -> Self:
        """Choose the option-aware form of ``GAE``, ``TDLambda``, ``TD0`` or ``TD1``.

        It takes ``gamma``, ``lmbda`` and ``average_gae``; what you leave out stays as it was.
        """
        name = getattr(value_type or ValueEstimators.GAE, "name", type(value_type).__name__)
        check_choice("value estimator for options", name, _LAMBDAS)
        for setting in settings:
            check_choice("estimator setting", setting, ["gamma", "lmbda", "average_gae"])
        if "average_gae" in settings:
            settings["normalize_advantage"] = settings.pop("average_gae")
        checked = replace(self.targets, **settings | _LAMBDAS[name])
        vars(self.targets).update(vars(checked))  # in place, since terms refer to it
        return self

    def forward(self, tensordict: TensorDictBase) -> TensorDict:
        """All terms. Targets are computed from the same pass if the batch has none."""
        return self._evaluate(tensordict, self.terms)

    def policy_loss(self, tensordict: TensorDictBase) -> TensorDict:
        """Every term but the critic's."""
        return self._evaluate(tensordict, [term for term in self.terms if term.phase == "policy"])

    def value_loss(self, tensordict: TensorDictBase) -> TensorDict:
        """The critic's term alone. It does not run a separate policy network."""
        return self._evaluate(tensordict, [term for term in self.terms if term.phase == "value"])

    @torch.no_grad()
    def add_targets(self, rollout: TensorDictBase, chunk_size: int | None = None) -> TensorDictBase:
        """Write targets into a ``[*batch, time]`` rollout, which may then be split in any way.

        Call it on every new rollout: a batch that has targets is taken at its word.
        ``chunk_size`` limits how many observations are encoded at once.
        """
        batch = self._view(rollout)
        cut = self._cuts(batch)
        self._watch(batch)
        steps = rollout.exclude("next").reshape(-1)
        parts = [
            self._remember(AgentPass(self.agent, chunk), self._view(chunk))
            for chunk in steps.split(chunk_size or len(steps))
        ]
        joined = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        remembered = {name: value.view(rollout.shape) for name, value in joined.items()}
        self._write_targets(batch, cut, remembered)
        return rollout

    def chunks(self, steps: TensorDictBase, rows: Tensor, size: int) -> Iterator[TensorDictBase]:
        """The minibatch ``steps[rows]`` in parts of even ``size``, for gradient accumulation.

        Each step gets the same terms as it would in the whole minibatch. A recurrent agent's
        steps keep their order, so give it a ``size`` of whole sequences.
        """
        if size < len(rows) and not self.agent.recurrent:
            labels = steps.exclude(*self.agent.in_keys, "next")
            for term in self.terms:
                order = term.arrange(self._view(labels[rows]))
                rows = rows if order is None else rows[order]
        return (steps[part] for part in rows.split(size))

    @contextmanager
    def learning_from(self, rollout: TensorDictBase) -> Iterator[None]:
        """Check ``rollout`` and count its observations now, and not again inside this context.

        Calls on its minibatches then have no side effects, so they can be traced.
        """
        self._watch(self._view(rollout))
        self._watching = False
        try:
            yield
        finally:
            self._watching = True

    @property
    def uses_rollout_statistics(self) -> bool:
        """Whether a step's targets depend on other rows of the rollout, or on random draws."""
        prepared = any(type(term).prepare is not Term.prepare for term in self.terms)
        return prepared or self.targets.normalize_advantage

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        """Trainable parameters by network: ``policy``, ``value`` and IDAAC's ``discriminator``."""
        value = self.agent.value_parameters()
        value_ids = {id(parameter) for parameter in value}
        policy = [p for p in self.agent.parameters() if id(p) not in value_ids]
        groups = {"policy": policy, "value": value}
        for term in self.terms:
            groups.setdefault(term.optimizer, []).extend(term.parameters())
        groups = {name: [p for p in group if p.requires_grad] for name, group in groups.items()}
        return {name: group for name, group in groups.items() if group}

    def _view(self, tensordict: TensorDictBase) -> Batch:
        return Batch(tensordict, self.tensor_keys, self._loss_mask_keys(), self.ranks)

    def _state_keys(self) -> list[NestedKey]:
        """The agent's inputs that also stand under "next": observations, masks and memory."""
        return [key for key in self.agent.in_keys if key not in self.agent.execution.in_keys]

    def _remember(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        # Gradients stay on while the networks run, because the terms may reuse this pass.
        parts = [part.remember(outputs, batch) for part in (self.targets, *self.terms)]
        return {name: value.detach() for part in parts for name, value in part.items()}

    def _cuts(self, batch: Batch) -> Tensor:
        cut = batch.cuts(self._state_keys())
        if self.agent.recurrent:
            batch.number_steps(cut)
        return cut

    def _watch(self, batch: Batch) -> None:
        if self._watching:
            check_own_play(batch, self.agent.tensor_keys)
            self.agent.update_statistics(batch.tensordict, batch.valid, self.ranks)

    def _pass(self, batch: Batch) -> AgentPass:
        inputs = batch.tensordict
        if self.agent.recurrent:
            starts = batch.sequence_starts().unsqueeze(-1)
            inputs = inputs.copy().set(self.agent.tensor_keys.sequence_start, starts)
        return AgentPass(self.agent, inputs)

    def _write_targets(self, batch: Batch, cut: Tensor, remembered: dict[str, Tensor]) -> None:
        batch.write(**remembered)
        self.targets.write(self.agent, batch, cut)
        for term in self.terms:
            term.prepare(batch, cut)

    def _evaluate(self, tensordict: TensorDictBase, terms: Iterable[Term]) -> TensorDict:
        keys = self.tensor_keys
        if all(tensordict.get(key, None) is None for key in (keys.advantage, keys.value_target)):
            # Collectors reuse their batches, so targets left in this one would soon be stale.
            batch = self._view(tensordict.copy())
            cut = self._cuts(batch)
            self._watch(batch)
            outputs = self._pass(batch)
            self._write_targets(batch, cut, self._remember(outputs, batch))
        else:
            batch = self._view(tensordict)
            self._watch(batch)
            outputs = self._pass(batch)
        results: dict[str, Tensor] = {}
        for term in terms:
            for name, value in term(outputs, batch).items():
                if name in results:
                    raise UsageError(f"Two terms return {name!r}. Rename one, or leave it out.")
                if value.shape != tensordict.shape:
                    raise UsageError(
                        f"{type(term).__name__} returned {name!r} with shape {list(value.shape)}. "
                        f"A term's entries need the shape {list(tensordict.shape)}."
                    )
                results[name] = self._reduce(name, value, batch)
        return TensorDict(results)

    def _reduce(self, name: str, value: Tensor, batch: Batch) -> Tensor:
        if name.startswith("loss_"):
            return self._reduce_loss(value, batch.tensordict)
        valid = batch.valid
        return (value if valid is None else value.where(valid, torch.nan)).detach().nanmean()
