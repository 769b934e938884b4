"""What TorchRL users expect of a loss: keys, a value estimator, and settings to assign to."""

from dataclasses import fields
from typing import Any, Self

from tensordict import NestedKey, unravel_key_list
from torchrl.objectives import LossModule, ValueEstimators
from torchrl.objectives.value import ValueEstimatorBase

from torchrl_options.errors import UsageError, check_choice
from torchrl_options.keys import RAW_REWARD, BatchKeys
from torchrl_options.modules.agent import OptionAgent
from torchrl_options.objectives.batch import AFTER_STEP
from torchrl_options.objectives.ranges import check_settings
from torchrl_options.objectives.targets import OptionTargets
from torchrl_options.objectives.term_list import TermList

_FIXED_LAMBDAS = {"GAE": None, "TDLambda": None, "TD0": 0.0, "TD1": 1.0}
# Assigning one of these where no part of the loss holds it would do nothing.
_SETTINGS_OF_TERMS = (
    *("entropy_coeff", "critic_coeff", "hellinger_coeff", "selector_entropy_coeff"),
    *("advantage_coeff", "order_coeff", "balance_coeff", "duration_coeff", "hellinger_target"),
    *("clip_epsilon", "clip_value", "termination_margin", "target_duration", "double_actor"),
    *("hellinger_floor", "floor_coeff"),
)


