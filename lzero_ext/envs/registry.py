"""Registering environment classes, and finding them by name."""

import importlib
from collections.abc import Callable
from importlib.metadata import entry_points

from lzero_ext.engine import ENV_REGISTRY, suppress_import_side_effects
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.base_env import wrap_base_env
from lzero_ext.errors import ENV_FILE_HINT, UserError


def register_over_dizoo(name: str, dizoo_module: str) -> Callable[[type], type]:
    """Return a decorator that registers a class as `name`, which `dizoo_module` also registers.

    That module raises on import if `name` is taken, so it is imported first.
    """
    if name not in ENV_REGISTRY:
        with suppress_import_side_effects():
            importlib.import_module(dizoo_module)
    return ENV_REGISTRY.register(name, force_overwrite=True)


def get_env_class(name: object) -> type[GymnasiumEnv]:
    """Return the class registered as `name`, by code that has run or by an installed package's entry point."""
    installed = entry_points(group="lzero_ext.envs")
    known = sorted({*ENV_REGISTRY, *installed.names})
    if name not in known:
        raise UserError(f"env.type should be one of {', '.join(known)}: got {name!r}. {ENV_FILE_HINT}")
    env_class = dict.get(ENV_REGISTRY, name)
    if env_class is None or (name in installed.names and env_class.__module__.startswith("dizoo.")):
        env_class = installed[str(name)].load()
    return env_class if issubclass(env_class, GymnasiumEnv) else wrap_base_env(str(name), env_class)
