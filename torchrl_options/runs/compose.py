"""Lays settings over presets, or over those of a stored run, to give a run's config."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import Parameter, isclass
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from torchrl_options import plugins
from torchrl_options.algorithms.preset_files import ALGORITHMS, is_settings_file, preset_layers
from torchrl_options.errors import UsageError, check_choice
from torchrl_options.modules.factory import make_agent
from torchrl_options.objectives.loss import AgentLoss
from torchrl_options.runs import environments, folder, records, retention, validation
from torchrl_options.runs.config import (
    BOOKKEEPING,
    OPTIMIZER_SUFFIX,
    PATHS,
    Config,
    flatten,
    set_dotted,
)
from torchrl_options.training.optimizers import layered
from torchrl_options.training.plan import PHASE_FIELDS

PRESETS_OF = "presets_of"  # in a file from --cfg, the algorithm whose presets it holds
RESUMABLE = tuple(
    name for name in ("total_frames", "num_envs", "precision", *BOOKKEEPING) if name != "run_dir"
)
# What a run decides by itself, from its task and its precision.
_NOT_SETTINGS = (
    *("observation_spec", "action_spec", "in_keys", "keys", "normalize_observations"),
    *("autocast_dtype", "agent", "terms", "targets", "extra_terms", "reduction"),
)
_AGENT = validation.parameters_of(make_agent, _NOT_SETTINGS)
_AGENT["shared_encoder"] = _AGENT["shared_encoder"].replace(default=None, annotation=bool | None)
# Of a run that another starts from, what its weights need whatever the new algorithm is.
_SHAPE_OF_WEIGHTS = (
    *("agent.encoder", "agent.value_encoder", "agent.recurrent", "agent.hidden_sizes"),
    *("agent.width", "agent.shared_heads", "agent.state_dependent_scale", "agent.policy"),
    *("agent.critic", "agent.termination", "agent.options", "agent.ignore"),
    *("task.frame_stack", "task.normalize_observations"),
)
_WHICH_TASK = ("options", "wrappers", "train_levels")
FOUND_DURATIONS = (5, 20)  # in steps, for options that never learned when to end
_UPDATE = re.compile(rf"update\.(epochs|minibatches|chunk_size|\w+_({'|'.join(PHASE_FIELDS)}))")
_OPEN = re.compile(
    rf"(task\.options|terms|extra_terms|callbacks)\..+|(\w+{OPTIMIZER_SUFFIX}|optimizer)(\..+)?"
)


@dataclass
class Request:
    """What a user asks of one run, as plain ``settings`` and as ``objects``, by dotted name."""

    settings: dict[str, Any]
    objects: dict[str, Any] = field(default_factory=dict)
    trust: bool = False

    def config(self) -> Config:
        """The run's config, with every name and type checked."""
        changes = {key: value for key, value in self.settings.items() if key not in PATHS}
        if resume := self.settings.get("resume"):
            config = self._resumed(Path(resume))
        else:
            source = self.settings.get("init_from") or self.settings.get("options_from")
            config = self._from_run(source, changes) if source else self._fresh(changes)
            config.run_dir = self.settings.get("run_dir")
            if not source:
                config.checkpoint = self.settings.get("checkpoint")  # which the check refuses
        config.given = [key for key in flatten(self.settings) if key not in ("resume", "run_dir")]
        config.given += folder.read_given(Path(resume)) if resume else []
        config.trust = self.trust
        config.check()
        return config

    def _resumed(self, run_dir: Path) -> Config:
        changes = {key: value for key, value in self.settings.items() if key in RESUMABLE}
        config = stored_config(run_dir, changes)
        config.run_dir = str(run_dir)
        same = flatten(config.to_plain()) | {"resume": self.settings["resume"]}
        if self.settings.get("checkpoint", config.checkpoint) != config.checkpoint:
            raise UsageError(
                "A run resumes from its newest checkpoint, so that nothing after it is lost. To "
                f"start from another, write init_from={run_dir} in place of resume."
            )
        for key, value in flatten(self.settings).items():
            if key not in RESUMABLE and same.get(key, ...) != value and not self._is_object(key):
                can = ", ".join(RESUMABLE)
                raise UsageError(f"A resumed run keeps its {key}. It can change: {can}.")
        check_stored(config, self.trust, self._named())
        if records.finished_summary(config, run_dir):
            _refuse_changes_to_finished(config, stored_config(run_dir))
        elif config.logger == "wandb" and "logger" not in changes:
            raise UsageError(
                f"{run_dir} logged to W&B, which a stored run cannot switch on by itself. Add "
                "logger=wandb to go on with that, or logger=csv."
            )
        config.objects = self.objects
        return config

    def _from_run(self, place: str, changes: dict[str, Any]) -> Config:
        """The source's settings; or with a new ``algo``, its presets and the source's networks."""
        run_dir, checkpoint = retention.run_and_checkpoint(place, self.settings.get("checkpoint"))
        source = stored_config(run_dir)
        path = run_dir if checkpoint is None else retention.choose_checkpoint(run_dir, checkpoint)
        if changes.get("env", source.env) != source.env:
            source.env, source.task.options, source.task.wrappers = changes["env"], {}, []
            source.task.train_levels = None
            source.agent |= {"ignore": None} if self.settings.get("init_from") else {}
        if not self.settings.get("init_from") and _has_found_options(source):
            return self._choosing_among(source, path, changes)
        if source.logger == "wandb":  # only the user may send anything there
            source.logger = "csv"
        stored, fresh = source.to_plain(), "algo" in changes
        if fresh:
            task = {f"task.{key}": stored["task"][key] for key in (*_WHICH_TASK, "entries")}
            kept = {
                key: stored[key.split(".")[0]].get(key.split(".")[1]) for key in _SHAPE_OF_WEIGHTS
            }
            kept |= task | {"env": source.env}
            if source.agent["num_options"] > 1:
                kept["agent.num_options"] = source.agent["num_options"]
            stored = flatten(kept)
        taken = Config.from_plain(_nested(stored) if fresh else stored)
        check_stored(taken, self.trust, self._named())
        config = self._fresh(stored | changes) if fresh else self._finished(stored, changes)
        if self.settings.get("init_from") and "agent.shared_encoder" not in changes:
            # A new algorithm may part the networks, but joining them would lose the critic's.
            shared = source.agent["shared_encoder"]
            if not shared and config.agent["shared_encoder"] is not False:
                config.agent["shared_encoder"] = shared
        vars(config).update({key: self.settings.get(key) for key in PATHS if key != "resume"})
        return config

    def _choosing_among(self, source: Config, path: Path, changes: dict[str, Any]) -> Config:
        """A new agent, to which each option that was found in ``source`` is given."""
        task = {f"task.{key}": getattr(source.task, key) for key in _WHICH_TASK}
        kept = flatten(task | {"env": source.env})
        check_stored(Config.from_plain(_nested(kept)), self.trust, self._named())
        durations = list(FOUND_DURATIONS)
        options = [
            {"policy": str(path), "index": k, "name": f"skill {k}", "termination": durations}
            for k in range(source.agent["num_options"])
        ]
        return self._fresh(kept | {"algo": "dac", "agent.options": options} | changes)

    def _fresh(self, changes: dict[str, Any]) -> Config:
        algo, plain = str(changes.get("algo", Config.algo)), Config().to_plain()
        by_class = "algorithm" in self.objects or (
            algo not in ALGORITHMS and not is_settings_file(algo) and bool(re.search(r"[.:]", algo))
        )
        loss_class = _loss_class(self.objects.get("algorithm") or algo) if by_class else None
        files = [] if loss_class or algo in ALGORITHMS else preset_layers(algo, "gymnasium", "")
        own = {key: value for layer in files for key, value in flatten(layer).items()} | changes
        task = Config.from_plain(_nested({k: v for k, v in own.items() if is_of_task(k)}))
        task.objects = self.objects
        family, name, batch = environments.survey(task)
        for layer in preset_layers(loss_class.preset if loss_class else algo, family, name):
            if "algorithm" in layer and not plugins.is_own_class(layer["algorithm"]):
                # The class's own defaults stand, rather than those of the presets under it.
                plain["loss"] = {}
            _apply(plain, {key: value for key, value in layer.items() if key != PRESETS_OF})
        if loss_class is not None:
            if not plugins.is_own_class(plugins.name_of(loss_class) or ""):
                plain["loss"] = {}
            plain["algorithm"] = plugins.name_of(loss_class) or algo
        if batch is not None:
            plain["num_envs"] = batch * int(os.environ.get("WORLD_SIZE", 1))
        return self._finished(plain, changes)

    def _finished(self, plain: dict[str, Any], changes: Mapping[str, Any]) -> Config:
        """``plain`` after the ``changes``, with the agent's and the loss's defaults filled in."""
        algorithm = changes.get("algorithm", plain["algorithm"])
        loss_class = _loss_class(self.objects.get("algorithm") or algorithm)
        sections = {"agent": _AGENT, "loss": validation.parameters_of(loss_class, _NOT_SETTINGS)}
        for section, parameters in sections.items():
            plain[section] = validation.defaults_of(parameters) | plain[section]
        for key in [*flatten({name: plain[name] for name in plain if name not in PATHS}), *changes]:
            _check_name(key, sections)
        _apply(plain, changes)
        paths = {key: plain.pop(key) for key in PATHS if key in plain}
        with validation.explained():
            resolved: Any = OmegaConf.to_container(OmegaConf.create(plain), resolve=True)
        for section, parameters in sections.items():
            resolved[section] = validation.typed(resolved[section], parameters, section)
        resolved["update"] = {k: validation.as_count(v) for k, v in resolved["update"].items()}
        config = Config.from_plain(resolved | paths)
        config.objects = self.objects
        return config

    def _named(self) -> list[Any]:
        """The code that the user has named or passed, and so needs no trust."""
        wrappers = self.settings.get("task.wrappers") or ()
        passed = [plugins.name_of(each) for each in self.objects.values()]
        return [*self.settings.values(), *wrappers, *plugins.marked(self.settings), *passed]

    def _is_object(self, key: str) -> bool:
        return any(f"{key}.".startswith(f"{name}.") for name in self.objects)


