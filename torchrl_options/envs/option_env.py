"""The semi-MDP over an agent's options, as a TorchRL env."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import Categorical, Unbounded
from torchrl.envs import EnvBase, ExplorationType, set_exploration_type

from torchrl_options.envs.partial_steps import PartialStepper
from torchrl_options.envs.simulator import SUCCESS_NAMES
from torchrl_options.errors import UsageError, check_positive
from torchrl_options.functional import one_hot, pick, sample_categorical
from torchrl_options.keys import RAW_REWARD, STEPS_TO_NEXT


class OptionEnv(EnvBase):
    """An env whose action is one of an agent's options, which then runs to its end.

    A step gives the discounted sum of the rewards on the way, and their plain sum as
    ``raw_reward``. It writes their number into the root's ``steps_to_next_obs``, where TorchRL's
    losses and value estimators read it; under ``"next"`` that entry is only a placeholder.
    ``action_mask`` says which options may start. In a batch, a row whose option has ended waits for
    the others, and takes no step meanwhile.

    Where a time limit or ``max_steps`` interrupts an option that could also start there, the mask
    allows only that option, so that a learner bootstraps from its value.

    Args:
        env: a TorchRL env with one actor. Put any ``ParallelEnv`` here, not around this env.
        agent: has the options. Its selector and its critic are not used, and it is not trained.
        gamma: the discount of each step of ``env``. Give the learner the same.
        max_steps: interrupt an option after this many steps, in case it never ends.
        greedy: let the options take their likeliest actions. The exploration type in force is the
            learner's, and does not reach them.

    Examples:
        >>> import torchrl_options as tro
        >>> env = tro.make_env("FourRooms", num_envs=2)
        >>> options = [tro.Option(policy=move, termination=3) for move in range(4)]
        >>> agent = tro.make_agent(env.observation_spec, env.action_spec, options=options)
        >>> OptionEnv(env, agent).rollout(1)["steps_to_next_obs"].shape
        torch.Size([2, 1, 1])
    """

    def __init__(
        self,
        env: EnvBase,
        agent: Any,
        gamma: float = 0.99,
        max_steps: int = 1000,
        greedy: bool = False,
    ) -> None:
        if not isinstance(env, EnvBase):
            raise UsageError(
                f"OptionEnv takes a TorchRL env, not a {type(env).__name__}. make_env builds one "
                "from a task's name, or from a function that makes a Gymnasium env."
            )
        if STEPS_TO_NEXT in env.observation_spec.keys():  # noqa: SIM118
            raise UsageError("OptionEnv needs an env of single steps, not another OptionEnv.")
        if getattr(agent, "num_options", 1) < 2 or hasattr(agent, "group"):
            raise UsageError("OptionEnv needs an agent with two or more options, and no group.")
        if not 0 <= gamma <= 1:
            raise UsageError(f"gamma must be in [0, 1], got {gamma}.")
        check_positive("max_steps", max_steps)
        super().__init__(batch_size=env.batch_size, device=env.device)
        self.env, self.agent, self.gamma, self.max_steps = env, agent, gamma, max_steps
        self._mode = ExplorationType.DETERMINISTIC if greedy else ExplorationType.RANDOM
        self._stepper = PartialStepper(env, agent.tensor_keys.action)
        self.is_closed = False
        batch, count = env.batch_size, agent.num_options
        self._start = agent.initial_state(batch.numel())
        spec = env.observation_spec.clone()
        for key in (*self._start.keys(True, True), "action_mask"):
            if key != "is_init":
                spec.pop(key, None)
        self._shown = [*spec.keys(True, True), *env.done_keys]
        spec["action_mask"] = Categorical(2, (*batch, count), dtype=torch.bool)
        spec[STEPS_TO_NEXT], spec[RAW_REWARD] = Unbounded((*batch, 1)), Unbounded((*batch, 1))
        self.observation_spec = spec
        self.action_spec = Categorical(count, batch)
        self.reward_spec = Unbounded((*batch, 1))
        self.full_done_spec = env.full_done_spec.clone()

    def rand_action(self, tensordict: TensorDictBase | None = None) -> TensorDictBase:
        """Choose evenly among the options that may start."""
        tensordict = super().rand_action(tensordict)
        if (mask := tensordict.get("action_mask", None)) is not None:
            tensordict.set("action", sample_categorical(mask.float()))
        return tensordict

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.env.close(raise_if_closed=False)
        super().close(raise_if_closed=raise_if_closed)

    def state_dict(self, *_: Any, **__: Any) -> Any:
        """That of the env under it."""
        return self.env.state_dict()

    def load_state_dict(self, state_dict: Any, **settings: Any) -> Any:
        return self.env.load_state_dict(state_dict, **settings)

    def _set_seed(self, seed: Any) -> None:
        self.env.set_seed(seed)

    def _reset(self, tensordict: TensorDictBase | None = None, **_: Any) -> TensorDictBase:
        chosen = None if tensordict is None else tensordict.get("_reset", None)
        self._stepper.reset(chosen)
        if chosen is None:
            self._carried = self._start.clone()
            self._mask = self._allowed_at_start(torch.arange(len(self._start)))
        else:
            rows = chosen.flatten().nonzero()[:, 0].cpu()
            self._carried[rows] = self._start[rows]
            self._mask[rows] = self._allowed_at_start(rows)
        return self._outcome(raw_reward=torch.zeros(len(self._mask), 1))

    @torch.no_grad()
    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        agent, keys, device = self.agent, self.agent.tensor_keys, self._mask.device
        option = self._checked(tensordict["action"])
        total, raw, steps = torch.zeros(3, len(option), device=device)
        rows = torch.arange(len(option), device=device)
        lasting = [name for name, lasts in SUCCESS_NAMES.items() if lasts and name in self._shown]
        succeeded = {
            name: torch.zeros_like(self._stepper.current[name]).to(device) for name in lasting
        }
        while len(rows):
            with set_exploration_type(self._mode):
                decided = agent.follow(self._inputs(rows), option[rows], started=steps[rows] == 0)
            self._carried[rows] = decided["next"].set(keys.is_init, decided[keys.is_init] & False)
            after = self._stepper.step(rows, decided[keys.action]).to(device)
            total[rows] += self.gamma ** steps[rows] * after[self.env.reward_key][:, 0].float()
            raw[rows] += after.get(RAW_REWARD, after[self.env.reward_key])[:, 0].float()
            steps[rows] += 1
            for name, so_far in succeeded.items():
                so_far[rows] = so_far[rows].maximum(after[name])
            going = ~after["terminated"][:, 0]
            self._mask[rows[~going]] = True
            rows, cut_off = rows[going], after["done"][going, 0]
            if len(rows):
                rows = self._continuing(rows, option[rows], cut_off, steps[rows] >= self.max_steps)
        duration = steps.view(*self.batch_size, 1)
        if STEPS_TO_NEXT in tensordict.keys():  # noqa: SIM118
            tensordict[STEPS_TO_NEXT].copy_(duration)  # under a transform, only tensors are shared
        else:
            tensordict.set(STEPS_TO_NEXT, duration.clone())
        return self._outcome(reward=total[:, None], raw_reward=raw[:, None], **succeeded)

    def _continuing(self, rows: Tensor, option: Tensor, cut_off: Tensor, long: Tensor) -> Tensor:
        """Those ``rows`` whose option takes another step. The others get their masks."""
        termination, mask = self.agent.outlook(self._inputs(rows))
        ended = torch.rand_like(termination) < termination
        stuck = ~mask.any(-1)
        if (stuck & ended & ~cut_off).any():
            raise self.agent.execution.nothing_may_start(int(option[stuck & ended & ~cut_off][0]))
        goes_on = stuck | (~ended & pick(mask, option))
        self._mask[rows] = one_hot(option, mask.shape[-1]).where(goes_on[:, None], mask)
        return rows[~(ended | cut_off | long)]

    def _allowed_at_start(self, rows: Tensor) -> Tensor:
        mask = self.agent.outlook(self._inputs(rows))[1].clone()
        if not mask.any(-1).all():
            raise self.agent.execution.nothing_may_start(None)
        return mask

    def _checked(self, action: Tensor) -> Tensor:
        names = self.agent.option_names
        if action.shape != self.batch_size or ((action < 0) | (action >= len(names))).any():
            raise UsageError(
                f"OptionEnv takes an index from 0 to {len(names) - 1} for each env, of shape "
                f"{list(self.batch_size)}; got {action.tolist()}."
            )
        option = action.flatten().long().to(self._mask.device)
        if not (allowed := pick(self._mask, option)).all():
            raise UsageError(
                f"The option {names[option[~allowed][0]]!r} may not start here. Have the policy "
                "and its exploration honour 'action_mask', as with action_mask_key='action_mask'."
            )
        return option

    def _inputs(self, rows: Tensor) -> TensorDictBase:
        observed = self._stepper.current[rows.cpu()].to(self._start["is_init"].device)
        return observed.update(self._carried[rows])

    def _outcome(self, **entries: Any) -> TensorDictBase:
        shown = (
            self._stepper.current.select(*self._shown)
            .clone()
            .set("action_mask", self._mask.clone())
        )
        # Should the duration fail to reach the root, a learner must not take this for one.
        shown.set(STEPS_TO_NEXT, torch.full((len(shown), 1), torch.nan))
        return shown.update(entries).reshape(self.batch_size)
