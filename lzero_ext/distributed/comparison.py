"""`python -m zoo compare`: train types by seeds in local worker processes, then write a table and a figure."""

import collections
import contextlib
import csv
import functools
import io
import itertools
import json
import shlex
import sys
import traceback
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lzero_ext.algorithms.base import RunSettings, get_algorithm
from lzero_ext.distributed.comparison_config import parse_seeds, prefix_errors, resolve_experiments
from lzero_ext.distributed.registries import restore_registries, serialize_registries
from lzero_ext.distributed.run_groups import (
    create_run_config,
    resolve_stored_experiment,
    select_directory,
    train_silently,
)
from lzero_ext.engine import preserve_root_logger
from lzero_ext.envs.checker import check_env_api, require_episode_end
from lzero_ext.envs.registry import get_env_class
from lzero_ext.errors import DivergedError, RunError, Stopped, UserError
from lzero_ext.tools.curves import COMPARISON_FILE
from lzero_ext.tools.plots import plot_runs
from lzero_ext.tools.statistics import CONFIDENCE_LEVEL, Statistic, compute_estimate, get_statistic
from lzero_ext.training.config import ExperimentConfig, resolve_config
from lzero_ext.training.progress import format_duration, format_score
from lzero_ext.training.reporting import Results
from lzero_ext.training.resume import get_changes, get_env_fingerprint
from lzero_ext.training.run_directory import RunDirectory
from lzero_ext.training.scripts import require_no_script_is_being_read
from lzero_ext.training.trainer import Plugins
from lzero_ext.utils.config import flatten
from lzero_ext.utils.processes import get_usable_core_count
from lzero_ext.utils.serialization import lock_directory, read_yaml, require_no_link, wrap_load_errors, write_atomic
from lzero_ext.utils.signals import Watchdog
from lzero_ext.utils.tensors import use_thread_count
from lzero_ext.utils.worker_pool import WorkerPool

FORMAT_VERSION = 1
RESULT_COLUMNS = ("eval_return", "eval_return_std", "eval_episodes", "env_steps", "updates", "wall_seconds")
PLUGINS = Plugins(lambda *_: None, lambda *_: None)  # no curve or video: `plot` and `watch` make them on request
RunKey = tuple[str, int]  # the name of an experiment, and a seed
Row = dict[str, Any]


class ComparisonWorker:
    """All that touches torch runs here, so that the parent process remains safe to fork."""

    def __init__(self, registries: Iterable[bytes], runs: Mapping[RunKey, Mapping[str, Any]]) -> None:
        """`runs` are passed here and not with each job, since a pipe cannot pickle every callback."""
        for payload in registries:
            restore_registries(payload)
        self._runs = runs

    def check_run(self, key: RunKey) -> None:
        """Raise `UserError` if the run's algorithm cannot train on its environment."""
        cfg = resolve_config(self._runs[key])
        with Watchdog(cfg.env.step_timeout):
            env = get_env_class(cfg.env.type).create_headless(cfg.env.model_dump())
        with contextlib.closing(env), preserve_root_logger(), use_thread_count(1):
            check_env_api(env)
            require_episode_end(env, cfg.seed)
            algorithm = get_algorithm(cfg.policy.type)(cfg.policy.to_dict())
            run = RunSettings(max_env_step=cfg.max_env_step, max_train_iter=cfg.max_train_iter)
            algorithm.setup(env, run._replace(has_dataset=bool(cfg.dataset), is_offline=cfg.offline))

    def train_run(self, key: RunKey) -> Results | Exception:
        """Return the run's results or its error, which must not end the other runs."""
        values = self._runs[key]
        try:
            return Results.read(RunDirectory(values["exp_name"])) or train_silently(values, PLUGINS)
        except (UserError, RunError) as error:
            return error
        except Stopped as stopped:
            return RunError(f"stopped by {stopped}")
        except Exception:
            return RunError(traceback.format_exc())