def stored_config(run_dir: Path, changes: Mapping[str, Any] | None = None) -> Config:
    """The config that a run was trained with, after any ``changes``. It imports nothing."""
    stored = folder.read_config(run_dir)
    if "${" in json.dumps({key: value for key, value in stored.items() if key not in PATHS}):
        # It could read the user's environment variables.
        raise UsageError(f"The config in {run_dir} holds an interpolation, which no run writes.")
    try:
        for name in stored["agent"]:
            check_choice("setting", f"agent.{name}", [f"agent.{each}" for each in _AGENT])
        agent = validation.defaults_of(_AGENT) | stored["agent"]
        stored["agent"] = validation.typed(agent, _AGENT, "agent")
        (config := Config.from_plain(stored)).check()
    except (UsageError, KeyError, TypeError) as error:
        raise UsageError(f"In {run_dir / folder.CONFIG_FILE}: {error}") from error
    if not changes:
        return config
    _apply(stored, changes)
    return Config.from_plain(stored)


def check_stored(config: Config, trust: bool, named: Sequence[Any] = ()) -> None:
    """Raise if a stored config, which may be a stranger's, would run code or write elsewhere.

    Args:
        config: the stored settings.
        trust: whether the user allows that.
        named: the code and the folders that the user has given as well.
    """
    plugins.check_trust([name for name in config.named_code() if name not in named], trust)
    for key, value in config.named_places().items():
        if not (trust or value in named):
            raise UsageError(
                f"This run sets {key}={value!r}, where its task could write. To allow it, add "
                "--trust (in Python, trust=True)."
            )


