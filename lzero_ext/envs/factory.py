"""Creating a gymnasium environment from its id."""

import contextlib
import dataclasses
import difflib
import functools
import importlib.util
import inspect
import logging
import re
import shlex
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from lzero_ext.envs.aec import AECEnvAdapter, is_aec_env
from lzero_ext.envs.game import Game, GameEnv
from lzero_ext.envs.multi_agent import ParallelEnvAdapter, is_parallel_env
from lzero_ext.envs.openspiel import OPENSPIEL_PREFIX, get_openspiel_spec
from lzero_ext.envs.sub_envs import SubEnv, SubEnvGroup
from lzero_ext.errors import ENV_FILE_HINT, RunError, UserError
from lzero_ext.utils.requirements import create_missing_extra_error, format_install_command

logger = logging.getLogger(__name__)

LOG_FILE = Path("MUJOCO_LOG.TXT")
USER_NAMESPACE = "user/"  # the namespace of the ids that stand for a class or a function
MINIGRID_PREFIXES = ("MiniGrid-", "BabyAI-")
RENDERS_ON_DEMAND = "_renders_on_demand"
SIGNATURE_ERROR = re.compile(r"unexpected keyword argument '(\w+)'|takes no arguments|missing \d+ required")
BOX2D_REUSE_MODULES = ("gymnasium.envs.box2d.bipedal_walker", "gymnasium.envs.box2d.car_racing")


@contextlib.contextmanager
def redirect_mujoco_warnings() -> Iterator[None]:
    """Wrap the construction of a gymnasium env. Importing MuJoCo is slow, so that is left to those that use it."""
    may_create_file = not _install_handler() and not LOG_FILE.exists()
    try:
        yield
    finally:
        if _install_handler() and may_create_file:  # the block imported MuJoCo, which also printed these warnings
            LOG_FILE.unlink(missing_ok=True)


def _install_handler() -> bool:
    """Return whether MuJoCo is imported. A handler that the user installed is kept."""
    mujoco = sys.modules.get("mujoco")
    if mujoco is not None and mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(_log_warning)
    return mujoco is not None


@functools.lru_cache(maxsize=256)  # every instance of a model repeats its warnings
def _log_warning(message: str) -> None:
    logger.warning("MuJoCo: %s", message)


def get_gym_spec(name: str) -> gymnasium.envs.registration.EnvSpec:
    if name.startswith(OPENSPIEL_PREFIX):
        return get_openspiel_spec(name)
    # gymnasium.make would import the module in an id such as "module:Env-v0", and an id may come from a data file.
    if name not in gymnasium.registry:
        for entry_point in entry_points(group="lzero_ext.ids"):  # modules that register ids when they are imported
            entry_point.load()
    if name not in gymnasium.registry:
        if name.startswith(USER_NAMESPACE):
            raise UserError(f"{name} is an environment of your own: name the file that defines it, with --env FILE")
        if name.startswith(MINIGRID_PREFIXES) and importlib.util.find_spec("minigrid") is None:
            raise create_missing_extra_error(name, "minigrid")
        nearest = difflib.get_close_matches(name, gymnasium.registry, n=1, cutoff=0)[0]
        raise UserError(f"env.env_id: gymnasium has no environment {name!r}; did you mean {nearest!r}? {ENV_FILE_HINT}")
    return gymnasium.registry[name]


def make_gym_env(name: str, /, **arguments: Any) -> gymnasium.Env:
    """Make a registered environment, which renders RGB frames on request if it can.

    Of a vector env, the result is the first sub-environment.
    """
    spec = get_gym_spec(name)
    with _explain_errors(spec, arguments):
        creator = _load_creator(spec.entry_point or spec.vector_entry_point)
        sets_render_mode = _supports_rgb_array(creator) and _has_parameter(creator, "render_mode")
        is_headless_by_default = sets_render_mode and _get_default_render_mode(creator, spec) != "rgb_array"
        if sets_render_mode:
            arguments["render_mode"] = "rgb_array"
        if spec.entry_point is None:
            return SubEnv(SubEnvGroup(make_vector_env(name, 1, arguments)))
        if spec.namespace == USER_NAMESPACE.rstrip("/"):
            spec = dataclasses.replace(spec, entry_point=functools.partial(_create_gym_env, creator))
        gym_env = gymnasium.make(spec, disable_env_checker=True, **arguments)
    if _supports_rgb_array(gym_env):  # also if it comes from a function, or has no use for the argument
        is_headless_by_default |= gym_env.unwrapped.render_mode != "rgb_array"
        with contextlib.suppress(AttributeError):  # render_mode may be a read-only property
            gym_env.unwrapped.render_mode = "rgb_array"
            vars(gym_env)[RENDERS_ON_DEMAND] = is_headless_by_default and not spec.additional_wrappers
    return gym_env