def run_comparison(
    source: str,
    types: str | Sequence[str],
    seeds: str | Iterable[int],
    overrides: Mapping[str, Any],
    resume: bool = False,
    statistic: str = "mean",
    parallel: int | None = None,
    env_source: Path | None = None,
) -> list[Row]:
    """Return the rows of results.csv. Nothing is written until the config of every type has been checked."""
    require_no_script_is_being_read()
    if parallel is not None and parallel < 1:
        raise UserError(f"parallel should be at least 1: got {parallel}")
    aggregate, seeds = get_statistic(statistic), parse_seeds(seeds)
    experiments = resolve_experiments(source, types, overrides, env_source)
    configs = {name: experiment.cfg for name, experiment in experiments.items()}
    first_config = next(iter(configs.values()))
    directory = select_directory(first_config.exp_name, "comparison", resume)
    for name, (layer, cfg) in experiments.items():
        require_no_link(directory / name, *(directory / name / f"seed{seed}" for seed in seeds))
        with prefix_errors(name):
            configs[name] = resolve_stored_experiment(directory / name, layer, cfg)
    settings = _create_settings(configs, seeds)
    _check_settings(directory / COMPARISON_FILE, settings)

    parallel = min(parallel or get_usable_core_count(), len(configs) * len(seeds))
    runs = {  # by seed first, so that an unfinished comparison has every type
        (name, seed): create_run_config(cfg, directory / name, seed, get_usable_core_count() // parallel)
        for seed in seeds
        for name, cfg in configs.items()
    }
    for values in runs.values():  # `train --resume` may have extended one of them
        if (path := RunDirectory(values["exp_name"]).config).is_file():
            _require_no_change(path.parent, _format_changes(flatten(read_yaml(path)), flatten(values)))
    factory = functools.partial(ComparisonWorker, list(map(serialize_registries, configs.values())), runs)
    with WorkerPool(factory, parallel, "a comparison worker") as workers:
        for name in configs:
            with prefix_errors(name):
                workers.map("check_run", [(name, seeds[0])])
        with lock_directory(directory, "exp_name"):
            _check_settings(directory / COMPARISON_FILE, settings)  # another process may have written it meanwhile
            write_atomic(directory / COMPARISON_FILE, json.dumps(settings, indent=2).encode())
            print(
                f"Comparing {', '.join(configs)} on {first_config.env.gym_id}: {len(runs)} runs of "
                f"{first_config.budget[0]:,} {first_config.budget[1]}, {parallel} at a time, into {directory}",
                flush=True,
            )
            results = _train_runs(workers, list(runs), directory)
            rows = [
                _create_row(key, configs[key[0]], results[key]) for key in itertools.product(configs, sorted(seeds))
            ]
            _write_results(directory, rows, statistic)
    print("", _format_summary(rows, aggregate), sep="\n")
    print(f"Files in {directory}: results.csv, comparison.png, comparison.pdf")
    return rows


def _create_settings(configs: Mapping[str, ExperimentConfig], seeds: Sequence[int]) -> dict[str, Any]:
    """Return the content of comparison.json."""
    experiments = {
        name: flatten(cfg.model_dump(mode="json", exclude={"exp_name", "seed"}))
        | {"the environment's source digest": get_env_fingerprint(cfg)}
        for name, cfg in configs.items()
    }
    return {"format_version": FORMAT_VERSION, "seeds": sorted(seeds), "experiments": experiments}


def _check_settings(path: Path, settings: Mapping[str, Any]) -> None:
    """Raise `UserError` unless `settings` only add types and seeds to those at `path`, if it exists."""
    if not path.exists():
        return
    with wrap_load_errors(path):
        stored, experiments = json.loads(path.read_bytes()), settings["experiments"]
        if stored["format_version"] != FORMAT_VERSION:
            raise ValueError(f"this release reads comparisons of format {FORMAT_VERSION}")
        changes = [f"seeds omits {seed}" for seed in stored["seeds"] if seed not in settings["seeds"]]
        changes += [f"types omits {name}" for name in stored["experiments"] if name not in experiments]
        for name, values in stored["experiments"].items():
            changes += [f"for {name}, {change}" for change in _format_changes(values, experiments.get(name, {}))]
    _require_no_change(path.parent, changes)


def _format_changes(stored: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    return [change for key, change in get_changes(stored, current).items() if key != "policy.use_second_core"]


def _require_no_change(directory: Path, changes: Sequence[str]) -> None:
    if changes:
        raise UserError(f"cannot resume {directory}: {changes[0]}. For a new comparison, leave out --resume")


def _train_runs(workers: WorkerPool, keys: Sequence[RunKey], directory: Path) -> dict[RunKey, Results | None]:
    """Return the results of each run, or None for one that diverged. Any other error is raised after the last run."""
    results, failure_count = dict[RunKey, Results | None](), 0
    hint = f"To resume, add: {shlex.quote(f'exp_name={directory}')} --resume"
    try:
        for index, result in workers.map_unordered("train_run", keys):
            if isinstance(result, Results):
                status = f"return {format_score(result.eval_return)} | {format_duration(result.wall_seconds)}"
            else:
                status = f"{'diverged' if isinstance(result, DivergedError) else 'failed'}: {result}"
                failure_count += not isinstance(result, DivergedError)
            results[keys[index]] = result if isinstance(result, Results) else None
            print(f"{len(results)} of {len(keys)} | {keys[index][0]} | seed {keys[index][1]} | {status}", flush=True)
    except KeyboardInterrupt:
        print(hint, file=sys.stderr)
        raise
    if failure_count or not any(results.values()):
        raise RunError(f"{failure_count} of {len(keys)} runs failed. {hint}" if failure_count else "every run diverged")
    return results


def _create_row(key: RunKey, cfg: ExperimentConfig, results: Results | None) -> Row:
    row = {"type": key[0], "seed": key[1], "status": "diverged", **dict.fromkeys(RESULT_COLUMNS)}
    if results:
        is_complete = cfg.is_budget_exhausted(results.env_steps, results.updates)
        row["status"] = "finished" if is_complete else "stopped by a callback"
        row |= {column: getattr(results, column) for column in RESULT_COLUMNS}
        row |= {f"eval_{name}": value for name, value in (results.eval_metrics or {}).items()}
    return row


def _write_results(directory: Path, rows: Sequence[Row], statistic: str) -> None:
    writer = csv.DictWriter(
        text := io.StringIO(), {column: None for row in rows for column in row}, lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows(rows)
    write_atomic(directory / "results.csv", text.getvalue().encode())
    for name in ("comparison.png", "comparison.pdf"):
        plot_runs([str(directory)], "steps", directory / name, statistic=statistic)


def _format_summary(rows: Sequence[Row], statistic: Statistic) -> str:
    """Return a Markdown table of the held-out returns of each type."""
    header = ["type", "seeds", f"{statistic.label} held-out return", f"{CONFIDENCE_LEVEL:.0%} interval"]
    table = [header, ["---"] * len(header)]
    for name in dict.fromkeys(row["type"] for row in rows):
        type_rows = [row for row in rows if row["type"] == name]
        scores = [row["eval_return"] for row in type_rows if row["eval_return"] is not None]
        value, low, high = map(format_score, compute_estimate(scores, statistic)) if scores else "---"
        statuses = collections.Counter(row["status"] for row in type_rows)
        count = ", ".join(f"{count} {status}" for status, count in statuses.items())
        table.append([name, count, value, f"{low} to {high}" if len(scores) > 1 else "-"])
    return "".join(f"| {' | '.join(row)} |\n" for row in table)
