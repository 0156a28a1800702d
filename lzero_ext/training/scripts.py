"""Python files and modules that the user names: configs, and environments of their own. These are run."""

import contextlib
import contextvars
import dataclasses
import importlib
import inspect
import runpy
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv, VectorWrapper

from lzero_ext.algorithms.base import ALGORITHMS
from lzero_ext.engine import ENV_REGISTRY
from lzero_ext.envs.aec import is_aec_env
from lzero_ext.envs.factory import USER_NAMESPACE
from lzero_ext.envs.game import Game
from lzero_ext.envs.multi_agent import is_parallel_env
from lzero_ext.errors import UserError
from lzero_ext.models.user_encoder import ENCODERS
from lzero_ext.training.config import join_configs
from lzero_ext.training.fingerprint import (
    Factory,
    compute_factory_fingerprint,
    compute_file_fingerprint,
    format_file_name,
)

SCRIPT_DIRECTORIES: set[Path] = set()  # of those that have been read
DEFINING_FILES: dict[str, Path] = {}  # the value of --env that registers each id, type and callable
LOADED_SCRIPTS: dict[Path, "Script"] = {}  # the last run of each file, by its resolved path
_FINGERPRINTS: dict[str, str | None] = {}  # computed at registration, since a file may be edited during training
_being_read: contextvars.ContextVar[Path | None] = contextvars.ContextVar("script", default=None)


@dataclasses.dataclass(frozen=True)
class Script:
    """A file that has been run."""

    path: Path
    namespace: dict[str, Any]
    registered_names: set[str]  # ids, env types and policy types, including those of the modules that it imports
    own_env_ids: list[str]  # the ids of its own `gymnasium.register` calls

    @property
    def is_config(self) -> bool:
        return "main_config" in self.namespace

    @property
    def defines_env(self) -> bool:
        return bool(self.get_factory("make_env") or self.own_env_ids or self._find_env_classes())

    @property
    def callbacks(self) -> dict[str, Any]:
        """A config layer with the file's list `callbacks`; empty if it has none."""
        callbacks = self.namespace.get("callbacks")
        return {"callbacks": callbacks} if isinstance(callbacks, list | tuple) else {}

    def get_factory(self, name: str) -> Factory | None:
        return factory if callable(factory := self.namespace.get(name)) else None

    def find_factory(self, env_id: str) -> Factory | None:
        """Return the callable that the id of a stored run names, unless the file's default environment has priority."""
        file_name, _, name = env_id.removeprefix(USER_NAMESPACE).rpartition(".")
        if (factory := self.get_factory(name)) is None:
            return None
        if file_name:
            return factory if file_name == format_file_name(self.path, factory) else None
        is_file_name = name == self.path.stem and self.defines_env
        return None if is_file_name or self.get_factory("make_env") else factory

    def get_config(self) -> Mapping[str, Any]:
        """LightZero's scripts keep their seed and budget in constants, which they pass on under their main guard."""
        names = self.namespace
        if not all(isinstance(names.get(name), Mapping) for name in ("main_config", "create_config")):
            raise UserError(f"{self.path} must define the dicts main_config and create_config")
        constants = {name: names[name] for name in ("seed", "max_env_step") if isinstance(names.get(name), int | float)}
        with _importing_beside(self.path):
            return join_configs({**constants, **names["main_config"]}, names["create_config"])

    def register_env(self) -> str:
        """Return the id of `make_env`, or else the one registered id, or else the id of the one env class."""
        factory, classes = self.get_factory("make_env"), self._find_env_classes()
        if factory is None:
            imported_ids = [] if classes else sorted(self.registered_names & gymnasium.registry.keys())
            if len(env_ids := self.own_env_ids or imported_ids) > 1:
                raise UserError(
                    f"{self.path} registers {len(env_ids)} ids ({', '.join(env_ids[:10])}): name one, as in "
                    f"`python -m zoo train {env_ids[0]} --env {self.path}`"
                )
            if env_ids:
                return env_ids[0]
            if len(classes) != 1:
                raise UserError(
                    f"{self.path} must define the dicts main_config and create_config, or a function make_env, or one "
                    f"subclass of gymnasium.Env (not of gym.Env), VectorEnv, Game, AECEnv or ParallelEnv: "
                    f"it has {len(classes)} of those"
                )
            factory = classes.pop()
        env_id = USER_NAMESPACE + format_file_name(self.path, factory)
        if env_id in self.own_env_ids:  # `factory` may call gymnasium.make with that id
            env_id += ".make_env"
        register_factory(env_id, factory, self.path)
        return env_id

    def _find_env_classes(self) -> set[Any]:
        """Return the env classes that the file defines, without their base classes."""
        classes = {
            value
            for value in filter(inspect.isclass, self.namespace.values())
            if value.__module__ == self.namespace["__name__"]
            and (
                is_parallel_env(value)
                or is_aec_env(value)
                or issubclass(value, Game)
                or (
                    issubclass(value, gymnasium.Env | VectorEnv)
                    and not issubclass(value, gymnasium.Wrapper | VectorWrapper)
                )
            )
        }
        return classes - {base for get_env_class in classes for base in get_env_class.__mro__[1:]}


