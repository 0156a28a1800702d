"""A run's config.yaml. It is untrusted, so the paths and addresses in it are never used."""

import contextlib
import json
import logging
from pathlib import Path
from typing import Any

import gymnasium
import pydantic

from lzero_ext.compat.migrations import migrate_fitted_keys, migrate_time_limit
from lzero_ext.envs.arguments import mark_external_values
from lzero_ext.training.config import DEFAULTS_KEY, ExperimentConfig
from lzero_ext.utils.config import flatten, merge, nest
from lzero_ext.utils.serialization import FORMAT_VERSION, LOCK_FILE, format_yaml, read_yaml

logger = logging.getLogger(__name__)

ORIGIN_PREFIX = "# origin: "
# The keys that make a run read, write or connect outside its directory.
EXTERNAL_KEYS = (
    *("env.task_files", "env.map_file", "policy.model_path", "ray.address", "dataset", "log.wandb_online"),
    *("env.replay_path", "env.replay_path_gif", "env.save_replay_gif", "env.render_mode"),
)


class Origin(pydantic.BaseModel):
    """The provenance of a run's config: the JSON in the second line of config.yaml."""

    is_numbered: bool | None = None  # whether the run took NAME-2 because NAME was in use, if that is known
    env_fingerprint: str | None = None
    fitted: dict[str, tuple[int | float | None, int | float]] = {}  # by key: the default, and its fitted value


def format_run_config(
    cfg: ExperimentConfig, directory: Path, is_numbered: bool | None, env_fingerprint: str | None
) -> str:
    values = {**cfg.model_dump(), "exp_name": str(directory)}
    flat = flatten(values)
    fitted = {key: (default, flat[key]) for key, default in cfg.unfitted_defaults.items()}
    origin = Origin(is_numbered=is_numbered, env_fingerprint=env_fingerprint, fitted=fitted)
    return f"# format_version: {FORMAT_VERSION}\n{ORIGIN_PREFIX}{origin.model_dump_json()}\n{format_yaml(values)}"


def find_run_config(source: str) -> Path | None:
    """Return the config.yaml of the run that `source` names, as its directory or as that file."""
    path = Path(source).expanduser()
    if source not in gymnasium.registry and (path / "config.yaml").is_file():
        return path / "config.yaml"
    is_in_run = any((path.parent / name).exists() for name in (LOCK_FILE, "checkpoints"))
    return path if path.name == "config.yaml" and path.is_file() and is_in_run else None


def read_origin(path: Path) -> Origin | None:
    with contextlib.suppress(OSError, ValueError), path.open(encoding="utf-8-sig") as file:
        for line in (file.readline(10_000) for _ in range(2)):
            if line.startswith(ORIGIN_PREFIX):
                return Origin.model_validate_json(line.removeprefix(ORIGIN_PREFIX))
    return None


def read_run_config(path: Path) -> dict[str, Any]:
    """Return a layer for `resolve_config`, without `EXTERNAL_KEYS`. Keys that were fitted are fitted again."""
    values, origin = merge(migrate_time_limit(read_yaml(path))), read_origin(path)
    flat = flatten(values)
    fitted = origin.fitted if origin else migrate_fitted_keys(values)
    defaults = {key: default for key, (default, value) in fitted.items() if flat.get(key) == value}  # else edited
    for key in (*EXTERNAL_KEYS, *defaults):
        *sections, name = key.split(".")
        node: Any = values
        for section in sections:
            node = node.get(section) if isinstance(node, dict) else None
        if isinstance(node, dict):
            node.pop(name, None)
    for name in ("kwargs", "eval_kwargs"):
        if isinstance(env := values.get("env"), dict) and isinstance(env.get(name), dict):
            env[name] = mark_external_values(env[name])
    return {**values, "exp_name": str(path.parent), DEFAULTS_KEY: nest(defaults)}


def log_unused_keys(path: Path, cfg: ExperimentConfig) -> None:
    """Log the `EXTERNAL_KEYS` that are set in the config at `path` and not in `cfg`."""
    stored, current = flatten(read_yaml(path)), flatten(cfg.model_dump())
    if keys := [key for key in EXTERNAL_KEYS if stored.get(key) and not current.get(key)]:
        settings = " ".join(f"{key}={json.dumps(stored[key], default=str)}" for key in keys)
        logger.warning("Stored paths and addresses are used only if the command repeats them. Not used: %s", settings)
