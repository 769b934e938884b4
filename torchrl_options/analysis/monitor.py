"""Summarises rollouts: returns, and the signs of options collapsing."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrl_options.analysis import statistics
from torchrl_options.analysis.profile import spread
from torchrl_options.envs.simulator import UNREPORTED
from torchrl_options.keys import GAME_OVER, RAW_RETURN, SUCCESS
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.agent_pass import AgentPass

RECENT_GAMES = 100
DISTANCE_SAMPLE = 256  # states of a batch at which the distances between options are measured
_CHOICES = ("option", "previous_option", "is_init", "option_started")


def successes(after: TensorDictBase) -> Tensor:
    """The ``episode_success`` among a batch's "next" entries, also for a task that has none."""
    if (reported := after.get(SUCCESS, None)) is not None:
        return reported
    return torch.full_like(after[GAME_OVER], UNREPORTED, dtype=torch.int8)


def success_rate(outcomes: Sequence[int]) -> dict[str, float]:
    """The share of games that succeeded, by that name; nothing if the task said so of none."""
    if max(outcomes) == UNREPORTED:
        return {}
    return {"success_rate": fmean(outcome == 1 for outcome in outcomes)}


class OptionRecord:
    """Gathers an agent's choices of option, and reports on them."""

    def __init__(self, agent: OptionAgent) -> None:
        self.agent = agent
        self._choices: list[list[Tensor]] = []
        self._distances: list[Tensor] = []
        self._measured = 0

    def add_choices(self, steps: TensorDictBase) -> None:
        """Count these steps towards use, duration and termination rate."""
        members, keys = self.agent.per_member(steps), self.agent.tensor_keys
        self._choices.append([members[getattr(keys, name)] for name in _CHOICES])

    @torch.no_grad()
    def add_distances(self, steps: TensorDictBase) -> None:
        """Measure the distances between the options at a sample of these steps' states."""
        if self.agent.num_options > 1:
            states = self.agent.per_member(steps).exclude("next").reshape(-1)
            sample = states[spread(len(states), DISTANCE_SAMPLE)]
            distances = AgentPass(self.agent, sample).pairwise_hellinger()
            self._distances.append(distances.mean(0) * len(states))
            self._measured += len(states)

    def report(self) -> dict[str, Any]:
        """The statistics of everything added. A flat agent's distances are zero."""
        option, previous, is_init, started = self._columns()
        use = statistics.option_use(option, self.agent.num_options)
        report = {
            "option_use": use.tolist(),
            "option_duration": statistics.option_duration(option, previous, is_init).item(),
            "termination_rate": statistics.termination_rate(started, is_init).item(),
            "hellinger": 0.0,
            "hellinger_weighted": 0.0,
        }
        if self._distances:
            pairwise = torch.stack(self._distances).sum(0) / self._measured
            report["hellinger"] = pairwise.mean().item()
            report["hellinger_weighted"] = statistics.use_weighted_mean(pairwise, use).item()
        return report

    def steps_and_changes(self) -> tuple[int, int]:
        """How many steps were added, and how often the option changed in them."""
        option, previous, is_init, _ = self._columns()
        return len(option), int(statistics.option_changes(option, previous, is_init))

    def _columns(self) -> list[Tensor]:
        return [torch.cat(column).flatten() for column in zip(*self._choices, strict=True)]


class Monitor:
    """Follows training. It only keeps references until asked, so a rollout costs it little."""

    def __init__(self, agent: OptionAgent, ranks: int = 1) -> None:
        self._options = OptionRecord(agent)
        self._pending: list[tuple[Tensor, Tensor, Tensor]] = []
        # Scores, lengths and successes. The ranks' shares add up to the last 100 games.
        self._games: deque[tuple[float, int, int]] = deque(maxlen=max(RECENT_GAMES // ranks, 1))
        self._game_start: dict[int, int] = defaultdict(int)  # by env
        self._steps = 0
        self._windows: deque[tuple[int, int]] = deque(maxlen=100)  # steps and option changes

    def add(self, rollout: TensorDictBase) -> None:
        """Take note of a ``[num_envs, time]`` rollout."""
        self._options.add_choices(rollout)
        after = rollout["next"]
        self._pending.append((after[RAW_RETURN], after[GAME_OVER], successes(after)))

    def drop_running_games(self) -> None:
        """Take note that every env has been reset."""
        self._ended_games()
        self._game_start.clear()
        self._steps = 0

    def recent_games(self) -> dict[str, float | None]:
        """The mean raw score and length of the last 100 whole games; None until one has ended.

        Where the task reports success, the result also has their ``success_rate``.
        """
        if not (games := self._ended_games()):
            return {"train_return": None, "train_length": None}
        scores, lengths, outcomes = zip(*games, strict=True)
        means = {"train_return": fmean(scores), "train_length": fmean(lengths)}
        return {**means, **success_rate(outcomes)}

    def pop_metrics(self, latest: TensorDictBase) -> dict[str, Any]:
        """Statistics since the last call, with distances measured on the ``latest`` rollout."""
        options, self._options = self._options, OptionRecord(self._options.agent)
        options.add_distances(latest)
        # With fewer changes than envs the ratio would spike, so earlier logs count too.
        self._windows.appendleft(options.steps_and_changes())
        steps = changes = 0
        for more_steps, more_changes in self._windows:
            if changes < len(latest):
                steps, changes = steps + more_steps, changes + more_changes
        duration = {"option_duration": steps / max(changes, 1)}
        metrics = self.recent_games() | options.report() | duration
        shares = zip(options.agent.option_names, metrics.pop("option_use"), strict=True)  # type: ignore[arg-type]
        return metrics | {f"option_use/{name}": share for name, share in shares}

    def state_dict(self) -> dict[str, Any]:
        games = self._ended_games()
        return {"games": games, "game_start": dict(self._game_start), "steps": self._steps}

    def load_state_dict(self, state: Mapping[str, Any], same_episodes: bool) -> None:
        self._games.extend(state["games"])
        if same_episodes:
            self._game_start.update(state["game_start"])
            self._steps = state["steps"]

    def _ended_games(self) -> list[tuple[float, int, int]]:
        if self._pending:
            columns = zip(*self._pending, strict=True)
            score, over, success = (torch.cat(column, 1).squeeze(-1).T for column in columns)
            ends = over.nonzero().tolist(), score[over].tolist(), success[over].tolist()
            for (step, env), value, outcome in zip(*ends, strict=True):
                end = self._steps + step + 1
                self._games.append((value, end - self._game_start[env], outcome))
                self._game_start[env] = end
            self._steps += len(over)
            self._pending.clear()
        return list(self._games)
