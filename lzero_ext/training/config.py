"""An experiment's config: merged from its layers, given the defaults that suit its environment, and validated."""

import dataclasses
import functools
import logging
import math
from collections.abc import Mapping
from importlib import import_module
from typing import Annotated, Any, Self

import pydantic
from pydantic import BeforeValidator, Field, PrivateAttr, field_validator, model_validator

from lzero_ext.algorithms.base import get_algorithm
from lzero_ext.algorithms.muzero.config import CONTINUOUS_TYPE, DISCRETE_TYPE, MuZeroConfig
from lzero_ext.compat import dizoo, lightzero
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.base_env import BaseEnvAdapter
from lzero_ext.envs.config import EnvConfig, normalize_env_id
from lzero_ext.envs.registry import get_env_class
from lzero_ext.errors import UserError
from lzero_ext.training.callbacks import check_callbacks
from lzero_ext.training.dataset_config import check_dataset_keys, fit_policy_to_dataset
from lzero_ext.training.env_defaults import (
    FACTORED_DEFAULTS,
    get_physics_defaults,
    open_env,
    should_factor_actions,
    should_use_vector_manager,
)
from lzero_ext.training.search_defaults import get_default_search_type, get_search_defaults, searches_simulator
from lzero_ext.utils.config import BaseConfig, DirectoryPath, Int, PositiveInt, flatten, merge, nest, parse_names

logger = logging.getLogger(__name__)

DEFAULTS_KEY = "_defaults"  # in a layer: values that replace the schema's defaults, and are fitted to the budget too
RESERVED_INFO_KEYS = {"return", "length", "episodes", "worst", "wins", "draws", "losses", "success_rate"}


class RayConfig(BaseConfig):
    collectors: Annotated[Int, Field(ge=0, le=4096)] = 0
    """Ray actors that collect and reanalyze, each with `env.collector_env_num` environments. 0 collects locally."""
    address: str | None = None
    """A cluster to join: HOST:PORT, or auto. Null starts a local Ray on loopback for the duration of the run."""
    decisions_per_batch: PositiveInt = 4
    """Decisions that a collector takes in each environment before it returns them and receives new weights."""


class LogConfig(BaseConfig):
    interval: PositiveInt = 2_000
    """Environment steps between two records of the training metrics."""
    info_keys: Annotated[list[str], BeforeValidator(parse_names)] = Field(default=[])
    """Keys of an episode's last `info`, whose means are logged as `collect_KEY` and `eval_KEY`."""
    wandb_project: Annotated[str, Field(pattern=r"^[^/\\#?%:]{1,128}$")] | None = None
    """A Weights & Biases project for a copy of the metrics, which is written into the run's directory."""
    wandb_online: bool = False
    """Upload that copy as the run proceeds, with the account of `wandb login`."""

    @model_validator(mode="after")
    def _check_wandb_project(self) -> Self:
        if self.wandb_online and self.wandb_project is None:
            raise ValueError("log.wandb_online needs a project: set log.wandb_project")
        return self

    @field_validator("info_keys")
    @classmethod
    def _check_metric_names(cls, keys: list[str]) -> list[str]:
        if reserved := sorted(RESERVED_INFO_KEYS.intersection(keys)):
            raise ValueError(f"log.info_keys cannot hold {reserved[0]}, which names a built-in metric")
        return keys


@dataclasses.dataclass
class _Provenance:
    """Not compared: configs with equal values are equal."""

    unfitted_defaults: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False)


