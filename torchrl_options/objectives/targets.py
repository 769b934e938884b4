"""The value estimator: targets and advantages for a rollout."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torch.nn.functional import pad
from torchrl.objectives.value import ValueEstimatorBase

from torchrl_options import functional
from torchrl_options.errors import UsageError
from torchrl_options.keys import STEPS_TO_NEXT
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.agent_pass import AgentPass
from torchrl_options.objectives.batch import Batch
from torchrl_options.objectives.ranges import check_settings
from torchrl_options.tracing import is_readable

if TYPE_CHECKING:
    from torchrl_options.objectives.loss import AgentLoss


class OptionTargets(ValueEstimatorBase):
    """The option-aware lambda-return. With one option it is the usual GAE target.

    Once a loss has it as its ``value_estimator``, calling it on a rollout is ``add_targets``.

    Args:
        gamma: the discount.
        lmbda: 0 bootstraps after one step, and 1 only where the rollout breaks off.
        deliberation_cost: charged once for each option that ends within an episode.
        normalize_advantage: standardise the advantages over the rollout.
        fixed_shapes: evaluate every next state, not just those that the rollout does not
            continue from. That spares a wait for a GPU. A graph gets it unasked.
    """

    SETTINGS = ("gamma", "lmbda", "deliberation_cost", "normalize_advantage")
    loss: "AgentLoss | None"

    def __init__(
        self,
        gamma: float = 0.99,
        lmbda: float = 0.95,
        deliberation_cost: float = 0.0,
        normalize_advantage: bool = False,
        fixed_shapes: bool = False,
    ) -> None:
        super().__init__(value_network=None)
        check_settings(gamma=gamma, lmbda=lmbda, deliberation_cost=deliberation_cost)
        self.gamma, self.lmbda = gamma, lmbda
        self.deliberation_cost = deliberation_cost
        self.normalize_advantage = normalize_advantage
        self.fixed_shapes = fixed_shapes
        self.serve(None)

    def serve(self, loss: "AgentLoss | None") -> None:
        """Belong to ``loss``, which does not become a submodule.

        Args:
            loss: the loss whose agent gives the values, or None for no loss.
        """
        object.__setattr__(self, "loss", loss)

    def forward(self, tensordict: TensorDictBase, **_: Any) -> TensorDictBase:
        """Write the targets into a rollout, as :meth:`AgentLoss.add_targets` does.

        Args:
            tensordict: the rollout, ``[*batch, time]``.
            _: further keyword arguments, which are ignored.

        Returns:
            The same rollout, with its targets.
        """
        if self.loss is None:
            raise UsageError("OptionTargets needs an agent. Assign it to a loss's value_estimator.")
        return self.loss.add_targets(tensordict)

    def value_estimate(self, tensordict: TensorDictBase, **_: Any) -> Tensor:
        """Compute the value targets of a rollout, which stays as it is.

        Args:
            tensordict: the rollout, ``[*batch, time]``.
            _: further keyword arguments, which are ignored.

        Returns:
            The targets, ``[*batch, time, 1]``. A group's have the members after time.
        """
        written = self(tensordict.copy())
        assert self.loss is not None
        return self.loss.agent.per_member(written)[self.loss.tensor_keys.value_target]

    def remember(self, outputs: AgentPass, batch: Batch) -> dict[str, Tensor]:
        """Keep the values from before the update, from which the targets are made.

        Args:
            outputs: the agent's pass over the batch.
            batch: the steps, ``[*batch]``.

        Returns:
            ``old_value``, each step's Q(s, option); and ``arrival_value``, the value of arriving
            there with the previous option. Both are ``[*batch]``.
        """
        return {
            "old_value": outputs.value_of(batch.option, batch.option_started),
            "arrival_value": outputs.arrival_value(batch.previous_option, self.deliberation_cost),
        }

    def next_values(self, agent: OptionAgent, batch: Batch, cut: Tensor) -> Tensor:
        """The value of arriving in each step's next state with its option running.

        Args:
            agent: whose networks give the values.
            batch: a ``[*batch, time]`` rollout that has the entries of :meth:`remember`.
            cut: True at the steps that the next column does not continue, ``[*batch, time]``.

        Returns:
            The values, ``[*batch, time]``. They mean nothing where the episode terminated.
        """
        arrival = partial(AgentPass.arrival_value, cost=self.deliberation_cost)
        return self.at_next_states(agent, batch, cut, batch.arrival_value, arrival)

    @torch.no_grad()
    def at_next_states(
        self,
        agent: OptionAgent,
        batch: Batch,
        cut: Tensor,
        remembered: Tensor,
        function: Callable[[AgentPass, Tensor], Tensor],
    ) -> Tensor:
        """Evaluate ``function`` at each step's next state, with that step's option.

        Args:
            agent: whose networks run.
            batch: the rollout, ``[*batch, time]``.
            cut: True at the steps that the next column does not continue, ``[*batch, time]``.
            remembered: ``function`` of each step's own state and previous option, ``[*batch, time,
                ...]``. Where there is no cut, the next column's value is used.
            function: takes a pass over some states and an option for each, and gives their values.

        Returns:
            The values, shaped like ``remembered``. They mean nothing where the episode terminated.
        """
        inner = remembered.ndim - cut.ndim
        known = pad(remembered, (0, 0) * inner + (-1, 1))
        if not batch.has_next(agent.state_keys):
            return known  # the steps that would need one are left out of the loss
        keys, needed, stored = agent.tensor_keys, cut & ~batch.terminated, batch.tensordict["next"]
        found = {key: stored.get(key, None) for key in (*agent.inputs, keys.option_mask)}
        found[keys.statistics_count] = batch.tensordict.get(keys.statistics_count, None)
        if found[keys.is_init] is None:
            found[keys.is_init] = torch.zeros_like(needed).unsqueeze(-1)
        after: dict[Any, Any] = {key: value for key, value in found.items() if value is not None}
        if self.fixed_shapes or not is_readable(needed):
            outputs = AgentPass(agent, TensorDict(after, stored.shape, stored.device))
            return function(outputs, batch.option).where(needed[(..., *[None] * inner)], known)
        rows = needed.nonzero(as_tuple=True)
        if agent.given is not None and not len(rows[0]):
            return known  # a user's function may not expect to get no steps
        picked = {key: value[rows] for key, value in after.items()}
        outputs = AgentPass(agent, TensorDict(picked, rows[0].shape, stored.device))
        return known.index_put(rows, function(outputs, batch.option[rows]))

    def discount(self, batch: Batch) -> Tensor | float:
        """The discount of each step's next value.

        Args:
            batch: the steps, ``[*batch]``.

        Returns:
            ``gamma``. A step of an :class:`OptionEnv` stands for several, so there it is ``gamma``
            to the power of their number, ``[*batch]``.
        """
        steps = batch.tensordict.get(STEPS_TO_NEXT, None)
        if steps is None:
            return self.gamma
        return self.gamma ** steps.view(batch.tensordict.shape).to(batch.old_value)

    def write(self, batch: Batch, reward: Tensor, next_value: Tensor, cut: Tensor) -> None:
        """Store ``value_target`` and ``advantage``.

        Args:
            batch: a ``[*batch, time]`` rollout that has the entries of :meth:`remember`.
            reward: after the terms have adjusted it, ``[*batch, time]``.
            next_value: from :meth:`next_values`, ``[*batch, time]``.
            cut: True at the steps that the next column does not continue, ``[*batch, time]``.
        """
        value = batch.old_value
        target = functional.option_lambda_return(
            reward.to(value.dtype),
            next_value,
            batch.option_started,
            batch.terminated,
            cut,
            gamma=self.discount(batch),
            lmbda=self.lmbda,
            cost=self.deliberation_cost,
        )
        advantage = target - value
        if self.normalize_advantage:
            advantage = functional.standardize(advantage, batch.mean)
        batch.write(value_target=target, advantage=advantage)


def write_stock_targets(
    estimator: ValueEstimatorBase, batch: Batch, reward: Tensor, next_value: Tensor, cut: Tensor
) -> None:
    """Store the targets of one of TorchRL's estimators, given a flat agent's values."""
    steps, keys = batch.tensordict.copy(), estimator.tensor_keys
    columns = {
        keys.value: batch.old_value,
        ("next", keys.value): next_value,
        ("next", keys.reward): reward,
        ("next", keys.done): cut,
        ("next", keys.terminated): batch.terminated,
    }
    for key, column in columns.items():
        steps.set(key, column.unsqueeze(-1))
    with torch.no_grad():
        estimator(steps)
    batch.write(
        value_target=steps[keys.value_target][..., 0], advantage=steps[keys.advantage][..., 0]
    )
