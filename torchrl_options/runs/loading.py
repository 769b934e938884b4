"""Saves an agent, and rebuilds it without its simulator."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torchrl.data import Composite, TensorSpec

from torchrl_options import plugins
from torchrl_options.envs.layout import ObservationLayout
from torchrl_options.errors import UsageError, check_choice
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.factory import PARTS, make_agent
from torchrl_options.modules.preprocessor import Preprocessor
from torchrl_options.modules.recipe import read_recipe
from torchrl_options.runs import checkpoints
from torchrl_options.runs.stored_options import read_options
from torchrl_options.runs.transfer import within_own_bounds


def save_agent(agent: OptionAgent, path: str | Path) -> Path:
    """Write an agent to one file of tensors and JSON, which :func:`load_agent` reads.

    Args:
        agent: any agent. Of a module of your own, the file has the weights but not the code.
        path: the file, such as ``agent.torchrl``. One that exists is replaced in one step.

    Returns:
        The path.
    """
    if not isinstance(agent, OptionAgent):
        raise UsageError(f"save_agent takes an OptionAgent, not a {type(agent).__name__}.")
    states = {"recipe": agent.recipe or {}, "agent": agent.state_dict()}
    return checkpoints.save_file(Path(path).expanduser(), states)


def load_agent(
    run_dir: str | Path,
    device: torch.device | str = "cpu",
    *,
    checkpoint: str | int | Path | None = None,
    trust: bool = False,
    into: OptionAgent | None = None,
    **parts: Any,
) -> OptionAgent:
    """A stored agent, with its weights and its observation statistics.

    Args:
        run_dir: a run's folder, for its newest checkpoint; one of its checkpoints; or a file from
            :func:`save_agent`.
        device: where to put the agent.
        checkpoint: another of the run's: ``best``, a frame count or a file.
        trust: import the classes that it names, which runs their code.
        into: for an agent that was wired by hand, one like it to load the weights into.
        parts: the modules of your own that ``make_agent`` was given, such as ``encoder``, built
            anew; or its ``options``, if one has a function without a name. Modules get
            their stored weights.

    Returns:
        The agent. That of a run takes its task's own observations, and joins, stacks and
        normalises them itself. It gives its actions in the task's own units.
    """
    states = checkpoints.read_any(Path(run_dir).expanduser(), checkpoint)
    if into is not None:
        _load_weights(into, states["agent"])
        return into.to(device)
    return _with_preprocessor(read_agent(states, trust, parts)).to(device)


def agent_parts(arguments: Mapping[str, Any], trust: bool = False) -> dict[str, Any]:
    """Arguments of ``make_agent`` with every ``_target_`` built, or left for it to call.

    With ``trust``, a stored agent that is the policy of an option may import code.
    """
    heads = {k: plugins.as_call(v) for k, v in arguments.items() if k in PARTS and type(v) is dict}
    built = plugins.instantiate({**arguments, **heads, "options": None})
    if arguments.get("options") is None:
        return built
    options = read_options(arguments["options"], partial(load_agent, trust=trust), _given_agent)
    return built | {"options": options, "num_options": 1}  # their number wins over a preset's


def read_layout(states: Mapping[str, Any]) -> ObservationLayout | None:
    """How a stored agent's env presented its task's observations, if a run made that env."""
    layout = states["recipe"].get("layout")
    return layout and ObservationLayout.from_dict(layout)


def read_agent(
    states: Mapping[str, Any],
    trust: bool,
    parts: Mapping[str, Any] | None = None,
    actions: TensorSpec | None = None,
) -> OptionAgent:
    """A stored agent as it was trained, which takes the entries of its layout, stacked.

    Given one env's ``actions``, it gives those, whose bounds may differ from those in training.
    """
    if not (recipe := states["recipe"]):
        raise UsageError(
            "This agent was wired by hand, so the file has only its weights. Build one like it, "
            "and pass that as load_agent(..., into=agent)."
        )
    for name in parts or ():
        check_choice("part of the agent", name, recipe["arguments"])
    arguments = dict(recipe["arguments"]) | dict(parts or {})
    _check_has_code(arguments)
    plugins.check_trust(plugins.marked(arguments), trust)
    agent = _from_recipe(recipe, parts or {}, actions, trust)
    _load_weights(agent, within_own_bounds(agent, states["agent"]))
    return agent


def _check_has_code(arguments: Mapping[str, Any]) -> None:
    for place, option in enumerate(arguments.get("options") or ()):
        for part, value in option.items() if isinstance(option, dict) else ():
            for label in plugins.marked(value, plugins.GIVEN):
                raise UsageError(
                    f"The {part} of the option {option['name'] or place!r} is your own "
                    f"{label}, which has no name to import it by. Pass the options again, as "
                    "load_agent(..., options=[...]), or define it in a module."
                )
    for name, value in arguments.items():
        for label in plugins.marked(value, plugins.GIVEN):
            raise UsageError(
                f"This agent's {name} is your own {label}, whose code is not stored. Build it "
                f"again, and pass it as load_agent(..., {name}=...)."
            )


def _from_recipe(
    recipe: dict[str, Any],
    parts: Mapping[str, Any],
    actions: TensorSpec | None = None,
    trust: bool = False,
) -> OptionAgent:
    """An agent with fresh weights. It imports whatever ``recipe`` names."""
    spec, action_spec, arguments = read_recipe(recipe)
    action_spec = action_spec if actions is None else actions
    if recipe["members"] is not None:
        arguments["group"], size = recipe["members"]
        spec = Composite({arguments["group"]: spec.expand(size)})
        action_spec = action_spec.expand(size, *action_spec.shape)
    with torch.random.fork_rng(devices=[]):
        agent = make_agent(spec, action_spec, **agent_parts(arguments | dict(parts), trust))
    agent.recipe = recipe
    return agent


def _given_agent(recipe: Any, whole: bool) -> OptionAgent:
    """The policy of an option, whose weights are among those of the agent that has it."""
    agent = _from_recipe(recipe, {})
    return _with_preprocessor(agent) if whole else agent


def _with_preprocessor(trained: OptionAgent) -> OptionAgent:
    if (layout := read_layout({"recipe": trained.recipe})) is None:
        return trained
    own: dict[str, Any] = dict(trained.named_children())
    del own["execution"]
    hidden = own["blinkers"].hidden if "blinkers" in own else None
    agent = OptionAgent(preprocessor=Preprocessor(layout, hidden), keys=trained.tensor_keys, **own)
    agent.repeatable, agent.recipe = trained.repeatable, trained.recipe
    return agent


def _load_weights(agent: OptionAgent, weights: Mapping[str, Any]) -> None:
    kinds = {weight.dtype for weight in weights.values() if weight.is_floating_point()}
    try:
        (agent.double() if kinds == {torch.float64} else agent).load_state_dict(weights)
    except RuntimeError as error:
        raise UsageError(
            "The stored weights do not fit this agent. Keep the observations, the number of "
            "actions and the modules that it was trained with. "
            f"({str(error).splitlines()[-1].strip()})"
        ) from error
