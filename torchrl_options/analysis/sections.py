"""The sections of a run's report. Each function yields those that apply."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrl_options.analysis import curves, figures, maps
from torchrl_options.analysis.curves import Curve
from torchrl_options.analysis.page import Row, Section, format_cell
from torchrl_options.analysis.profile import OptionProfile
from torchrl_options.analysis.scores import mean_interval
from torchrl_options.envs.four_rooms import CELLS
from torchrl_options.functional import option_pairs
from torchrl_options.keys import RAW_REWARD
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.agent_pass import AgentPass
from torchrl_options.modules.distributions import CategoricalActions

OPTION_METRICS = {
    "hellinger": "Hellinger distance",
    "option_duration": "option duration (steps)",
    "termination_rate": "termination rate",
}
UPDATE_METRICS = {
    "entropy": "entropy (nats)",
    "loss_critic": "value loss",
    "explained_variance": "explained variance",
    "kl_approx": "KL per update (nats)",
    "clip_fraction": "clip fraction",
    "discriminator_accuracy": "discriminator accuracy",
    "own_reward": "options' own reward",
    "skill_reward": "learned reward",
    "skill_accuracy": "classifier accuracy",
}
SHOWN_STATES = 4


def training(metrics: Mapping[str, Curve], has_levels: bool) -> Iterator[Section]:
    """Everything that the logged metrics alone can show."""
    labels = {
        "train_return": "training",
        "eval_return": "unseen levels" if has_levels else "evaluation",
    }
    returns = {label: metrics[name] for name, label in labels.items() if name in metrics}
    panels = {"return": returns}
    if "train_length" in metrics:
        panels["steps per game"] = {"training": metrics["train_length"]}
    successes = {"success_rate": "training", "eval_success_rate": labels["eval_return"]}
    if rates := {label: metrics[name] for name, label in successes.items() if name in metrics}:
        panels["success rate"] = rates
    if has_levels and "return_gap" in metrics:
        panels["training minus unseen levels"] = {"gap": metrics["return_gap"]}
    if returns:
        text = "Raw scores. The training return is the mean of the last 100 whole games."
        text += " Evaluation is on unseen levels." * has_levels
        data = _rows(metrics, [*labels, *successes, "train_length", "return_gap"])
        yield Section("returns", "Learning curves", text, curves.plot_curves(panels), data=data)

    use = [name for name in metrics if name.startswith("option_use/")]
    names = (OPTION_METRICS if len(use) > 1 else {}) | UPDATE_METRICS
    if panels := {label: {label: metrics[n]} for n, label in names.items() if n in metrics}:
        text = "Each point covers the frames since the one before."
        figure = curves.plot_curves(panels, 2.4)
        yield Section("diagnostics", "Diagnostics", text, figure, data=_rows(metrics, names))
    if len(use) > 1:
        text = "When one colour fills the height, the other options have stopped learning."
        options = [name.removeprefix("option_use/") for name in use]
        figure = curves.plot_use_over_training([metrics[name] for name in use], options)
        yield Section(
            "use_over_training", "Use over training", text, figure, data=_rows(metrics, use)
        )


def usage(profile: OptionProfile) -> Iterator[Section]:
    """How much, how long and in what order the options run."""
    text = (
        f"In effect {profile.effective_options:.2f} options are used. The option changes every "
        f"{profile.duration:.1f} steps, and has a chance of {profile.termination_rate:.1%} to end "
        "at each step. A run is an unbroken stretch of one option. Boxes show quartiles and "
        "extremes; the ends of the sample cut some runs short."
    )
    lengths = [profile.run_lengths[profile.run_options == k] for k in range(len(profile.use))]
    table = [
        {
            "option": profile.names[k],
            "share of steps": share,
            "runs": len(runs),
            "mean run": runs.float().mean().item(),
        }
        for k, (share, runs) in enumerate(zip(profile.use.tolist(), lengths, strict=True))
    ]
    yield Section("use", "Use and duration", text, figures.plot_use(profile), table)
    text = "On the diagonal, an option ended and was drawn again. An empty row never ended."
    data = [
        {"ended": i, "drawn": j, "count": count.item()}
        for (i, j), count in np.ndenumerate(profile.switches.numpy())
    ]
    yield Section("switches", "Switches", text, figures.plot_switches(profile), data=data)


def differences(profile: OptionProfile) -> Iterator[Section]:
    """How far apart the options are, in what they do and in where they run."""
    measures = {"Hellinger": profile.hellinger, "KL": profile.kl}
    table: list[Row] = [
        {
            "measure": name,
            "mean": values.mean().item(),
            "deviation": values.std(correction=0).item(),
        }
        for name, values in measures.items()
    ]
    table.append(
        {
            "measure": "Hellinger, weighted by use",
            "mean": profile.hellinger_weighted,
            "deviation": None,
        }
    )
    data = [
        {
            "first": i,
            "second": j,
            "measure": name,
            "mean": pair.mean().item(),
            "deviation": pair.std(correction=0).item(),
        }
        for name, values in measures.items()
        for i, j, pair in zip(
            *(k.tolist() for k in option_pairs(len(profile.use))), values.T, strict=True
        )
    ]
    text = (
        "Between the options' action distributions, over states and pairs. KL is the mean of both "
        "directions. Options that never run can differ at no cost, so trust the weighted mean."
    )
    if profile.learned is not None:
        text += " A given policy counts as having almost no noise, so its KL says little."
    yield Section("distances", "Distances", text, figures.plot_distances(profile), table, data)
    text = "Each point is a state's features. Patches of one colour are an option's own states."
    yield Section("features", "Features by option", text, figures.plot_features(profile))


@torch.no_grad()
def behaviour(
    agent: OptionAgent,
    sample: TensorDictBase,
    pictures: Sequence[np.ndarray],
    components: Mapping[str, Tensor],
) -> Iterator[Section]:
    """The first episode of a ``[num_envs, time]`` sample, and the reward ``components`` of all."""
    keys = agent.tensor_keys
    episode = sample[0, : int((sample["next", keys.done][0].cumsum(0) == 0).sum()) + 1]
    reward = episode["next"].get(RAW_REWARD, episode["next", keys.reward])[:, 0].cpu()
    option = episode[keys.option].cpu()
    if agent.num_options > 1:
        figure = figures.plot_timeline(option, reward, agent.option_names)
        steps = enumerate(zip(option.tolist(), reward.tolist(), strict=True))
        data = [{"step": t, "option": k, "reward": r} for t, (k, r) in steps]
        yield Section("timeline", "One episode", "The sample's first episode.", figure, data=data)

    times = torch.linspace(0, len(episode) - 1, SHOWN_STATES).long().unique()
    shown = [pictures[t] for t in times] if pictures else []
    policies = AgentPass(agent, episode[times]).shown_policies()
    figure = figures.plot_policies(policies, option[times], agent.option_names, shown)
    text = f"At steps {', '.join(map(str, times.tolist()))} of the sample's first episode."
    if agent.num_options > 1 and isinstance(policies, CategoricalActions):
        text += " White is probability 0, and full colour is 1."
    if agent.given is not None and agent.given.policies is not None:
        text += " Here and in the distances, a given policy counts as taking its greedy action."
    yield Section("policies", "Action distributions", text, figure)

    if components and agent.num_options > 1:
        option = sample[keys.option].cpu()
        table = [
            {"option": agent.option_names[k]}
            | {name: part[option == k].nanmean().item() for name, part in components.items()}
            for k in range(agent.num_options)
        ]
        figure = figures.plot_reward_components(components, option, agent.option_names)
        text = "Each part of the reward while each option runs. The table gives the means."
        yield Section("reward_components", "Reward components", text, figure, table)


def when_forced(
    returns: Tensor, ended: Tensor, max_steps: int, names: Sequence[str]
) -> Iterator[Section]:
    """Each option's ``[K, games]`` scores when it alone acts."""
    table = [
        {
            "option": names[k],
            "mean return": scores.mean().item(),
            "games": len(scores),
            "cut off": int((~over).sum()),
        }
        for k, (scores, over) in enumerate(zip(returns, ended, strict=True))
    ]
    text = (
        f"One option acts wherever it may start. Games are cut off after about {max_steps:,} steps."
    )
    yield Section(
        "forced", "Each option alone", text, figures.plot_forced_returns(returns, names), table
    )


