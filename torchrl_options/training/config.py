"""The typed settings of a run. ``docs/reference/settings.md`` describes each."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from operator import attrgetter
from typing import Any

from torchrl_options.errors import UsageError, check_choice, check_positive


@dataclass
class TaskConfig:
    """Arguments of ``make_env``. None keeps the default of the task's family."""

    frame_stack: int | None = None
    normalize_observations: bool | None = None
    rewards: str | None = None
    entries: list[str] | None = None
    wrappers: list[Any] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)


@dataclass
class AgentConfig:
    """Arguments of ``make_agent``. By default, policy and critic share only an image encoder."""

    num_options: int = 1
    encoder: Any = None
    recurrent: str | None = None
    shared_encoder: bool | None = None
    shared_heads: bool = False
    hidden_sizes: list[int] = field(default_factory=lambda: [64, 64])
    width: float = 1.0
    selector: Any = "epsilon_greedy"
    eps_init: float = 0.01
    eps_end: float | None = None
    annealing_num_steps: int = 1_000_000
    min_prob: float | None = None
    state_dependent_scale: bool = False
    initial_log_scale: float = -0.5


@dataclass
class LossConfig:
    """Arguments of ``OptionCriticLoss``."""

    gamma: float = 0.99
    lmbda: float = 0.95
    entropy_coeff: float = 0.01
    critic_coeff: float = 0.5
    hellinger_coeff: float = 0.0
    hellinger_target: float = 1.0
    selector_entropy_coeff: float = 0.0
    double_actor: bool = False
    deliberation_cost: float = 0.0
    termination_margin: float = 0.0
    clip_epsilon: float | None = None
    clip_value: float | None = None
    normalize_advantage: bool = False


@dataclass
class AuxiliaryConfig:
    """Weights and settings of further terms. None leaves a term out."""

    advantage_coeff: float | None = None
    value_coeff: float | None = None
    order_coeff: float | None = None
    discriminator_hidden_size: int | None = None
    balance_coeff: float | None = None
    duration_coeff: float | None = None
    target_duration: float = 12.0


@dataclass
class UpdateConfig:
    """How a rollout is used.

    With ``separate_critic`` the critic gets an optimiser of its own; with ``value_epochs``, a
    phase too.
    """

    epochs: int = 1
    minibatches: int = 1
    value_epochs: int | None = None
    value_every: int = 1
    separate_critic: bool = False
    termination_lr: float | None = None
    chunk_size: int | None = None

    @property
    def uses_value_optimizer(self) -> bool:
        """Whether the critic has an optimiser of its own."""
        return self.separate_critic or self.value_epochs is not None


@dataclass
class OptimizerConfig:
    """One optimiser, its schedule and its gradient clipping."""

    name: str = "rmsprop"
    lr: float = 7e-4
    eps: float = 1e-5
    anneal: bool = True
    max_grad_norm: float = 0.5


@dataclass
class Config:
    """Everything that decides a run."""

    algo: str = "custom"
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
    options_from: str | None = None
    checkpoint_every: int = 500_000
    log_every: int = 10_000
    logger: str = "csv"
    eval_every: int | None = None
    eval_episodes: int = 100
    task: TaskConfig = field(default_factory=TaskConfig)
    agent: AgentConfig = field(default_factory=AgentConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    auxiliary: AuxiliaryConfig = field(default_factory=AuxiliaryConfig)
    extra_terms: dict[str, Any] = field(default_factory=dict)
    update: UpdateConfig = field(default_factory=UpdateConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    value_optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    discriminator_optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)

    @property
    def frames_per_batch(self) -> int:
        """Frames in one rollout."""
        return self.num_envs * self.rollout_length

    def check(self, ranks: int = 1) -> None:
        """Raise on impossible values. The env, agent and loss check their own arguments."""
        check_choice("precision", self.precision, ["auto", "float32", "bfloat16"])
        check_choice("logger", self.logger, ["csv", "tensorboard", "wandb"])
        if self.seed < 0:
            raise UsageError(f"seed must not be negative, got {self.seed}.")
        for name in _POSITIVE:
            check_positive(name, attrgetter(name)(self))
        for name, value in flatten(asdict(self)).items():
            if isinstance(value, float) and not math.isfinite(value) and ".options." not in name:
                raise UsageError(f"{name} must be a finite number, got {value}.")
        if any(size < 1 for size in self.agent.hidden_sizes):
            raise UsageError(f"agent.hidden_sizes must be positive, got {self.agent.hidden_sizes}.")
        if self.num_envs % ranks:
            raise UsageError(f"The {ranks} ranks must divide num_envs={self.num_envs} among them.")
        if self.frames_per_batch // ranks % self.update.minibatches:
            raise UsageError(
                f"update.minibatches={self.update.minibatches} must divide the "
                f"{self.frames_per_batch // ranks} frames of a rollout (num_envs times "
                f"rollout_length{', per rank' * (ranks > 1)})."
            )
        if (self.update.chunk_size or 0) % 2:
            raise UsageError(f"update.chunk_size must be even, got {self.update.chunk_size}.")
        if self.update.value_epochs is not None and self.agent.shared_encoder is not False:
            raise UsageError(
                "A separate value phase needs a separate value network. Set "
                "agent.shared_encoder=false, or update.value_epochs=null."
            )


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by dotted name."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        nested = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{name}.") if nested else {prefix + name: value}
    return flat


# Settings that do not make a run another experiment.
BOOKKEEPING = (
    *("run_dir", "device", "threads", "compile", "logger"),
    *("checkpoint_every", "log_every", "eval_every", "eval_episodes"),
)
_POSITIVE = (
    *("total_frames", "num_envs", "rollout_length", "threads", "checkpoint_every", "log_every"),
    *("eval_every", "eval_episodes", "agent.width", "loss.clip_epsilon", "loss.clip_value"),
    *("update.epochs", "update.minibatches", "update.value_epochs", "update.value_every"),
    *("update.chunk_size", "update.termination_lr"),
    *("auxiliary.discriminator_hidden_size", "auxiliary.target_duration", "loss.hellinger_target"),
    *(
        f"{optimizer}.{setting}"
        for optimizer in ("optimizer", "value_optimizer", "discriminator_optimizer")
        for setting in ("lr", "eps", "max_grad_norm")
    ),
)
