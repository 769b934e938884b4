"""Option values and returns. Per-step tensors are ``[*batch]``, with time last where it matters."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchrl_options.functional.shapes import check_same_shape


def pick(values: Tensor, index: Tensor) -> Tensor:
    """From ``values`` of shape ``[*batch, n]``, the entries at ``index`` of shape ``[*batch]``.

    Args:
        values: ``[*batch, n]``.
        index: integers below n, ``[*batch]``.

    Returns:
        One value for each index, ``[*batch]``.
    """
    if values.shape[:-1] != index.shape:
        raise ValueError(
            f"Expected an index of shape {list(values.shape[:-1])}, got {list(index.shape)}."
        )
    return values.gather(-1, index.unsqueeze(-1)).squeeze(-1)


def arrival_value(
    option_value: Tensor, state_value: Tensor, termination: Tensor, cost: float = 0.0
) -> Tensor:
    """Value of reaching a state with an option still running (Hyun et al. 2019, eq. 3).

    Args:
        option_value: Q(s, ω), ``[*batch]``.
        state_value: V(s), ``[*batch]``.
        termination: the probability β(s, ω) that the option ends here, ``[*batch]``.
        cost: paid only if it ends.

    Returns:
        (1 - β) Q + β (V - cost), ``[*batch]``.
    """
    check_same_shape(option_value, state_value, termination)
    return torch.lerp(option_value, state_value - cost, termination)


def option_lambda_return(
    reward: Tensor,
    next_value: Tensor,
    option_started: Tensor,
    terminated: Tensor,
    cut: Tensor,
    *,
    gamma: Tensor | float,
    lmbda: float,
    cost: float = 0.0,
) -> Tensor:
    """The lambda-return of each step, less ``cost`` for every option that ends along it.

    Args:
        reward: the reward that follows each step.
        next_value: the arrival value of the next state, for the option that was running.
        option_started: whether the step began with a newly drawn option.
        terminated: whether nothing follows the step; ``next_value`` is then ignored.
        cut: whether the next column belongs to another episode. The last column is always cut.
        gamma: the discount, as one number or as one for each step.
        lmbda: 0 bootstraps after one step, and 1 only where the return is cut.
        cost: the deliberation cost.

    Returns:
        The targets, ``[*batch, time]``, which is also the shape of each tensor above.
    """
    check_same_shape(reward, next_value, option_started, terminated, cut)
    continues = pad(~(cut | terminated)[..., :-1], (0, 1))
    trace = lmbda * continues.to(reward.dtype)
    next_cost = cost * _later(option_started.to(reward.dtype), 1)
    expected = (1 - trace) * next_value.masked_fill(terminated, 0.0)
    return _reverse_scan(reward + gamma * (expected - trace * next_cost), gamma * trace)


def standardize(values: Tensor, mean: Callable[[Tensor], Tensor] = torch.mean) -> Tensor:
    """Shift and scale all entries together, to mean 0 and deviation 1 as ``mean`` weighs them.

    Args:
        values: of any shape.
        mean: takes the mean of such a tensor, as over several processes.

    Returns:
        A tensor of the same shape.
    """
    centred = values - mean(values)
    return centred / (mean(centred.square()).sqrt() + 1e-8)


def explained_variance(prediction: Tensor, target: Tensor) -> Tensor:
    """One for a prediction that is right up to a constant, zero for a constant prediction.

    Args:
        prediction: of any shape.
        target: of the same shape.

    Returns:
        One minus the variance of the error over that of the target, as one number.
    """
    return 1 - (target - prediction).var(correction=0) / target.var(correction=0)


def _reverse_scan(offset: Tensor, factor: Tensor) -> Tensor:
    """Solve ``x[t] = offset[t] + factor[t] * x[t + 1]`` in log2(time) vectorised passes."""
    span = 1
    while span < offset.shape[-1]:
        if span > 1:
            factor = factor * _later(factor, span // 2)
        offset = offset.addcmul(factor, _later(offset, span))
        span *= 2
    return offset


def _later(values: Tensor, steps: int) -> Tensor:
    return pad(values, (-steps, steps))
