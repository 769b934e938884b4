"""Adapters for Gymnasium's, ALE's and EnvPool's vector environments."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from torchrl_options.envs.simulator import Simulator, Step
from torchrl_options.envs.workers import starting_workers
from torchrl_options.envs.wrappers import standardize_spaces
from torchrl_options.errors import UsageError


class ExternalSimulator(Simulator):
    """Steps a vector environment that has Gymnasium's interface, and counts Atari lives.

    ALE and EnvPool would reset on the step after an episode's end; resetting first forestalls
    that. Their own life-loss modes restart the whole game, so lives are read from ``info``.
    """

    def __init__(self, envs: Any, episodic_life: bool) -> None:
        self.envs = envs
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        self._info: dict[str, Any] = {}
        self._all = np.arange(envs.num_envs)
        self._episodic_life = episodic_life
        self._lives = np.zeros(envs.num_envs, int)
        self._mid_game = np.zeros(envs.num_envs, bool)

    def reset(self, rows: np.ndarray | None = None) -> np.ndarray:
        if rows is None:
            rows = self._all
            self._mid_game[:] = False
        continuing = self._mid_game[rows]
        self._mid_game[rows] = False
        if not continuing.any():
            return self._new_games(rows)
        observation = self._observation[rows]
        if not continuing.all():
            observation[~continuing] = self._new_games(rows[~continuing])
        return observation

    def step(self, action: np.ndarray) -> Step:
        observation, reward, terminated, truncated, info = self.envs.step(action)
        game_over, self._info = terminated | truncated, info
        if self._episodic_life:
            # The counter can reach zero some frames before the game ends: one ending is enough.
            life_lost = (info["lives"] < self._lives) & (info["lives"] > 0)
            terminated = terminated | life_lost
            self._mid_game = life_lost & ~game_over
            self._lives, self._observation = info["lives"].copy(), observation
        return Step(observation, reward, terminated, truncated, game_over)

    def reward_components(self) -> dict[str, np.ndarray]:
        return {name: part for name, part in self._info.items() if name.startswith("reward_")}

    def close(self) -> None:
        self.envs.close()

    def _new_games(self, rows: np.ndarray) -> np.ndarray:
        observation, lives = self._restart(rows)
        if self._episodic_life:
            self._lives[rows] = lives
        return observation

    def _restart(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The first observations and lives of new games in ``rows``."""
        raise NotImplementedError


class GymnasiumSimulator(ExternalSimulator):
    """Gymnasium's or ALE's vector environment, which take their seeds at the first reset."""

    def __init__(self, envs: VectorEnv, seeds: Any, episodic_life: bool = False) -> None:
        super().__init__(envs, episodic_life)
        self.action_mask = envs.reset(seed=seeds)[1].get("action_mask")

    def step(self, action: np.ndarray) -> Step:
        step = super().step(action)
        if self.action_mask is not None:
            # A task may leave the mask out of its last step.
            self.action_mask = self._info.get("action_mask", self.action_mask)
        return step

    def render(self) -> np.ndarray | None:
        if self.envs.render_mode != "rgb_array":
            return None
        try:
            return self.envs.envs[0].render()
        except Exception as error:  # each renderer fails in a way of its own
            raise UsageError(
                f"This task cannot be drawn here: {error}. MuJoCo without a screen needs "
                "MUJOCO_GL=egl, or MUJOCO_GL=osmesa after: sudo apt-get install libosmesa6"
            ) from error

    def _restart(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        chosen = np.isin(self._all, rows)
        observation, info = self.envs.reset(options={"reset_mask": chosen})
        if self.action_mask is not None:
            self.action_mask = np.where(chosen[:, None], info["action_mask"], self.action_mask)
        return observation[rows], info["lives"][rows] if self._episodic_life else None


class EnvPoolSimulator(ExternalSimulator):
    """An EnvPool task."""

    def _restart(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        observation, info = self.envs.reset(rows.astype(np.int32))
        return observation, info.get("lives")


def make_gymnasium(seeds: Sequence[int], *, env_id: str, **options: Any) -> Simulator:
    """Any Gymnasium task. Observations that are not arrays are flattened into one."""

    def make_one() -> gymnasium.Env:
        return standardize_spaces(gymnasium.make(env_id, **options))

    try:
        envs = SyncVectorEnv([make_one] * len(seeds), autoreset_mode=AutoresetMode.DISABLED)
    except gymnasium.error.DependencyNotInstalled as error:
        raise UsageError(f"{env_id} needs another package: {error}") from error
    return GymnasiumSimulator(envs, list(seeds))


def make_ale(seeds: Sequence[int], *, episodic_life: bool, **options: Any) -> Simulator:
    """An Atari game on ALE's vector environment, with raw rewards."""
    from ale_py.vector_env import AtariVectorEnv

    with starting_workers(len(seeds), options) as placed:
        envs = AtariVectorEnv(num_envs=len(seeds), reward_clipping=False, **placed)
    return GymnasiumSimulator(envs, np.array(seeds), episodic_life)


def make_envpool(
    seeds: Sequence[int], *, env_id: str, episodic_life: bool = False, **options: Any
) -> Simulator:
    """An EnvPool task. Given one seed it would count up from it, so each env gets its own."""
    import envpool

    if env_id not in envpool.list_all_envs():
        raise UsageError(f"EnvPool has no task {env_id}. Choose another backend.")
    try:
        with starting_workers(len(seeds), options) as placed:
            envs = envpool.make_gymnasium(env_id, num_envs=len(seeds), seed=list(seeds), **placed)
    except ImportError as error:
        if "Qt" not in str(error):
            raise
        raise UsageError(
            "Procgen needs Qt 5. On Debian or Ubuntu: sudo apt-get install libqt5gui5"
        ) from error
    return EnvPoolSimulator(envs, episodic_life)
