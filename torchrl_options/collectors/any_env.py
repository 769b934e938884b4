"""Collects on any TorchRL env, with the entries that :func:`make_env` would have written."""

from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import OneHot
from torchrl.envs import EnvBase

from torchrl_options import functional
from torchrl_options.collectors.base import BaseCollector
from torchrl_options.envs.rewards import RewardTreatment
from torchrl_options.envs.simulator import SUCCESS_NAMES, UNREPORTED
from torchrl_options.errors import UsageError
from torchrl_options.keys import GAME_OVER, RAW_RETURN, RAW_REWARD, SUCCESS, key_path
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.base import carried_keys


class EnvCollector(BaseCollector):
    """Yields ``[envs, time]`` batches from an env of any batch shape, and leaves its specs alone.

    A stock ``Collector`` would add transforms to the env, and close it in the end. This one
    carries the agent's state itself.

    Args:
        rewards: how to treat the rewards; by default they stay as they are.
        time_limit: truncate an episode after this many steps.
        others: as for :class:`LeanCollector`.
    """

    def __init__(
        self,
        env: EnvBase,
        agent: OptionAgent,
        frames_per_batch: int,
        rewards: RewardTreatment | None = None,
        time_limit: int | None = None,
    ) -> None:
        super().__init__(env, agent, frames_per_batch)
        self.rewards, self.time_limit = rewards, time_limit
        self._action_key = agent.outer_key(agent.tensor_keys.action)
        if self._action_key not in env.action_keys:
            raise UsageError(
                f"The agent writes {self._action_key!r}, but the env reads {env.action_keys}. Give "
                "make_agent the env's full_action_spec."
            )
        if not env.reward_keys:
            raise UsageError("The env declares no reward. Set its reward_spec = Unbounded((1,)).")
        shared = agent.tensor_keys.reward
        known = [key for key in (agent.outer_key(shared), shared) if key in env.reward_keys]
        self._reward_key = (known or env.reward_keys)[0]
        self.reset()

    def reset(self) -> None:
        """Start a new episode in every env."""
        self._current = self.env.reset()
        self._carried = self.agent.initial_state(*self.env.batch_size)
        self._score = torch.zeros(self.num_envs, dtype=torch.float64)
        self._success = torch.full((self.num_envs,), UNREPORTED, dtype=torch.int8)
        self._steps = torch.zeros(self.num_envs, dtype=torch.int64)

    @torch.no_grad()
    def rollout(self) -> TensorDictBase:
        """Collect one batch."""
        steps = [self._step() for _ in range(self.frames_per_batch // self.num_envs)]
        self.frames += self.frames_per_batch
        return TensorDictBase.stack(steps, 1)

    def _step(self) -> TensorDictBase:
        env, agent, device = self.env, self.agent, self.agent.unit.device
        given = self._current.filter_non_tensor_data().to(device).copy().update(self._carried)
        for key, rows in self.steering.items():
            own = rows.reshape((*env.batch_size, *rows.shape[1:]))
            name = agent.outer_key(getattr(agent.tensor_keys, key, key))
            given.set(name, agent.for_members(own, len(env.batch_size)))
        try:
            step = agent(given)
        except KeyError as error:
            found = list(self._current.keys(True, True))
            raise UsageError(
                f"The agent reads {agent.in_keys}, but the env gives {found}."
            ) from error
        decided = step.select(*agent.out_keys).exclude("next")
        request = self._current.copy().update(decided.to(self._current.device or "cpu"))
        request.set(self._action_key, self._for_env(request[self._action_key]))
        result, self._current = env.step_and_maybe_reset(request)
        # The agent's own entries under "next" win over an env's idea of them.
        after = result["next"].filter_non_tensor_data().to(device).clone().update(step["next"])
        step = step.clone().set("next", after).reshape(self.num_envs)
        done = self._finish(step["next"]).view(*env.batch_size, 1)
        self._carried = after.select(*carried_keys(agent)).clone()
        for value in self._carried.values(True, True):
            value[done[..., 0]] = 0
        self._carried.set(agent.tensor_keys.is_init, done)
        return step

    def _for_env(self, action: Tensor) -> Tensor:
        """A run's agent gives indices, where TorchRL's ``GymEnv`` by default takes one-hot ones."""
        spec = self.env.full_action_spec[self._action_key]
        if type(spec) is OneHot and action.shape == spec.shape[:-1]:
            return functional.one_hot(action, spec.shape[-1]).to(spec.dtype)
        if action.shape != spec.shape:
            raise UsageError(
                f"The agent's actions have shape {list(action.shape)}, but the env takes "
                f"{list(spec.shape)}. Use the env that the agent was built for."
            )
        return action.clone()

    def _finish(self, after: TensorDictBase) -> Tensor:
        """Add scores, end flags and treated rewards to a ``[envs]`` step; return where it ended."""
        keys, rows = self.agent.tensor_keys, self.num_envs
        reward: Tensor = after.get(self._reward_key)
        if not reward.isfinite().all():
            raise UsageError("The task gave a non-finite reward. Fix or wrap the task.")
        flags = [key for key in self.env.done_keys if key == "done"] or self.env.done_keys[:1]
        done = after[flags[0]].reshape(rows, -1).all(-1, keepdim=True)
        self._steps += 1
        if self.time_limit and (late := (self._steps >= self.time_limit) & ~done[:, 0].cpu()).any():
            request = self._current.copy().set("_reset", late.view(*self.env.batch_size, 1))
            self._current, done = self.env.reset(request), done | late[:, None].to(done.device)
        ended = done[:, 0].cpu()
        # An env of make_env's, or an OptionEnv, gives the task's own reward beside the learner's.
        raw_key = (*key_path(self._reward_key)[:-1], RAW_REWARD)
        raw: Any = after.setdefault(raw_key, reward.clone())
        own = raw.reshape(rows, -1).double().mean(-1).cpu()
        self._score += own
        self._read_success(after)
        columns = {RAW_RETURN: self._score.float(), GAME_OVER: ended, SUCCESS: self._success}
        if (over := after.get(GAME_OVER, None)) is not None:
            # A transform, or the time limit here, may end a game that the env would go on with.
            after.set(GAME_OVER, over | (done & ~after[keys.terminated]))
        for name, column in columns.items():
            if after.get(name, None) is None:  # an env of make_env's has them, with its own scores
                after.set(name, column[:, None].to(done.device, copy=True))
        if after.get(keys.done, None) is not None or flags[0] == "done":
            after.set(keys.done, done)
        if self.rewards is not None:
            treated = self.rewards.treat(reward.flatten().double().numpy(force=True))
            reward = torch.from_numpy(treated).view_as(reward).to(done.device)
            self.rewards.restart(np.repeat(ended.numpy(), reward[0].numel()))
        after.set(self._reward_key, reward)
        if self.agent.inner_key(self._reward_key) != keys.reward:
            after.set(keys.reward, reward)
        self._score[ended], self._steps[ended], self._success[ended] = 0, 0, UNREPORTED
        return done.clone()

    def _read_success(self, after: TensorDictBase) -> None:
        for name, lasts in SUCCESS_NAMES.items():
            if isinstance(reported := after.get(name, None), Tensor):
                now = reported.reshape(self.num_envs, -1).any(-1).cpu()
                self._success = (now | (lasts & (self._success == 1))).to(torch.int8)
