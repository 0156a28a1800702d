"""The description of a MuZero agent that a checkpoint stores, and the checks of a config against its environment."""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import PositiveInt, SerializeAsAny, ValidationInfo, create_model, field_validator, model_validator

from lzero_ext.algorithms.base import get_algorithm
from lzero_ext.algorithms.model_file import ModelFile
from lzero_ext.algorithms.muzero.config import MuZeroConfig, PlannerConfig
from lzero_ext.algorithms.muzero.planner import Parts, Roots
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.object_simulator import ObjectSimulator
from lzero_ext.envs.simulator_checker import check_simulator
from lzero_ext.envs.symmetries import can_find_symmetries
from lzero_ext.errors import UserError
from lzero_ext.models.distributions import ActionDistribution, create_distribution
from lzero_ext.models.dynamics import DynamicsSpec, StochasticDynamics
from lzero_ext.models.user_encoder import ArrayBounds, UserEncoder, get_array_bounds
from lzero_ext.models.value import ActionValue, DuelingActionValue
from lzero_ext.models.world_model import WorldModel
from lzero_ext.spaces.env_spec import EnvSpec
from lzero_ext.spaces.observations import ObservationField
from lzero_ext.utils.memory import require_memory
from lzero_ext.utils.serialization import State, wrap_load_errors
from lzero_ext.utils.tensors import as_tensors, count_parameters, require_device, seed_torch

PARAMETER_BYTES = 36  # float32: four networks, two moments, and the gradient in three forms
ACTIVATION_BYTES = 60  # per hidden unit and step: the activations and gradients of all networks


class MuZeroSpec(EnvSpec):
    observation_fields: dict[str, ObservationField]  # consecutive parts of the flattened observation
    array_bounds: Sequence[ArrayBounds] = ()  # for a user's encoder
    reward_bins: PositiveInt = 41
    has_value_residual: bool = False
    has_advantage: bool = False
    players: Literal[1, 2] = 1
    game: dict[str, Any] | None = None  # the `env` keys that name a board game and its rules
    planner: SerializeAsAny[PlannerConfig]

    @field_validator("planner", mode="before")
    @classmethod
    def _parse_planner(cls, values: Any, info: ValidationInfo) -> PlannerConfig:
        return _get_planner_class(get_algorithm(info.data["algorithm"]).config_class).parse(values)

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        sizes = (math.prod(field.shape) for field in self.observation_fields.values())
        if sum(sizes) != math.prod(self.observations.encoded_shape):
            raise ValueError("its observation fields do not add up to its observation")
        return self

    @property
    def parts(self) -> Parts:
        return get_parts(self.algorithm)

    @functools.cached_property
    def flat_dtype(self) -> np.dtype:
        return np.result_type(*(field.dtype for field in self.observation_fields.values()))

    def get_layout(self) -> State:
        """Return what the network's shape depends on, besides the config. It is kept when weights are reused."""
        return self.model_dump(
            mode="json", include={"observation_fields", "reward_bins", "has_value_residual", "has_advantage"}
        )

    def create_distribution(self) -> ActionDistribution:
        is_learned = self.planner.model.sigma_type == "conditioned"
        return create_distribution(self.actions, None if is_learned else self.planner.eval_sigma)

    def create_model(self, seed: int = 0) -> WorldModel:
        config, parts, distribution = self.planner.model, self.parts, self.create_distribution()
        discount = self.planner.discount_factor if self.has_value_residual else None
        spec = DynamicsSpec(
            config, distribution.embedding_size, self.players, self.reward_bins, self.planner.lstm_horizon_len, discount
        )
        value_class = parts.value_functions[config.value_head]
        if value_class is ActionValue and self.has_advantage:
            value_class = DuelingActionValue
        with seed_torch(seed):
            encoder = (
                UserEncoder(config.encoder, self.observations, self.array_bounds, config.frame_stack_num)
                if config.encoder
                else None
            )
            return WorldModel(self.observation_fields, distribution, parts.dynamics, value_class, spec, encoder)

    def create_simulator(self) -> ObjectSimulator:
        return ObjectSimulator(self.observations, self.actions, self.split_observation)

    def split_observation(self, flat: Any) -> dict[str, Any]:
        """Return a view (..., size) of `flat` (..., total size) for each key."""
        return {key: flat[..., columns] for key, columns in self._columns.items()}

    def create_roots(self, obs: Collection[Mapping[str, Any]]) -> Roots:
        """`obs` are obs dicts whose observations are stacks of frames."""
        stacks = np.array([each["observation"] for each in obs]).reshape(
            len(obs), self.planner.model.frame_stack_num, -1
        )
        masks = [each.get("action_mask") for each in obs]
        observation = {
            key: stacks[..., columns]
            .astype(np.promote_types(self.observation_fields[key].dtype, np.float32), copy=False)
            .reshape(len(obs), -1)
            for key, columns in self._columns.items()
        }
        return Roots(observation, None if masks[0] is None else np.array(masks, bool), obs_dicts=list(obs))

    @functools.cached_property
    def _columns(self) -> dict[str, slice]:
        stops = np.cumsum([0, *(math.prod(field.shape) for field in self.observation_fields.values())]).tolist()
        return {key: slice(*stops[index : index + 2]) for index, key in enumerate(self.observation_fields)}


