"""What a sweep and a comparison share: a directory with the runs NAME/seedN of several experiments."""

import contextlib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lzero_ext.errors import UserError
from lzero_ext.training.config import ExperimentConfig, resolve_config
from lzero_ext.training.reporting import Results
from lzero_ext.training.resume import resolve_run_config
from lzero_ext.training.run_directory import RunDirectory
from lzero_ext.training.sources import migrate_user_env_id
from lzero_ext.training.trainer import Plugins, run_trainer
from lzero_ext.utils.config import merge
from lzero_ext.utils.serialization import generate_numbered_names


def select_directory(exp_name: str, kind: str, resume: bool) -> Path:
    """With `resume`, return `exp_name`, which is empty or has KIND.json; otherwise the first free numbered name."""
    directories = map(Path, generate_numbered_names(str(Path(exp_name).expanduser())))
    if resume:
        if not (_is_free(directory := next(directories)) or (directory / f"{kind}.json").is_file()):
            raise UserError(f"cannot resume {directory}: it holds something other than a {kind}")
        return directory
    return next(filter(_is_free, directories))


def _is_free(directory: Path) -> bool:
    return not directory.exists() or (directory.is_dir() and not any(directory.glob("[!.]*")))


def resolve_stored_experiment(directory: Path, layer: Mapping[str, Any], cfg: ExperimentConfig) -> ExperimentConfig:
    """Return `cfg` with the defaults that the runs in `directory` started with, which a release may have changed."""
    if (path := min(directory.glob("seed*/config.yaml"), default=None)) is None:
        return cfg
    run = {"exp_name": str(path.parent), "max_env_step": cfg.max_env_step}
    env = {"env_id": migrate_user_env_id(cfg.env.env_id, run)}
    stored = resolve_run_config(layer, run, {"env": env}, resume=True)
    return stored.model_copy(update={"exp_name": cfg.exp_name, "seed": cfg.seed})


def create_run_config(cfg: ExperimentConfig, directory: Path, seed: int, core_count: int = 1) -> dict[str, Any]:
    """Return the values of the run of `cfg` with `seed`, which may use `core_count` cores."""
    one_core = {"use_second_core": False} if core_count < 2 and hasattr(cfg.policy, "use_second_core") else {}
    identity = {"seed": seed, "exp_name": str((directory / f"seed{seed}").absolute())}
    resources = {"policy": one_core, "ray": {"collectors": 0}}
    return merge(cfg.model_dump(), identity, resources, {"callbacks": cfg.callbacks})  # a dump excludes them


def train_silently(values: Mapping[str, Any], plugins: Plugins) -> Results:
    """Start or resume the run of `values`, and discard its standard output."""
    with contextlib.redirect_stdout(io.StringIO()):
        directory = run_trainer(resolve_config(values), True, plugins).directory
    results = Results.read(RunDirectory(directory))
    assert results is not None
    return results
