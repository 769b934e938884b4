"""The settings of a run. The manual's table of them is made from these docstrings."""

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from torchrl_options import plugins
from torchrl_options.errors import UsageError, check_choice, check_positive
from torchrl_options.runs.validation import as_dataclass
from torchrl_options.training import optimizers

OPTIMIZER_SUFFIX = "_optimizer"
PATHS = ("run_dir", "resume", "options_from", "init_from", "checkpoint")
# Settings that do not make a run another experiment.
BOOKKEEPING = (
    *("run_dir", "device", "threads", "compile", "logger", "keep_last", "keep_best"),
    *("checkpoint_every", "log_every", "eval_every", "eval_episodes"),
)
LIMITS = {"agent.num_options": 1024, "task.frame_stack": 1024, "threads": 1024, "seed": 2**63 - 1}
_POSITIVE = (
    *("total_frames", "num_envs", "rollout_length", "threads", "keep_last"),
    *("checkpoint_every", "log_every", "eval_every", "eval_episodes"),
)
_NOT_STORED = ("optimizers", "objects", "given", "trust")


@dataclass
class TaskConfig:
    """Arguments of ``make_env``. None keeps the default of the task's family.

    Attributes:
        frame_stack: How many recent observations the agent sees.
        normalize_observations: Whether the agent standardises its observations.
        rewards: What the agent learns from: ``raw`` rewards, their ``sign``, or ``scaled`` ones,
            which are divided by the deviation of the discounted return.
        reward_gamma: The discount of that return; by default ``loss.gamma``.
        train_levels: Train on this many levels, and evaluate on the others.
        entries: The entries of a dictionary observation that the agent sees; by default all.
        wrappers: Gymnasium wrappers, which are applied in turn.
        options: The task's own arguments.
    """

    frame_stack: int | None = None
    normalize_observations: bool | None = None
    rewards: str | None = None
    reward_gamma: float | None = None
    train_levels: int | None = None
    entries: list[str] | None = None
    wrappers: list[Any] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)


