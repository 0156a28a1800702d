"""A sweep's file: an experiment, its seeds, and the keys to search."""

import contextlib
import importlib.util
import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from lzero_ext.training.config import RayConfig
from lzero_ext.utils.config import BaseConfig, DirectoryPath, Int, PositiveInt, flatten, parse_list

MAX_RUN_COUNT = 10_000
RANGES = ("uniform", "log_uniform")
Values = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]
Seeds = Annotated[list[Annotated[Int, Field(ge=0)]], Field(min_length=1), BeforeValidator(parse_list)]


class SweepConfig(BaseConfig):
    experiment: str
    """What `python -m zoo train` takes, from the sweep file's directory; or a module, such as zoo.atari.config."""
    exp_name: DirectoryPath = "runs/sweep"
    """The sweep's directory. If it is in use, the sweep takes NAME-2, then NAME-3."""
    fixed: Values = Field(default={})
    """Overrides of the experiment's keys, for every run."""
    search: Values = Field(default={})
    """For each key, a list to try all of; or a range to sample from, such as {log_uniform: [1e-4, 1e-2]}."""
    samples: Annotated[PositiveInt, Field(le=MAX_RUN_COUNT)] = 1
    """Samples from the ranges, for each combination of the lists."""
    seeds: Seeds = Field(default=[0])
    """Every candidate runs with each of these."""
    rungs: Annotated[PositiveInt, Field(le=10)] = 3
    """Rounds of successive halving. Each doubles the budget, and stops the worse half of the candidates."""
    parallel: PositiveInt | None = None
    """Candidates at a time. Null is one for each core."""
    address: str | None = None
    """A cluster to join, as in `ray.address`. Its machines must all reach the sweep's directory by the same path."""

    @model_validator(mode="after")
    def _check_search_space(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError(f"seeds should all differ: got {self.seeds}")
        for key in ("seed", "exp_name", "max_env_step", "offline", *flatten({"ray": RayConfig.defaults()})):
            if key in self.space or (key not in ("max_env_step", "offline") and key in flatten(self.fixed)):
                raise ValueError(f"{key} cannot be set for single runs of a sweep")
        for key, values in self.space.items():
            if not (isinstance(values, list) and values):
                raise ValueError(f"search.{key} should be a list of values, or a range such as {{uniform: [0.0, 1.0]}}")
            if key.endswith(RANGES) and not _is_range(values, must_be_positive=key.endswith("log_uniform")):
                raise ValueError(f"search.{key} should be two numbers, the lower first and above 0 if logarithmic")
        if (runs := math.prod(map(len, self._lists.values())) * self.samples * len(self.seeds)) > MAX_RUN_COUNT:
            raise ValueError(f"this sweep has {runs:,} runs, and the limit is {MAX_RUN_COUNT:,}")
        return self

    @property
    def space(self) -> dict[str, Any]:
        return flatten(self.search)

    def get_candidates(self) -> list[dict[str, Any]]:
        """Return the distinct candidates. The samples have a fixed seed."""
        rng = np.random.default_rng(0)
        ranges = {key: bounds for key, bounds in self.space.items() if key.endswith(RANGES)}
        candidates = [
            dict(zip(self._lists, values, strict=True)) | dict(_sample_ranges(ranges, rng))
            for _ in range(self.samples)
            for values in itertools.product(*self._lists.values())
        ]
        return list({str(candidate): candidate for candidate in candidates}.values())

    def resolve_source(self, directory: Path) -> str:
        """Return `experiment` as `read_source` takes it. A relative path starts at `directory`."""
        if (path := directory / Path(self.experiment).expanduser()).exists():
            return str(path)
        if self.experiment.startswith("zoo."):
            with contextlib.suppress(ModuleNotFoundError):
                if (module := importlib.util.find_spec(self.experiment)) and module.origin:
                    return module.origin
        return self.experiment

    @property
    def _lists(self) -> dict[str, list[Any]]:
        return {key: values for key, values in self.space.items() if not key.endswith(RANGES)}


def _is_range(values: list[Any], must_be_positive: bool) -> bool:
    is_numeric = len(values) == 2 and all(type(bound) in (int, float) and math.isfinite(bound) for bound in values)
    return is_numeric and values[0] < values[1] and (values[0] > 0 or not must_be_positive)


def _sample_ranges(ranges: Mapping[str, list[Any]], rng: np.random.Generator) -> Iterator[tuple[str, float]]:
    """Integer bounds give integers; other samples are rounded to three significant digits."""
    for path, bounds in ranges.items():
        key, _, distribution = path.rpartition(".")
        value = rng.uniform(*bounds) if distribution == "uniform" else math.exp(rng.uniform(*np.log(bounds)))
        yield key, round(value) if all(isinstance(bound, int) for bound in bounds) else float(f"{value:.3g}")
