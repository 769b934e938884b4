"""How options are used, and how far apart they are."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchrl_options.functional import one_hot, pair_weights


def option_use(option: Tensor, num_options: int) -> Tensor:
    """The fraction of steps that each option takes.

    Args:
        option: the one running at each step, ``[*batch]``.
        num_options: K, the number of options.

    Returns:
        Fractions that sum to one, ``[K]``.
    """
    return one_hot(option.flatten(), num_options).double().mean(0)


def option_changes(option: Tensor, previous_option: Tensor, is_init: Tensor) -> Tensor:
    """How often the option changed. An episode's start counts as a change.

    Args:
        option: the one running at each step, ``[*batch]``.
        previous_option: the one at the step before, ``[*batch]``.
        is_init: True at the first step of an episode, ``[*batch]``.

    Returns:
        The number of changes, a scalar.
    """
    return (is_init | (option != previous_option)).sum()


def option_duration(option: Tensor, previous_option: Tensor, is_init: Tensor) -> Tensor:
    """Mean steps between changes of option. An episode's start counts as a change.

    Args:
        option: the one running at each step, ``[*batch]``.
        previous_option: the one at the step before, ``[*batch]``.
        is_init: True at the first step of an episode, ``[*batch]``.

    Returns:
        A scalar. With no change at all it is the number of steps, which is a lower bound.
    """
    return option.numel() / option_changes(option, previous_option, is_init).clamp(min=1)


def termination_rate(option_started: Tensor, is_init: Tensor) -> Tensor:
    """How often a running option ended, whether or not the same one was then drawn again.

    Args:
        option_started: True where an option was drawn, ``[*batch]``.
        is_init: True at the first step of an episode, ``[*batch]``. Those steps are left out.

    Returns:
        The fraction of the other steps at which one ended, a scalar.
    """
    return (option_started & ~is_init).sum() / (~is_init).sum().clamp(min=1)


def use_weighted_mean(pairwise: Tensor, use: Tensor) -> Tensor:
    """Mean of a value per pair of options, weighted by the product of their use.

    Args:
        pairwise: the values, ``[K(K-1)/2]``, in the order of
            :func:`~torchrl_options.functional.option_pairs`.
        use: each option's fraction of the steps, ``[K]``.

    Returns:
        A scalar. It is zero when only one option is used.
    """
    return (pair_weights(use) * pairwise).sum()


def effective_options(use: Tensor) -> Tensor:
    """The number of equally used options that would have the same entropy.

    Args:
        use: each option's fraction of the steps, ``[K]``.

    Returns:
        A scalar from 1 to K.
    """
    return torch.special.entr(use).sum().exp()


def switch_counts(
    option: Tensor, previous_option: Tensor, ended: Tensor, num_options: int
) -> Tensor:
    """How often each option ended and gave way to each option, itself included.

    Args:
        option: the one running at each step, ``[*batch]``.
        previous_option: the one at the step before, ``[*batch]``.
        ended: True where the previous option ended, ``[*batch]``.
        num_options: K, the number of options.

    Returns:
        ``[K, K]`` counts, with a row for the option that ended and a column for the next.
    """
    cell = previous_option[ended] * num_options + option[ended]
    return cell.bincount(minlength=num_options**2).view(num_options, num_options)


def option_runs(option: Tensor, is_init: Tensor) -> tuple[Tensor, Tensor]:
    """Split steps into unbroken runs of one option.

    Args:
        option: the one running at each step, ``[*batch, time]``.
        is_init: True at the first step of an episode, ``[*batch, time]``. A run also breaks there,
            and at the edges of the batch.

    Returns:
        The option and the length of each run, both ``[runs]``.
    """
    changed = pad(option[..., 1:] != option[..., :-1], (1, 0), value=True)
    starts = (is_init | changed).flatten()
    return option.flatten()[starts], (starts.cumsum(0) - 1).bincount()
