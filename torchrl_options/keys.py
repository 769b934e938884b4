"""Tensordict key names and the shapes of their tensors. ``K`` is the number of options."""

from dataclasses import dataclass

from tensordict import NestedKey, unravel_key


@dataclass
class BatchKeys:
    """Entries that a loss reads from a batch, or adds to it. ``loss.set_keys`` renames them."""

    # Written by the environment. Reward and end flags are read under "next".
    is_init: NestedKey = "is_init"  # bool [*batch, 1]
    reward: NestedKey = "reward"  # float [*batch, 1]
    done: NestedKey = "done"  # bool [*batch, 1]
    terminated: NestedKey = "terminated"  # bool [*batch, 1]

    # Written by the agent.
    option: NestedKey = "option"  # int64 [*batch]
    previous_option: NestedKey = "previous_option"  # int64 [*batch]; meaningless where is_init
    option_started: NestedKey = "option_started"  # bool [*batch, 1]
    action: NestedKey = "action"  # as the action spec says
    action_log_prob: NestedKey = "action_log_prob"  # float [*batch]
    chosen_action: NestedKey = "chosen_action"  # a copy, which shows whether another replaced it
    statistics_count: NestedKey = "statistics_count"  # int64 [*batch]; the normaliser's, in acting

    # Written by ``loss.add_targets``.
    advantage: NestedKey = "advantage"  # float [*batch, 1]
    value_target: NestedKey = "value_target"  # float [*batch, 1]
    old_value: NestedKey = "old_value"  # float [*batch, 1]; Q(s, option) before the update
    episode_index: NestedKey = "episode_index"  # int64 [*batch]; one value per episode of a rollout
    step_index: NestedKey = "step_index"  # int64 [*batch]; counts up along an episode
    pair_draw: NestedKey = "pair_draw"  # int64 [*batch]; decides which steps are paired


@dataclass
class Keys(BatchKeys):
    """Every name that the modules use. Pass the same instance to modules that work together.

    Examples:
        >>> Keys(observation="pixels", option=("agent", "skill")).option
        ('agent', 'skill')
    """

    # Written by the environment, or by you. All but the observation are optional.
    observation: NestedKey = "observation"
    forced_option: NestedKey = "forced_option"  # int64 [*batch]; negative where the agent chooses
    option_mask: NestedKey = "option_mask"  # bool [*batch, K]; True where it may start
    action_mask: NestedKey = "action_mask"  # bool [*batch, actions]; True where allowed

    # Carried by an agent whose options last a given number of steps.
    option_steps: NestedKey = "option_steps"  # int64 [*batch]; taken by the previous option

    # Passed between modules. An agent keeps these out of the batch.
    sequence_start: NestedKey = "sequence_start"  # bool [*batch, 1]; where to unroll an RNN from
    features: NestedKey = "features"  # float [*batch, width]
    value_features: NestedKey = "value_features"  # float [*batch, width]
    option_values: NestedKey = "option_values"  # float [*batch, K]
    option_probs: NestedKey = "option_probs"  # float [*batch, K]
    termination: NestedKey = "termination"  # float [*batch, K]
    subgoal_reached: NestedKey = "subgoal_reached"  # bool [*batch, K]
    elapsed_values: NestedKey = "elapsed_values"  # float [*batch, K]; added to a running option's Q
    own_values: NestedKey = "own_values"  # float [*batch, K]; of the options' own rewards


def key_path(key: NestedKey) -> tuple:
    """A key as a flat tuple of names."""
    key = unravel_key(key)
    return (key,) if isinstance(key, str) else key


def dotted(key: NestedKey) -> str:
    """A key as one name, such as ``goal.position``."""
    return ".".join(key_path(key))


# Written under "next" by the environments of ``make_env``.
RAW_RETURN = "raw_return"  # float [*batch, 1]; the game's score so far, unclipped and unscaled
RAW_REWARD = "raw_reward"  # float [*batch, 1]; the step's reward, likewise
GAME_OVER = "game_over"  # bool [*batch, 1]; the simulator ended the game, not just a life
SUCCESS = "episode_success"  # int8 [*batch, 1]; 1 or 0 so far, and -1 if the task has not said

STEPS_TO_NEXT = "steps_to_next_obs"  # [*batch, 1], at the root; TorchRL raises the discount to it
GIVEN_STATE = "given_state_"  # starts the names of what given policies carry between steps
