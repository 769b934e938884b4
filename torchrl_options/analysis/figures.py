"""Figures of what options do. Each takes a profile or tensors, and returns a Matplotlib figure."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.manifold import TSNE
from torch import Tensor

from torchrl_options.analysis import style
from torchrl_options.analysis.profile import OptionProfile
from torchrl_options.functional import option_pairs
from torchrl_options.modules.action_distribution import ActionDistribution
from torchrl_options.modules.distributions import (
    CategoricalActions,
    GaussianActions,
    MultiCategoricalActions,
)


def plot_use(profile: OptionProfile) -> Figure:
    """Each option's share of the steps, and the lengths of its unbroken runs.

    Args:
        profile: from :func:`~torchrl_options.profile_options`.

    Returns:
        A figure with a bar chart and a box plot.
    """
    figure, (use, lengths) = style.panels(2)
    style.option_bars(use, profile.use.numpy(), "share of steps", profile.names)
    options = range(len(profile.use))
    runs = [profile.run_lengths[profile.run_options == k].numpy() for k in options]
    boxes = lengths.boxplot(
        runs, positions=options, patch_artist=True, whis=(0, 100), medianprops={"color": "black"}
    )
    for k, box in enumerate(boxes["boxes"]):
        box.set_facecolor(style.color(k))
    lengths.set(xlabel="option", ylabel="steps in an unbroken run", yscale="log")
    style.name_columns(lengths, profile.names)
    return figure


def plot_distances(profile: OptionProfile) -> Figure:
    """The mean Hellinger distance and KL divergence of each pair.

    Args:
        profile: from :func:`~torchrl_options.profile_options`.

    Returns:
        A figure with a K × K heat map for each of the two.
    """
    figure, grid = style.panels(2, 3.6)
    count = len(profile.use)
    first, second = option_pairs(count)
    measures = [("Hellinger distance", profile.hellinger, 1.0), ("KL (nats)", profile.kl, None)]
    for axes, (title, values, top) in zip(grid, measures, strict=True):
        matrix = torch.full((count, count), torch.nan)
        matrix[first, second] = matrix[second, first] = values.mean(0)
        style.heatmap(axes, matrix.numpy(), title, top, profile.names)
    return figure


def plot_switches(profile: OptionProfile) -> Figure:
    """Which option is drawn when each one ends.

    Args:
        profile: from :func:`~torchrl_options.profile_options`.

    Returns:
        A figure with a K × K heat map. A row holds the shares of one option's endings.
    """
    figure, (axes,) = style.panels(1, 3.6)
    figure.set_figwidth(style.WIDTH / 2)
    shares = profile.switches / profile.switches.sum(1, keepdim=True)
    style.heatmap(axes, shares.numpy(), "Share of each option's endings", 1.0, profile.names)
    axes.set(xlabel="option drawn next", ylabel="option that ended")
    return figure


def plot_features(profile: OptionProfile) -> Figure:
    """t-SNE of the policy's features, by the option that was running.

    Args:
        profile: from :func:`~torchrl_options.profile_options`.

    Returns:
        A figure with a dot for each sampled state.
    """
    features, inverse = profile.features.unique(dim=0, return_inverse=True)
    points = np.zeros((len(features), 2))
    if min(features.shape) > 1:
        perplexity = min(30, (len(features) - 1) / 2)
        points = TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(features)
    # Visits to one state would hide each other.
    jitter = np.random.default_rng(0).normal(size=(len(inverse), 2)) * 0.005 * np.ptp(points)
    points = points[inverse.numpy()] + jitter
    figure, (axes,) = style.panels(1, 5.0)
    dots = {}
    for k in profile.use.argsort(descending=True).tolist():
        marker = style.MARKERS[(k + k // 8) % len(style.MARKERS)]
        own = points[profile.feature_options.numpy() == k]
        dots[k] = axes.scatter(own[:, 0], own[:, 1], 14, style.color(k), marker=marker)
    axes.set(xlabel="t-SNE 1", ylabel="t-SNE 2", xticks=[], yticks=[])
    most_used, names = sorted([*dots][: len(style.COLORS)]), style.labels(profile.names)
    entries = [dots[k] for k in most_used], [names[k] for k in most_used]
    figure.legend(*entries, loc="outside right center", frameon=False, markerscale=1.6)
    return figure


def plot_timeline(option: Tensor, reward: Tensor, num_options: style.Options) -> Figure:
    """The running option and the score at each step of one episode.

    Args:
        option: the one running at each step, ``[time]``.
        reward: of each step, ``[time]``.
        num_options: the number of options, or their names.

    Returns:
        A figure with the options above and the score so far below.
    """
    names = style.ticks(num_options)
    figure, (options, score) = style.panels(
        2, min(1.5 + len(names) / 12, 3.0), columns=1, sharex=True
    )
    for k in range(len(names)):
        steps = [(t, 1) for t in (option == k).nonzero().flatten().tolist()]
        options.broken_barh(steps, (k - 0.4, 0.8), color=style.color(k), linewidth=0.3)
    options.set_yticks(*style.thinned(num_options))
    options.set(ylabel="option", ylim=(len(names) - 0.5, -0.5))
    score.plot(range(len(reward) + 1), [0, *reward.cumsum(0).tolist()], color="#222222")
    score.set(xlabel="step", ylabel="score so far", xlim=(0, len(reward)))
    score.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def plot_reward_components(
    components: Mapping[str, Tensor], option: Tensor, num_options: style.Options
) -> Figure:
    """A histogram of each per-step quantity for each option.

    Args:
        components: the quantities by name, each ``[*batch]``. Only finite values count.
        option: the one running at each step, ``[*batch]``.
        num_options: the number of options, or their names.

    Returns:
        A figure with a panel for each quantity.
    """
    figure, grid = style.panels(len(components))
    for axes, (name, values) in zip(grid, components.items(), strict=True):
        known = values.isfinite()
        edges = np.histogram_bin_edges(values[known].double(), 40)
        for k in range(len(style.ticks(num_options))):
            counts, _ = np.histogram(values[known & (option == k)], edges)
            axes.stairs(counts, edges, color=style.color(k), linewidth=1.5, baseline=None)
        axes.set_xlabel(name, parse_math=False)
        axes.set(ylabel="steps", yscale="symlog", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(4))
    style.option_legend(figure, num_options)
    return figure


def plot_forced_returns(returns: Tensor, names: Sequence[str] = ()) -> Figure:
    """Each option's mean score when it alone acts.

    Args:
        returns: the score of each game, ``[K, games]``.
        names: of the options; by default their numbers.

    Returns:
        A figure with a bar for each option and a dot for each game.
    """
    figure, (axes,) = style.panels(1)
    style.option_bars(axes, returns.mean(1).numpy(), "return when forced", names or len(returns))
    axes.plot(range(len(returns)), returns.numpy(), "o", color="black", markersize=3)
    return figure


def plot_policies(
    policies: ActionDistribution,
    option: Tensor,
    num_options: style.Options,
    pictures: Sequence[np.ndarray] = (),
) -> Figure:
    """All options' action distributions in a few states.

    Args:
        policies: those of all options, with parameters ``[states, K, n]``.
        option: the one running in each state, ``[states]``.
        num_options: the number of options, or their names.
        pictures: an image of each state, to draw above its distributions; by default none.

    Returns:
        A figure with a column for each state.
    """
    if isinstance(policies, MultiCategoricalActions):  # its choices are drawn side by side
        policies = CategoricalActions(torch.cat([part.log_probs for part in policies.parts], -1))
    count, names = len(option), style.labels(num_options)
    figure, grid = style.panels(count * (2 if pictures else 1), 2.8, columns=count)
    for axes, picture in zip(grid, pictures, strict=False):
        axes.imshow(picture, interpolation="nearest")
        axes.set_axis_off()
    for state, axes in enumerate(grid[-count:]):
        if isinstance(policies, CategoricalActions):
            _draw_probabilities(axes, policies.log_probs[state].exp().numpy(force=True))
        elif isinstance(policies, GaussianActions):
            mode = policies.mode()[state].reshape(policies.scale[state].shape)
            _draw_gaussians(axes, mode.cpu(), policies.scale[state].cpu())
        axes.set_title(f"{names[option[state]]} is running" * (len(names) > 1), fontsize=10)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if len(names) > 1:
        style.option_legend(figure, num_options)
    return figure


def _draw_probabilities(axes: Axes, probs: np.ndarray) -> None:
    """A row per option in its colour, as opaque as the action is likely. One option gets bars."""
    if len(probs) == 1:
        axes.bar(range(probs.shape[1]), probs[0], color=style.color(0))
        axes.set(xlabel="action", ylabel="probability")
        return
    colors = np.array([to_rgb(style.color(k)) for k in range(len(probs))])
    axes.imshow(1 - probs[..., None].clip(0, 1) * (1 - colors[:, None]), aspect="auto")
    axes.set(xlabel="action", ylabel="option", yticks=style.thinned(len(probs))[0])
    axes.tick_params(labelsize=8)


def _draw_gaussians(axes: Axes, mode: Tensor, scale: Tensor) -> None:
    count, size = mode.shape
    for k in range(count):
        place = np.arange(size) + 0.7 * (k + 0.5) / count - 0.35
        axes.errorbar(place, mode[k], scale[k], fmt="o", color=style.color(k), ms=3, lw=1)
    axes.set(xlabel="action dimension", ylabel="greedy action ± scale")