def make_vector_env(name: str, size: int, arguments: Mapping[str, Any]) -> gymnasium.vector.VectorEnv:
    """Make the `vector_entry_point` of an id, or call the user's factory: with `num_envs=size`, if it takes that."""
    spec = get_gym_spec(name)
    with _explain_errors(spec, arguments):
        if spec.vector_entry_point:
            return gymnasium.make_vec(spec, size, "vector_entry_point", **arguments)
        if spec.namespace == USER_NAMESPACE.rstrip("/"):
            env = _call_factory(_load_creator(spec.entry_point), size, arguments)
            if isinstance(env, gymnasium.vector.VectorEnv):
                return env
    raise UserError(f"{name} has no native vector environment: set env.manager.type=base")


def may_be_vectorized(name: str) -> bool:
    """Whether `make_gym_env(name)` may return a `SubEnv`. Only calling a user's function can tell."""
    if (spec := gymnasium.registry.get(name)) is None:
        return False
    is_other_class = inspect.isclass(spec.entry_point) and not issubclass(spec.entry_point, gymnasium.vector.VectorEnv)
    return spec.entry_point is None or (name.startswith(USER_NAMESPACE) and not is_other_class)


def _load_creator(entry_point: Any) -> Any:
    return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point


def _call_factory(factory: Any, size: int, arguments: Mapping[str, Any]) -> Any:
    has_size = "num_envs" in inspect.signature(factory).parameters
    return factory(**{**arguments, **({"num_envs": size} if has_size else {})})


@contextlib.contextmanager
def _explain_errors(spec: gymnasium.envs.registration.EnvSpec, arguments: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise _create_missing_package_error(spec.id, str(spec.entry_point), error) from None
    except TypeError as error:
        match = SIGNATURE_ERROR.search(str(error))
        if not match or (match[1] and match[1] not in arguments):  # a fault inside the constructor
            raise
        raise UserError(f"env.kwargs: {spec.id}: {error.__cause__ or error}") from None


@contextlib.contextmanager
def explain_rejected_kwargs(name: str, kwargs: Mapping[str, Any]) -> Iterator[None]:
    """Name `kwargs` in an error of an installed environment's constructor. The user's own keeps its traceback."""
    try:
        yield
    except (AssertionError, LookupError, OSError, RuntimeError, TypeError, ValueError) as error:
        if not kwargs or name.startswith(USER_NAMESPACE) or isinstance(error, UserError | RunError):
            raise
        raise UserError(f"cannot make {name} with env.kwargs={dict(kwargs)}: {error!r}") from error


def renders_on_demand(gym_env: gymnasium.Env) -> bool:
    """Whether only `make_gym_env` asked for its render mode, so that no step or wrapper depends on that mode."""
    return vars(gym_env).get(RENDERS_ON_DEMAND, False)


def reuses_box2d_world(gym_env: gymnasium.Env) -> bool:
    """Whether it reuses one Box2D world, in which an episode does not repeat from its seed."""
    return any(cls.__module__ in BOX2D_REUSE_MODULES for cls in type(gym_env.unwrapped).__mro__)


def renew_box2d_world(gym_env: gymnasium.Env) -> None:
    """Replace the world of an env that `reuses_box2d_world`. Its wrappers and its other attributes are kept."""
    env: Any = gym_env.unwrapped
    env._destroy()
    if not env.world.bodyCount:  # a subclass may have bodies that outlive an episode
        env.world = type(env.world)(gravity=tuple(env.world.gravity))


def close_gym_env(gym_env: gymnasium.Env) -> None:
    gym_env.close()
    if reuses_box2d_world(gym_env):  # a reference cycle, of which thousands would accumulate before a collection
        gym_env.unwrapped.world = None  # type: ignore[attr-defined]


def _create_missing_package_error(env_id: str, entry_point: str, error: Exception) -> UserError:
    if entry_point.startswith("gymnasium.envs.mujoco") or "mujoco is not installed" in str(error).lower():
        return create_missing_extra_error(env_id, "mujoco")
    if entry_point.startswith("gymnasium.envs.box2d"):  # box2d-py compiles with the swig of this environment
        search_path = f"PATH={shlex.quote(sysconfig.get_path('scripts'))}:$PATH"
        command = f"{search_path} {format_install_command('--no-build-isolation', 'gymnasium[box2d]')}"
        return UserError(f"{env_id} needs Box2D: run `{command}`")
    return UserError(f"{env_id} needs a package that is missing: {error}")


def _create_gym_env(creator: Any, /, **arguments: Any) -> Any:
    env = _call_factory(creator, 1, arguments)
    if isinstance(env, gymnasium.vector.VectorEnv):
        return SubEnv(SubEnvGroup(env))
    if isinstance(env, Game):
        return GameEnv(env)
    if is_aec_env(env):
        return AECEnvAdapter(env)
    return ParallelEnvAdapter(env, detect_masks=True) if is_parallel_env(env) else env


def _supports_rgb_array(env: object) -> bool:
    metadata = getattr(env, "metadata", {})
    return isinstance(metadata, dict) and "rgb_array" in (metadata.get("render_modes") or ())


def _get_default_render_mode(creator: Any, spec: gymnasium.envs.registration.EnvSpec) -> Any:
    parameter = inspect.signature(creator).parameters.get("render_mode")
    return spec.kwargs.get("render_mode", parameter and parameter.default)


def _has_parameter(creator: Any, name: str) -> bool:
    parameters = inspect.signature(creator).parameters
    return name in parameters or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