class ExperimentConfig(BaseConfig):
    seed: Annotated[Int, Field(ge=0)] = 0
    """Seeds the weights, the environments, the search and the replay sampling."""
    exp_name: DirectoryPath = "runs/experiment"
    """The run's directory, relative or absolute. If it is in use, the run takes NAME-2, then NAME-3."""
    max_env_step: PositiveInt = 100_000
    """The budget of environment steps to learn from. Evaluation is not counted."""
    max_train_iter: PositiveInt | None = None
    """The budget of updates. Null sets no limit; offline, it is `max_env_step` times the replay ratio."""
    eval_step_interval: PositiveInt | None = None
    """Evaluate at each multiple of this many environment steps. Null evaluates every `policy.eval_freq` updates."""
    dataset: DirectoryPath | None = None
    """A Minari dataset that the replay buffer starts with: its directory, or the id of a local one."""
    offline: bool = False
    """Learn from `dataset` alone, for `max_train_iter` updates. The environment is used only for evaluation."""
    env: EnvConfig
    policy: MuZeroConfig = MuZeroConfig()
    log: LogConfig = LogConfig()
    ray: RayConfig = RayConfig()
    callbacks: Annotated[list[Any], BeforeValidator(check_callbacks)] = Field(default=[], exclude=True)  # not stored
    _provenance: _Provenance = PrivateAttr(default_factory=_Provenance)

    @property
    def unfitted_defaults(self) -> dict[str, Any]:
        """For each dotted key that no layer set and that `resolve_config` fitted: its default before fitting."""
        return self._provenance.unfitted_defaults

    @model_validator(mode="after")
    def _check_collectors(self) -> Self:
        if self.ray.collectors and not isinstance(self.policy, MuZeroConfig):
            raise ValueError(f"ray.collectors requires the MuZero family: got policy.type={self.policy.type}")
        min_size = 4 * self.env.collector_env_num * (self.ray.collectors * self.ray.decisions_per_batch or 1)
        if isinstance(self.policy, MuZeroConfig) and self.policy.replay_buffer_size < min_size:
            raise ValueError(
                f"policy.replay_buffer_size should be at least {min_size}, four times the decisions in progress: "
                f"got {self.policy.replay_buffer_size}"
            )
        return self

    @model_validator(mode="after")
    def _check_dataset(self) -> Self:
        check_dataset_keys(self.dataset, self.offline, self.policy, self.ray.collectors)
        return self

    @property
    def budget(self) -> tuple[int, str]:
        """The count that progress is shown against, and its unit."""
        return (self.max_train_iter or 0, "updates") if self.offline else (self.max_env_step, "steps")

    def is_budget_exhausted(self, env_steps: int, updates: int) -> bool:
        return env_steps >= self.max_env_step or (self.max_train_iter is not None and updates >= self.max_train_iter)


class _RegistryEntry(BaseConfig):
    type: str | None = None
    import_names: list[str] = Field(default=[])


class _CreateConfig(BaseConfig):
    env: _RegistryEntry = _RegistryEntry()
    env_manager: _RegistryEntry = _RegistryEntry()
    policy: _RegistryEntry = _RegistryEntry()
    # LightZero's worker classes, which are accepted and not used.
    collector: dict[str, Any] = Field(default={})
    evaluator: dict[str, Any] = Field(default={})


def join_configs(main_config: Mapping[str, Any], create_config: Mapping[str, Any]) -> dict[str, Any]:
    """Merge LightZero's pair of dicts, and import the modules that `create_config` lists, except LightZero's."""
    main_config, create_config = dizoo.translate(main_config, create_config)
    create = _CreateConfig.parse(create_config, prefix="create_config.")
    parts = (create.env, create.env_manager, create.policy)
    names = [name for part in parts for name in part.import_names]
    lightzero_names = [name for name in names if name.startswith("lzero.")]
    for name in names:
        try:
            if name not in lightzero_names:
                import_module(name)
        except ModuleNotFoundError as error:
            raise UserError(f"create_config lists {name!r} in import_names: {error}") from None
    env, manager, policy = (part.model_dump(include={"type"}, exclude_none=True) for part in parts)
    base_values = lightzero.defaults(main_config, create.policy.type or "") if lightzero_names else {}
    return merge(base_values, {"env": {**env, "manager": manager}, "policy": policy}, main_config)


