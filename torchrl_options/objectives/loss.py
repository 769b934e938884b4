"""A loss as one forward pass of the agent followed by a list of terms."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Self

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from torchrl_options.errors import UsageError, check_choice
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.agent_pass import AgentPass
from torchrl_options.objectives import checks
from torchrl_options.objectives.batch import Batch
from torchrl_options.objectives.conventions import ConventionalLoss
from torchrl_options.objectives.preparation import remember, remembered, write_targets
from torchrl_options.objectives.targets import OptionTargets
from torchrl_options.objectives.terms import OwnRewards, Phase, Term
from torchrl_options.objectives.terms.base import has_parameters
from torchrl_options.ranks import Ranks


class AgentLoss(ConventionalLoss):
    """An algorithm: its terms, its phases and its checks on the agent.

    Called on a batch, it runs ``agent`` once and hands the outputs to each term. The loss holds
    the agent itself, not a copy: ``loss.parameters()`` includes the agent's.

    Its settings take effect when assigned: ``loss.<name>_coeff`` is the weight of the term of that
    name, and ``loss.gamma``, ``loss.clip_epsilon`` and the like reach whatever holds them.

    Args:
        agent: the agent to train.
        terms: the terms, in a list or by name.
        targets: the value estimator; by default ``OptionTargets()``.
        reduction: ``mean``, ``sum`` or ``none``, for the ``loss_*`` entries.

    Attributes:
        phases: the stages of an update. The first also takes the terms that have no other.
        preset: the ``algo`` whose settings a run uses, if you give it just this class.
        ranks: set it in data-parallel training, so that statistics cover every rank's rollout.

    Examples:
        >>> import torchrl_options as tro
        >>> env = tro.make_env("FourRooms", num_envs=2)
        >>> agent = tro.make_agent(env.observation_spec, env.action_spec)
        >>> AgentLoss(agent, [tro.PolicyGradient(), tro.ValueRegression()]).out_keys
        ['loss_objective', 'loss_critic']
    """

    phases: Sequence[Phase] = (Phase("policy"),)
    preset = "a2c"

    def __init__(
        self,
        agent: OptionAgent,
        terms: Sequence[Term] | Mapping[str, Term],
        targets: OptionTargets | None = None,
        reduction: str = "mean",
    ) -> None:
        check_choice("reduction", reduction, ["mean", "sum", "none"])
        super().__init__(agent, targets or OptionTargets())
        checks.check_repeatable(agent)
        self.check_agent(agent)
        self.reduction = reduction
        self.ranks = Ranks()
        self._watching = True
        self._unproven: list[Term] = []  # whose parameters no loss has been seen to reach
        named = terms.items() if isinstance(terms, Mapping) else [(None, term) for term in terms]
        for name, term in named:
            self.add_term(term, name)
        lacks = not any(isinstance(term, OwnRewards) for term in self.terms)
        if lacks and agent.given is not None and agent.given.own_critic is not None:
            self.add_term(OwnRewards(agent, getattr(self, "critic_coeff", 0.5)))

    def check_agent(self, agent: OptionAgent) -> None:
        """Raise if this algorithm cannot train ``agent``. A subclass may override it.

        Args:
            agent: the agent that the loss is being built for.
        """

    def add_term(self, term: Term, name: str | None = None) -> Self:
        """Add ``term``, under its own name by default. Do so before you build an optimiser.

        Args:
            term: the term to add.
            name: by which to find it; by default its own.

        Returns:
            The loss.
        """
        self.terms.add(self._admit(term), name)
        return self

    def replace_term(self, name: str, term: Term | None) -> Self:
        """Put ``term`` in the place of the one in ``terms.names``; None removes that one.

        Args:
            name: one of ``terms.names``.
            term: the new term, or None. If the algorithm had moved the old one to another phase,
                as PPG and DCPG do, the new one goes there too, unless you give it a phase.

        Returns:
            The loss.
        """
        self.terms.replace(name, None if term is None else self._admit(term))
        return self

    def forward(self, tensordict: TensorDictBase) -> TensorDict:
        """All terms. Targets are computed from the same pass if the batch has none.

        Args:
            tensordict: a ``[*batch, time]`` rollout, or any part of one that has its targets.

        Returns:
            The terms' ``loss_*`` entries, whose sum is the loss, and their metrics.
        """
        return self._selection(self.evaluate_terms(tensordict, self.terms))

    def phase_loss(self, phase: str, tensordict: TensorDictBase) -> TensorDict:
        """The terms whose ``phase`` has this name.

        Args:
            phase: ``policy``, ``value``, or the name of one of :attr:`phases`.
            tensordict: a rollout, or any part of one that has its targets.

        Returns:
            Those terms' ``loss_*`` entries and metrics.
        """
        terms = self._terms_of(phase)
        return self._selection(self.evaluate_terms(tensordict, terms, self.keeps_rollouts(phase)))

    def keeps_rollouts(self, phase: str) -> bool:
        """Ask what a phase trains on.

        Args:
            phase: its name.

        Returns:
            Whether it is meant to train on several past rollouts.
        """
        return any(each.name == phase and each.keep > 1 for each in self.phases)

    def begin_phase(
        self, phase: str, kept: TensorDictBase, chunk_size: int | None = None
    ) -> TensorDictBase:
        """Ready past rollouts for a phase that trains on them.

        Args:
            phase: its name. Its terms remember anew, from the networks as they are now.
            kept: rollouts that have been through :meth:`add_targets`, ``[*batch, time]``.
            chunk_size: limits how many observations are encoded at once.

        Returns:
            A shallow copy of ``kept``, whose observations the present statistics normalise.
        """
        counts = self.agent.tensor_keys.statistics_count
        kept = kept.exclude(counts, self.agent.outer_key(counts)).copy()
        batch = self.view(kept)
        remember(self, batch, self._terms_of(phase), chunk_size)
        return self.agent.store_members(kept, batch.tensordict)

    def policy_loss(self, tensordict: TensorDictBase) -> TensorDict:
        """The terms of the policy phase.

        Args:
            tensordict: a rollout, or any part of one that has its targets.

        Returns:
            Those terms' ``loss_*`` entries and metrics.
        """
        return self.phase_loss("policy", tensordict)

    def value_loss(self, tensordict: TensorDictBase) -> TensorDict:
        """The terms of the value phase. The critic's does not run a separate policy network.

        Args:
            tensordict: a rollout, or any part of one that has its targets.

        Returns:
            Those terms' ``loss_*`` entries and metrics.
        """
        return self.phase_loss("value", tensordict)

    @torch.no_grad()
    def add_targets(self, rollout: TensorDictBase, chunk_size: int | None = None) -> TensorDictBase:
        """Write targets into a ``[*batch, time]`` rollout, which may then be split in any way.

        Call it on every new rollout: the loss uses any targets that a batch already has.

        Args:
            rollout: steps that this agent has just collected, with time last.
            chunk_size: limits how many observations are encoded at once.

        Returns:
            ``rollout``, with ``advantage``, ``value_target`` and what the terms remember.
        """
        batch = self.view(rollout)
        cut = self._cuts(batch)
        self._watch(batch)
        remember(self, batch, [self.targets, *self.terms], chunk_size)
        write_targets(self, batch, cut)
        return self.agent.store_members(rollout, batch.tensordict)

    def step(self, frames: int) -> None:
        """Advance the schedules of the agent and the terms. Call it after each update.

        Args:
            frames: how many were collected since the last call.
        """
        self.agent.step(frames)
        for term in self.terms:
            term.step(frames)

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        """Trainable parameters by network: ``policy``, ``value``, and any that a term names."""
        value = dict.fromkeys(self.agent.value_parameters(), "value")
        owners = {p: "policy" for p in self.agent.parameters() if p not in value} | value
        for term in self.terms:
            # A term may keep a reference to the agent, or to a part of it.
            own = [parameter for parameter in term.parameters() if parameter not in owners]
            owners |= dict.fromkeys(own, term.optimizer or term.phase_name)
        groups: dict[str, list[nn.Parameter]] = {"policy": [], "value": []}
        for parameter, owner in owners.items():
            groups.setdefault(owner, []).extend([parameter] * parameter.requires_grad)
        return {name: group for name, group in groups.items() if group}

    def view(self, tensordict: TensorDictBase) -> Batch:
        """A batch as the terms see it.

        Args:
            tensordict: the steps, ``[*batch]``.

        Returns:
            Those steps. In a group, each member has rows of its own.
        """
        steps = self.agent.member_rows(tensordict)
        return Batch(steps, self.tensor_keys, self._loss_mask_keys(), self.ranks, self.targets)

    def evaluate_terms(
        self, tensordict: TensorDictBase, terms: Iterable[Term], kept: bool = False
    ) -> dict[str, Tensor]:
        """Every entry of ``terms`` on a batch, whichever ``out_keys`` are selected.

        Args:
            tensordict: a rollout, or any part of one that has its targets.
            terms: which of the loss's terms to compute.
            kept: the steps are of kept rollouts, so they were checked and counted when new.

        Returns:
            Their ``loss_*`` entries and metrics, by name.
        """
        batch, keys = self.view(tensordict), self.tensor_keys
        if all(batch.tensordict.get(k, None) is None for k in (keys.advantage, keys.value_target)):
            # Collectors reuse their batches, so targets left in this one would soon be stale.
            batch = self.view(batch.tensordict.copy())
            cut = self._cuts(batch)
            self._watch(batch)
            outputs = self._pass(batch)
            # Gradients stay on while the networks run, because the terms reuse this pass.
            batch.write(**remembered([self.targets, *self.terms], outputs, batch))
            write_targets(self, batch, cut)
        else:
            if not kept:
                self._watch(batch)
            outputs = self._pass(batch)
        results: dict[str, Tensor] = {}
        valid = batch.valid
        for term in terms:
            for name, value in checks.checked_entries(term, outputs, batch, results).items():
                results[name] = self._reduce(name, value, batch, valid)
                if term.out_keys is None and not torch.compiler.is_compiling():
                    self._returned[name] = None
        if self._unproven and self._watching:
            self._unproven = checks.still_unproven(self._unproven, list(terms), results, self.agent)
        if self.reduction == "none" and batch.tensordict.ndim > tensordict.ndim > 0:
            return {k: v.transpose(-1, -2) if v.ndim else v for k, v in results.items()}
        return results

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        """In this context no batch is checked or added to statistics, so calls can be traced."""
        before, self._watching = self._watching, False
        try:
            yield
        finally:
            self._watching = before

    def _admit(self, term: Term) -> Term:
        if not isinstance(term, Term):
            raise UsageError(f"A term must be a subclass of Term, not a {type(term).__name__}.")
        term.check_agent(self.agent)
        if isinstance(term.phase, Phase):
            if term.phase_name not in [phase.name for phase in self.phases]:
                self.phases = [*self.phases, term.phase]
        elif term.phase not in self._phase_names():
            raise UsageError(
                f"{type(term).__name__} has the unknown phase {term.phase!r}, so it would never "
                f"run. Use one of {self._phase_names()}, or give it Phase({term.phase!r})."
            )
        if has_parameters(term) and not term.is_built_in:
            self._unproven.append(term)
        return term.to(self.agent.unit)

    def _terms_of(self, phase: str) -> list[Term]:
        check_choice("phase", phase, self._phase_names())
        return [term for term in self.terms if term.phase_name == phase]

    def _phase_names(self) -> list[str]:
        return list(dict.fromkeys(["policy", "value", *(phase.name for phase in self.phases)]))

    def _cuts(self, batch: Batch) -> Tensor:
        cut = batch.cuts(self.agent.state_keys)
        if self.agent.recurrent:
            batch.number_steps(cut)
        return cut

    def _watch(self, batch: Batch) -> None:
        if self._watching:
            checks.check_own_play(batch, self.agent.tensor_keys)
            self.agent.update_statistics(batch.tensordict, batch.valid, self.ranks)

    def _pass(self, batch: Batch) -> AgentPass:
        inputs = batch.tensordict
        if self.agent.recurrent:
            starts = batch.sequence_starts().unsqueeze(-1)
            inputs = inputs.copy().set(self.agent.tensor_keys.sequence_start, starts)
        return AgentPass(self.agent, inputs)

    def _reduce(self, name: str, value: Tensor, batch: Batch, valid: Tensor | None) -> Tensor:
        if not name.startswith("loss_"):
            return (value if valid is None else value.where(valid, torch.nan)).detach().nanmean()
        if valid is None and self.reduction == "mean":
            return value.mean()
        return self._reduce_loss(value, batch.tensordict)

    def _selection(self, results: dict[str, Tensor]) -> TensorDict:
        if self._selected is not None:
            results = {name: value for name, value in results.items() if name in self._selected}
        return TensorDict(results)
