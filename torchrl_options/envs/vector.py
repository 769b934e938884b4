"""The TorchRL environment over any vector simulator."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Bounded, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase, Transform, TransformedEnv

from torchrl_options.envs.action_specs import bounded_spec, tensor_bounds
from torchrl_options.envs.layout import ObservationLayout, Observations
from torchrl_options.envs.rewards import RunningMoments
from torchrl_options.envs.seeds import spread_seed
from torchrl_options.envs.simulator import SimulatorFactory
from torchrl_options.envs.specs import Hints, with_hints
from torchrl_options.envs.stream import Preprocessing, Stream
from torchrl_options.keys import GAME_OVER, RAW_RETURN, RAW_REWARD, SUCCESS


class VectorEnv(EnvBase):
    """A batch of environments, one per seed, with preprocessing. :func:`make_env` builds it.

    Beside TorchRL's usual entries it writes ``is_init``, ``raw_reward``, ``raw_return`` and
    ``game_over``; and ``action_mask`` and ``episode_success`` if the task may have them. It honours
    TorchRL's ``_step`` mask. Its ``state_dict`` holds the statistics that scale the rewards.

    Args:
        make_simulator: builds the simulator from a list of seeds.
        seeds: one for each env.
        preprocessing: what happens between the simulator and the agent; by default nothing.
        backend: the name of the simulator's library.
        device: where the tensors go.

    Attributes:
        stream: the same steps, without TorchRL's bookkeeping.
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
        with ExitStack() as on_error:
            simulator = make_simulator(seeds)
            on_error.callback(simulator.close)
            self.stream = Stream(simulator, count, preprocessing or Preprocessing())
            on_error.pop_all()
        self.is_closed = False

        flag = Categorical(2, (1,), dtype=torch.bool)
        normalize = any(entry.hints.normalize for entry in self.layout.entries)
        score = with_hints(
            Unbounded((1,)), Hints("numbers" if normalize else None, layout=asdict(self.layout))
        )
        own = {"is_init": flag, RAW_RETURN: score, RAW_REWARD: Unbounded((1,)), GAME_OVER: flag}
        if simulator.action_mask is not None:
            own["action_mask"] = Categorical(2, simulator.action_mask.shape[1:], dtype=torch.bool)
        if simulator.success is not None:
            own[SUCCESS] = Bounded(-1, 1, (1,), dtype=torch.int8)
        self.observation_spec = self.layout.spec().update(own).expand(count)
        single_action = bounded_spec(*tensor_bounds(self.stream.actions))
        self.action_spec = single_action.expand(count, *single_action.shape)
        self.reward_spec = Unbounded((count, 1))
        self.full_done_spec = Composite(done=flag, terminated=flag, truncated=flag).expand(count)

    @property
    def layout(self) -> ObservationLayout:
        """How the task's observations become this env's entries."""
        return self.stream.layout

    @contextmanager
    def released(self, seed: int) -> Iterator[None]:
        """Close the simulator inside this context; then open a new one, which needs a reset.

        Args:
            seed: from which the new simulator's envs get their seeds.

        Returns:
            A context manager, for a ``with`` statement.
        """
        self.stream.simulator.close()
        yield
        self.stream.simulator = self._make_simulator(spread_seed(seed, self.batch_size[0]))

    def append_transform(self, transform: Any) -> TransformedEnv:
        # TorchRL saves the transforms of a transformed env, and never the env under them.
        return super().append_transform(_RewardScale(self)).append_transform(transform)

    def close(self, *, raise_if_closed: bool = True) -> None:
        if not self.is_closed:
            self.stream.simulator.close()
        super().close(raise_if_closed=raise_if_closed)

    def get_extra_state(self) -> dict[str, Any]:
        return {"returns": self.stream.rewards.moments.state_dict()}

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        self.stream.rewards.moments.load_state_dict(state["returns"])

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        action, active = tensordict["action"].numpy(force=True), tensordict.get("_step", None)
        rows = None if active is None else np.flatnonzero(active.numpy(force=True))
        step = self.stream.step(action if rows is None else action[rows], rows)
        observations = {key: value.clone() for key, value in step.observation.items()}  # ours stay
        columns = dict(zip(("reward", "terminated", "truncated", GAME_OVER), step[1:], strict=True))
        if rows is not None:
            for key, value in observations.items():
                observations[key] = self._waiting(tensordict, key)
                observations[key][rows] = value
            columns = {k: self.stream.of_all(column, rows, 0) for k, column in columns.items()}
        return self._pack(
            observations,
            done=columns["terminated"] | columns["truncated"],
            is_init=np.zeros(self.batch_size, bool),
            raw_reward=self.stream.raw_reward.astype(np.float32),
            **columns,
        )

    def _waiting(self, tensordict: TensorDictBase, key: Any) -> torch.Tensor:
        """An entry for rows that take no step: as it was, unless a transform has reshaped it."""
        blank, given = self.stream.blank[key], tensordict.get(key, None)
        return (given if getattr(given, "shape", None) == blank.shape else blank).to(
            blank, copy=True
        )

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        mask = None if tensordict is None else tensordict.get("_reset", None)
        is_init = np.ones(self.batch_size, bool) if mask is None else mask.numpy(force=True).ravel()
        # TorchRL keeps its own copy of the rows that are not reset.
        observations = {key: value.clone() for key, value in self.stream.blank.items()}
        if is_init.any():
            rows = np.flatnonzero(is_init)
            for key, fresh in self.stream.reset(None if mask is None else rows).items():
                observations[key][torch.from_numpy(rows)] = fresh
        cleared = ("done", "terminated", "truncated", GAME_OVER)
        flags = {name: np.zeros_like(is_init) for name in cleared}
        no_reward = np.zeros(self.batch_size, np.float32)
        return self._pack(observations, is_init=is_init.copy(), raw_reward=no_reward, **flags)

    def _set_seed(self, seed: Any) -> None:
        with self.released(seed):  # EnvPool takes seeds only when it is built
            pass

    def _pack(self, entries: Observations, **columns: np.ndarray) -> TensorDict:
        columns[RAW_RETURN] = self.stream.raw_return.astype(np.float32)
        if (success := self.stream.simulator.success) is not None:
            columns[SUCCESS] = success.copy()
        # Indexing with None would give the new axis a stride of zero, which crashes torch.stack.
        entries |= {name: torch.from_numpy(each.reshape(-1, 1)) for name, each in columns.items()}
        if (mask := self.stream.action_mask) is not None:
            entries["action_mask"] = torch.tensor(mask)
        return TensorDict(entries, self.batch_size, device=self.device)


class _RewardScale(Transform):
    """Changes nothing, but puts an env's reward statistics into the state of its transforms."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__()
        self.moments: RunningMoments = env.stream.rewards.moments

    def get_extra_state(self) -> dict[str, Any]:
        return self.moments.state_dict()

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        self.moments.load_state_dict(state)
