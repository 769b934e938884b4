"""Refuses a setting that changes nothing, since its runs would mislead.

No list says which those are. The agent and the loss are built on a stand-in task, with the setting
and without it, and compared.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import torch
from torch import Tensor
from torchrl.data import Categorical, Composite, Unbounded

from torchrl_options import plugins
from torchrl_options.errors import UsageError
from torchrl_options.modules.factory import make_agent
from torchrl_options.objectives.loss import AgentLoss
from torchrl_options.objectives.terms import Term
from torchrl_options.runs import build, validation
from torchrl_options.runs.compose import Request
from torchrl_options.runs.config import OPTIMIZER_SUFFIX, Config
from torchrl_options.runs.loading import agent_parts
from torchrl_options.training import plan

# Whether these matter depends on the task's spaces, and one command may serve several tasks.
_OF_THE_TASK = (
    *("encoder", "value_encoder", "policy", "critic", "hidden_sizes", "width", "recurrent"),
    *("min_prob", "state_dependent_scale", "initial_log_scale", "shared_encoder", "group"),
    *("ignore", "entries"),
)


def refuse_unused_settings(runs: Sequence[tuple[Request, Config]]) -> None:
    """Raise if a setting of these runs, such as those of a sweep, would do nothing in any."""
    asked = [(request, config) for request, config in runs if not request.settings.get("resume")]
    for key in dict.fromkeys(key for request, _ in asked for key in request.settings):
        if not _can_be_unused(key):
            continue
        unused = None
        for request, config in asked:
            others = {name: value for name, value in request.settings.items() if name != key}
            try:
                without = replace(request, settings=others).config()
                if without == config:
                    continue
                loss = _stand_in(config)
                if _is_users(key, loss) or _is_of_a_phase(key, config, loss):
                    break
                if _outline(config, loss) != _outline(without):
                    break
            except Exception:  # it is needed, or the run will explain what is wrong
                break
            unused = request.settings[key], config, loss
        else:
            if unused is not None:
                raise UsageError(_explain(key, *unused))


def _can_be_unused(key: str) -> bool:
    section, name, *_ = f"{key}.".split(".")
    if section == "agent":
        return name not in (*_OF_THE_TASK, "options")
    return section.endswith(OPTIMIZER_SUFFIX) or (
        section in ("loss", "update") and name not in ("chunk_size", *_OF_THE_TASK)
    )


def _is_users(key: str, loss: AgentLoss) -> bool:
    """Whether it is an argument of a user's own class, which may keep it out of sight."""
    kinds = type(loss).__mro__
    ours = next(kind for kind in kinds if kind.__module__.startswith("torchrl_options."))
    name = key.split(".")[1] if key.startswith("loss.") else None
    return name is not None and name not in validation.parameters_of(ours, ())


def _is_of_a_phase(key: str, config: Config, loss: AgentLoss) -> bool:
    """Whether it sets a phase that runs, if only to what that phase would have anyway."""
    later = [f"{phase.name}_" for phase in plan.plan_phases(loss, config.update)[1:]]
    return key in (f"update.{name}{field}" for name in ("", *later) for field in plan.PHASE_FIELDS)


def _stand_in(config: Config) -> AgentLoss:
    arguments = {k: v for k, v in config.live("agent").items() if k not in _OF_THE_TASK}
    arguments |= {"shared_encoder": bool(config.agent["shared_encoder"]), "hidden_sizes": [2]}
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        torch.manual_seed(0)
        spec = Composite(observation=Unbounded((2,)))
        agent = make_agent(spec, Categorical(2), **agent_parts(arguments, config.trust))
        return build.build_loss(config, agent.freeze_options() if config.options_from else agent)


def _outline(config: Config, loss: AgentLoss | None = None) -> list[Any]:
    """Everything about an update that its settings decide."""
    loss = _stand_in(config) if loss is None else loss
    phases = plan.plan_phases(loss, config.update)
    names = plan.optimizer_names(loss, phases)
    outline: list[Any] = [phases, {k: v for k, v in config.optimizers.items() if k in names}]
    for path, part in loss.named_modules():
        scalars = {k: v for k, v in vars(part).items() if isinstance(v, bool | int | float | str)}
        weightless = isinstance(part, Term) and part.is_built_in and not part.coeff
        outline.append((path, type(part), {} if weightless else scalars))
    tensors = loss.state_dict().items()
    return [*outline, *((k, v.tolist()) for k, v in tensors if isinstance(v, Tensor))]


def _explain(key: str, value: Any, config: Config, loss: AgentLoss) -> str:
    count, phases = loss.agent.num_options, plan.plan_phases(loss, config.update)
    selector = plugins.label_of(loss.agent.selector)
    agent = "one option" if count == 1 else f"{count} options, chosen by {selector}"
    own = [f"update.{phase.name}_{field}" for phase in phases[1:] for field in plan.PHASE_FIELDS]
    if near := get_close_matches(key, [each for each in own if each != key], 1, 0.9):
        return f"{key}={value} would do nothing. Did you mean {near[0]}?"
    return (
        f"{key}={value} would do nothing. With algo={config.algo}, the agent has {agent}, "
        f"the terms are {', '.join(loss.terms.names)}, and the phases are "
        f"{', '.join(phase.name for phase in phases)}. Drop the setting, or add the part that it "
        "belongs to, as with agent.num_options=4, a term's weight, or update.value_epochs=9."
    )