def _has_found_options(config: Config) -> bool:
    """Whether its options were drawn and ended at random, as those of METRA and DIAYN are."""
    agent = config.agent
    return agent["selector"] == "uniform" and isinstance(agent["termination"], int | float)


def _refuse_changes_to_finished(config: Config, stored: Config) -> None:
    for key in RESUMABLE:
        if key != "total_frames" and getattr(config, key) != getattr(stored, key):
            raise UsageError(
                f"{config.run_dir} has finished, so {key}={getattr(config, key)} would do nothing. "
                "Add a larger total_frames to extend the run, or use evaluate to play it again."
            )


def _apply(plain: dict[str, Any], changes: Mapping[str, Any]) -> None:
    changes = flatten(changes)
    prefix = "optimizer."
    own = {k.removeprefix(prefix): v for k, v in changes.items() if k.startswith(prefix)}
    plain["optimizer"] = layered(plain["optimizer"], _nested(own))
    for key, value in changes.items():
        if not key.startswith(prefix):
            set_dotted(plain, key, value)


def _nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        set_dotted(nested, key, value)
    return nested


def is_of_task(key: str) -> bool:
    """Whether this setting says which task runs, and so comes before the choice of presets."""
    return key in ("env", "task.wrappers") or key.startswith("task.options.")


def _loss_class(given: Any) -> type[AgentLoss]:
    if isinstance(given, str) and given.startswith("<"):
        raise UsageError(f"The algorithm {given} has no name to import it by. Pass it as algo.")
    found: Callable = plugins.find(given) if isinstance(given, str) else given
    if not (isclass(found) and issubclass(found, AgentLoss)):
        raise UsageError(f"An algorithm must be a subclass of AgentLoss, and {given} is not.")
    return found


def _check_name(key: str, sections: Mapping[str, Mapping[str, Parameter]]) -> None:
    section, name, *_ = f"{key}.".split(".")
    if _OPEN.fullmatch(key) or _UPDATE.fullmatch(key) or name in sections.get(section, ()):
        return
    names = [*flatten(Config().to_plain()), "resume", "update.epochs", "update.minibatches"]
    names += [f"{section}.{name}" for section, own in sections.items() for name in own]
    if key not in names and (moved := [n for n in names if n.endswith(f".{name}")]):
        raise UsageError(f"Unknown setting {key!r}. Did you mean {moved[0]!r}?")
    check_choice("setting", key, names)
