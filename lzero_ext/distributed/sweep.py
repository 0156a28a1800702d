"""`python -m zoo sweep`: validate every run's config, run the trials on Tune, and summarize their results."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock

import numpy as np

from lzero_ext.algorithms.base import RunSettings
from lzero_ext.distributed.connection import connect_to_ray
from lzero_ext.distributed.registries import create_worker_algorithm, serialize_registries
from lzero_ext.distributed.run_groups import create_run_config, resolve_stored_experiment, select_directory
from lzero_ext.distributed.sweep_config import SweepConfig
from lzero_ext.errors import RunError
from lzero_ext.tools.plots import plot_runs
from lzero_ext.training.config import ExperimentConfig, resolve_config
from lzero_ext.training.progress import format_score
from lzero_ext.training.sources import read_layers
from lzero_ext.utils.config import merge, nest
from lzero_ext.utils.processes import get_usable_core_count
from lzero_ext.utils.serialization import (
    format_yaml,
    lock_directory,
    read_yaml,
    require_no_link,
    wrap_load_errors,
    write_atomic,
)

if TYPE_CHECKING:
    from lzero_ext.distributed.trials import Rung, Trial

FORMAT_VERSION, MAX_CURVE_COUNT = 1, 8
MUTABLE_KEYS = {"exp_name", "parallel", "address"}
TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # it would print the path of Tune's temporary directory
}


def sweep(file: Path, overrides: Mapping[str, Any], resume: bool) -> None:
    cfg = SweepConfig.parse(merge(read_yaml(file), overrides))
    base, candidates = merge(*read_layers(cfg.resolve_source(file.parent), nest(cfg.fixed))), cfg.get_candidates()
    layers = [merge(*read_layers(base, nest(values))) for values in candidates]
    experiments = [resolve_config(layer) for layer in layers]
    is_offline = experiments[0].offline
    if len(budgets := {experiment.budget[0] for experiment in experiments}) > 1:  # by a searched key
        budget = {"max_train_iter" if is_offline else "max_env_step": max(budgets)}
        experiments = [resolve_config(layer, budget) for layer in layers]
    names = [f"trial{index}" for index in range(len(candidates))]
    if resume:
        directory = select_directory(cfg.exp_name, "sweep", resume)
        for name in names:
            require_no_link(directory / name, *(directory / name / f"seed{seed}" for seed in cfg.seeds))
        experiments = [
            resolve_stored_experiment(directory / name, layer, experiment)
            for name, layer, experiment in zip(names, layers, experiments, strict=True)
        ]
    for experiment in experiments:  # `setup` checks the config against the environment
        create_worker_algorithm(experiment.env.model_dump(), experiment.policy.to_dict(), RunSettings())
    rung_count = cfg.rungs if len(candidates) > 1 and not is_offline else 1  # offline schedules span one budget
    parallel = cfg.parallel or (None if cfg.address else get_usable_core_count())

    with mock.patch.dict(os.environ, TUNE_ENVIRONMENT), connect_to_ray(cfg.address, parallel or 0):
        from lzero_ext.distributed.trials import Trial, run_trials

        directory = select_directory(cfg.exp_name, "sweep", resume)
        with lock_directory(directory, "exp_name"):
            _write_settings(directory, cfg)
            trials = [
                Trial(
                    name,
                    [create_run_config(experiment, directory / name, seed) for seed in cfg.seeds],
                    serialize_registries(experiment),
                )
                for name, experiment in zip(names, experiments, strict=True)
            ]
            per_seed = [trials[0]._replace(runs=[run]) for run in trials[0].runs]  # parallel, without halving
            print(f"Sweeping {len(trials)} candidates on {len(cfg.seeds)} seeds, into {directory}", flush=True)
            run_trials(trials if len(trials) > 1 else per_seed, rung_count, parallel, _print_result)
            _write_results(directory, trials, candidates, experiments, rung_count)


def _write_settings(directory: Path, cfg: SweepConfig) -> None:
    path, settings = directory / "sweep.json", cfg.model_dump(mode="json", exclude=MUTABLE_KEYS)
    if path.exists():
        with wrap_load_errors(path):
            stored = json.loads(path.read_bytes())
            if stored["format_version"] != FORMAT_VERSION:
                raise ValueError(f"this release reads sweeps of format {FORMAT_VERSION}")
            if changed := [key for key, value in settings.items() if stored["settings"].get(key, value) != value]:
                raise ValueError(f"it was made with another {changed[0]}. For a new sweep, leave out --resume")
    write_atomic(path, json.dumps({"format_version": FORMAT_VERSION, "settings": settings}, indent=2).encode())


def _format_returns(results: Sequence["Rung"]) -> str:
    scores = (result.eval_return for result in results)
    return " / ".join("diverged" if score is None else format_score(score) for score in scores)


def _print_result(trial: "Trial", results: Sequence["Rung"]) -> None:
    steps, solved = max(result.env_steps for result in results), sum(result.solved for result in results)
    print(f"{trial.name} | {steps:,} steps | return {_format_returns(results)} | {solved} solved", flush=True)


def _write_results(
    directory: Path,
    trials: Sequence["Trial"],
    candidates: Sequence[Mapping[str, Any]],
    experiments: Sequence[ExperimentConfig],
    rung_count: int,
) -> None:
    """Write the results. Each rung has its own column of returns, and only trials with the full budget are ranked."""
    from lzero_ext.distributed.trials import get_objective, get_rung_budget, read_rungs

    histories = [[read_rungs(Path(values["exp_name"])) for values in trial.runs] for trial in trials]
    final_results = [[history[-1] for history in seeds] for seeds in histories]
    rungs_reached = [max(map(len, seeds)) for seeds in histories]

    def get_sort_key(index: int) -> tuple[float, ...]:
        solved, score = get_objective(final_results[index])
        return np.inf if solved == 1 else -1 if solved < 0 else rungs_reached[index], solved, score

    order, keys = sorted(range(len(trials)), key=get_sort_key, reverse=True), list(candidates[0])
    full_budget, unit = experiments[0].budget
    budgets = [get_rung_budget(full_budget, rung, rung_count) for rung in range(rung_count)]
    return_columns = [f"return by seed at {budget:,} {unit}" for budget in budgets]
    header = ["trial", *keys, "solved", *return_columns, "mean steps", "mean seconds", "rank"]
    rows = [header, ["---"] * len(header)]
    for rank, index in enumerate(order, 1):
        results, level = final_results[index], get_sort_key(index)[0]
        returns = [
            _format_returns([history[min(rung, len(history) - 1)] for history in histories[index]])
            for rung in range(rungs_reached[index])
        ]
        rows.append(
            [
                trials[index].name,
                *(json.dumps(candidates[index][key]) for key in keys),
                f"{sum(result.solved for result in results)} of {len(results)}",
                *returns,
                *["-"] * (rung_count - len(returns)),
                f"{np.mean([result.env_steps for result in results]):,.0f}",
                f"{np.mean([result.wall_seconds for result in results]):,.0f}",
                str(rank) if level >= rung_count else "diverged" if level < 0 else "stopped early",
            ]
        )
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    write_atomic(directory / "table.md", table.encode())
    print("", table, sep="\n")
    if not (finite_indices := [index for index in order if get_objective(final_results[index])[0] >= 0]):
        raise RunError("every candidate diverged: try a lower policy.learning_rate")
    write_atomic(directory / "best.yaml", format_yaml(experiments[finite_indices[0]].model_dump()).encode())
    plotted_runs = [run["exp_name"] for index in finite_indices[:MAX_CURVE_COUNT] for run in trials[index].runs]
    plot_runs(plotted_runs, "steps", directory / "curves.png")
    print(f"Files in {directory}: table.md, curves.png, best.yaml")
    print(f"Train the best: python -m zoo train {directory}/best.yaml")
