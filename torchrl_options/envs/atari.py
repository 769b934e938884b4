"""One set of settings for an Atari game, and what each simulator calls them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from torchrl_options.envs.native import AleSimulator, EnvPoolSimulator
from torchrl_options.envs.simulator import SimulatorFactory
from torchrl_options.errors import UsageError, check_choice

# By our name, which is Gymnasium's: the default, and the names in EnvPool and in ALE's vector env.
# A simulator with no name for a setting can run only its default.
SETTINGS: dict[str, tuple[Any, str | None, str | None]] = {
    "frameskip": (4, "frame_skip", "frameskip"),
    "repeat_action_probability": (0.25, "repeat_action_probability", "repeat_action_probability"),
    "full_action_space": (False, "full_action_space", "full_action_space"),
    "mode": (None, "mode", None),
    "difficulty": (None, "difficulty", None),
    "continuous": (False, None, "continuous"),
    "continuous_action_threshold": (0.5, None, "continuous_action_threshold"),
    "noop_max": (30, "noop_max", "noop_max"),
    "use_fire_reset": (True, "use_fire_reset", "use_fire_reset"),
    "img_height": (84, "img_height", "img_height"),
    "img_width": (84, "img_width", "img_width"),
    "grayscale": (True, "gray_scale", "grayscale"),
    "maxpool": (True, None, "maxpool"),
    "use_inter_area_resize": (True, "use_inter_area_resize", None),
}
OPTIONS = (
    *SETTINGS,
    "obs_type",
    "episodic_life",
    "max_episode_steps",
    "max_num_frames_per_episode",
)
_FRAME_LIMIT = 108_000  # half an hour of play
_NO_LIMIT = 2**31 - 1


def needs_gymnasium(settings: Mapping[str, Any]) -> bool:
    """Whether the game's observations are not just the screen."""
    return settings.get("obs_type") == "ram" or bool(settings.get("sound_obs"))


def atari_simulators(
    game: str, settings: Mapping[str, Any], frame_stack: int, evaluation: bool, num_threads: int
) -> tuple[dict[str, SimulatorFactory], dict[str, str]]:
    """The simulators that can honour ``settings``, and for each of the others, why it cannot."""
    settings = {name: value for name, value in settings.items() if value is not None}
    for name in settings:
        check_choice("Atari option", name, OPTIONS)
    check_choice("obs_type", settings.get("obs_type", "rgb"), ["rgb", "grayscale", "ram"])
    chosen = {name: settings.get(name, default) for name, (default, *_) in SETTINGS.items()}
    _check(chosen)
    frames = settings.get("max_num_frames_per_episode", _FRAME_LIMIT)
    steps = min(-(-frames // chosen["frameskip"]), settings.get("max_episode_steps", _NO_LIMIT))
    # The simulators count their limits differently, so the adapter counts for both.
    life = settings.get("episodic_life", True) and not evaluation
    counting = {"episodic_life": life, "time_limit": steps}
    env_id = f"{game.title().replace('_', '')}-v5"
    backends: dict[str, tuple[Any, dict[str, Any]]] = {
        "envpool": (partial(EnvPoolSimulator, env_id=env_id), {"max_episode_steps": _NO_LIMIT}),
        "ale": (AleSimulator, {"game": game, "max_num_frames_per_episode": _NO_LIMIT}),
    }
    simulators: dict[str, SimulatorFactory] = {}
    refusals = {}
    for column, (backend, (build, options)) in enumerate(backends.items(), 1):
        options |= {"stack_num": frame_stack, "num_threads": num_threads}
        for name, value in chosen.items():
            own_name = SETTINGS[name][column]
            crashes = (backend, name, value) == ("envpool", "noop_max", 0)
            if crashes or (own_name is None and value != SETTINGS[name][0]):
                refusals[backend] = f"it cannot honour {name}={value}"
            elif own_name is not None and value is not None:
                options[own_name] = value
        if backend not in refusals:
            simulators[backend] = partial(build, options=options, **counting)
    return simulators, refusals


def _check(chosen: Mapping[str, Any]) -> None:
    """Raise on what would crash a simulator."""
    if isinstance(chosen["frameskip"], tuple | list):
        raise UsageError(
            f"This Atari id repeats each action for a random number of frames, frameskip="
            f"{chosen['frameskip']}, which the vector simulators cannot. Use ALE/<Game>-v5 or "
            "<Game>NoFrameskip-v4, or set the option frameskip=4."
        )
    sticky = chosen["repeat_action_probability"]
    if not (isinstance(sticky, int | float) and 0 <= sticky <= 1):
        raise UsageError("The Atari option repeat_action_probability must be from 0 to 1.")
    least = {"frameskip": 1, "img_height": 1, "img_width": 1, "noop_max": 0}
    for name, low in (least | {"mode": 0, "difficulty": 0}).items():
        value = chosen[name]
        if value is not None and (not isinstance(value, int) or value < low):
            raise UsageError(f"The Atari option {name} must be an integer from {low}, got {value}.")
