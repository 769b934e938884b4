"""Steps only some rows of a TorchRL env, by TorchRL's ``_step`` mask."""

from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor
from torchrl.data import OneHot
from torchrl.envs import (
    CatFrames,
    EnvBase,
    GymWrapper,
    ParallelEnv,
    SerialEnv,
    TimeMaxPool,
    TransformedEnv,
)

from torchrl_options.envs.vector import VectorEnv
from torchrl_options.errors import UsageError
from torchrl_options.functional import one_hot


class PartialStepper:
    """Keeps the state of each row of ``env``, whose actions go under ``action_key``.

    Attributes:
        current: every row's latest entries, ``[rows]``.
    """

    def __init__(self, env: EnvBase, action_key: NestedKey) -> None:
        if env.action_keys != [action_key] or "done" not in env.done_keys:
            raise UsageError(
                f"The agent writes {action_key!r}, but the env reads {env.action_keys} and ends by "
                f"{env.done_keys}. Use the env that the agent was built for."
            )
        if len(env.reward_keys) != 1:
            raise UsageError(f"The env must declare one reward, and it has {env.reward_keys}.")
        self.env, self.action_key = env, action_key
        base, transforms = env, list[Any]()
        while isinstance(base, TransformedEnv):
            base, transforms = base.base_env, [*transforms, *base.transform.modules()]
        if isinstance(base, GymWrapper) and env.batch_size.numel() > 1:
            raise UsageError(
                "A Gymnasium vector env cannot step some rows while others wait. Use make_env, or "
                "a SerialEnv or ParallelEnv of single envs."
            )
        remembering = [each for each in transforms if isinstance(each, CatFrames | TimeMaxPool)]
        if remembering and env.batch_size.numel() > 1:
            raise UsageError(
                f"{type(remembering[0]).__name__} around a batch would also take in the rows that "
                "wait. Put it in each env of a SerialEnv, or use make_env's frame_stack."
            )
        changed = {key for each in transforms for key in getattr(each, "out_keys", None) or ()}
        known = isinstance(base, VectorEnv | SerialEnv | ParallelEnv) and len(base.batch_size) == 1
        own = [] if known or not base.batch_locked else base.observation_spec.keys(True, True)
        self._watched = [key for key in own if key not in changed]

    def reset(self, chosen: Tensor | None) -> None:
        """Start new episodes where the ``[*batch, 1]`` mask says, or else everywhere."""
        request = None if chosen is None else self._request().set("_reset", chosen.clone())
        self.current = _rows(self.env.reset(request))

    def step(self, rows: Tensor, action: Tensor) -> TensorDictBase:
        """Take one ``action`` in each of these ``rows``; return their ``"next"`` entries."""
        env, spec = self.env, self.env.full_action_spec[self.action_key]
        if type(spec) is OneHot and action.ndim == 1:  # a run's agent gives indices
            action = one_hot(action, spec.shape[-1])
        actions = spec.zero().reshape(len(self.current), *action.shape[1:]).clone()
        rows = rows.to(actions.device)
        actions[rows] = action.to(actions)
        request = self._request().set(self.action_key, actions.view(spec.shape))
        active = torch.zeros(len(actions), dtype=torch.bool, device=rows.device).index_fill(
            0, rows, 1
        )
        if len(rows) < len(active):
            request.set("_step", active.view(env.batch_size))
        after = _rows(env.step(request)["next"])
        self._check_waited(after, ~active)
        stepped = after[rows]
        for key, value in self.current.items(True, True):
            if (new := stepped.get(key, None)) is not None:
                value[rows] = new
        return stepped

    def _request(self) -> TensorDictBase:
        return self.current.clone().reshape(self.env.batch_size)

    def _check_waited(self, after: Any, waiting: Tensor) -> None:
        for key in self._watched if waiting.any() else ():
            before = self.current.get(key, None)
            if before is not None and not before[waiting].double().allclose(
                after[key][waiting].double(), 0, 0, equal_nan=True
            ):
                raise UsageError(
                    f"The env changed {key!r} in rows that its '_step' mask told to wait. Have it "
                    "leave those as they are, or batch single envs with SerialEnv or ParallelEnv."
                )


def _rows(tensordict: TensorDictBase) -> TensorDictBase:
    return tensordict.filter_non_tensor_data().to_tensordict().reshape(-1)