def require_no_script_is_being_read() -> None:
    if script := _being_read.get():
        raise UserError(f'{script} starts training when it is read: put that under `if __name__ == "__main__":`')


def get_source_fingerprint(env_id: str) -> str | None:
    """Return a digest of the source that defines a user's environment, or None for an installed one."""
    if env_id not in _FINGERPRINTS and (spec := gymnasium.registry.get(env_id)) and callable(spec.entry_point):
        return compute_factory_fingerprint(spec.entry_point)
    return _FINGERPRINTS.get(env_id)


def register_factory(env_id: str, factory: Factory, path: Path | None = None) -> None:
    """Register `factory`, which the file `path` provides, or else the calling program."""
    unregister_env(env_id)
    gymnasium.register(env_id, factory)
    _FINGERPRINTS[env_id] = compute_file_fingerprint(path) if path else compute_factory_fingerprint(factory)
    if path:
        DEFINING_FILES[env_id] = path


def register_alias(alias: str, env_id: str) -> None:
    """Make the environment `env_id` available under the id that a run has stored."""
    gymnasium.registry[alias] = dataclasses.replace(gymnasium.registry[env_id], id=alias)
    _FINGERPRINTS[alias] = get_source_fingerprint(env_id)
    if env_id in DEFINING_FILES:
        DEFINING_FILES[alias] = DEFINING_FILES[env_id]


def unregister_env(env_id: str) -> None:
    for registry in (gymnasium.registry, DEFINING_FILES, _FINGERPRINTS):
        registry.pop(env_id, None)


def import_env_module(name: str) -> None:
    """Import a module that the user typed, for the ids that it registers."""
    if not all(part.isidentifier() for part in name.split(".")):
        raise UserError(f"there is no file {name}, and that is not a module name")
    before = _get_registrations()
    try:
        importlib.import_module(name)
    except ImportError as error:
        raise UserError(f"cannot import the module {name}: {error}") from None
    DEFINING_FILES.update(dict.fromkeys(_get_registrations().keys() - before.keys(), Path(name)))


def run_script(path: Path) -> Script:
    if not path.is_file():
        raise UserError(f"there is no file {path}")
    before, run_name = _get_registrations(), path.stem.replace(".", "_") + "_as_read"
    with _importing_beside(path):
        namespace = runpy.run_path(str(path), run_name=run_name)
    names = {name for name, value in _get_registrations().items() if before.get(name) is not value}
    encoders = {
        name: value
        for name, value in namespace.items()
        if callable(value) and getattr(value, "__module__", None) == run_name
    }
    ENCODERS.update(encoders)
    DEFINING_FILES.update(dict.fromkeys(names | encoders.keys(), path))
    _FINGERPRINTS.update(dict.fromkeys(names, compute_file_fingerprint(path)))

    source, own_env_ids = path.read_bytes(), []
    for env_id, spec in gymnasium.registry.items():
        if env_id in names:
            module, _, attribute = str(spec.entry_point).partition(":")
            if module in (path.stem, run_name, "__main__") and attribute in namespace:
                spec.entry_point = namespace[attribute]  # the file is not importable under these names
            is_defined_here = getattr(spec.entry_point, "__module__", None) == run_name
            if is_defined_here or (b"register(" in source and env_id.encode() in source):
                own_env_ids.append(env_id)
    LOADED_SCRIPTS[path.resolve()] = script = Script(path, namespace, names, own_env_ids)
    return script


@contextlib.contextmanager
def _importing_beside(path: Path) -> Iterator[None]:
    """Put the directory of `path` first on sys.path, as Python does, and afterwards last, for deferred imports."""
    sys.path.insert(0, directory := str(path.parent.absolute()))
    SCRIPT_DIRECTORIES.add(Path(directory))
    token = _being_read.set(path)
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f"{path} imports a module that is not installed: {error.name}") from None
    finally:
        _being_read.reset(token)
        sys.path.remove(directory)
        if directory not in sys.path:
            sys.path.append(directory)


def _get_registrations() -> dict[str, Any]:
    return {**ENV_REGISTRY, **ALGORITHMS, **gymnasium.registry}
