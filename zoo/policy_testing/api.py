"""`fuzz`: from its arguments to a campaign."""

import functools
import json
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium

from lzero_ext.api import register_temporarily
from lzero_ext.errors import UserError
from lzero_ext.training.scripts import DEFINING_FILES, get_source_fingerprint, require_no_script_is_being_read
from lzero_ext.training.stored_config import find_run_config
from lzero_ext.utils.config import flatten, nest
from zoo.policy_testing.campaign import Target, run_campaign
from zoo.policy_testing.domains import DOMAINS, create_domain, read_gymnasium_source, require_no_env_arguments
from zoo.policy_testing.gymnasium_domain import FailurePredicate, GymnasiumDomain, probe_domain
from zoo.policy_testing.policies import load_policy
from zoo.policy_testing.results import OracleResults
from zoo.policy_testing.settings import GYMNASIUM_DEFAULTS, Settings

File = str | os.PathLike[str]


def fuzz(
    env: File | Callable[[], gymnasium.Env],
    policy: File | None = None,
    is_failure: FailurePredicate | str | None = None,
    config: Mapping[str, Any] | None = None,
    out: File | None = None,
    env_file: File | None = None,
    **options: Any,
) -> OracleResults:
    """Start or resume a campaign in `out`, and return its results. `options` are the fields of `Settings`.

    `env` is a built-in domain, or what `train` takes. If it is a run, `policy` defaults to its agent.
    `config` has keys under `env`. `is_failure` is called with the five results of each gymnasium step.
    """
    require_no_script_is_being_read()
    config, env_path = nest(config or {}), Path(env_file) if env_file else None
    with register_temporarily(os.fspath(env) if isinstance(env, os.PathLike) else env) as source:
        settings = Settings.parse({**options, "domain": source}, prefix="--")
        if policy is None and not find_run_config(source):
            raise UserError(f"name the policy to test after {source}: a run, an SB3 PPO zip or DQN weights")
        policy_path = Path(policy or source).expanduser()
        if source in DOMAINS:
            require_no_env_arguments(source, config, env_file, is_failure)
            tested_policy, target = load_policy(policy_path), Target(functools.partial(create_domain, source))
        else:
            cfg, predicate, predicate_name = read_gymnasium_source(source, config, env_path, is_failure)
            tested_policy = load_policy(policy_path)  # only now: `env_file` may define its algorithm
            statistics = json.loads(json.dumps(tested_policy.wrapper_statistics, default=lambda array: array.tolist()))
            factory = functools.partial(GymnasiumDomain, cfg.model_dump(), predicate, statistics)
            probe = probe_domain(factory, cfg.gym_id, tested_policy)
            # A walk that ends its episode is dropped, so few should be longer than a random episode.
            mutation_budget = settings.mutation_budget or min(GYMNASIUM_DEFAULTS[1], math.ceil(probe.mean_length))
            settings = settings.model_copy(update={"domain": cfg.gym_id, "mutation_budget": mutation_budget})
            identity = {
                "failure": predicate_name,
                "env_fingerprint": get_source_fingerprint(cfg.env_id) or get_source_fingerprint(cfg.type),
                "wrapper_statistics": statistics,
                **flatten(cfg.model_dump(mode="json"), "env."),
            }
            arguments = _get_replay_arguments(DEFINING_FILES.get(cfg.env_id, env_path), is_failure, config)
            target = Target(factory, identity, cfg.model_dump(), arguments, probe.observation_std)
        directory = Path(out or f"runs/fuzz-{settings.domain.rpartition('/')[2]}").expanduser()
        return run_campaign(settings, target, tested_policy, directory)


def _get_replay_arguments(env_file: Path | None, failure: object, config: Mapping[str, Any]) -> list[str] | None:
    """Return what `python -m zoo replay` must repeat, or None if `failure` exists only in the calling program."""
    if callable(failure):
        return None
    argv = [f"{key}={item if isinstance(item, str) else json.dumps(item)}" for key, item in flatten(config).items()]
    for option, value in (("--env", env_file), ("--failure", failure)):
        if value:
            argv += [option, str(value)]
    return argv
