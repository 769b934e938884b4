"""Unbiased evaluation."""

from collections.abc import Iterator
from contextlib import ExitStack
from statistics import fmean
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import ExplorationType, set_exploration_type

from torchrl_options.analysis.scores import mean_interval
from torchrl_options.envs.vector import VectorEnv
from torchrl_options.errors import UsageError
from torchrl_options.keys import GAME_OVER, RAW_RETURN
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.training.collector import LeanCollector
from torchrl_options.training.monitor import OptionRecord, success_rate, successes

STEPS_PER_BATCH = 32


def evaluate(
    agent: OptionAgent,
    env: VectorEnv,
    episodes: int,
    *,
    option: int | None = None,
    greedy: bool = False,
) -> dict[str, Any]:
    """Play ``episodes`` whole games; return their raw scores and the options' statistics.

    Each env plays a fixed share. Taking the first games to end would favour short ones.

    Args:
        agent: the agent to play with. Its observation statistics stay as they are.
        env: from ``make_env(..., evaluation=True)``. It is reset, and keeps its reward scale.
        episodes: how many games to play.
        option: force this option at every step.
        greedy: take the likeliest action and option. Termination is still sampled.

    Returns:
        ``eval_return`` and ``eval_length``, the mean raw score and steps of a game;
        ``eval_returns``, every score; ``eval_interval``, the 95% interval of their mean;
        ``success_rate`` if the task reports success; and ``option_use``, ``option_duration``,
        ``termination_rate``, ``hellinger`` and ``hellinger_weighted``.

    Examples:
        >>> import torchrl_options as tro
        >>> env = tro.make_env("CartPole-v1", num_envs=2, evaluation=True)
        >>> agent = tro.make_agent(env.observation_spec, env.action_spec, num_options=2)
        >>> evaluate(agent, env, episodes=3, option=1)["option_use"]
        [0.0, 1.0]
    """
    if not isinstance(env, VectorEnv):
        raise UsageError("evaluate takes an env from make_env(..., evaluation=True).")
    if episodes < 1:
        raise UsageError(f"episodes must be positive, got {episodes}.")
    count = env.batch_size[0]
    quota = (episodes + torch.arange(count, device=env.device)) // count
    options, returns, outcomes, frames = OptionRecord(agent), [], [], 0
    with acting(greedy), ExitStack() as restore:
        restore.callback(env.load_state_dict, env.state_dict())
        for batch, counted in _play(forced(agent, env, option, STEPS_PER_BATCH), quota):
            steps = batch.exclude(("next", "observation"))[counted]
            returns += steps["next", RAW_RETURN][steps["next", GAME_OVER]].tolist()
            outcomes += successes(steps["next"])[steps["next", GAME_OVER]].tolist()
            options.add_choices(steps)
            options.add_distances(steps)
            frames += len(steps)
    return {
        "eval_return": fmean(returns),
        "eval_interval": mean_interval(returns),
        "eval_returns": returns,
        "eval_length": frames / episodes,
        **success_rate(outcomes),
        **options.report(),
    }


def forced_returns(
    agent: OptionAgent, env: VectorEnv, max_steps: int, rounds: int = 1
) -> tuple[Tensor, Tensor]:
    """One game per env and round, with option ``i % K`` forced in game ``i``.

    Returns the scores and whether each game ended within ``max_steps``, both ``[K, games]``.
    """
    rows = torch.arange(env.batch_size[0], device=env.device)
    scores = torch.zeros(rounds, len(rows), device=env.device)
    ended = torch.zeros_like(scores, dtype=torch.bool)
    for turn in range(rounds):
        collector = LeanCollector(env, agent, len(rows) * STEPS_PER_BATCH, len(rows) * max_steps)
        collector.steering["forced_option"] = (turn * len(rows) + rows) % agent.num_options
        for batch, counted in _play(collector, torch.ones_like(rows)):
            last = batch["next"][rows, counted.sum(1) - 1]
            scores[turn] = scores[turn].where(ended[turn], last[RAW_RETURN][:, 0])
            ended[turn] |= last[GAME_OVER][:, 0]
    return scores.view(-1, agent.num_options).T, ended.view(-1, agent.num_options).T


def forced(agent: OptionAgent, env: VectorEnv, option: int | None, steps: int) -> LeanCollector:
    """A collector of ``steps`` at a time, in which ``option``, if given, always runs."""
    collector = LeanCollector(env, agent, env.batch_size[0] * steps)
    if option is not None:
        if option not in range(agent.num_options):
            raise UsageError(f"option must be from 0 to {agent.num_options - 1}, got {option}.")
        collector.steering["forced_option"] = torch.full(env.batch_size, option, device=env.device)
    return collector


def acting(greedy: bool) -> set_exploration_type:
    """A context in which agents take their likeliest choices, or else sample them."""
    return set_exploration_type(ExplorationType.DETERMINISTIC if greedy else ExplorationType.RANDOM)


def _play(collector: LeanCollector, quota: Tensor) -> Iterator[tuple[TensorDictBase, Tensor]]:
    """Batches, with the steps that belong to each env's first ``quota`` games."""
    for batch in collector:
        over = batch["next", GAME_OVER].squeeze(-1)
        counted = over.cumsum(1) - over.long() < quota[:, None]
        yield batch, counted
        quota = quota - (over & counted).sum(1)
        if not quota.any():
            return
