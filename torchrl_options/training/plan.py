"""Decides which terms each phase of an update has, and which optimiser trains each parameter."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from torchrl_options.objectives.checks import check_trained
from torchrl_options.objectives.loss import AgentLoss
from torchrl_options.objectives.terms import Phase, Term
from torchrl_options.objectives.terms.base import losses_among
from torchrl_options.tracing import parameters_behind
from torchrl_options.training.attributes import Attributes

PHASE_FIELDS = ("epochs", "minibatches", "every", "keep")


def plan_phases(loss: AgentLoss, update: Mapping[str, Any]) -> list[Phase]:
    """The loss's phases after a run's ``update`` settings, each with its number of minibatches.

    ``epochs`` and ``minibatches`` are the first phase's, and ``<phase>_<field>`` another's. Epochs
    give the terms of any phase name a phase of their own; epochs of None put them in the first.
    """
    first, *others = loss.phases
    first = replace(first, **{key: update[key] for key in PHASE_FIELDS[:2] if key in update})
    declared = {phase.name: phase for phase in others}
    phases = [replace(first, minibatches=first.minibatches or 1)]
    for name in dict.fromkeys([*declared, *(term.phase_name for term in loss.terms)]):
        changes = {f: update[f"{name}_{f}"] for f in PHASE_FIELDS if f"{name}_{f}" in update}
        in_use = name != first.name and any(term.phase_name == name for term in loss.terms)
        if in_use and changes.get("epochs", name in declared or None) is not None:
            phase = replace(declared.get(name, Phase(name)), **changes)
            usual = phase.keep * (phases[0].minibatches or 1)
            phases.append(replace(phase, minibatches=phase.minibatches or usual))
    return phases


def terms_of(loss: AgentLoss, phases: list[Phase], name: str) -> list[Term]:
    """The terms that run in the phase called ``name``."""
    later = [phase.name for phase in phases[1:]]
    if name in later:
        return [term for term in loss.terms if term.phase_name == name]
    return [term for term in loss.terms if term.phase_name not in later]


def optimizer_names(loss: AgentLoss, phases: list[Phase]) -> set[str]:
    """What can have an optimiser of its own: a later phase, a group, or a part of the agent."""
    parts = [name for name, part in loss.agent.named_children() if _trainable(part)]
    return {*(phase.name for phase in phases), *loss.parameter_groups(), *parts} - {phases[0].name}


def find_reached(
    loss: AgentLoss, phases: list[Phase], example: TensorDictBase
) -> dict[str, set[Tensor]]:
    """By phase, the parameters that its terms depend on. The trial leaves no trace."""
    device, shuffler = loss.agent.unit.device, loss.ranks.generator
    shuffling = None if shuffler is None else shuffler.get_state()
    reached = {}
    with (
        Attributes(loss).preserved(),
        loss.unwatched(),
        torch.random.fork_rng([device] * (device.type == "cuda")),
        torch.enable_grad(),
    ):
        steps = loss.add_targets(example.clone())
        for phase in phases:
            entries = loss.evaluate_terms(steps, terms_of(loss, phases, phase.name))
            losses = losses_among(entries)
            reached[phase.name] = parameters_behind(losses)
    if shuffler is not None and shuffling is not None:
        shuffler.set_state(shuffling)
    return reached


def check_all_reached(loss: AgentLoss, reached: Mapping[str, set[Tensor]]) -> None:
    """Raise if a trainable parameter would never change."""
    trained = set().union(*reached.values())
    owners = {"agent": loss.agent} | dict(zip(loss.terms.names, loss.terms, strict=True))
    named = (pair for name, owner in owners.items() for pair in owner.named_parameters(prefix=name))
    check_trained([name for name, p in named if p.requires_grad and p not in trained])


def assign_parameters(
    loss: AgentLoss, reached: Mapping[str, set[Tensor]], separate: set[str]
) -> dict[str, dict[str, list[nn.Parameter]]]:
    """By phase and then by optimiser, the parameters to train.

    Each phase has an optimiser of its name for what its terms reach. A group that a term names is
    split off from it, and in the first phase so is any group or part that is in ``separate``.
    """
    first, *later = reached
    groups = loss.parameter_groups()
    named = {term.optimizer for term in loss.terms} - {None, "policy", "value", *reached}
    parts = {p: name for name, part in loss.agent.named_children() for p in part.parameters()}
    assigned: dict[str, dict[str, list[nn.Parameter]]] = {phase: {} for phase in reached}
    for group, parameters in groups.items():
        for parameter in parameters:
            phases = [phase for phase in reached if parameter in reached[phase]] or [first]
            for phase in phases:
                splits = named | (separate - {*later} if phase == first else set())
                owner = next((n for n in (parts.get(parameter), group) if n in splits), phase)
                assigned[phase].setdefault(owner or phase, []).append(parameter)
    return assigned


def _trainable(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())
