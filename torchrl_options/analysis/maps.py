"""Maps of Four Rooms: what each option does in every cell."""

from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from tensordict import TensorDictBase
from torch import Tensor

from torchrl_options.analysis import style
from torchrl_options.envs.four_rooms import CELLS, EAST_DOORWAY, LAYOUT, MOVES
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.agent_pass import AgentPass


@torch.no_grad()
def four_rooms_tables(agent: OptionAgent, batch: TensorDictBase) -> dict[str, Tensor]:
    """Per cell and option: the likeliest ``action``, ``termination`` and share of ``use``.

    Stacked frames are taken to show the agent standing still. Unvisited cells have NaN use.
    """
    keys, count = agent.tensor_keys, agent.num_options
    observation = batch[keys.observation]
    cells = torch.eye(len(CELLS)).repeat(1, observation.shape[-1] // len(CELLS))
    # A timed option is shown on its first step, after which it may not have ended.
    states = agent.initial_state(len(CELLS)).set(keys.observation, cells)
    if keys.option_steps in agent.in_keys:
        states[keys.option_steps] += 1
    outputs = AgentPass(agent, states)
    visit = observation[..., -len(CELLS) :].argmax(-1) * count + batch[keys.option]
    visits = visit.flatten().bincount(minlength=len(CELLS) * count).view(-1, count)
    maps = {
        "action": outputs.shown_policies().mode(),
        "termination": outputs.termination if count > 1 else torch.zeros(len(CELLS), 1),
        "use": visits / visits.sum(1, keepdim=True),
    }
    return {name: values.cpu() for name, values in maps.items()}


def plot_four_rooms(
    shade: Tensor,
    action: Tensor | None = None,
    goal: Sequence[int] | None = EAST_DOORWAY,
    names: Sequence[str] = (),
) -> Figure:
    """A map per option, coloured by ``shade`` (``[cells, K]``, 0 to 1); arrows show actions."""
    figure, grid = style.panels(shade.shape[1], 2.6 if shade.shape[1] > 2 else 4.0, columns=4)
    rows, columns = np.transpose(CELLS)
    for k, axes in enumerate(grid):
        picture = np.full((len(LAYOUT), len(LAYOUT)), np.nan)
        picture[rows, columns] = shade[:, k].nan_to_num(0.0)
        colors = LinearSegmentedColormap.from_list("", ["white", style.color(k)])
        full = 1.0 if action is None else 1.5  # paler under arrows, which must stay visible
        axes.imshow(picture, cmap=colors.with_extremes(bad="#777777"), vmin=0, vmax=full)
        if action is not None:
            down, right = 0.7 * np.array(MOVES)[action[:, k]].T
            axes.quiver(
                columns,
                rows,
                right,
                down,
                angles="xy",
                scale_units="xy",
                scale=1,
                pivot="middle",
                width=0.009,
            )
        if goal is not None:
            axes.plot(goal[1], goal[0], "*", color="white", markeredgecolor="black", markersize=12)
        axes.set_title(style.labels(names or shade.shape[1])[k], fontsize=10)
        axes.set_axis_off()
    return figure
