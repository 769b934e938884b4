"""A collector for this library's agents and environments, without the per-step bookkeeping."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from tensordict import NestedKey, TensorDict
from torch import Tensor

from torchrl_options.collectors.base import BaseCollector
from torchrl_options.envs.action_specs import tensor_bounds
from torchrl_options.envs.actions import ActionSpace
from torchrl_options.envs.layout import Observations
from torchrl_options.envs.vector import VectorEnv
from torchrl_options.errors import UsageError
from torchrl_options.keys import GAME_OVER, RAW_RETURN, RAW_REWARD, SUCCESS
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.base import carried_keys
from torchrl_options.modules.policies import OptionPolicy
from torchrl_options.training.compilation import Compiled, TensorFunction

_AGENT_OUTPUTS = ("option", "option_started", "action", "action_log_prob")
_SCORES = (RAW_RETURN, RAW_REWARD)
_OUTCOME = ("traj_ids", "done", *_SCORES, "reward", "terminated", "truncated", GAME_OVER)
_SMALL_COPY_BYTES = 2**16


class LeanCollector(BaseCollector):
    """Yields the ``[num_envs, time]`` batches that TorchRL's ``Collector`` would, only faster.

    It steps the simulator's arrays directly, so it takes only an env from :func:`make_env` and an
    agent with the default keys. Of the stock batch it leaves out entries that merely repeat the
    neighbouring step's, such as the root ``done``.

    Args:
        env: from :func:`make_env`, with no transforms. It is reset.
        agent: the policy.
        frames_per_batch: the steps of all envs in one batch; a multiple of their number.
        total_frames: stop iterating after this many; -1 never stops.
        compile: compile the agent's step. The exploration type of the first batch then stays.

    Attributes:
        steering: further inputs of the agent, such as ``forced_option``, with one row per env.
            They apply until you change them, and the batches record them.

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
        super().__init__(env, agent, frames_per_batch, total_frames)
        self._device = env.device
        self._act: TensorFunction = Compiled(self._decide, agent) if compile else self._decide
        self._memory: list[Any] = [key for key in carried_keys(agent) if key != "previous_option"]
        self._outputs = [*_AGENT_OUTPUTS, *(("next", key) for key in self._memory)]
        self._trajectory = np.arange(-self.num_envs, 0)
        self.reset()

    def reset(self) -> None:
        """Start a new game in every env."""
        start = self.agent.initial_state(self.num_envs)
        self._state: dict[Any, Any] = dict(start.items(True, True))
        self._state |= self._on_device(self.env.stream.reset()) | self._action_mask()
        self._trajectory = self._trajectory.max() + 1 + np.arange(self.num_envs)

    @torch.no_grad()
    def rollout(self) -> TensorDict:
        """Collect one batch."""
        stream, length = self.env.stream, self.frames_per_batch // self.num_envs
        observations = {key: self._buffer(key, length) for key in stream.blank}
        next_observations = {key: self._buffer(key, length) for key in stream.blank}
        slots = [
            (k, observations[k].unbind(1), next_observations[k].unbind(1)) for k in stream.blank
        ]
        steps, outcomes, successes = [], [], []
        for t in range(length):
            step = self._state
            decision = self._act(step | self.steering)
            result = stream.step(decision["action"].numpy(force=True))
            done = result.terminated | result.truncated
            outcomes.append(
                (self._trajectory, done, stream.raw_return, stream.raw_reward, *result[1:])
            )
            successes.append(stream.simulator.success)
            mask = self._action_mask()
            self._state = {
                "previous_option": decision["option"],
                **{key: decision["next", key] for key in self._memory},
                "is_init": self._tensor(done[:, None]),
                **self._on_device(result.observation),
                **mask,
            }
            for key, before, later in slots:
                before[t].copy_(step.pop(key))
                later[t].copy_(self._state[key])
            steps.append(step | decision | {("next", key): mask[key] for key in mask})
            if done.any():
                self._restart(np.flatnonzero(done))
        self.frames += self.frames_per_batch

        entries: dict[Any, Any] = {
            key: torch.stack([step[key] for step in steps], 1) for key in steps[0]
        }
        columns = dict(zip(_OUTCOME, zip(*outcomes, strict=True), strict=True))
        if stream.simulator.success is not None:
            columns[SUCCESS] = tuple(successes)
        after: dict[Any, Tensor] = {
            name: self._column(column, np.float32 if name in _SCORES else None)
            for name, column in columns.items()
        }
        after |= next_observations
        ids = {"traj_ids": after.pop("traj_ids").squeeze(-1)}
        entries = {**observations, "next": after, "collector": ids, **entries}
        return TensorDict(entries | self._constants(length), (self.num_envs, length))

    def state_dict(self) -> dict[str, Any] | None:
        """The running episodes, or None if the simulator cannot be saved."""
        if (episodes := self.env.stream.episodes_state()) is None:
            return None
        inputs = {key: value.cpu() for key, value in self._state.items()}
        return {"episodes": episodes, "agent": inputs, "trajectory": self._trajectory}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.env.stream.load_episodes_state(state["episodes"], state["agent"])
        self._state = {key: value.to(self._device) for key, value in state["agent"].items()}
        self._trajectory = state["trajectory"]

    def _decide(self, state: Mapping[Any, Tensor]) -> dict[Any, Tensor]:
        step = self.agent(TensorDict(dict(state), [self.num_envs]))
        return {key: step[key] for key in self._outputs}

    def _buffer(self, key: NestedKey, length: int) -> Tensor:
        return self._state[key].new_empty(self.num_envs, length, *self._state[key].shape[1:])

    def _column(self, steps: Sequence[np.ndarray], dtype: type | None) -> Tensor:
        """``[num_envs, time, 1]``, from one number for each env at each step."""
        return self._tensor(np.array(steps, dtype).T.copy().reshape(-1, len(steps), 1))

    def _constants(self, length: int) -> dict[NestedKey, Tensor]:
        """What is the same at every step of a rollout."""
        rows: dict[Any, Tensor] = dict(self.steering)
        if "option_mask" in rows:
            rows["next", "option_mask"] = rows["option_mask"]
        if self.agent.normalizer is not None:
            rows["statistics_count"] = self.agent.normalizer.count.expand(self.num_envs)
        return {key: torch.stack([row] * length, 1) for key, row in rows.items()}

    def _action_mask(self) -> dict[str, Tensor]:
        mask = self.env.stream.action_mask
        return {} if mask is None else {"action_mask": self._tensor(mask)}

    def _restart(self, rows: np.ndarray) -> None:
        state, index = self._state, self._tensor(rows)
        for key, fresh in self._on_device(self.env.stream.reset(rows)).items():
            state[key] = state[key].index_copy(0, index, fresh)
        for key in ("previous_option", *self._memory):
            state[key] = state[key].index_fill(0, index, 0)
        state |= self._action_mask()
        first_new = self._trajectory.max() + 1
        self._trajectory = self._trajectory.copy()
        self._trajectory[rows] = first_new + np.arange(len(rows))

    def _on_device(self, observations: Observations) -> Observations:
        return {key: self._moved(value) for key, value in observations.items()}

    def _tensor(self, array: np.ndarray) -> Tensor:
        return self._moved(torch.from_numpy(array))

    def _moved(self, tensor: Tensor) -> Tensor:
        if self._device.type == "cuda":
            # From pinned memory the copy overlaps with the next launches. Small ones do anyway.
            source = tensor.pin_memory() if tensor.nbytes > _SMALL_COPY_BYTES else tensor
            return source.to(self._device, non_blocking=True)
        return tensor if self._device.type == "cpu" else tensor.to(self._device)


