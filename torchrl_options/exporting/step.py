"""One step of an agent as a function of plain, named tensors."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase, unravel_key
from torch import Tensor, nn
from torchrl.envs import ExplorationType, set_exploration_type

from torchrl_options.envs.layout import ObservationLayout
from torchrl_options.errors import UsageError
from torchrl_options.exporting.noise import MEDIANS, Draws
from torchrl_options.keys import dotted, key_path
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.base import carried_keys
from torchrl_options.modules.recipe import read_recipe

EXAMPLE_ROWS = 3  # torch.export would take a size of 1 for a constant


class AgentStep(nn.Module):
    """Takes observations, carried state and noise by name; gives the action and the next state.

    Args:
        agent: which is copied, to the CPU.
        example: observations with any batch shape; None takes their form from the agent's recipe.
        greedy: take the likeliest action and option.
        noise: whether the random draws are inputs. Otherwise each is its median.

    Attributes:
        inputs: an example of every input.
    """

    def __init__(
        self, agent: OptionAgent, example: TensorDictBase | None, greedy: bool, noise: bool
    ) -> None:
        super().__init__()
        self.agent = deepcopy(agent).cpu().eval().requires_grad_(False)
        vars(self.agent).pop("forward", None)  # which accelerate may have put there
        for module in self.agent.modules():
            if hasattr(module, "autocast_dtype"):
                module.autocast_dtype = None  # type: ignore[assignment]
        self.mode = ExplorationType.DETERMINISTIC if greedy else ExplorationType.RANDOM
        keys, state = agent.tensor_keys, self.agent.initial_state(EXAMPLE_ROWS)
        given: dict[Any, Any] = {
            key: row.expand(EXAMPLE_ROWS, *row.shape)
            for key, row in _observations(agent, example).items()
        }
        given |= dict(state.items(True, True))
        self.keys = {dotted(key): key for key in given}
        self.groups = {
            key: own.shape[1:] for key, own in state.items() if isinstance(own, TensorDictBase)
        }
        # A graph cannot raise at a mask that allows nothing, so that stands for no mask.
        self.masks = [agent.outer_key(key) for key in (keys.action_mask, keys.option_mask)]
        self.outputs = {
            "action": agent.outer_key(keys.action),
            "option": agent.outer_key(keys.option),
        }
        self.outputs |= {f"next.{dotted(key)}": ("next", key) for key in carried_keys(agent)}
        self.inputs = {dotted(key): value.cpu().clone() for key, value in given.items()}
        widths = self.act(self.inputs)[1].widths
        for kind in (kind for kind in MEDIANS if noise and widths.get(kind)):
            self.inputs[kind] = torch.full((EXAMPLE_ROWS, widths[kind]), MEDIANS[kind])

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return self.act(inputs)[0]

    def act(self, inputs: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], Draws]:
        """The outputs, and the record of the noise that they took."""
        rows = next(iter(inputs.values())).shape[0]
        step = TensorDict({}, [rows])
        for key, members in self.groups.items():
            step.set(key, TensorDict({}, [rows, *members]))
        for name, own in self.keys.items():
            value = inputs[name]
            step.set(own, value | ~value.any(-1, keepdim=True) if own in self.masks else value)
        draws = Draws(rows, {kind: inputs[kind] for kind in MEDIANS if kind in inputs})
        with draws, set_exploration_type(self.mode):
            step = self.agent(step)
        return {name: step[key] for name, key in self.outputs.items()}, draws


def _observations(agent: OptionAgent, example: TensorDictBase | None) -> dict[Any, Any]:
    """One env's value of each entry that the agent takes from its task."""
    state = set(agent.initial_state().keys(True, True))
    wanted = [key for key in agent.in_keys if key not in state]
    raw: dict[Any, Any] = {}
    if agent.preprocessor is not None:
        raw = _task_observations(agent.preprocessor.layout)  # type: ignore[arg-type]
        wanted = [key for key in wanted if key_path(key)[0] != "observation"]
    if example is not None:
        row = example.reshape(-1)[0]
    elif agent.recipe:
        spec = read_recipe(agent.recipe)[0]
        row = spec.zero().apply(lambda value: ~value if value.dtype == torch.bool else value)
        if (members := agent.recipe["members"]) is not None:
            row = TensorDict({members[0]: row.expand(members[1])})
    else:
        row = TensorDict()
    if missing := [key for key in wanted if row.get(key, None) is None]:
        raise UsageError(
            f"The form of the agent's input {missing[0]!r} is unknown. Pass a step of its task "
            "to export_agent, as in example=env.reset()."
        )
    return raw | dict(row.select(*wanted).items(True, True))


def _task_observations(layout: ObservationLayout) -> dict[NestedKey, Tensor]:
    """Each array of the task's own observation, before anything is joined or stacked."""
    arrays = {}
    for entry in layout.entries:
        for leaf in entry.leaves:
            value = torch.zeros(leaf.shape, dtype=entry.dtype)
            if leaf.categories:
                value = torch.tensor(leaf.starts).reshape(leaf.shape)
            arrays[unravel_key(("observation", *map(str, leaf.path)))] = value
    return arrays
