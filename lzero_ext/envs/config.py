"""The keys under `env` that every environment has."""

import functools
import logging
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from lzero_ext.envs.arguments import UNBATCHED_WRAPPERS, Kwargs, WrapperSpecs, get_wrapper_names
from lzero_ext.errors import UserError
from lzero_ext.utils.config import BaseConfig, DirectoryPath, Int, PositiveFloat, PositiveInt

logger = logging.getLogger(__name__)

# Ids in LightZero's configs that gymnasium 1.x cannot make, and the closest that it can.
RETIRED_IDS = {
    **{f"{name}-v2": f"{name}-v3" for name in ("LunarLander", "LunarLanderContinuous")},
    **{f"{name}-v3": f"{name}-v4" for name in ("Ant", "HalfCheetah", "Hopper", "Humanoid", "Swimmer", "Walker2d")},
}


@functools.cache  # warns once, and not for each environment
def _get_replacement_id(env_id: str) -> str:
    logger.warning("Gymnasium has retired %s: running %s.", env_id, RETIRED_IDS[env_id])
    return RETIRED_IDS[env_id]


class ManagerConfig(BaseConfig):
    type: Literal["base", "subprocess", "vector"] = "base"
    """DI-engine's env manager: all environments in this process, a process for each, or one gymnasium vector env.
    Vector is the default if the source is a vector env."""
    step_timeout: PositiveFloat | None = 60.0
    """Seconds after which an environment that is being created, reset or stepped times out. Null disables the timeout,
    for debugging."""
    shared_memory: bool = Field(default=False, exclude=True)  # only DI-engine's own manager reads it


class EnvConfig(BaseConfig):
    type: str = "gymnasium"
    """The environment's registry name."""
    env_id: str
    """The gymnasium id. `env_name` is an alias."""
    kwargs: Kwargs = Field(default={})
    """Keyword arguments of the environment's constructor, as in `env.kwargs.is_slippery=false`."""
    eval_kwargs: Kwargs = Field(default={})
    """Keyword arguments that are merged over `kwargs` for evaluation and videos."""
    wrappers: WrapperSpecs = Field(default=[])
    """Names in `gymnasium.wrappers`, innermost first, as in `[ClipAction, {DelayObservation: {delay: 2}}]`."""
    observation_format: Literal["dict", "array"] = "dict"
    """What `reset` and `step` return: LightZero's obs dict, or the array that DI-engine's own policies take.
    This package's trainer gives the same results with either."""
    act_scale: bool = True
    """The environment takes actions in [-1, 1], and maps them onto its own bounds."""
    continuous: bool | None = None
    """False discretizes continuous actions. True rejects a task whose actions are discrete."""
    manually_discretization: bool = False
    """True also discretizes continuous actions."""
    each_dim_disc_size: Annotated[Int, Field(ge=2)] = 4
    """The number of discrete values in each action dimension, both bounds included."""
    factored_actions: bool | None = None
    """True learns a distribution for each dimension of an action, and false one over all joint actions. Null is true
    for hybrid actions and above 65,536 joint actions; above 256 if `policy.type` is unset and no mask is joint."""
    rew_clip: bool = False
    """Clip each reward from below at `reward_floor`. Reported returns are never clipped."""
    reward_floor: float = -10.0
    """The minimum reward of a step, with `rew_clip`."""
    max_episode_steps: PositiveInt | None = None
    """The time limit of an episode. It replaces the limit that gymnasium registers, whether shorter or longer."""
    keep_time_limit: bool = False
    """True lets `max_episode_steps` only shorten the registered limit."""
    collect_max_episode_steps: PositiveInt = 108_000
    """The maximum length of a training episode."""
    eval_max_episode_steps: PositiveInt = 108_000
    """The maximum length of an evaluation episode."""
    collector_env_num: PositiveInt = 16
    """The number of environments that collect in parallel, in one batched search."""
    evaluator_env_num: PositiveInt = 20
    """The maximum number of environments that evaluate in parallel."""
    n_evaluator_episode: PositiveInt = 5
    """Episodes in a routine evaluation."""
    n_test_episode: PositiveInt = 100
    """Held-out episodes whose mean must reach `stop_value`, and on which a solved run is evaluated."""
    stop_value: Annotated[float | None, BeforeValidator(lambda value: None if value == math.inf else value)] = None
    """The mean return that solves the task and ends training. Null or inf trains for the whole budget."""
    save_replay_gif: bool = False
    """Write a GIF of every finished episode into `replay_path_gif`."""
    replay_path_gif: DirectoryPath | None = None
    """The directory for those GIFs."""
    replay_path: DirectoryPath | None = None
    """A directory for an MP4 of every episode. Null records none."""
    manager: ManagerConfig = ManagerConfig()

    # The trainer sets these for each instance.
    is_evaluator: bool = Field(default=False, exclude=True)  # draws odd episode seeds; all others draw even ones
    sub_env: Any = Field(default=None, exclude=True)  # of a vector env, in place of a new environment
    shares_state: bool = Field(default=False, exclude=True)  # an obs dict has the gymnasium env as `state`
    keep_float64: bool = Field(default=False, exclude=True)  # returns float64 observations if its space needs them

    # DI-engine passes these, and they have no effect.
    import_names: list[str] = Field(default=[], exclude=True)
    cfg_type: str = Field(default="", exclude=True)

    @field_validator("env_id")
    @classmethod
    def _replace_retired_id(cls, env_id: str) -> str:
        return _get_replacement_id(env_id) if env_id in RETIRED_IDS else env_id

    @model_validator(mode="after")
    def _check_recording_and_manager(self) -> Self:
        if self.save_replay_gif and self.replay_path_gif is None:
            raise ValueError("env.save_replay_gif needs a directory: set env.replay_path_gif")
        if self.is_recording and self.manager.type == "vector":
            raise ValueError("env.manager.type=vector records no episodes: set it to base")
        if self.manager.type == "vector" and (
            names := UNBATCHED_WRAPPERS.intersection(get_wrapper_names(self.wrappers))
        ):
            raise ValueError(f"env.manager.type=vector cannot apply {min(names)} from env.wrappers: set it to base")
        return self

    @property
    def gym_id(self) -> str:
        """The id that is passed to `gymnasium.make`."""
        return self.env_id

    @property
    def is_recording(self) -> bool:
        return self.save_replay_gif or self.replay_path is not None

    @property
    def step_timeout(self) -> float | None:
        """The seconds that one step may take."""
        return self.manager.step_timeout

    @property
    def grid_levels(self) -> int | None:
        """The number of values in each action dimension, if continuous actions are discretized."""
        return self.each_dim_disc_size if self.manually_discretization or self.continuous is False else None


def normalize_env_id(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with `env_name` renamed to `env_id`."""
    values = dict(values)
    if "env_name" in values:
        name = values.pop("env_name")
        if values.setdefault("env_id", name) != name:
            raise UserError(f"env.env_name={name!r} and env.env_id={values['env_id']!r} disagree: keep one of them")
    return values