@functools.cache
def _get_planner_class(config_class: type[MuZeroConfig]) -> type[PlannerConfig]:
    """A variant's keys under `policy.model` are stored too, so that its modules can read them."""
    model: Any = config_class.model_fields["model"]
    if model.annotation is PlannerConfig.model_fields["model"].annotation:
        return PlannerConfig  # which can be pickled
    return create_model("PlannerConfig", __base__=PlannerConfig, model=(model.annotation, model.default))


def get_parts(algorithm: str) -> Parts:
    return get_algorithm(algorithm).parts


def create_spec(env: GymnasiumEnv, config: MuZeroConfig, layout: State | None = None) -> MuZeroSpec:
    """Describe the agent that `config` makes for `env`, or raise `UserError`. It resets `env` once."""
    obs, parts = env.reset(), get_parts(config.type)
    values: dict[str, Any] = {
        "algorithm": config.type,
        "observations": env.observations,
        "actions": env.actions,
        "observation_fields": env.observation_fields,
        "has_value_residual": env.actions.is_discrete
        and parts.value_functions.get(config.model.value_head) is ActionValue,
        "players": 1 if obs["to_play"] == -1 else 2,
        "game": env.game,
        "planner": config.model_dump(include=set(PlannerConfig.model_fields)),
    }
    if config.model.encoder and env.gym_env:
        values["array_bounds"] = get_array_bounds(env.gym_env.observation_space)
    if layout is None and config.model_path is not None:
        source = _read_spec(ModelFile.read(path := Path(config.model_path).expanduser()))
        source.check_spaces(env.observations, env.actions, path)
        layout = source.get_layout()
    has_own_images = env.has_no_preset and any(field.image_shape for field in env.observation_fields.values())
    spec = MuZeroSpec.model_validate(
        values | (layout or {"has_advantage": has_own_images or bool(env.actions.factors)})
    )
    _check_compatibility(spec, env, config, has_chance_labels="chance" in obs)
    _check_declared_shapes(spec, config, env.cfg.gym_id)
    require_device(config.device)
    return spec


def check_memory(spec: MuZeroSpec, config: MuZeroConfig, batch_count: int) -> None:
    """Refuse a network or `batch_count` batches that cannot fit, before they are allocated."""
    if config.model.encoder:  # a user's module is run once as it is built, which needs real weights
        parameter_count = sum(each.numel() for each in spec.create_model().parameters())
    else:
        parameter_count = count_parameters(spec.create_model)
    require_memory(
        PARAMETER_BYTES * parameter_count,
        f"a network of {parameter_count:,} parameters",
        "the sizes under policy.model",
    )
    model = config.model
    width = model.hidden_size + model.latent_state_dim + model.value_bins + spec.actions.size
    frame_bytes = math.prod(spec.observations.encoded_shape) * spec.flat_dtype.itemsize
    step_bytes = 2 * batch_count * model.frame_stack_num * frame_bytes + ACTIVATION_BYTES * width
    byte_count = config.batch_size * (config.num_unroll_steps + 1) * step_bytes
    require_memory(byte_count, "a training batch", "policy.batch_size or policy.num_unroll_steps")


def load_initial_weights(model: WorldModel, spec: MuZeroSpec, model_path: str) -> None:
    checkpoint = ModelFile.read(Path(model_path).expanduser())
    expected, stored = (
        {name: tuple(t.shape) for name, t in each.items()} for each in (model.state_dict(), checkpoint.weights)
    )
    if expected != stored:
        name = min(name for name in expected | stored if expected.get(name) != stored.get(name))
        raise UserError(
            f"model_path: {checkpoint.path} holds a {checkpoint.algorithm} network that does not fit this config: "
            f"{name} has shape {stored.get(name)} there, and {expected.get(name)} here"
        )
    model.load_state_dict(as_tensors(checkpoint.weights))


