"""The experiments of a comparison: one config for each type, all with the same task, budget and evaluations."""

import contextlib
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from lzero_ext.algorithms.base import get_algorithm, get_algorithm_names
from lzero_ext.algorithms.muzero.config import MuZeroConfig
from lzero_ext.errors import UserError
from lzero_ext.training.config import DEFAULTS_KEY, ExperimentConfig, resolve_config
from lzero_ext.training.sources import read_layers
from lzero_ext.utils.config import flatten, match_choice, merge, nest

MAX_SEED_COUNT, EVALUATION_COUNT = 1_000, 20
# Why each of these keys may not be set.
RESERVED_KEYS = {
    "seed": "give the seeds with --seeds",
    "policy.type": "give the types with --types",
    "env.stop_value": "every run uses the whole budget",
    "ray.collectors": "every run collects in its own process",
}
# These count updates, so they are the budget and the evaluation interval of an offline comparison, and of no other.
UPDATE_KEYS = {
    "max_train_iter": "it counts updates, which differ among types; set max_env_step",
    "policy.eval_freq": "it counts updates, which differ among types; set eval_step_interval",
}
# The keys that no type may set for itself alone.
COMMON_KEYS = (
    *("exp_name", "max_env_step", "eval_step_interval", "env.env_id", "env.type", "env.n_test_episode"),
    *("env.n_evaluator_episode", "env.max_episode_steps", "env.eval_max_episode_steps", "offline", *UPDATE_KEYS),
)


class Experiment(NamedTuple):
    layer: dict[str, Any]  # the values that the source and the user set
    cfg: ExperimentConfig


def parse_seeds(seeds: str | Iterable[int]) -> list[int]:
    """Return the seeds of an iterable, or of text such as 0-4 or 0,3,7-9."""
    if isinstance(seeds, str):
        if not all(matches := [re.fullmatch(r" *(\d+)(?:-(\d+))? *", part) for part in seeds.split(",")]):
            raise UserError(f"seeds should be integers or ranges, as in 0-4 or 0,3,7: got {seeds!r}")
        ranges = [range(int(match[1]), int(match[2] or match[1]) + 1) for match in matches if match]
        if not all(ranges):
            raise UserError(f"a range of seeds should start with its lower end: got {seeds!r}")
        values = [seed for part in ranges for seed in part[: MAX_SEED_COUNT + 1]]
    else:
        values = list(seeds) if isinstance(seeds, Iterable) else []
    is_valid = all(isinstance(seed, Integral) and seed >= 0 for seed in values)
    if not (is_valid and 0 < len(set(values)) == len(values) <= MAX_SEED_COUNT):
        raise UserError(f"seeds should be 1 to {MAX_SEED_COUNT:,} distinct non-negative integers: got {seeds!r}")
    return list(map(int, values))


@contextlib.contextmanager
def prefix_errors(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{name}: {error}") from None


def resolve_experiments(
    source: str, types: str | Sequence[str], overrides: Mapping[str, Any], env_source: Path | None
) -> dict[str, Experiment]:
    """Return the experiment of each of `types`. In `overrides`, the keys under a type's name apply to it alone."""
    names = [name.strip() for name in (types.split(",") if isinstance(types, str) else types)]
    overrides = nest(overrides)
    shared = {key: value for key, value in overrides.items() if key not in names}
    _require_no_reserved_key(shared, RESERVED_KEYS)
    if unknown := sorted(shared.keys() & set(get_algorithm_names())):
        raise UserError(f"{unknown[0]} is neither a config key nor one of the types {', '.join(names)}")
    source_values, shared = map(dict, read_layers(source, shared, env_source))  # may register an algorithm
    if not names or len(set(names)) < len(names):
        raise UserError(f"types should be distinct names, as in muzero,ppo: got {types!r}")
    exp_name = source_values.get("exp_name", ExperimentConfig.model_fields["exp_name"].default)
    source_values["exp_name"] = f"{exp_name}-compare"

    layers, default_configs = {}, []
    for name in names:
        if not re.fullmatch(r"\w[\w-]*", name) or name in ExperimentConfig.model_fields:
            raise UserError(f"each of types should be an identifier that is not a config key: got {name!r}")
        with prefix_errors(name):
            layers[name] = _create_layer(name, source_values, shared, overrides.get(name, {}))
            default_configs.append(resolve_config(layers[name]))
    common_values = _create_common_values(default_configs, flatten(shared))
    experiments = {}
    for name, layer in layers.items():
        layer = merge(layer, common_values)
        with prefix_errors(name):
            experiments[name] = Experiment(layer, resolve_config(layer))
    return experiments


def _create_common_values(configs: Sequence[ExperimentConfig], typed_keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return one budget and one evaluation schedule. Where the defaults of `configs` differ, the largest is used."""
    keys = ("max_env_step", "env.n_evaluator_episode", "env.n_test_episode")
    values = {key: max(flatten(cfg.model_dump())[key] for cfg in configs) for key in keys}
    budget = max(cfg.budget[0] for cfg in configs)
    interval = math.ceil(budget / EVALUATION_COUNT)
    if configs[0].offline:
        values |= {"max_train_iter": budget, "policy.eval_freq": typed_keys.get("policy.eval_freq", interval)}
    else:
        _require_no_reserved_key(typed_keys, UPDATE_KEYS)
        values |= {"max_train_iter": None, "eval_step_interval": configs[0].eval_step_interval or interval}
    return nest(values)


def _create_layer(name: str, source: Mapping[str, Any], shared: Mapping[str, Any], own: object) -> dict[str, Any]:
    """The keys under `policy` in `source` apply only to the types of its own family."""
    if not isinstance(own, Mapping):
        raise UserError(f"expected a key for this type, as in {name}.policy.batch_size=64: got {own!r}")
    own_keys = flatten(own := nest(own))
    algorithm = match_choice(str(own_keys.pop("policy.type", name)), get_algorithm_names())
    _require_no_reserved_key(own_keys, RESERVED_KEYS | dict.fromkeys(COMMON_KEYS, "set it for all types at once"))
    source_algorithm = flatten(source).get("policy.type")
    if _get_family(algorithm) is not (_get_family(source_algorithm) if source_algorithm else MuZeroConfig):
        source = {key: value for key, value in source.items() if key not in ("policy", DEFAULTS_KEY)}
    fixed = {"policy.type": algorithm, "env.stop_value": None, "ray.collectors": 0}
    return merge(source, shared, own, nest(fixed))


def _get_family(algorithm: str) -> type:
    config_class = get_algorithm(algorithm).config_class
    return MuZeroConfig if issubclass(config_class, MuZeroConfig) else config_class


def _require_no_reserved_key(values: Mapping[str, Any], reasons: Mapping[str, str]) -> None:
    for key in flatten(values):
        if key in reasons:
            raise UserError(f"{key} cannot be set here in a comparison: {reasons[key]}")
