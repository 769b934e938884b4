"""A collector for this library's agents and environments, without the per-step bookkeeping."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from torchrl_options.envs.vector import VectorEnv
from torchrl_options.errors import UsageError
from torchrl_options.keys import GAME_OVER, RAW_RETURN
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.base import carried_keys
from torchrl_options.training.compilation import Compiled, TensorFunction

_AGENT_OUTPUTS = ("option", "option_started", "action", "action_log_prob")
_OUTCOME = ("traj_ids", "done", RAW_RETURN, "reward", "terminated", "truncated", GAME_OVER)
_SMALL_COPY_BYTES = 2**16


class LeanCollector:
    """Yields the ``[num_envs, time]`` batches that TorchRL's ``Collector`` would, only faster.

    It steps the simulator's arrays directly, so it takes only an env from :func:`make_env` and an
    agent with the default keys. Of the stock batch it leaves out entries that merely repeat the
    neighbouring step's, such as the root ``done``.

    Args:
        compile: compile the agent's step. The exploration type of the first batch then stays.

    Attributes:
        steering: further inputs of the agent, such as ``forced_option``, with one row per env.
            They apply until you change them, and are not stored in the batches.

    Examples:
        >>> import torchrl_options as tro
        >>> env = tro.make_env("FourRooms", num_envs=4)
        >>> agent = tro.make_agent(env.observation_spec, env.action_spec, num_options=2)
        >>> [list(batch.shape) for batch in LeanCollector(env, agent, 20, total_frames=40)]
        [[4, 5], [4, 5]]
    """

    def __init__(
        self,
        env: VectorEnv,
        agent: OptionAgent,
        frames_per_batch: int,
        total_frames: int = -1,
        compile: bool = False,
    ) -> None:
        _check_fit(env, agent)
        self.num_envs = env.batch_size[0]
        if frames_per_batch < 1 or frames_per_batch % self.num_envs:
            raise UsageError(f"frames_per_batch must be a multiple of the {self.num_envs} envs.")
        self.env = env
        self.agent = agent
        self.frames_per_batch = frames_per_batch
        self.total_frames = total_frames
        self.frames = 0
        self.steering: dict[str, Tensor] = {}
        self._device = env.device
        self._act: TensorFunction = Compiled(self._decide, agent) if compile else self._decide
        self._memory: list[Any] = [key for key in carried_keys(agent) if key != "previous_option"]
        self._state: dict[Any, Tensor] = dict(agent.initial_state(self.num_envs).items(True, True))
        self._state["observation"] = self._tensor(env.stream.reset())
        self._state |= self._action_mask()
        self._trajectory = np.arange(self.num_envs)

    def __iter__(self) -> Iterator[TensorDict]:
        while self.total_frames < 0 or self.frames < self.total_frames:
            yield self.rollout()

    @torch.no_grad()
    def rollout(self) -> TensorDict:
        """Collect one batch."""
        stream, length = self.env.stream, self.frames_per_batch // self.num_envs
        first = self._state["observation"]
        observations = first.new_empty(self.num_envs, length, *first.shape[1:])
        next_observations = torch.empty_like(observations)
        steps, outcomes = [], []
        for t in range(length):
            step = self._state
            decision = self._act(step | self.steering)
            observations[:, t] = step.pop("observation")
            result = stream.step(decision["action"].numpy(force=True))
            done = result.terminated | result.truncated
            outcomes.append((self._trajectory, done, stream.raw_return, *result[1:]))
            mask = self._action_mask()
            steps.append(step | decision | {("next", key): mask[key] for key in mask})
            self._state = {
                "previous_option": decision["option"],
                **{key: decision["next", key] for key in self._memory},
                "is_init": self._tensor(done[:, None]),
                "observation": self._tensor(result.observation),
                **mask,
            }
            next_observations[:, t] = self._state["observation"]
            if done.any():
                self._restart(np.flatnonzero(done))
        self.frames += self.frames_per_batch

        entries: dict[Any, Any] = {
            key: torch.stack([step[key] for step in steps], 1) for key in steps[0]
        }
        after = {
            name: self._tensor(np.array(column).T.copy())[..., None]
            for name, column in zip(_OUTCOME, zip(*outcomes, strict=True), strict=True)
        }
        after |= {"observation": next_observations, RAW_RETURN: after[RAW_RETURN].float()}
        ids = {"traj_ids": after.pop("traj_ids").squeeze(-1)}
        entries = {"observation": observations, "next": after, "collector": ids, **entries}
        return TensorDict(entries, (self.num_envs, length))

    def state_dict(self) -> dict[str, Any] | None:
        """The running episodes, or None if the simulator cannot be saved."""
        if (episodes := self.env.stream.episodes_state()) is None:
            return None
        inputs = {key: value.cpu() for key, value in self._state.items()}
        return {"episodes": episodes, "agent": inputs, "trajectory": self._trajectory}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.env.stream.load_episodes_state(state["episodes"])
        self._state = {key: value.to(self._device) for key, value in state["agent"].items()}
        self._trajectory = state["trajectory"]

    def _decide(self, state: Mapping[Any, Tensor]) -> dict[Any, Tensor]:
        step = self.agent(TensorDict(dict(state), [self.num_envs]))
        return {key: step[key] for key in (*_AGENT_OUTPUTS, *(("next", k) for k in self._memory))}

    def _action_mask(self) -> dict[str, Tensor]:
        mask = self.env.stream.simulator.action_mask
        return {} if mask is None else {"action_mask": self._tensor(mask)}

    def _restart(self, rows: np.ndarray) -> None:
        state, index = self._state, self._tensor(rows)
        fresh = self._tensor(self.env.stream.reset(rows))
        state["observation"] = state["observation"].index_copy(0, index, fresh)
        for key in ("previous_option", *self._memory):
            state[key] = state[key].index_fill(0, index, 0)
        state |= self._action_mask()
        first_new = self._trajectory.max() + 1
        self._trajectory = self._trajectory.copy()
        self._trajectory[rows] = first_new + np.arange(len(rows))

    def _tensor(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        if self._device.type == "cuda":
            # From pinned memory the copy overlaps with the next launches. Small ones do anyway.
            source = tensor.pin_memory() if array.nbytes > _SMALL_COPY_BYTES else tensor
            return source.to(self._device, non_blocking=True)
        return tensor if self._device.type == "cpu" else tensor.to(self._device)


def _check_fit(env: VectorEnv, agent: OptionAgent) -> None:
    given = {"observation", "is_init", "action_mask", *carried_keys(agent)}
    written = {*_AGENT_OUTPUTS, ("next", "previous_option")}
    default_keys = given >= {*agent.in_keys} and written <= {*agent.out_keys}
    if not (isinstance(env, VectorEnv) and default_keys):
        raise UsageError(
            "LeanCollector takes an env from make_env, with no transforms, and an agent with "
            "the default keys. Use torchrl.collectors.Collector for any other."
        )
    if agent.preprocessor is not None and env.stream.preprocessing.normalize_observations:
        raise UsageError(
            "A loaded agent takes raw observations, and this env would normalise them. "
            "Pass normalize_observations=False to make_env."
        )