def _read_spec(checkpoint: ModelFile) -> MuZeroSpec:
    with wrap_load_errors(checkpoint.path):
        if "planner" not in checkpoint.header:
            raise ValueError(f"it holds an agent of the type {checkpoint.algorithm}, and not a planning one")
        return MuZeroSpec.model_validate(checkpoint.header)


def _check_compatibility(spec: MuZeroSpec, env: GymnasiumEnv, config: MuZeroConfig, has_chance_labels: bool) -> None:
    name, parts, actions, model = env.cfg.gym_id, spec.parts, spec.actions, config.model
    if model.value_head not in parts.value_functions:
        raise UserError(f"policy.model.value_head should be {next(iter(parts.value_functions))!r} for {config.type}")
    if actions.agents:
        raise UserError(f"{config.type} is for one or two players, and {name} has several agents: set policy.type=maac")
    if model.frame_stack_num > 1 and (env.simulator or config.use_counterfactuals):
        raise UserError("policy.model.frame_stack_num should be 1 for a board game, and with use_counterfactuals")
    if not (actions.is_discrete or parts.samples_actions):
        kind = "factored" if actions.factors else "continuous"
        raise UserError(
            f"{config.type} needs discrete actions, and those of {name} are {kind}: "
            "set policy.type to one of sampled_muzero, sampled_efficientzero, sampled_gumbel_muzero, sampled_alphazero"
            + ", or set env.manually_discretization=true"
            * (not actions.factors)
        )
    if parts.dynamics is None and env.simulator is None:
        _check_search_keys(config, name)
        check_simulator(env)
    if config.use_symmetries and not can_find_symmetries(env):
        raise UserError(f"policy.use_symmetries needs a board game, and {name} is none")
    if config.use_counterfactuals and not env.rm_state_count:
        raise UserError(
            "policy.use_counterfactuals needs reward machines, outside any wrapper that changes observations or "
            f"rewards: {name} has none there"
        )
    if spec.players == 2 and not (actions.is_discrete and config.action_repeat == 1):
        raise UserError("a game for two players needs discrete actions, and policy.action_repeat=1")
    if (
        parts.dynamics
        and issubclass(parts.dynamics, StochasticDynamics)
        and config.use_ture_chance_label_in_chance_encoder
    ):
        if not has_chance_labels:
            raise UserError(
                "policy.use_ture_chance_label_in_chance_encoder needs an environment whose info has `chance`"
            )
        if model.chance_space_size < env.chance_outcome_count:
            raise UserError(
                f"policy.model.chance_space_size should be at least {env.chance_outcome_count}, to hold every label"
            )


def _check_search_keys(config: MuZeroConfig, name: str) -> None:
    """A search of the environment itself starts from its present state, which the replay buffer does not store."""
    for key, value, required in (
        ("reanalyze_ratio", config.reanalyze_ratio, 0),
        ("buffer_reanalyze_freq", config.buffer_reanalyze_freq, 0),
        ("action_repeat", config.action_repeat, 1),
        ("model.frame_stack_num", config.model.frame_stack_num, 1),
    ):
        if value != required:
            raise UserError(f"policy.{key} should be {required} where {config.type} searches {name}: got {value}")


def _check_declared_shapes(spec: MuZeroSpec, config: MuZeroConfig, name: str) -> None:
    """LightZero's configs state the shapes, in several equivalent forms."""
    shape, model = spec.observations.encoded_shape, config.model
    image_shapes = [field.image_shape for field in spec.observation_fields.values() if field.image_shape]
    forms = [shape, (math.prod(shape),)]
    forms += [(model.frame_stack_num * form[0], *form[1:]) for form in forms if form]
    forms += [(shape[2], *shape[:2])] if image_shapes == [(1, *shape)] else []
    if model.observation_shape is not None and tuple(model.observation_shape) not in forms:
        raise UserError(f"policy.model.observation_shape is {tuple(model.observation_shape)}, but {name} gives {shape}")
    for key, actual in (
        ("action_space_size", spec.actions.size),
        ("continuous_action_space", not spec.actions.is_discrete),
    ):
        if (declared := getattr(model, key)) not in (None, actual):
            raise UserError(f"policy.model.{key} is {declared}, but for {name} it is {actual}")
    for key, is_set in (
        ("model.model_type=conv", model.model_type == "conv"),
        ("use_augmentation", config.use_augmentation),
    ):
        if is_set and not image_shapes:
            raise UserError(f"policy.{key} needs observations that are images, and {name} gives {shape}")
