"""The TorchRL environment over any vector simulator."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Bounded, Categorical, Composite, MultiCategorical, TensorSpec, Unbounded
from torchrl.envs import EnvBase

from torchrl_options.envs.simulator import SimulatorFactory
from torchrl_options.envs.stream import Preprocessing, Stream
from torchrl_options.errors import UsageError
from torchrl_options.keys import GAME_OVER, RAW_RETURN


class VectorEnv(EnvBase):
    """A batch of environments, one per seed, with preprocessing. :func:`make_env` builds it.

    Beside TorchRL's usual entries it writes ``is_init``, ``raw_return``, ``game_over`` and the
    task's ``action_mask``, if it has one. Its ``state_dict`` holds the normalisers.

    Attributes:
        stream: the same steps as NumPy arrays.
        backend: the name of the simulator's library.
    """

    def __init__(
        self,
        make_simulator: SimulatorFactory,
        seeds: Sequence[int],
        preprocessing: Preprocessing | None = None,
        backend: str = "custom",
        device: torch.device | str = "cpu",
    ) -> None:
        count = len(seeds)
        super().__init__(batch_size=(count,), device=device)
        self.backend = backend
        self._make_simulator = make_simulator
        self.stream = Stream(make_simulator(seeds), count, preprocessing or Preprocessing())
        self.is_closed = False

        flag = Categorical(2, (count, 1), dtype=torch.bool)
        dtype = torch.uint8 if self.stream.dtype == np.uint8 else torch.float32
        observations = {
            "observation": Unbounded((count, *self.stream.shape), dtype=dtype),
            "is_init": flag.clone(),
            RAW_RETURN: Unbounded((count, 1)),
            GAME_OVER: flag.clone(),
        }
        if (mask := self.stream.simulator.action_mask) is not None:
            observations["action_mask"] = Categorical(2, mask.shape, dtype=torch.bool)
        self.observation_spec = Composite(observations, shape=(count,))
        single_action = action_spec_of(self.stream.simulator.action_space)
        self.action_spec = single_action.expand(count, *single_action.shape)
        self.reward_spec = Unbounded((count, 1))
        flags = {name: flag.clone() for name in ("done", "terminated", "truncated")}
        self.full_done_spec = Composite(flags, shape=(count,))

    @property
    def has_images(self) -> bool:
        """Whether observations have a height, a width and channels."""
        return len(self.stream.shape) == 3

    def close(self, *, raise_if_closed: bool = True) -> None:
        if not self.is_closed:
            self.stream.simulator.close()
        super().close(raise_if_closed=raise_if_closed)

    def get_extra_state(self) -> dict[str, Any]:
        return {name: moments.state_dict() for name, moments in self.stream.moments().items()}

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        for name, moments in self.stream.moments().items():
            moments.load_state_dict(state[name])

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        step = self.stream.step(tensordict["action"].numpy(force=True))
        return self._pack(
            step.observation,
            reward=step.reward,
            terminated=step.terminated,
            truncated=step.truncated,
            done=step.terminated | step.truncated,
            is_init=np.zeros_like(step.terminated),
            game_over=step.game_over,
        )

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        mask = None if tensordict is None else tensordict.get("_reset", None)
        if mask is None:
            observation, is_init = self.stream.reset(), np.ones(self.batch_size, bool)
        else:
            # TorchRL keeps its own copy of the rows that are not reset.
            is_init = mask.numpy(force=True).flatten()
            observation = np.zeros((len(is_init), *self.stream.shape), self.stream.dtype)
            if is_init.any():
                observation[is_init] = self.stream.reset(np.flatnonzero(is_init))
        cleared = ("done", "terminated", "truncated", GAME_OVER)
        flags = {name: np.zeros_like(is_init) for name in cleared}
        return self._pack(observation, is_init=is_init, **flags)

    def _set_seed(self, seed: int | None) -> None:
        # EnvPool takes seeds only when it is built.
        self.stream.simulator.close()
        self.stream.simulator = self._make_simulator(spread_seed(seed, self.batch_size[0]))

    def _pack(self, observation: np.ndarray, **columns: np.ndarray) -> TensorDict:
        columns[RAW_RETURN] = self.stream.raw_return.astype(np.float32)
        # NumPy would give the new axis a stride of zero, which crashes torch.stack(..., out=...).
        entries = {name: torch.from_numpy(column)[:, None] for name, column in columns.items()}
        entries["observation"] = torch.tensor(observation)  # a copy: transforms may write to it
        if (mask := self.stream.simulator.action_mask) is not None:
            entries["action_mask"] = torch.tensor(mask)
        return TensorDict(entries, self.batch_size, device=self.device)


def spread_seed(seed: int | None, count: int) -> list[int]:
    """Unrelated seeds for ``count`` environments, so that runs of nearby seeds share none."""
    return (np.random.SeedSequence(seed).generate_state(count) >> 1).tolist()


def action_spec_of(space: Space) -> TensorSpec:
    """The TorchRL spec of one environment's actions."""
    if isinstance(space, Discrete):
        return Categorical(int(space.n))
    if isinstance(space, Box) and np.issubdtype(space.dtype, np.floating):
        return Bounded(torch.tensor(space.low), torch.tensor(space.high), dtype=torch.float32)
    if isinstance(space, MultiDiscrete) and space.nvec.ndim == 1:
        return MultiCategorical(space.nvec.tolist(), remove_singleton=False)
    raise UsageError(
        f"Unsupported action space {space}. It must be Discrete, a vector of MultiDiscrete or "
        "MultiBinary, or a float Box."
    )
