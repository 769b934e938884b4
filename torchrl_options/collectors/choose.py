"""Picks the collector that suits an env, and brings a Gymnasium env to one that does."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
from torchrl.envs import EnvBase, GymWrapper, TransformedEnv, VecNormV2

from torchrl_options.collectors.any_env import EnvCollector
from torchrl_options.collectors.base import BaseCollector
from torchrl_options.collectors.lean import LeanCollector, has_default_keys
from torchrl_options.envs.factory import make_env
from torchrl_options.envs.gymnasium_envs import GymnasiumSimulator
from torchrl_options.envs.rewards import RewardTreatment
from torchrl_options.envs.specs import image_pixels
from torchrl_options.envs.stream import Preprocessing
from torchrl_options.envs.tasks import EVALUATION_LIMIT, Request, find_task
from torchrl_options.envs.transform_state import (
    has_empty_statistics,
    load_transforms,
    read_transforms,
)
from torchrl_options.envs.vector import VectorEnv
from torchrl_options.errors import UsageError
from torchrl_options.keys import RAW_RETURN, key_path
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.modules.preprocessor import Preprocessor

ENVS_FOR_A_NAME, CHEAP_ENVS = 16, 50


def make_collector(
    env: EnvBase,
    agent: OptionAgent,
    steps: int,
    *,
    compile: bool = False,
    rewards: RewardTreatment | None = None,
    evaluation: bool = False,
) -> BaseCollector:
    """A collector of ``steps`` steps in each env at a time."""
    frames = steps * env.batch_size.numel()
    if isinstance(env, VectorEnv) and has_default_keys(agent):
        return LeanCollector(env, agent, frames, compile=compile)
    limit = EVALUATION_LIMIT if evaluation else None
    return EnvCollector(env, agent, frames, rewards=rewards, time_limit=limit)


def envs_to_evaluate(env: EnvBase, usual: int, episodes: int) -> int:
    """How many copies of ``env`` should play ``episodes``. They share the cost of acting."""
    native = isinstance(env, VectorEnv) and env.backend in ("envpool", "builtin")
    cheap = native and not image_pixels(env.observation_spec[0])
    return min(max(usual, CHEAP_ENVS) if cheap else usual, episodes)


@contextmanager
def borrowed(
    env: Any, agent: OptionAgent, detailed: bool = False, episodes: int = ENVS_FOR_A_NAME
) -> Iterator[EnvBase]:
    """A TorchRL env to watch ``agent`` in, which leaves the statistics of ``env`` as they were.

    ``env`` is a TorchRL env, a Gymnasium env, a function that makes either, or a task's name. Only
    what this opens does it close. With ``detailed``, a name runs on Gymnasium if it can, which
    tells more of the task than EnvPool does. It gets as many copies as suit ``episodes``.
    """
    with ExitStack() as cleanup:
        if isinstance(env, str):
            on_gymnasium = detailed and "gymnasium" in find_task(env, Request()).simulators
            backend, device = "gymnasium" if on_gymnasium else "auto", agent.unit.device
            make = partial(make_env, env, backend=backend, device=device, evaluation=True)
            with closing(make()) as sample:
                count = envs_to_evaluate(sample, ENVS_FOR_A_NAME, episodes)
            env = cleanup.enter_context(closing(make(count)))
        elif callable(env) and not isinstance(env, EnvBase):
            env = cleanup.enter_context(closing(env()))
        if isinstance(env, gymnasium.Env):
            env = _from_gymnasium(env, agent)
            cleanup.callback(setattr, env, "is_closed", True)  # or it would close the user's too
        if not isinstance(env, EnvBase):
            raise UsageError(
                f"Expected a TorchRL env or one Gymnasium env, not a {type(env).__name__}. For "
                "several copies of a Gymnasium task, use make_env."
            )
        # A transformed env's state leaves out the env under it.
        base = env.base_env if isinstance(env, TransformedEnv) else env
        if isinstance(base, VectorEnv):
            cleanup.callback(base.load_state_dict, deepcopy(base.state_dict()))
        if not isinstance(env, VectorEnv):
            if has_empty_statistics(state := deepcopy(read_transforms(env))):
                raise UsageError(
                    "The env's VecNorm has no statistics yet, so the agent would not see what it "
                    "was trained on. Use the training env, or load that one's state_dict into this."
                )
            cleanup.callback(load_transforms, env, state)
        for normalizer in env.modules():
            if (
                isinstance(normalizer, VecNormV2)
                and normalizer.initialized
                and not normalizer.frozen
            ):
                cleanup.callback(normalizer.freeze().unfreeze)
        yield env


def _from_gymnasium(env: gymnasium.Env, agent: OptionAgent) -> EnvBase:
    """As ``make_env`` would give it; or as ``GymWrapper`` does, if the agent was built on that."""
    recipe, layout = agent.recipe or {}, None
    stored = [key_path(tuple(path)) for path, _ in recipe.get("observations", ())]
    if isinstance(agent.preprocessor, Preprocessor):
        layout = replace(agent.preprocessor.layout, frame_stack=1)
    elif recipe and (RAW_RETURN,) not in stored:
        return GymWrapper(env, categorical_action_encoding="OneHot" not in recipe["action"]["kind"])
    limited = gymnasium.wrappers.TimeLimit(env, EVALUATION_LIMIT)
    simulator = GymnasiumSimulator(lambda: limited, [None])
    settings = Preprocessing(layout=layout)
    return VectorEnv(lambda _: simulator, [0], settings, "gymnasium", agent.unit.device)