def choice_matters(scores: Mapping[str, Tensor]) -> Iterator[Section]:
    """The scores of some games under each way of choosing the options."""
    table = [
        {
            "options chosen by": name,
            "mean return": each.mean().item(),
            "95% interval": " to ".join(map(format_cell, mean_interval(each.tolist()) or ())),
            "games": len(each),
        }
        for name, each in scores.items()
    ]
    text = (
        "The choice among the options matters if the first row is clearly above the other two. "
        "A game has all its lives, and is cut off as in the section above."
    )
    yield Section("choice", "Does the choice matter?", text, table=table)


def four_rooms(
    agent: OptionAgent, sample: TensorDictBase, goal: Sequence[int] | None
) -> Iterator[Section]:
    """Maps of policy, use and termination."""
    tables = maps.four_rooms_tables(agent, sample)
    data = [
        {"row": row, "column": column, "option": k}
        | {n: t[cell, k].item() for n, t in tables.items()}
        for cell, (row, column) in enumerate(CELLS)
        for k in range(agent.num_options)
    ]
    text = "Arrows are the likeliest moves. Colour is the option's share of the visits to a cell."
    figure = maps.plot_four_rooms(tables["use"], tables["action"], goal, agent.option_names)
    yield Section(
        "map_policy",
        "Policy and use by cell",
        text + " The star is the goal." * bool(goal),
        figure,
        data=data,
    )
    if agent.num_options > 1:
        text = "White is probability 0 of ending on arrival, and full colour is 1."
        figure = maps.plot_four_rooms(tables["termination"], goal=goal, names=agent.option_names)
        yield Section("map_termination", "Termination by cell", text, figure)


def _rows(metrics: Mapping[str, Curve], names: Iterable[str]) -> list[Row]:
    present = {name: metrics[name] for name in names if name in metrics}
    return [
        {"frames": frames} | {name: curve.get(frames) for name, curve in present.items()}
        for frames in sorted({frames for curve in present.values() for frames in curve})
    ]
