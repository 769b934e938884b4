"""The report on an agent's behaviour in any env."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from pathlib import Path
from typing import Any

from torchrl.envs import EnvBase
from tqdm import tqdm

from torchrl_options.analysis import places, sections
from torchrl_options.analysis.evaluation import drawing, forced_returns
from torchrl_options.analysis.page import Section, write_page
from torchrl_options.analysis.profile import OptionProfile, profile_options
from torchrl_options.analysis.watching import take_sample
from torchrl_options.collectors.choose import borrowed
from torchrl_options.envs.four_rooms import CELLS, FourRooms
from torchrl_options.envs.vector import VectorEnv
from torchrl_options.errors import UsageError
from torchrl_options.modules.agent import OptionAgent

SAMPLE_ENVS, SAMPLE_STEPS = 6, 1000
FORCED_GAMES, FORCED_STEPS = 4, 1000
FEWEST_CHOSEN_GAMES = 8  # for each selector, even where the env has one copy
# Opens an env of about this many copies.
EnvOpener = Callable[[int], AbstractContextManager[EnvBase]]


def write_report(
    agent: OptionAgent, env: Any, path: str | Path, *, position: str | Sequence[str] | None = None
) -> Path:
    """Play ``agent`` in ``env``, and write a page on how its options are used, differ and last.

    Args:
        agent: the agent to watch. Its observation statistics stay as they are.
        env: as for :func:`evaluate`. A maze shows if you give its task's name, or an env on the
            ``gymnasium`` backend.
        path: an ``.html`` file, which opens offline. A folder of the same name gets each figure as
            PNG and its numbers as CSV.
        position: what to draw trajectories by: an entry with two numbers, or two such as
            ``["observation[0]", "speed"]``. By default the task's position, if it has one.

    Returns:
        The path of the page.
    """
    path = Path(path).expanduser()
    if path.suffix != ".html":
        raise UsageError(f"A report's path must name an .html file, got {path}.")
    verdict, steps, parts = behaviour(
        agent, lambda _: borrowed(env, agent, detailed=True), position
    )
    overview = Section("run", "Sample", f"This page describes {steps:,} new steps of the agent.")
    return write_page(path, path.stem, verdict, with_progress(chain([overview], parts)))


def behaviour(
    agent: OptionAgent, open_env: EnvOpener, position: str | Sequence[str] | None
) -> tuple[str, int, Iterator[Section]]:
    """From fresh play: the verdict on the options, the steps that it rests on, and the sections."""
    with open_env(SAMPLE_ENVS) as env:
        shorter = SAMPLE_STEPS * SAMPLE_ENVS // max(env.batch_size.numel(), SAMPLE_ENVS)
        sample = take_sample(agent, env, max(shorter, SAMPLE_STEPS // 4))
        simulator = env.stream.simulator if isinstance(env, VectorEnv) else None
    places.find_position(sample, position)  # so that a wrong name raises before anything is written
    profile = profile_options(agent, sample.steps)
    parts: list[Iterable[Section]] = []
    if isinstance(simulator, FourRooms) and _sees_only_the_cell(agent):
        goal = None if simulator.goal is None else CELLS[simulator.goal]
        parts.append(sections.four_rooms(agent, sample.steps, goal))
    parts.append(places.sections(agent, sample, position))
    if agent.num_options > 1:
        parts.append(_option_sections(agent, open_env, profile))
    rewards = {k: v[..., 0] for k, v in sample.numbers.items() if k.startswith("reward_")}
    parts.append(sections.behaviour(agent, sample.steps, sample.pictures, rewards))
    return profile.verdict(), sample.steps.numel(), chain(*parts)


def with_progress(parts: Iterable[Section]) -> Iterator[Section]:
    """The sections, counted on a terminal while they are drawn."""
    with tqdm(desc="Drawing", unit=" sections", disable=None, leave=False) as bar:
        for section in parts:
            bar.set_description_str(section.title)
            bar.update()
            yield section


def _sees_only_the_cell(agent: OptionAgent) -> bool:
    keys = agent.tensor_keys
    return {*agent.state_keys} - {keys.option_steps} == {keys.observation}


def _option_sections(
    agent: OptionAgent, open_env: EnvOpener, profile: OptionProfile
) -> Iterator[Section]:
    yield from sections.usage(profile)
    yield from sections.differences(profile)
    with open_env(agent.num_options * FORCED_GAMES) as env:
        returns, ended = forced_returns(agent, env, FORCED_STEPS, FORCED_GAMES)
        by_selector = {}
        for name, evenly in [("its own selector", False), ("a uniform selector", True)]:
            with drawing(agent, evenly):
                count = max(env.batch_size.numel(), FEWEST_CHOSEN_GAMES)
                by_selector[name] = forced_returns(agent, env, FORCED_STEPS, count, [-1])[0][0]
    yield from sections.when_forced(returns, ended, FORCED_STEPS, agent.option_names)
    best = int(returns.mean(1).argmax())
    alone = {f"the best option alone ({agent.option_names[best]})": returns[best]}
    yield from sections.choice_matters(by_selector | alone)
