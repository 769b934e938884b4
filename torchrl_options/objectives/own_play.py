"""Refuses a batch whose choices were not the agent's, since the updates are on-policy."""

from torchrl_options.errors import UsageError
from torchrl_options.keys import Keys
from torchrl_options.objectives.batch import Batch
from torchrl_options.tracing import is_readable


def check_own_play(batch: Batch, keys: Keys) -> None:
    """Raise if something else took an action or an option, or limited it unseen by the targets."""
    steps = batch.tensordict
    if not is_readable(batch.option):
        return
    chosen = steps.get(batch.key("chosen_action"), None)
    action = None if chosen is None else batch.action
    if action is not None and chosen.shape == action.shape and not chosen.to(action).equal(action):
        raise UsageError(
            "The batch has actions that the agent did not choose, as after a collector's "
            "init_random_frames or an exploration module. The losses are on-policy: remove that "
            "setting or module. If you have set action_log_prob to match them, drop "
            f"{batch.key('chosen_action')!r} from the batch."
        )
    if (forced := steps.get(keys.forced_option, None)) is not None:
        steered = forced >= 0 if batch.valid is None else (forced >= 0) & batch.valid
        if steered.any():
            raise UsageError(
                f"The batch was steered by {keys.forced_option!r}, and the losses would credit the "
                "agent with those choices. Collect without it. To train with only some options "
                f"allowed, use {keys.option_mask!r}."
            )
    stored = steps.keys(True)
    if "next" in stored and keys.option_mask in stored and ("next", keys.option_mask) not in stored:
        raise UsageError(
            f'The batch has {keys.option_mask!r}, but not under "next", where the targets need it. '
            "Have the env or one of its transforms write the mask, rather than the policy."
        )
