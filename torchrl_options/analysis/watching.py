"""Plays an agent one step at a time, and keeps what its env shows beside the batch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase, TransformedEnv

from torchrl_options.analysis.evaluation import forced
from torchrl_options.envs.mazes import Maze
from torchrl_options.envs.simulator import Simulator
from torchrl_options.envs.specs import Hints, hints_of
from torchrl_options.envs.vector import VectorEnv
from torchrl_options.errors import UsageError
from torchrl_options.keys import GAME_OVER, dotted
from torchrl_options.modules.agent import OptionAgent


@dataclass
class Sample:
    """Fresh play. In a group, each member has a row of its own.

    Attributes:
        steps: ``[rows, time]``.
        numbers: the observation's entries and the numbers in ``info`` by name, ``[rows, time, n]``.
        pictures: of the first row at each step, if it has any.
        positions: ``[rows, time, 2]``, if the task is known to have them.
        maze: the walls that all of the first env's episodes had, if it has any.
    """

    steps: TensorDictBase
    numbers: dict[str, Tensor]
    pictures: list[np.ndarray]
    positions: Tensor | None
    maze: Maze | None


def take_sample(agent: OptionAgent, env: EnvBase, length: int) -> Sample:
    """``length`` steps in each of the env's copies."""
    simulator, mazes = _simulator(env), []
    steps: list[TensorDictBase] = []
    pictures, infos, places = [], [], []
    collector = forced(agent, env, None, steps=1)
    for _ in range(length):
        if simulator is not None:
            places.append(simulator.positions())
            if not steps or steps[-1]["next", GAME_OVER][0]:
                mazes.append(simulator.maze())
        picture = None if simulator is None else simulator.render()
        step = collector.rollout()
        steps.append(step.exclude(*(("next", agent.outer_key(key)) for key in agent.state_keys)))
        pictures.append(_seen(agent, env, step) if picture is None else picture)
        infos.append({} if simulator is None else simulator.info_numbers())
    rows = agent.member_rows(TensorDictBase.cat(steps, 1))
    rows = rows.reshape(-1, length)
    entries = rows.exclude("next").items(True, True)
    numbers = {dotted(key): value for key, value in entries if value.ndim < 4}
    numbers |= env.layout.unpack(rows) if isinstance(env, VectorEnv) else {}
    # A task may report a number at some steps only.
    absent = np.full(len(rows), np.nan)
    for name in dict.fromkeys(name for info in infos for name in info):
        values = torch.tensor(np.stack([info.get(name, absent) for info in infos], 1)).float()
        numbers.setdefault(name, values.nan_to_num(torch.nan, torch.nan, torch.nan))
    columns: Any = {name: value.reshape(*rows.shape, -1).cpu() for name, value in numbers.items()}
    known = bool(places) and places[0] is not None
    positions = torch.tensor(np.stack(places, 1)) if known else None
    shown = [picture for picture in pictures if picture is not None]
    return Sample(rows, columns, shown, positions, _common_walls(mazes))


def film(
    agent: OptionAgent, env: EnvBase, option: int | str | None, max_steps: int
) -> Iterator[tuple[np.ndarray, int, str]]:
    """The pictures of the first env's first game, each with the running option and its name."""
    simulator, collector = _simulator(env), iter(forced(agent, env, option, steps=1))
    for _ in range(max_steps):
        picture = None if simulator is None else simulator.render()
        step = next(collector)
        picture = _seen(agent, env, step) if picture is None else picture
        if picture is None:
            raise UsageError("This task cannot be drawn, so it has no video.")
        running = int(agent.per_member(step)[agent.tensor_keys.option].flatten()[0])
        yield picture, running, agent.option_names[running]
        if step["next", GAME_OVER][0]:
            return


def _simulator(env: EnvBase) -> Simulator | None:
    base = env.base_env if isinstance(env, TransformedEnv) else env
    return base.stream.simulator if isinstance(base, VectorEnv) else None


def _seen(agent: OptionAgent, env: EnvBase, step: TensorDictBase) -> np.ndarray | None:
    """The newest frame of the first picture that the agent reads, as RGB bytes."""
    members = agent.per_member(step)
    first = (0,) * members.ndim
    for key in agent.state_keys:
        spec = env.observation_spec.get(agent.outer_key(key), None)
        value = members.get(key, None)
        if spec is not None and value is not None and value.ndim - members.ndim > 1:
            hints = hints_of(spec[(0,) * (spec.ndim - value.ndim + members.ndim)])
            if hints.image:
                return _newest_frame(value[first].cpu(), hints)
    return None


def _newest_frame(stack: Tensor, hints: Hints) -> np.ndarray:
    """The last three channels of a colour picture, and else the last one in grey."""
    planes = stack.movedim(-1, -3) if hints.channels_last else stack
    planes = planes.reshape(-1, *planes.shape[-2:])
    picture = planes[-3:] if len(planes) % 3 == 0 else planes[-1].expand(3, -1, -1)
    if hints.normalize or stack.dtype != torch.uint8:  # its values may have any range
        picture = picture.double() - picture.min().double()
        picture = 255 * picture / picture.max().clamp(min=1e-12)
    return picture.movedim(0, -1).byte().contiguous().numpy()


def _common_walls(mazes: list[Maze | None]) -> Maze | None:
    first = mazes[0] if mazes else None
    if first is None:
        return None
    alike = [maze.walls for maze in mazes if maze and maze.walls.shape == first.walls.shape]
    return first._replace(walls=np.all(alike, 0))