class ConventionalLoss(LossModule):
    """The part of :class:`AgentLoss` that is TorchRL's interface."""

    _AcceptedKeys = BatchKeys
    default_keys = BatchKeys

    def __init__(self, agent: OptionAgent, targets: OptionTargets) -> None:
        super().__init__()
        self.agent = agent
        self.terms = TermList()
        self._set_estimator(targets)
        self._selected: list[str] | None = None
        self._returned: dict[str, None] = {}  # by the terms that do not declare their out_keys
        self._chosen_lmbda: float | None = None  # while TD0 or TD1 overrides it
        self.set_keys(**{f.name: getattr(agent.tensor_keys, f.name) for f in fields(BatchKeys)})

    @property
    def in_keys(self) -> list[NestedKey]:
        """What a batch must hold before its targets are added."""
        agent = self.agent
        names = ["option", "option_started", "action", "action_log_prob"]
        names += ["statistics_count"] * (agent.normalizer is not None)
        own = [getattr(self.tensor_keys, name) for name in names]
        own += [("next", key) for key in agent.state_keys]
        own += [("next", RAW_REWARD)] * ("own_critic" in self.terms.names)
        own += [key for term in self.terms for key in term.in_keys or ()]
        outcomes = [("next", getattr(self.tensor_keys, name)) for name in AFTER_STEP]
        # A group may have a reward and end flags of its own, or share the env's.
        keys = [*agent.in_keys, *map(agent.outer_key, own + outcomes), *outcomes]
        return list(dict.fromkeys(unravel_key_list(keys)))

    @property
    def out_keys(self) -> list[str]:
        """What the loss returns. Of a term that does not declare them, what it has so far."""
        if self._selected is not None:
            return self._selected
        declared = [key for term in self.terms for key in term.out_keys or ()]
        return list(dict.fromkeys([*declared, *self._returned]))

    def select_out_keys(self, *out_keys: str) -> Self:
        """Return only these entries from now on, until :meth:`reset_out_keys`.

        Args:
            out_keys: their names, from among those that the loss returns.

        Returns:
            The loss.
        """
        self._selected = None
        if all(term.out_keys is not None for term in self.terms):
            for key in out_keys:
                check_choice("output of the loss", key, self.out_keys)
        self._selected = list(out_keys)
        return self

    def reset_out_keys(self) -> None:
        """Return every entry again."""
        self._selected = None

    def set_keys(self, **keys: NestedKey) -> None:
        """Rename entries that the loss reads or writes, by their fields in :class:`BatchKeys`.

        Args:
            keys: the new key of each field, as in ``advantage="my_advantage"``.
        """
        super().set_keys(**{name: key and self.agent.inner_key(key) for name, key in keys.items()})

    @property
    def value_estimator(self) -> ValueEstimatorBase:
        """What computes the targets. Assign an :class:`OptionTargets` to change it.

        A flat agent may also have one of TorchRL's, which is given the agent's values.
        """
        return self._modules.get("stock_estimator") or self.targets

    def make_value_estimator(
        self, value_type: ValueEstimators | ValueEstimatorBase | None = None, **settings: Any
    ) -> Self:
        """Choose the option-aware form of ``GAE``, ``TDLambda``, ``TD0`` or ``TD1``.

        Args:
            value_type: one of those ``ValueEstimators``; by default ``GAE``. Given an estimator
                instead, and no settings, it assigns that.
            settings: ``gamma``, ``average_gae`` and, except for ``TD0`` and ``TD1``, ``lmbda``.
                What you leave out stays as you last set it.

        Returns:
            The loss.
        """
        if isinstance(value_type, ValueEstimatorBase) and not settings:
            self._set_estimator(value_type)
            return self
        name = getattr(value_type or ValueEstimators.GAE, "name", type(value_type).__name__)
        check_choice("value estimator for options", name, _FIXED_LAMBDAS)
        fixed = _FIXED_LAMBDAS[name]
        for setting in settings:
            check_choice(
                f"setting of {name}",
                setting,
                ["gamma", "average_gae", *["lmbda"] * (fixed is None)],
            )
        chosen = self.targets.lmbda if self._chosen_lmbda is None else self._chosen_lmbda
        chosen = settings.get("lmbda", chosen)
        estimator = OptionTargets(
            settings.get("gamma", self.targets.gamma),
            chosen if fixed is None else fixed,
            self.targets.deliberation_cost,
            settings.get("average_gae", self.targets.normalize_advantage),
            self.targets.fixed_shapes,
        )
        self._set_estimator(estimator)
        self._chosen_lmbda = None if fixed is None else chosen
        return self

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if holders := self._holders(name):
                return getattr(*holders[0])
            raise

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "value_estimator":
            self._set_estimator(value)
        elif holders := self._holders(name):
            check_settings(**{name: value})
            is_number = name in _SETTINGS_OF_TERMS or name.endswith("_coeff")
            if value is None and is_number and not name.startswith("clip_"):
                raise UsageError(
                    f"{name} cannot become None once the loss is built. To switch a term off, "
                    "set its weight to 0, which for the floor is floor_coeff."
                )
            for holder, attribute in holders:
                setattr(holder, attribute, value)
            self.terms.admit_weighted()
        elif name.endswith("_coef") and self._holders(f"{name}f"):
            raise UsageError(f"Assigning {name} would do nothing. The setting is {name}f.")
        elif name in _SETTINGS_OF_TERMS and "terms" in vars(self).get("_modules", ()):
            raise UsageError(
                f"Assigning {name} would do nothing: none of this loss's terms, which are "
                f"{', '.join(self.terms.names)}, holds it. Build the loss or its agent anew."
            )
        else:
            super().__setattr__(name, value)

    def _holders(self, setting: str) -> list[tuple[Any, str]]:
        """The objects and attributes that hold one of the loss's settings."""
        parts = vars(self).get("_modules", {})
        if setting.startswith("_") or "targets" not in parts:
            return []
        if setting not in OptionTargets.SETTINGS:
            return [*parts["terms"].holders(setting)]
        stock = parts.get("stock_estimator")
        if stock is not None:
            raise UsageError(f"This loss has a {type(stock).__name__}; {setting} is set on that.")
        return [(parts["targets"], setting)]

    def _set_estimator(self, estimator: ValueEstimatorBase) -> None:
        if isinstance(estimator, OptionTargets):
            estimator.serve(self)
            self.targets, self.stock_estimator, self._chosen_lmbda = estimator, None, None
        elif isinstance(estimator, ValueEstimatorBase) and self.agent.num_options == 1:
            self.stock_estimator = estimator
        else:
            raise UsageError(
                f"{type(estimator).__name__} does not know where options end, so its targets would "
                "be wrong. Assign an OptionTargets, or call make_value_estimator."
            )