def has_default_keys(agent: OptionAgent) -> bool:
    """Whether ``agent`` writes what a :class:`LeanCollector` reads."""
    return {*_AGENT_OUTPUTS, ("next", "previous_option")} <= {*agent.out_keys}


def _check_fit(env: VectorEnv, agent: OptionAgent) -> None:
    if not (isinstance(env, VectorEnv) and has_default_keys(agent)):
        raise UsageError(
            "LeanCollector takes an env from make_env, with no transforms, and an agent with "
            "the default keys. Use torchrl.collectors.Collector for any other."
        )
    given = {*env.stream.blank, "is_init", "action_mask", *carried_keys(agent)}
    if missing := [key for key in agent.in_keys if key not in given]:
        raise UsageError(
            f"The agent reads {missing}, but this env gives {list(env.stream.blank)}. Make the env "
            "with the entries and wrappers that the agent was built for. If a transform writes "
            "what is missing, use torchrl.collectors.Collector."
        )
    if not _gives_actions_of(agent.policy, env.stream.actions):
        raise UsageError(
            f"The agent was built for other actions than this task's {env.stream.actions.space}. "
            "To move a run's agent to other bounds, use the command evaluate or options_from."
        )


def _gives_actions_of(policy: OptionPolicy, actions: ActionSpace) -> bool:
    low, high = (bound.flatten().double() for bound in tensor_bounds(actions))
    if policy.sizes:
        starts = getattr(policy, "starts", None)
        first = torch.zeros(len(policy.sizes)) if starts is None else starts.cpu()
        own = torch.stack([first, first + torch.tensor(policy.sizes) - 1]).double()
    elif (bounds := getattr(policy, "bounds", None)) is not None:
        own = bounds.cpu().double()
    else:
        return True
    return own.shape[1:] == low.shape and own.clamp(low, high).allclose(own)
