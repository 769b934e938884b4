"""Unbiased evaluation."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase, ExplorationType, set_exploration_type

from torchrl_options.analysis.monitor import OptionRecord, success_rate, successes
from torchrl_options.analysis.scores import mean_interval
from torchrl_options.collectors.base import BaseCollector
from torchrl_options.collectors.choose import borrowed, make_collector
from torchrl_options.errors import UsageError, check_choice
from torchrl_options.keys import GAME_OVER, RAW_RETURN
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.selectors import UniformSelector

STEPS_PER_BATCH = 32


def evaluate(
    agent: OptionAgent,
    env: Any,
    episodes: int = 100,
    *,
    option: int | str | None = None,
    uniform: bool = False,
    greedy: bool = False,
) -> dict[str, Any]:
    """Play ``episodes`` whole games; return their raw scores and the options' statistics.

    Each env plays a fixed share. Taking the first games to end would favour short ones.

    Args:
        agent: the agent to play with. Its observation statistics stay as they are.
        env: any TorchRL env, a Gymnasium env, a function that makes either, or a task's name. An
            env is reset, keeps its statistics and stays open. In all but those of ``make_env``,
            which have their own limits, an episode is cut off after 10,000 steps.
        episodes: how many games to play.
        option: force this option, by its number or its name, wherever it may start.
        uniform: draw the options evenly, which shows whether the agent's choice matters.
        greedy: take the likeliest action and option. Termination is still sampled.

    Returns:
        A dict with these keys. A group's score is the mean of its members'.

        - ``eval_return``: the mean raw score of a game.
        - ``eval_interval``: the 95% interval of that mean, ``[low, high]``; None for one game.
        - ``eval_returns``: the score of every game.
        - ``eval_length``: the mean number of steps in a game.
        - ``success_rate``: the share of games that succeeded, only if the task reports success.
        - ``option_names``: the name of each option.
        - ``option_use``: each option's share of the steps, in the same order.
        - ``option_duration``: the mean steps until the option changes or a new episode starts.
        - ``termination_rate``: the share of steps at which the running option ended, even if it
          was then drawn again. The first step of an episode does not count.
        - ``hellinger``: the mean distance between two options' action distributions, over all
          pairs and a sample of the states. It is from 0 (alike, or a flat agent) to 1.
        - ``hellinger_weighted``: the same, with each pair weighted by the product of their use.
          It is 0 if only one option is used.

    Examples:
        >>> import torchrl_options as tro
        >>> env = tro.make_env("CartPole-v1", num_envs=2, evaluation=True)
        >>> agent = tro.make_agent(env.observation_spec, env.action_spec, num_options=2)
        >>> evaluate(agent, env, episodes=3, option=1)["option_use"]
        [0.0, 1.0]
    """
    if episodes < 1:
        raise UsageError(f"episodes must be positive, got {episodes}.")
    if uniform and (option is not None or greedy or agent.num_options == 1):
        raise UsageError(
            "uniform needs an agent with several options, and neither option nor greedy."
        )
    options, returns, outcomes, frames = OptionRecord(agent), [], [], 0
    with borrowed(env, agent, episodes=episodes) as opened, acting(greedy), drawing(agent, uniform):
        collector = forced(agent, opened, option, STEPS_PER_BATCH)
        rows = torch.arange(collector.num_envs, device=agent.unit.device)
        for batch, counted in _play(collector, (episodes + rows) // len(rows)):
            after = batch["next"]
            last = counted & after[GAME_OVER][..., 0]
            returns += after[RAW_RETURN][last][:, 0].tolist()
            outcomes += successes(after)[last][:, 0].tolist()
            steps = batch.exclude("next")[counted]
            options.add_choices(steps)
            options.add_distances(steps)
            frames += len(steps)
    return {
        "eval_return": fmean(returns),
        "eval_interval": mean_interval(returns),
        "eval_returns": returns,
        "eval_length": frames / episodes,
        **success_rate(outcomes),
        "option_names": agent.option_names,
        **options.report(),
    }


def forced_returns(
    agent: OptionAgent, env: EnvBase, max_steps: int, games: int, options: Sequence[int] = ()
) -> tuple[Tensor, Tensor]:
    """The scores of so many ``games`` with each option forced, and whether each ended in time.

    Both are ``[K, games]``. A game is cut off after about ``max_steps``. ``options`` picks some of
    them, where -1 lets the agent choose.
    """
    chosen = torch.tensor(options or range(agent.num_options), device=agent.unit.device)
    count, total = env.batch_size.numel(), games * len(chosen)
    rows = torch.arange(count, device=agent.unit.device)
    scores = torch.zeros(-(-total // count), count, device=rows.device)
    ended = torch.zeros_like(scores, dtype=torch.bool)
    for turn in range(len(scores)):
        collector = forced(agent, env, None, STEPS_PER_BATCH)
        collector.total_frames = count * max_steps
        collector.steering["forced_option"] = chosen[(turn * count + rows) % len(chosen)]
        for batch, counted in _play(collector, torch.ones_like(rows)):
            last = batch["next"].select(RAW_RETURN, GAME_OVER)[rows, counted.sum(1) - 1]
            scores[turn] = scores[turn].where(ended[turn], last[RAW_RETURN][:, 0])
            ended[turn] |= last[GAME_OVER][:, 0]
    scores, ended = (each.flatten()[:total].view(games, -1).T for each in (scores, ended))
    return scores.cpu(), ended.cpu()


def forced(agent: OptionAgent, env: EnvBase, option: int | str | None, steps: int) -> BaseCollector:
    """A collector of ``steps`` at a time, in which ``option``, if given, always runs."""
    if isinstance(option, str):
        check_choice("option", option, agent.option_names)
        option = agent.option_names.index(option)
    if option is not None and option not in range(agent.num_options):
        raise UsageError(f"option must be from 0 to {agent.num_options - 1}, got {option}.")
    collector = make_collector(env, agent, steps, evaluation=True)
    if option is not None:
        rows = torch.full([collector.num_envs], option, device=agent.unit.device)
        collector.steering["forced_option"] = rows
    return collector


@contextmanager
def drawing(agent: OptionAgent, evenly: bool) -> Iterator[None]:
    """A context in which the agent draws its options ``evenly``, or else as it would."""
    own = agent.selector
    try:
        if evenly:
            agent.selector = UniformSelector(agent.num_options, keys=agent.tensor_keys)
        yield
    finally:
        agent.selector = own


def acting(greedy: bool) -> set_exploration_type:
    """A context in which agents take their likeliest choices, or else sample them."""
    return set_exploration_type(ExplorationType.DETERMINISTIC if greedy else ExplorationType.RANDOM)


def _play(collector: BaseCollector, quota: Tensor) -> Iterator[tuple[TensorDictBase, Tensor]]:
    """Batches, with the steps that belong to each env's first ``quota`` games."""
    for batch in collector:
        over = batch["next", GAME_OVER].squeeze(-1)
        counted = over.cumsum(1) - over.long() < quota[:, None]
        yield batch, counted
        quota = quota - (over & counted).sum(1)
        if not quota.any():
            return