@dataclass
class Config:
    """Everything that decides a run.

    Attributes:
        algo: A built-in algorithm, or your own class or YAML file.
        algorithm: The loss class, which ``algo`` sets.
        env: A task's name, or ``module:function`` for your own.
        seed: On one CPU and with the same settings, a seed gives the same weights.
        total_frames: How long to train. It is rounded up to whole rollouts.
        num_envs: How many copies of the task run side by side.
        rollout_length: The steps that each env takes between two updates.
        backend: The library that simulates the task, or ``parallel`` for worker processes.
        device: ``auto`` is CUDA when present. Rollouts, targets and updates stay on the device.
        precision: ``float32``, or ``bfloat16`` for the encoders. ``auto`` is ``bfloat16`` for
            IMPALA on a device that has it, and else ``float32``.
        compile: Whether to compile acting and learning; by default, where that pays.
        threads: The most threads for the networks and for the simulator; by default one for each
            core. Use 1 when you run one seed per core.
        run_dir: An empty or absent folder for the results; by default a new one in ``runs/``.
        init_from: A run whose weights to start from. All of them train.
        options_from: A run whose options to keep fixed, under a new selector.
        checkpoint: Which checkpoint of that run: ``best``, a frame count or a file; by default
            the newest.
        checkpoint_every: The frames between two checkpoints.
        keep_last: How many of the newest checkpoints stay.
        keep_best: How many of the best checkpoints stay.
        log_every: The frames between two rows of metrics.
        logger: ``tensorboard`` or ``wandb`` log as well as the CSV. Each needs its extra.
        eval_every: The frames between two evaluations. Every run also ends with one.
        eval_episodes: The games in each evaluation.
        task: How the task is prepared.
        agent: Arguments of ``make_agent``, such as ``num_options`` or a list of ``options``. By
            default, the policy and the critic share only an image encoder.
        loss: Arguments of the algorithm's loss class, and those that it passes on to its parents.
        terms: By name, a term to use in place of a built-in one. ``null`` removes that one.
        extra_terms: By name, terms to add.
        callbacks: By name, the ``_target_`` of each callback.
        update: The epochs and minibatches of each phase.
        optimizer: The optimiser, with its learning rate and its clip.
        optimizers: for each other optimiser, how its settings differ from those of ``optimizer``.
        objects: by dotted name, the settings that were given from Python as objects. They are not
            stored; in their place the others hold a name to import, or a mark.
        given: the dotted names of the settings that the user gave.
        trust: whether the user lets the stored agents among the options import code.
    """

    algo: str = "oc_hd"
    algorithm: str = "torchrl_options.OptionCriticLoss"
    env: str = "FourRooms"
    seed: int = 0
    total_frames: int = 1_000_000
    num_envs: int = 16
    rollout_length: int = 5
    backend: str = "auto"
    device: str = "auto"
    precision: str = "auto"
    compile: bool | None = None
    threads: int | None = None
    run_dir: str | None = None
    init_from: str | None = None
    options_from: str | None = None
    checkpoint: str | None = None
    checkpoint_every: int = 500_000
    keep_last: int = 2
    keep_best: int = 1
    log_every: int = 10_000
    logger: str = "csv"
    eval_every: int | None = None
    eval_episodes: int = 100
    task: TaskConfig = field(default_factory=TaskConfig)
    agent: dict[str, Any] = field(default_factory=dict)
    loss: dict[str, Any] = field(default_factory=dict)
    terms: dict[str, Any] = field(default_factory=dict)
    extra_terms: dict[str, Any] = field(default_factory=dict)
    callbacks: dict[str, Any] = field(default_factory=dict)
    update: dict[str, Any] = field(default_factory=dict)
    optimizer: dict[str, Any] = field(default_factory=lambda: dict(optimizers.DEFAULTS))
    optimizers: dict[str, Any] = field(default_factory=dict)
    objects: dict[str, Any] = field(default_factory=dict, compare=False)
    given: list[str] = field(default_factory=list, compare=False)
    trust: bool = field(default=False, compare=False)

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Self:
        """The inverse of :meth:`to_plain`, which also checks the types."""
        settings = dict(plain)
        if unknown := [name for name in _NOT_STORED if name in settings]:
            raise UsageError(f"Unknown setting {unknown[0]!r}.")  # ``objects`` could name code
        paths = {key: settings.pop(key) for key in PATHS if key in settings}
        paths = {key: str(value) if value else None for key, value in paths.items()}
        others = [key for key in settings if key.endswith(OPTIMIZER_SUFFIX)]
        changes = {key.removesuffix(OPTIMIZER_SUFFIX): settings.pop(key) for key in others}
        settings["optimizers"] = {name: own for name, own in changes.items() if own is not None}
        config = as_dataclass(cls, settings)
        vars(config).update(paths, optimizer=dict(settings.get("optimizer", config.optimizer)))
        return config

    def to_plain(self) -> dict[str, Any]:
        """The settings as a file holds them."""
        names = [each.name for each in fields(self) if each.name not in _NOT_STORED]
        others = {name + OPTIMIZER_SUFFIX: own for name, own in self.optimizers.items()}
        return deepcopy({n: getattr(self, n) for n in names} | {"task": asdict(self.task)} | others)

    def live(self, name: str) -> Any:
        """The setting or section of this dotted name, with the objects that were given in it."""
        plain = self.to_plain()
        for key, value in self.objects.items():
            set_dotted(plain, key, value)
        for part in name.split("."):
            plain = plain[part]
        marks = [*plugins.marked(plain, plugins.GIVEN)]
        if marks or (isinstance(plain, str) and plain.startswith("<")):
            raise UsageError(
                f"This run was given {marks[0] if marks else plain} from Python, as its {name}, "
                "and that has no name to import it by. Pass it again to train(resume=...), or use "
                "load_agent with evaluate or write_report."
            )
        return plain

    @property
    def frames_per_batch(self) -> int:
        """Frames in one rollout."""
        return self.num_envs * self.rollout_length

    def named_code(self) -> list[str]:
        """What running it would import: the task's module, its wrappers, and every class."""
        wrappers = [each for each in self.task.wrappers if isinstance(each, str)]
        names = [*[self.env] * (":" in self.env), self.algorithm, *wrappers]
        names += plugins.marked(self.to_plain())
        return [name for name in names if name[:1] != "<" and not plugins.is_own_class(name)]

    def named_places(self) -> dict[str, str]:
        """The task's options that name a folder, in which it could write."""
        options = flatten(self.task.options, "task.options.").items()
        endings = ("dir", "directory", "folder", "path")
        return {k: v for k, v in options if k.lower().endswith(endings) and isinstance(v, str)}

    def check(self, ranks: int = 1) -> None:
        """Raise on impossible values. The env, agent and loss check their own arguments."""
        check_choice("precision", self.precision, ["auto", "float32", "bfloat16"])
        check_choice("logger", self.logger, ["csv", "tensorboard", "wandb"])
        for name in ("seed", "keep_best"):
            if getattr(self, name) < 0:
                raise UsageError(f"{name} must not be negative, got {getattr(self, name)}.")
        if not 0 <= (self.task.reward_gamma or 0) <= 1:
            raise UsageError(f"task.reward_gamma must be in [0, 1], got {self.task.reward_gamma}.")
        for name in _POSITIVE:
            check_positive(name, getattr(self, name))
        for name, value in flatten(self.to_plain()).items():
            if isinstance(value, float) and not math.isfinite(value) and ".options." not in name:
                raise UsageError(f"{name} must be a finite number, got {value}.")
            if name in LIMITS and isinstance(value, int) and value > LIMITS[name]:
                raise UsageError(f"{name} can be at most {LIMITS[name]:,}, got {value:,}.")
        for name, count in self.update.items():
            optional = count is None and name not in ("epochs", "minibatches")
            if not (optional or (type(count) is int and count > 0)):
                raise UsageError(f"update.{name} must be a positive integer, got {count}.")
        optimizers.check_optimizer(self.optimizer)
        for name, changes in self.optimizers.items():
            if not isinstance(changes, dict):
                raise UsageError(f"{name}{OPTIMIZER_SUFFIX} must hold settings, such as lr.")
            own = optimizers.layered(self.optimizer, changes)
            optimizers.check_optimizer(own, name + OPTIMIZER_SUFFIX)
        if self.num_envs % ranks:
            raise UsageError(f"The {ranks} ranks must divide num_envs={self.num_envs} among them.")
        if self.frames_per_batch // ranks % (minibatches := self.update.get("minibatches", 1)):
            raise UsageError(
                f"update.minibatches={minibatches} must divide the "
                f"{self.frames_per_batch // ranks} frames of a rollout (num_envs times "
                f"rollout_length{', per rank' * (ranks > 1)})."
            )
        if (self.update.get("chunk_size") or 0) % 2:
            raise UsageError(f"update.chunk_size must be even, got {self.update['chunk_size']}.")
        if self.init_from and self.options_from:
            raise UsageError("Give init_from to train every part, or options_from, but not both.")
        if self.checkpoint and not (self.init_from or self.options_from):
            raise UsageError(
                "checkpoint chooses among those of init_from or options_from. Add one."
            )


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by dotted name."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        key = f"{prefix}{name}"
        flat |= flatten(value, f"{key}.") if type(value) is dict else {key: value}
    return flat


def set_dotted(settings: dict[str, Any], key: str, value: Any) -> None:
    """Set one of nested settings by its dotted name."""
    *sections, last = key.split(".")
    for name in sections:
        if type(settings.get(name)) is not dict:
            settings[name] = {}
        settings = settings[name]
    settings[last] = value


def change_sources(settings: Any, change: Callable[[str], str]) -> Any:
    """Plain ``settings``, with ``change`` applied to the path of each run or agent they draw on."""
    if isinstance(settings, list):
        return [change_sources(each, change) for each in settings]
    if not isinstance(settings, dict):
        return settings
    return {
        name: change(value)
        if name in ("init_from", "options_from", "policy") and isinstance(value, str)
        else change_sources(value, change)
        for name, value in settings.items()
    }
