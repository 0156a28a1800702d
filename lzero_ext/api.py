"""`train`, `evaluate`, and the assembly of the trainer with the packages above it."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium

from lzero_ext.algorithms.agent import BaseAgent
from lzero_ext.algorithms.loading import load
from lzero_ext.distributed import data_parallel
from lzero_ext.distributed.ray_collector import RayCollector
from lzero_ext.envs.factory import USER_NAMESPACE
from lzero_ext.errors import Stopped, UserError
from lzero_ext.models.user_encoder import EncoderFactory, use_encoder
from lzero_ext.tools.artifacts import LOCAL_PLUGINS
from lzero_ext.training.callbacks import Callback, Middleware
from lzero_ext.training.config import ExperimentConfig
from lzero_ext.training.fingerprint import format_callable_name, get_factory_name
from lzero_ext.training.metrics import Evaluation
from lzero_ext.training.resume import resolve_run_config
from lzero_ext.training.scripts import register_factory, unregister_env
from lzero_ext.training.sources import read_layers
from lzero_ext.training.trainer import TrainingResult, run_trainer
from lzero_ext.utils.config import merge, nest
from lzero_ext.utils.tensors import use_thread_count

# An id, or a callable that returns a gymnasium Env or VectorEnv, a `Game`, or a PettingZoo environment.
type EnvSource = str | Callable[..., Any]


def train(
    env: EnvSource,
    main_config: Mapping[str, Any] | None = None,
    resume: bool = False,
    callbacks: Sequence[Callback | Middleware] = (),
    encoder: EncoderFactory | None = None,
) -> BaseAgent:
    """Train with the defaults, or with any part of a `main_config` over them, and return the best agent.

    Each of `callbacks` is a `Callback`; or a DI-engine middleware, which is called with the context in every iteration.
    `encoder` returns a new torch module for an observation space.
    """
    with use_encoder(encoder), register_temporarily(env) as env_id:
        encoder_keys = nest({"policy.model.encoder": get_factory_name(encoder)} if encoder else {})
        layers = read_layers(env_id, merge(main_config or {}, encoder_keys), resume=resume)
        return load(run_training(resolve_run_config(*layers, resume=resume), resume, callbacks).directory)


def evaluate(
    run: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    opponent: str | None = None,
    checkpoint: str = "best",
    simulations: int | None = None,
    env: EnvSource | None = None,
    encoder: EncoderFactory | None = None,
) -> Evaluation:
    """Evaluate a run's best or latest agent on held-out episodes, as `python -m zoo eval` does.

    `overrides` holds keys under `env`, nested or dotted. `env` replaces the run's environment, and is required if
    that is the user's own; so is `encoder`.
    """
    from lzero_ext.tools.match import run_match
    from lzero_ext.tools.saved_run import SavedRun

    if episodes < 1 or seed < 0:
        raise UserError(f"episodes should be at least 1, and seed at least 0: got {episodes} and {seed}")
    with use_encoder(encoder), register_temporarily(env or "") as env_id:
        values = merge(nest(overrides or {}), {"env": {"env_id": env_id}} if env_id else {})
        saved = SavedRun(run, None, simulations, checkpoint, values)
        return saved.evaluate(episodes, seed) if opponent is None else run_match(saved, opponent, episodes, seed)


def compare(
    env: EnvSource,
    types: Sequence[str],
    seeds: Iterable[int] = range(5),
    main_config: Mapping[str, Any] | None = None,
    resume: bool = False,
    statistic: str = "mean",
    parallel: int | None = None,
) -> list[dict[str, Any]]:
    """Train each of `types` with each of `seeds` at one budget, plot them, and return the rows of results.csv."""
    from lzero_ext.distributed.comparison import run_comparison  # matplotlib is slow to import

    with register_temporarily(env) as source:
        return run_comparison(source, types, seeds, main_config or {}, resume, statistic, parallel)


def run_training(
    cfg: ExperimentConfig, resume: bool = False, callbacks: Sequence[Callback | Middleware] = ()
) -> TrainingResult:
    """Run the trainer on a resolved config: locally, with collectors on Ray, or as one rank under torchrun."""
    plugins = LOCAL_PLUGINS._replace(create_remote_collector=RayCollector)
    if data_parallel.get_world_size() == 1:
        return run_trainer(cfg, resume, plugins, callbacks)
    data_parallel.init_process_group(cfg)
    if data_parallel.is_worker_rank():
        with use_thread_count(cfg.policy.num_threads):
            return TrainingResult(None, data_parallel.run_worker_rank(cfg))
    try:
        result = run_trainer(cfg, resume, plugins._replace(attach_ranks=data_parallel.attach_rank_zero), callbacks)
    except Stopped as stopped:
        data_parallel.release_worker_ranks(stopped.directory or Path())
        raise
    data_parallel.release_worker_ranks(result.directory)
    return result


@contextlib.contextmanager
def register_temporarily(env: EnvSource) -> Iterator[str]:
    """An id for `env`. A callable is in gymnasium's registry for as long as it trains."""
    if isinstance(env, str):
        yield env
        return
    if not callable(env):
        raise UserError(f"train takes a gymnasium id, or a callable that makes a new environment: got {env!r}")
    known_ids = set(gymnasium.registry)
    register_factory(env_id := USER_NAMESPACE + format_callable_name(env), env)
    try:
        yield env_id
    finally:
        for name in {env_id, *gymnasium.registry.keys() - known_ids}:
            if name.startswith(USER_NAMESPACE):
                unregister_env(name)
