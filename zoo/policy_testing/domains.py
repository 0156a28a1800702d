"""Choosing a campaign's domain: one of the paper's four by name, or a gymnasium environment."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lzero_ext.envs.config import EnvConfig
from lzero_ext.errors import UserError
from lzero_ext.training.config import resolve_config
from lzero_ext.training.sources import read_layers
from zoo.policy_testing.box2d import Box2DDomain
from zoo.policy_testing.builtin_domain import BuiltinDomain
from zoo.policy_testing.gymnasium_domain import FailurePredicate
from zoo.policy_testing.highway.domain import HighwayDomain
from zoo.policy_testing.predicates import load_predicate
from zoo.policy_testing.terrain import HardcoreTerrain, LanderTerrain, WalkerTerrain

ENV_FILE_NAME = "env.yaml"  # in a campaign on a gymnasium environment
DOMAINS: dict[str, Callable[[], BuiltinDomain]] = {
    "lunar": lambda: Box2DDomain("LunarLander-v3", LanderTerrain),
    "bipedal": lambda: Box2DDomain("BipedalWalker-v3", WalkerTerrain),
    "bipedal-hc": lambda: Box2DDomain("BipedalWalkerHardcore-v3", HardcoreTerrain),
    "highway": HighwayDomain,
}


def create_domain(name: str) -> BuiltinDomain:
    if name not in DOMAINS:
        raise UserError(f"the domain should be one of {', '.join(DOMAINS)}: got {name!r}")
    return DOMAINS[name]()


class GymnasiumSource(NamedTuple):
    cfg: EnvConfig
    is_failure: FailurePredicate
    predicate_name: str


def read_gymnasium_source(
    source: str | Mapping[str, Any],
    overrides: Mapping[str, Any],
    env_file: Path | None,
    failure: FailurePredicate | str | None,
) -> GymnasiumSource:
    """`source`, `overrides` and `env_file` name an environment as they do for `train`."""
    if keys := [key for key in overrides if key != "env"]:
        raise UserError(f"only the keys under env apply to a campaign: got {keys[0]}")
    cfg = resolve_config(*read_layers(source, overrides, env_file)).env
    env_files = [Path(name).expanduser() for name in (env_file, source) if isinstance(name, str | Path)]
    return GymnasiumSource(cfg, *load_predicate(failure, env_files))


def require_no_env_arguments(name: str, *arguments: object) -> None:
    if any(arguments):
        raise UserError(
            f"the domain {name} has its own environment and failure predicate: "
            "leave out --env, --failure and KEY=VALUE, or name a gymnasium id"
        )
