"""Training and scoring from Python, with LightZero's signatures. All its training entries are one loop here."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lzero_ext.api import run_training
from lzero_ext.engine import Policy
from lzero_ext.errors import UserError
from lzero_ext.training.config import ExperimentConfig, join_configs
from lzero_ext.training.episodes import evaluate_config
from lzero_ext.training.resume import resolve_run_config
from lzero_ext.utils.config import merge, nest

Configs = Sequence[Mapping[str, Any]]  # [main_config, create_config]
ModelPath = str | os.PathLike[str] | None


def train_muzero(
    input_cfg: Configs,
    seed: int | None = None,
    model: None = None,
    model_path: ModelPath = None,
    max_train_iter: int | None = None,
    max_env_step: int | None = None,
    resume: bool = False,
) -> Policy:
    """Train the type that the config names, and return the policy. Arguments that are overrides beat the config."""
    cfg = _resolve_arguments(
        input_cfg, seed, model, model_path, resume, max_train_iter=max_train_iter, max_env_step=max_env_step
    )
    return run_training(cfg, resume).policy


# LightZero's differ in how they make environments. Here the config alone decides.
train_alphazero = train_muzero_with_gym_env = train_muzero


def train_muzero_segment(input_cfg: Configs, *arguments: Any, **keywords: Any) -> Policy:
    """`train_muzero`, where `update_per_collect` counts updates per `num_segments` segments, 8 by default."""
    return train_muzero(_add_defaults(input_cfg, {"policy.num_segments": 8}), *arguments, **keywords)


def train_rezero(input_cfg: Configs, *arguments: Any, **keywords: Any) -> Policy:
    """`train_muzero`, with the whole replay searched again at each collection unless the config says how often."""
    return train_muzero(_add_defaults(input_cfg, {"policy.buffer_reanalyze_freq": 1}), *arguments, **keywords)


def eval_muzero(
    input_cfg: Configs,
    seed: int | None = None,
    model: None = None,
    model_path: ModelPath = None,
    num_episodes_each_seed: int = 1,
    print_seed_details: bool = False,
) -> tuple[float, np.ndarray]:
    """Score the checkpoint at `model_path`, or an untrained agent. Returns the mean return, and each episode's."""
    if not isinstance(num_episodes_each_seed, int | np.integer) or num_episodes_each_seed < 1:
        raise UserError(f"num_episodes_each_seed should be a whole number, at least 1: got {num_episodes_each_seed!r}")
    cfg = _resolve_arguments(input_cfg, seed, model, model_path)
    returns = np.array(evaluate_config(cfg, int(num_episodes_each_seed)))
    if print_seed_details:
        print(f"Seed {cfg.seed}: mean return {returns.mean():g}, from {returns.tolist()}")
    return float(returns.mean()), returns


eval_alphazero = eval_muzero


def _add_defaults(input_cfg: Configs, defaults: Mapping[str, Any]) -> Configs:
    main_config, create_config = input_cfg
    return [merge(nest(defaults), main_config), create_config]


def _resolve_arguments(
    input_cfg: Configs, seed: int | None, model: object, model_path: ModelPath, resume: bool = False, **budgets: Any
) -> ExperimentConfig:
    if model is not None:
        raise UserError(
            f"model: a {type(model).__name__} cannot be used, because the search and the loss need the parts of "
            "lzero_ext's own network. Leave it None, and set the sizes under policy.model"
        )
    arguments = {"seed": seed, "policy.model_path": model_path and os.fspath(model_path), **budgets}
    overrides = nest({path: value for path, value in arguments.items() if value is not None})
    return resolve_run_config(join_configs(*input_cfg), overrides, resume=resume)
