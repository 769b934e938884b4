"""Adapters for the vector environments of EnvPool and ALE, which step in native threads."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from torchrl_options.envs.actions import ActionSpace
from torchrl_options.envs.simulator import SUCCESS_NAMES, UNREPORTED, Simulator, Step, find_mask
from torchrl_options.envs.workers import starting_workers
from torchrl_options.errors import UsageError


class NativeSimulator(Simulator):
    """Steps a vector environment that has Gymnasium's interface, and counts steps and lives.

    ALE and EnvPool would reset on the step after an episode's end; resetting first forestalls
    that. Their own life-loss modes restart the whole game, so lives are read from ``info``.

    Args:
        episodic_life: end the episode, but not the game, when an Atari life is lost.
        time_limit: truncate each game after this many steps.
    """

    def __init__(self, envs: Any, episodic_life: bool, time_limit: int | None) -> None:
        self.envs = envs
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        self._info: dict[str, Any] = {}
        self._last_seen: dict[int, np.ndarray] = {}  # where each env last lost a life
        self._all = np.arange(envs.num_envs)
        self._episodic_life, self._time_limit = episodic_life, time_limit
        self._lives, self._steps = np.zeros((2, envs.num_envs), int)
        self._mid_game = np.zeros(envs.num_envs, bool)

    def reset(self, rows: np.ndarray | None = None) -> Any:
        if rows is None:
            rows = self._all
            self._mid_game[:] = False
        continuing = self._mid_game[rows]
        self._mid_game[rows] = False
        if not continuing.any():
            return self._new_games(rows)
        observation = np.zeros((len(rows), *(self.observation_space.shape or ())), np.uint8)
        observation[continuing] = [self._last_seen[row] for row in rows[continuing]]
        if not continuing.all():
            observation[~continuing] = self._new_games(rows[~continuing])
        return observation

    def step(self, action: np.ndarray) -> Step:
        return self._finish(slice(None), *self.envs.step(action))

    def _finish(
        self, rows: Any, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> Step:
        """The step of ``rows``, with this simulator's own time limit and its lost lives."""
        if self._time_limit is not None:
            self._steps[rows] += 1
            truncated = truncated | (self._steps[rows] >= self._time_limit)
        game_over, self._info = terminated | truncated, info
        if self._episodic_life:
            # The counter can reach zero some frames before the game ends: one ending is enough.
            life_lost = (info["lives"] < self._lives[rows]) & (info["lives"] > 0)
            terminated = terminated | life_lost
            self._mid_game[rows], self._lives[rows] = life_lost & ~game_over, info["lives"]
            for at in np.flatnonzero(life_lost):
                self._last_seen[self._all[rows][at]] = observation[at].copy()
        return Step(observation, reward, terminated, truncated, game_over)

    def info_numbers(self) -> dict[str, np.ndarray]:
        return {k: part for k, part in self._info.items() if np.shape(part) == self._all.shape}

    def close(self) -> None:
        self.envs.close()

    def _new_games(self, rows: np.ndarray) -> Any:
        observation, lives = self._restart(rows)
        self._steps[rows] = 0
        if self._episodic_life:
            self._lives[rows] = lives
        return observation

    def _restart(self, rows: np.ndarray) -> tuple[Any, np.ndarray | None]:
        """The first observations and lives of new games in ``rows``."""
        raise NotImplementedError


class AleSimulator(NativeSimulator):
    """An Atari game on ALE's vector environment, with raw rewards."""

    def __init__(
        self,
        seeds: Sequence[int],
        *,
        options: Mapping[str, Any],
        episodic_life: bool,
        time_limit: int,
    ) -> None:
        from ale_py.vector_env import AtariVectorEnv

        with starting_workers(len(seeds), {"reward_clipping": False, **options}) as placed:
            super().__init__(
                AtariVectorEnv(num_envs=len(seeds), **placed), episodic_life, time_limit
            )
        self.envs.reset(seed=np.array(seeds))

    def _restart(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        observation, info = self.envs.reset(options={"reset_mask": np.isin(self._all, rows)})
        return observation[rows], info["lives"][rows]


class EnvPoolSimulator(NativeSimulator):
    """An EnvPool task. Given one seed it would count up from it, so each env gets its own."""

    def __init__(
        self,
        seeds: Sequence[int],
        *,
        env_id: str,
        options: Mapping[str, Any],
        episodic_life: bool = False,
        time_limit: int | None = None,
    ) -> None:
        super().__init__(_make_pool(env_id, seeds, options), episodic_life, time_limit)
        names = [name.rpartition(":")[2] for name in self.envs.spec.state_array_spec]
        self.observation_space = _as_in_gymnasium(self.observation_space)
        self._actions = ActionSpace(self.action_space)
        self._success_name = next((name for name in SUCCESS_NAMES if name in names), None)
        if self._success_name is not None:
            self.success = np.full(len(seeds), UNREPORTED, np.int8)
        if self._actions.choices is not None and find_mask(dict.fromkeys(names, True)):
            self.action_mask = np.ones((len(seeds), self._actions.choices.sum()), bool)

    def step_rows(self, action: np.ndarray, rows: np.ndarray) -> Step:
        return self._finish(rows, *self.envs.step(action, rows.astype(np.int32)))

    def _finish(self, rows: Any, *outcome: Any) -> Step:
        step = super()._finish(rows, *outcome)
        self._read_masks(rows, step.observation, self._info)
        if self._success_name is not None and self.success is not None:
            earlier = SUCCESS_NAMES[self._success_name] & (self.success[rows] == 1)
            self.success = self.success.copy()
            self.success[rows] = earlier | (self._info[self._success_name].ravel() > 0)
        return step

    def _restart(self, rows: np.ndarray) -> tuple[Any, np.ndarray | None]:
        observation, info = self.envs.reset(rows.astype(np.int32))
        self._read_masks(rows, observation, info)
        if self.success is not None:
            self.success = self.success.copy()
            self.success[rows] = UNREPORTED
        return observation, info.get("lives")

    def _read_masks(self, rows: np.ndarray, observation: Any, info: Mapping[str, Any]) -> None:
        if self.action_mask is not None:
            self.action_mask = self.action_mask.copy()
            self.action_mask[rows] = [*map(self._actions.read_mask, find_mask(observation, info))]


def _make_pool(env_id: str, seeds: Sequence[int], options: Mapping[str, Any]) -> Any:
    import envpool

    try:
        with starting_workers(len(seeds), dict(options)) as placed, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*precision lowered")  # of EnvPool's own spaces
            pool = envpool.make_gymnasium(env_id, num_envs=len(seeds), seed=list(seeds), **placed)
            _ = pool.observation_space, pool.action_space
    except (ImportError, RuntimeError) as error:
        raise UsageError(f"EnvPool cannot build {env_id}: {error}") from error
    if (players := pool.config["max_num_players"]) > 1:
        raise UsageError(f"{env_id} has {players} players. Choose a task with one agent.")
    return pool


def _as_in_gymnasium(space: Space) -> Space:
    """Gymnasium sorts a dictionary's entries, and gives a mission as text and not as bytes."""
    if not isinstance(space, spaces.Dict):
        return space
    parts = {name: _as_in_gymnasium(part) for name, part in sorted(space.items())}
    return spaces.Dict(parts | {"mission": spaces.Text(1)} if "mission" in parts else parts)
