"""Which run `--resume` continues, with which config, and whether that config may differ from the stored one."""

import difflib
import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lzero_ext.compat.migrations import migrate_metrics, migrate_state
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.method_calls import STATE_KEY
from lzero_ext.errors import UserError
from lzero_ext.training.config import DEFAULTS_KEY, ExperimentConfig, resolve_config
from lzero_ext.training.dataset_config import get_resumed_action_repeat
from lzero_ext.training.run_directory import RunDirectory
from lzero_ext.training.scripts import get_source_fingerprint
from lzero_ext.training.stored_config import EXTERNAL_KEYS, log_unused_keys, read_origin, read_run_config
from lzero_ext.utils.config import flatten, merge
from lzero_ext.utils.serialization import State, load_tree, read_yaml, wrap_load_errors

MUTABLE_KEYS = (
    "eval_step_interval",
    *("max_env_step", "max_train_iter", "env.stop_value", "env.n_test_episode", "env.n_evaluator_episode"),
    *("env.manager.type", "env.manager.step_timeout", "ray.collectors", "ray.decisions_per_batch"),
    *("policy.device", "policy.num_threads", "policy.use_second_core", "policy.eval_freq", "policy.learning_rate"),
    *("policy.decay_steps", "policy.eps.decay", "policy.average_update_theta", "policy.random_collect_steps"),
)
# A run that started from `policy.model_path` keeps that model's observation scales, so this key may not change.
# Nor may `dataset`, which is in the replay buffer.
IGNORED_KEYS = {"exp_name", *EXTERNAL_KEYS} - {"policy.model_path", "dataset"}
EXACT_SUFFIX = "/."  # exp_name=NAME/. is NAME itself, whatever numbered runs exist
KWARGS_PREFIXES = ("env.kwargs.", "env.eval_kwargs.")
TASK_KEYS = ("env.type", "env.env_id", "policy.type")


def is_mutable(key: str) -> bool:
    """Whether a run may resume with a new value of the dotted `key`."""
    return key in MUTABLE_KEYS or key.startswith(("env.eval_kwargs.", "log."))


def get_changes(stored: Mapping[str, Any], current: Mapping[str, Any]) -> dict[str, str]:
    """Return a description of each changed value, by dotted key."""
    unset = dict.fromkeys((key for key in {**stored, **current} if key.startswith(KWARGS_PREFIXES)), "unset")
    stored, current = {"env.wrappers": [], "dataset": None, "offline": False, **unset, **stored}, {**unset, **current}
    return {
        key: f"{key} was {stored[key]} and is now {value}"
        for key, value in current.items()
        if stored.get(key, value) != value and key not in IGNORED_KEYS
    }


def check_changes(stored: Mapping[str, Any], current: Mapping[str, Any], directory: Path) -> list[str]:
    """Describe the changes, or raise `UserError` if the run in `directory` cannot resume with them."""
    changes = get_changes(stored, current)
    if forbidden := [description for key, description in changes.items() if not is_mutable(key)]:
        raise UserError(
            f"cannot resume {directory}: {'; '.join(forbidden)}. "
            f"To resume it unchanged, run: python -m zoo train {directory} --resume"
        )
    return list(changes.values())


def select_run(name: str, layers: Sequence[Mapping[str, Any]]) -> RunDirectory:
    """Return the run that the config `layers`, with `exp_name=name`, started. Raise `UserError` if ambiguous."""
    named = RunDirectory(name)
    numbered = [] if name.endswith(EXACT_SUFFIX) else named.find_numbered_runs()
    if not numbered:
        return named
    runs = [run for run in (named, *numbered) if run.config.is_file()]
    unstarted = [run for run in numbered if run not in runs]  # their processes died before writing a config
    try:
        cfg = resolve_config(*layers)
    except UserError:  # the layers may be valid only over a stored config
        changes = {run: {"seed"} for run in runs}
    else:
        values, fingerprint = flatten(cfg.model_dump(mode="json")), get_env_fingerprint(cfg)
        changes = {run: set(get_changes(flatten(read_yaml(run.config)), values)) for run in runs}
        for run in runs:
            if (origin := read_origin(run.config)) and origin.env_fingerprint != fingerprint:
                changes[run].add("max_env_step")  # an edited environment may resume, as a changed budget may
    if identical := [run for run in runs if not changes[run]]:
        candidates = [run for run in identical if not _is_finished(run)] or identical[-1:] + unstarted
    else:
        candidates = [run for run in runs if all(map(is_mutable, changes[run]))] + unstarted or runs
    if len(candidates) > 1:
        lines = [
            f"  {shlex.quote(f'exp_name={get_exact_name(run.path)}')}  ({_format_run_status(run)})"
            for run in candidates
        ]
        raise UserError("\n".join(["cannot resume: this command may continue several runs. Add one of:", *lines]))
    return candidates[0]


def get_env_fingerprint(cfg: ExperimentConfig) -> str | None:
    """Return the digest of the user's source, which registers either a gymnasium id or an `env.type`."""
    return get_source_fingerprint(cfg.env.env_id) or get_source_fingerprint(cfg.env.type)


