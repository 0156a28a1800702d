"""The keys under `policy` for DI-engine's own policies: theirs, read from their default configs and models."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

import pydantic

from lzero_ext.engine import MODEL_REGISTRY, POLICY_REGISTRY
from lzero_ext.utils.config import BaseConfig, Int, IntList, merge

MODELS = {"dqn": "dqn", "ppo": "vac", "sac": "continuous_qac"}  # each policy type's, by its registry name
TYPES = {bool: bool, int: Int, float: float, str: str, list: IntList, type(None): float | bool | str | dict | None}


@functools.cache
def create_config_class(name: str) -> type[BaseConfig]:
    arguments = inspect.signature(MODEL_REGISTRY[MODELS[name]]).parameters.values()
    model = {argument.name: argument.default for argument in arguments if type(argument.default) in TYPES}
    trainer_defaults = {"collect": {"n_sample": 2048}, "random_collect_size": 0, "eval_freq": 2_000, "num_threads": 1}
    defaults = merge(
        {"model": {**model, "activation": "ReLU"}}, trainer_defaults, POLICY_REGISTRY[name].default_config()
    )
    del defaults["cfg_type"]
    return _create_section(defaults)


def _create_section(defaults: Mapping[str, Any]) -> type[BaseConfig]:
    fields: dict[str, Any] = {}
    for name, default in defaults.items():
        annotation = _create_section(default) if isinstance(default, Mapping) else TYPES[type(default)]
        default = annotation() if isinstance(default, Mapping) else default  # type: ignore[operator]
        fields[name] = annotation, pydantic.Field(default, description="As in DI-engine.")
    return pydantic.create_model("ModelFreeConfig", __base__=BaseConfig, **fields)
