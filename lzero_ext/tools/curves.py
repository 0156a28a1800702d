"""Reading the learning curves of runs, grouped by experiment, with a label for each group."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lzero_ext.errors import UserError
from lzero_ext.training.reporting import Results
from lzero_ext.training.run_directory import RunDirectory
from lzero_ext.training.stored_config import read_origin
from lzero_ext.utils.config import flatten
from lzero_ext.utils.serialization import read_yaml, wrap_load_errors

logger = logging.getLogger(__name__)

COMPARISON_FILE = "comparison.json"
MAX_LABEL_KEY_COUNT = 3
WORDS = "MuZero AlphaZero EfficientZero UniZero Gumbel Sampled Stochastic Deep V2 DQN PPO SAC MAAC QL CRM HRM"
SPELLINGS = {word.lower(): word for word in WORDS.split()}
IGNORED_KEYS = ("exp_name", "seed", "policy.use_second_core")  # they may differ among the seeds of one experiment
Records = Sequence[Mapping[str, Any]]


class Curve(NamedTuple):
    path: Path
    seed: object
    settings: dict[str, Any]  # equal for the seeds of one experiment
    points: np.ndarray  # (2, N): the horizontal coordinate, and the evaluation's mean return
    final_return: float | None  # on held-out episodes; None if the run is unfinished
    comparison_name: str | None  # of its experiment, if it is part of a comparison


def get_series(records: Records, x_key: str, y_key: str) -> np.ndarray:
    """Return the points (2, N) of the records that have `y_key`."""
    return np.array([(record[x_key], record[y_key]) for record in records if y_key in record], float).T


def format_algorithm_name(name: str) -> str:
    """Return the published spelling of a built-in type, as in Gumbel MuZero. Any other name is unchanged."""
    words = name.split("_")
    return " ".join(map(SPELLINGS.__getitem__, words)) if set(words) <= SPELLINGS.keys() else name


def read_groups(names: Sequence[str], x_key: str) -> list[list[Curve]]:
    """Return the curves of the runs in or below `names`. Those whose configs differ only in seed are one group."""
    groups: list[list[Curve]] = []
    for curve in _read_curves(names, x_key):
        for group in groups:
            is_same = (group[0].settings, group[0].comparison_name) == (curve.settings, curve.comparison_name)
            if is_same and all(member.seed != curve.seed for member in group):
                group.append(curve)
                break
        else:
            groups.append([curve])
    if not groups:
        raise UserError(f"there is no evaluation to plot yet in {', '.join(names)}")
    return groups


def format_labels(curves: Sequence[Curve]) -> list[str]:
    """Return a distinct label for each of `curves`: its algorithm and the keys that differ, or else also its path."""
    labels = [_format_label(curve, curves) for curve in curves]
    return [
        f"{label}: {curve.path}" if labels.count(label) > 1 else label
        for label, curve in zip(labels, curves, strict=True)
    ]


def _format_label(curve: Curve, curves: Sequence[Curve]) -> str:
    settings, algorithm = curve.settings, curve.settings.get("policy.type")
    if curve.comparison_name:
        name, keys = format_algorithm_name(curve.comparison_name), []
    elif keys := _read_searched_keys(curve.path):
        name = curve.path.absolute().parent.name
    else:
        peers = [other for other in curves if other.settings.get("policy.type") == algorithm]
        keys = [key for key in settings if key != "env_fingerprint" and _has_distinct_values(peers, key)]
        name, keys = format_algorithm_name(str(algorithm)), keys if len(keys) <= MAX_LABEL_KEY_COUNT else []
    keys = list(dict.fromkeys(["env.env_id"] * _has_distinct_values(curves, "env.env_id") + keys))
    return name + f" ({', '.join(f'{key}={settings.get(key)}' for key in keys)})" * bool(keys)


def _has_distinct_values(curves: Sequence[Curve], key: str) -> bool:
    return any(curve.settings.get(key) != curves[0].settings.get(key) for curve in curves)


def _find_runs(name: str) -> list[RunDirectory]:
    """Return the run `name`, or the runs below it, as in a sweep. Those of a comparison are in its order of types."""
    if not (path := Path(name).expanduser()).exists() or (path / "config.yaml").is_file():
        return [RunDirectory.open_existing(name)]
    configs = sorted(config for depth in (1, 2, 3) for config in path.glob("*/" * depth + "config.yaml"))
    if not configs:
        logger.warning("Skipping %s: it contains no run.", name)
    if (file := path / COMPARISON_FILE).is_file():
        with wrap_load_errors(file):
            indices = {name: index for index, name in enumerate(json.loads(file.read_bytes())["experiments"])}
        configs.sort(key=lambda config: indices.get(config.parent.parent.name, len(indices)))
    return [RunDirectory(config.parent) for config in configs]


def _read_curves(names: Sequence[str], x_key: str) -> Iterator[Curve]:
    for path, run in {run.path.resolve(): run for name in names for run in _find_runs(name)}.items():
        if not (points := get_series(run.metrics.read(), x_key, "eval_return")).size:
            logger.warning("Skipping %s: it has no evaluation yet.", run.path)
            continue
        values, origin, results = flatten(read_yaml(run.config)), read_origin(run.config), Results.read(run)
        settings = {key: value for key, value in values.items() if key not in IGNORED_KEYS}
        settings["env_fingerprint"] = origin and origin.env_fingerprint
        if (path / "rungs.json").exists():  # a solved seed keeps the budget of an earlier rung
            settings["max_env_step"] = None
        name = path.parent.name if (path.parent.parent / COMPARISON_FILE).is_file() else None
        yield Curve(run.path, values.get("seed"), settings, points, results.eval_return if results else None, name)


def _read_searched_keys(run: Path) -> list[str]:
    """Return the keys that the sweep of `run` searches, if it is part of one."""
    if not (path := run.absolute().parent.parent / "sweep.json").is_file():
        return []
    with wrap_load_errors(path):
        search = flatten(json.loads(path.read_bytes())["settings"]["search"])
    return [key.removesuffix(".uniform").removesuffix(".log_uniform") for key in search]