def get_exact_name(path: Path) -> str:
    """Return the `exp_name` that resumes the run in `path` and no other."""
    return str(path) + EXACT_SUFFIX * bool(RunDirectory(path).find_numbered_runs())


def find_nearest_run(path: Path) -> Path | None:
    """Return the existing run whose path is spelled most like `path`, beside it or in ./runs."""
    ancestor = next(parent for parent in (*path.parents, Path()) if parent.is_dir())
    patterns = {(Path("runs"), "*/"), (ancestor, "*/" * min(2, len(path.parts) - len(ancestor.parts)))}
    runs = [str(file.parent) for root, pattern in patterns for file in root.glob(f"{pattern}config.yaml")]
    return next(map(Path, difflib.get_close_matches(str(path), sorted(runs), n=1, cutoff=0)), None)


def _is_finished(run: RunDirectory) -> bool:
    """A summary outlives the start of a resume with a larger budget, so it is compared with the config."""
    try:
        summary, values = json.loads(run.summary.read_bytes()), read_yaml(run.config)
        budgets = {"env_steps": values["max_env_step"], "updates": values["max_train_iter"]}
        return bool(summary["solved"]) or any(budget and summary[key] >= budget for key, budget in budgets.items())
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _format_run_status(run: RunDirectory) -> str:
    if not run.config.is_file():
        return "not started"
    values = flatten(read_yaml(run.config))
    settings = (f"{key}={values.get(key)}" for key in ("policy.type", "seed", "max_env_step"))
    return ", ".join(["finished" if _is_finished(run) else "unfinished", *settings])


def resolve_run_config(*layers: Mapping[str, Any], resume: bool) -> ExperimentConfig:
    """Resolve `layers`. With `resume`, they are merged over the config of the run that they started, if any."""
    values = merge(*layers)
    name = values.get("exp_name", ExperimentConfig.model_fields["exp_name"].default)
    if not (resume and isinstance(name, str | Path) and name):
        return resolve_config(*layers)
    directory = select_run(str(name), layers)
    layers = (*layers, {"exp_name": str(directory.path)})
    if not directory.config.is_file():
        return resolve_config(*layers)
    stored = read_run_config(directory.config)
    requested = {key: value for key, value in flatten(values).items() if key in ("env.type", "policy.type")}
    stored_task = {key: value for key, value in flatten(stored).items() if key in TASK_KEYS}
    check_changes(stored_task, requested, directory.path)  # or another task's keys would be reported as unknown
    if directory.state.exists() and (model_path := flatten(read_yaml(directory.config)).get("policy.model_path")):
        stored = merge(stored, {"policy": {"model_path": model_path}})  # a resume does not open it
    if directory.state.exists() and (dataset := read_yaml(directory.config).get("dataset")):
        stored = merge(stored, {DEFAULTS_KEY: {"dataset": dataset}})  # nor this
        layers = (*layers, {"policy": get_resumed_action_repeat(stored.get("policy", {}), values.get("policy", {}))})
    cfg = resolve_config(stored, *layers)
    if not directory.state.exists():
        resolved = flatten(cfg.model_dump())
        check_changes(stored_task, {key: resolved[key] for key in TASK_KEYS}, directory.path)
    log_unused_keys(directory.config, cfg)
    return cfg


def require_resumable(cfg: ExperimentConfig, directory: RunDirectory) -> None:
    if not (directory.is_free or directory.config.is_file()):
        raise UserError(f"cannot resume {directory.path}: it holds something other than a run")
    if directory.state.exists():
        return
    if any(directory.checkpoints.glob("*/model.safetensors")):
        raise UserError(
            f"cannot resume {directory.path}: it has weights, but no {directory.state.name}. "
            f"To start a new run from them, leave out --resume and add policy.model_path={directory.path}"
        )
    if directory.summary.exists() or (directory.metrics.size and not directory.state.parent.is_dir()):
        raise UserError(
            f"cannot resume {directory.path}: it has results, but {directory.state} is missing. "
            "To start a new run beside it, leave out --resume"
        )


def require_no_method_calls(state: State, directory: RunDirectory) -> None:
    """The calls that an untrusted checkpoint lists are repeated only for a user who passes callbacks."""
    with wrap_load_errors(directory.state):
        envs = (state[name].get("envs", {}).get("env_states", {}) for name in ("collector", "evaluator"))
        has_calls = any(STATE_KEY in env_state for states in envs for env_state in states.values())
    if has_calls:
        raise UserError(
            f"cannot resume {directory.path} without its callbacks, which have called methods of its environments: "
            "pass them again, or name the file that defines them with --env FILE"
        )


def read_saved_state(
    cfg: ExperimentConfig, directory: RunDirectory, env: GymnasiumEnv
) -> tuple[State | None, list[str]]:
    """Return the last saved state, if there is one, and the changes that `cfg` makes to its config."""
    if not directory.state.exists():
        return None, []
    state = load_tree(directory.state)
    with wrap_load_errors(directory.state):
        changes = check_changes(flatten(state["config"]), flatten(cfg.model_dump(mode="json")), directory.path)
        migrate_metrics(state, directory.metrics.path)
        return migrate_state(state, env), changes