def resolve_config(*layers: Mapping[str, Any]) -> ExperimentConfig:
    """Merge `layers` over the defaults, later ones taking precedence. An invalid value raises `UserError`."""
    values = merge({"env": {}, "policy": {}}, *layers)
    base_values = values.pop(DEFAULTS_KEY, {})
    layers = tuple({key: value for key, value in layer.items() if key != DEFAULTS_KEY} for layer in layers)
    if not (isinstance(values["env"], Mapping) and isinstance(values["policy"], Mapping)):
        return ExperimentConfig.parse(values)  # raises the usual validation error
    adapter, name = get_env_class(values["env"].get("type", "gymnasium")), values["policy"].get("type")
    layers = tuple(map(_normalize_env_id, layers))
    if adapter is GymnasiumEnv and should_use_vector_manager(adapter.with_defaults(values["env"]), flatten(values)):
        layers = (*layers, {"env": {"manager": {"type": "vector"}}})
    if name is not None and not issubclass((algorithm := get_algorithm(name)).config_class, MuZeroConfig):
        if flatten(values["policy"]).get("model.encoder"):
            raise UserError(f"a custom encoder requires the MuZero family: got policy.type={name}")
        defaults = {"env": adapter.with_defaults({}), "policy": algorithm.get_defaults(values["policy"])}
        return _create_schema(adapter.schema, algorithm.config_class).parse(merge(defaults, *layers))

    def is_native_key(key: str) -> bool:
        return issubclass(adapter, BaseEnvAdapter) or key in adapter.schema.model_fields

    translated = [lightzero.translate(layer, is_native_key) for layer in layers]
    schema = _create_schema(adapter.schema, MuZeroConfig)
    values = merge({"env": adapter.with_defaults({})}, *(layer for layer, _ in translated))
    if name is not None and searches_simulator(name):
        with open_env(adapter, values["env"]) as env:
            if env.simulator is not None and env.cfg.wrappers:
                raise UserError(f"{name} searches the rules of {env.cfg.gym_id}, which env.wrappers would not apply to")
            search_defaults = get_search_defaults(env, values["env"]["manager"]["type"])
        base_values = merge(search_defaults, base_values)
        env_defaults = adapter.with_defaults(search_defaults.get("env", {}))
        values = merge({"env": env_defaults}, *(layer for layer, _ in translated))
    if name == CONTINUOUS_TYPE and adapter is GymnasiumEnv and not base_values:
        with open_env(adapter, values["env"]) as env:
            base_values = FACTORED_DEFAULTS if env.actions.factors else {}
    if name is None:
        with open_env(adapter, values["env"]) as env:
            if search_type := get_default_search_type(env):
                return resolve_config(*layers, {"policy": {"type": search_type}})
            if env.actions.agents:
                return resolve_config(*layers, {"policy": {"type": "maac"}})
            cfg = schema.parse(values)
            if should_factor_actions(env):
                return resolve_config(*layers, {"env": {"factored_actions": True}})
            values = merge(values, {"policy": {"type": DISCRETE_TYPE if env.actions.is_discrete else cfg.policy.type}})
            action_repeat = cfg.policy.action_repeat if "action_repeat" in values["policy"] else None
            base_values = FACTORED_DEFAULTS if env.actions.factors else get_physics_defaults(env, action_repeat)
    algorithm = get_algorithm(values["policy"]["type"])
    schema = _create_schema(adapter.schema, algorithm.config_class)
    base_values = merge({"policy": algorithm.get_defaults(values["policy"])}, base_values)
    unfitted = schema.parse(merge(base_values, values))
    if values.get("dataset") and unfitted.dataset:  # a resumed run has its stored one as a default, and never opens it
        values = merge(values, {"policy": fit_policy_to_dataset(unfitted.dataset, unfitted.policy, unfitted.offline)})
    if unfitted.offline and unfitted.max_train_iter is None:  # an online run's config stores it as null
        values.pop("max_train_iter", None)
    fitted, defaults = fit_defaults(unfitted), flatten(unfitted.model_dump())
    cfg = schema.parse(merge(base_values, nest(fitted), values))
    cfg.unfitted_defaults.update({key: defaults[key] for key in sorted(fitted.keys() - flatten(values).keys())})
    if dropped := sorted({path for _, paths in translated for path in paths}):
        logger.warning("These keys only choose LightZero's internals, and are not used: %s.", ", ".join(dropped))
    return cfg


def fit_defaults(cfg: ExperimentConfig) -> dict[str, Any]:
    """Return by dotted key the values of `cfg` that depend on the budget or the unroll length, clipped to it."""
    policy, budget = cfg.policy, cfg.max_env_step
    updates = min(budget * policy.replay_ratio, cfg.max_train_iter or budget)
    if cfg.offline:
        updates = cfg.max_train_iter or math.ceil(budget * policy.replay_ratio)
    return {
        **({"max_train_iter": updates} if cfg.offline else {}),
        "policy.random_collect_steps": min(policy.random_collect_steps, max(1, budget // 5)),
        "policy.decay_steps": min(policy.decay_steps, budget),
        "policy.eps.decay": min(policy.eps.decay, max(1, budget // 2)),
        "policy.average_update_theta": min(1.0, max(policy.average_update_theta, round(10 / updates, 4))),
        "policy.lstm_horizon_len": min(policy.lstm_horizon_len, policy.num_unroll_steps),
    }


def _normalize_env_id(layer: Mapping[str, Any]) -> Mapping[str, Any]:
    return {**layer, "env": normalize_env_id(layer["env"])} if isinstance(layer.get("env"), Mapping) else layer


@functools.cache
def _create_schema(env: type[EnvConfig], policy: type[BaseConfig]) -> type[ExperimentConfig]:
    return pydantic.create_model(
        "Experiment", __base__=ExperimentConfig, env=(env, ...), policy=(policy, policy.model_construct())
    )
