"""A copy of a run's metrics in Weights & Biases."""

import contextlib
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

from lzero_ext.errors import UserError
from lzero_ext.training.config import ExperimentConfig
from lzero_ext.training.run_directory import RunDirectory
from lzero_ext.utils.serialization import require_no_link

# By default wandb also records the source, the git state, the installed packages, the console and the machine.
SETTINGS: dict[str, Any] = {
    **dict.fromkeys(
        ("disable_code", "disable_git", "x_disable_meta", "x_disable_stats", "x_disable_machine_info"), True
    ),
    **dict.fromkeys(("save_code", "x_save_requirements", "symlink"), False),
    "console": "off",
    "host": "",
    "quiet": True,
}


def create_wandb_id() -> str:
    return uuid.uuid4().hex[:12]


@contextlib.contextmanager
def open_wandb_run(
    cfg: ExperimentConfig, directory: RunDirectory, run_id: str
) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yield a function that logs a record. No host is contacted, unless `log.wandb_online` is set."""
    require_no_link(directory.path / "wandb", *directory.path.glob("wandb/*"))
    # wandb's service reports its own errors and usage, also offline, and logs to the user's cache directory.
    variables = {"WANDB_ERROR_REPORTING": "false", "WANDB_CACHE_DIR": str(directory.path.absolute() / "wandb")}
    with mock.patch.dict(os.environ, variables):
        import wandb

        try:
            run = wandb.init(
                project=cfg.log.wandb_project,
                name=directory.path.name,
                id=run_id,
                dir=directory.path,
                config=cfg.model_dump(mode="json"),
                mode="online" if cfg.log.wandb_online else "offline",
                resume="allow" if cfg.log.wandb_online else None,
                reinit="create_new",
                settings=wandb.Settings(**SETTINGS),
            )
        except wandb.Error as error:
            raise UserError(f"log.wandb_project={cfg.log.wandb_project}: {error}") from None
    with run:
        run.define_metric("*", step_metric=directory.metrics.step_key)
        yield lambda record: run.log(dict(record))
