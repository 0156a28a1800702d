"""What a worker needs to build a run's algorithm, in a process that has none of the user's files."""

import contextlib
import dataclasses
import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import load_env_creator

from lzero_ext.algorithms.base import ALGORITHMS, RunSettings, get_algorithm
from lzero_ext.engine import ENV_REGISTRY
from lzero_ext.envs.registry import get_env_class
from lzero_ext.models.user_encoder import ENCODERS, get_encoder_factory
from lzero_ext.training.config import ExperimentConfig
from lzero_ext.training.fingerprint import INSTALLATION_DIRECTORIES
from lzero_ext.training.scripts import SCRIPT_DIRECTORIES
from lzero_ext.utils.config import flatten
from lzero_ext.utils.serialization import State

EXCLUDED_PACKAGES = ("__main__", "__mp_main__", "lzero_ext", "zoo")
WORKER_OVERRIDES = {"device": "cpu", "model_path": None, "replay_buffer_size": 1_000}  # a worker stores nothing


def serialize_registries(cfg: ExperimentConfig) -> bytes:
    """Pickle the objects that the user's files define by value, and all others by name."""
    spec = gymnasium.registry.get(cfg.env.gym_id)
    if spec and isinstance(path := spec.entry_point, str) and _is_user_module(sys.modules.get(path.partition(":")[0])):
        creator: Any = load_env_creator(path)
        spec = dataclasses.replace(spec, entry_point=creator)
    encoder = flatten(cfg.policy.model_dump()).get("model.encoder")
    encoders = {encoder: get_encoder_factory(encoder)} if encoder else {}
    with contextlib.ExitStack() as stack:
        for module in set(filter(_is_user_module, list(sys.modules.values()))):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return cloudpickle.dumps((cfg.env.type, get_env_class(cfg.env.type), spec, ALGORITHMS, encoders))


def restore_registries(payload: bytes) -> None:
    """Register the contents of `payload`. This runs code: `payload` is from the driver."""
    name, adapter, spec, algorithms, encoders = cloudpickle.loads(payload)
    ENCODERS.update(encoders)
    ALGORITHMS.update(algorithms)
    ENV_REGISTRY[name] = adapter
    if spec:
        gymnasium.registry[spec.id] = spec


def create_worker_algorithm(env_config: State, policy_config: State, run: RunSettings, **overrides: Any) -> Any:
    """Return the algorithm after its `setup`, with those of `WORKER_OVERRIDES` and `overrides` that it has keys for."""
    values = {key: (WORKER_OVERRIDES | overrides).get(key, value) for key, value in policy_config.items()}
    algorithm = get_algorithm(values["type"])(values)
    with contextlib.closing(get_env_class(env_config["type"]).create_headless(env_config)) as env:
        algorithm.setup(env, run)
    return algorithm


def _is_user_module(module: object) -> bool:
    """Return whether `module` is beside the main script or a file that the user named, and is not installed."""
    if not isinstance(module, ModuleType) or vars(module).get("__name__", "zoo").partition(".")[0] in EXCLUDED_PACKAGES:
        return False
    file, main = Path(vars(module).get("__file__") or ""), getattr(sys.modules["__main__"], "__file__", None)
    is_installed = INSTALLATION_DIRECTORIES & set(file.parts) or file.is_relative_to(sysconfig.get_path("stdlib"))
    if is_installed or file.suffix != ".py":
        return False
    return any(map(file.is_relative_to, [*SCRIPT_DIRECTORIES, Path(main).absolute().parent if main else Path.cwd()]))
