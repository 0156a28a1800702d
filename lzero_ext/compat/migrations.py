"""Upgrades of what earlier releases stored. Each function returns data of the current format, and leaves that as it is.

Format 1 had one algorithm and no saved state. In format 2, no updates ran in a second process. Up to format 3, the
network had one flat observation and a scalar reward head, and the replay buffer had one fixed set of fields.
"""

import contextlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lzero_ext.data.transforms import CountBonus
from lzero_ext.spaces.observations import ObservationSpec
from lzero_ext.utils.serialization import State

WORLD_MODEL_PREFIXES = {
    "observation_mean": "encoders.observation.mean",
    "observation_scale": "encoders.observation.std",
    "trunk.": "encoders.observation.",
    "encoder.": "projection.",
    "dynamics.choice.": "dynamics.afterstate_dynamics.",
    "dynamics.prefix_head.": "dynamics.reward_head.",
    "cell_head.": "spatial_policy_head.",
    "policy.": "policy_head.",
    "value_heads.": "value_function.heads.",
    "support.": "value_function.support.",
}
# Of MAAC and of the reward machines' networks, at any depth of a model file or a state.
NETWORK_NAMES = {
    "spread": "std",
    "views": "agent_observations",
    "seen": "observation_encoder",
    "done": "action_embedding",
    "own": "state_output",
    "heard": "attention_output",
}
REPLAY_FIELDS = {
    "legal": "action_mask",
    "following": "next_rm_state",
    "context_reward": "counterfactual_reward",
    "possible": "rm_state_mask",
    "policy": "policy_target",
    "stakes": "policy_weight",
    "searched_value": "search_value",
    "searched_at": "reanalyzed_at_update",
    "successor": "next_index",
    "written": "insert_count",
}


def migrate_model_file(header: State, weights: State) -> tuple[State, State]:
    """Upgrade the header and the weights of model.safetensors."""
    if header["format_version"] >= 4:
        return header, weights
    if header["format_version"] == 1:
        header, weights = _migrate_format_1(header, weights)
    if "planner" not in header:
        algorithm = header.get("method") or header["baseline"]
        return {**_rename_network_keys(header), "algorithm": algorithm}, _rename_network_keys(weights)
    shape = ObservationSpec.model_validate(header["observations"]).encoded_shape
    layout = _get_layout(shape, header.get("channel_last", False), "float32")
    planner = {"use_chance_baseline": False, **header["planner"]}
    return {**header, **layout, "algorithm": planner["type"], "planner": planner}, _migrate_weights(weights)


def migrate_replay_fields(fields: State) -> State:
    """Upgrade a segment of the replay buffer, or its saved state."""
    return {REPLAY_FIELDS.get(name, name): value for name, value in fields.items()}


def migrate_state(state: State, env: Any) -> State:
    """Upgrade state.safetensors. `env` is the run's `GymnasiumEnv`, whose observation layout was not stored."""
    if state["format_version"] >= 4:
        return state
    collector = state.get("collector", {})
    statistics: Any = state.get("tally", collector)
    migrated = {
        **state,
        "env_fingerprint": None,
        "episode_statistics": {"logged": {}, **statistics},
        "collector": collector and {"envs": _migrate_envs(collector["envs"]), "env_ids": list(collector["rows"])},
        "evaluator": {**state["evaluator"], "envs": _migrate_envs(state["evaluator"]["envs"])},
    }
    if "replay" in state:
        migrated["replay_buffer"] = _migrate_replay_buffer(state["replay"], collector["rows"])
    if "trainer" in state:
        migrated |= _migrate_muzero_state(migrated, env)
    elif "maac" in state:
        migrated = _rename_network_keys(migrated | _migrate_maac_state(migrated))
    elif "student" in state:
        migrated = _rename_network_keys(migrated | _migrate_deep_rm_state(migrated))
    else:
        migrated |= _migrate_tabular_rm_state(state["learner"])
    return migrated


def migrate_count_bonus(state: State, buffer: Any) -> None:
    """Some format 3 states have no buckets of the exploration bonus. Theirs were hashes of whole observations."""
    if state["algorithm"].get("count_bonus") == {}:
        observations = buffer["observation"][: state["replay_buffer"]["insert_count"]]
        state["algorithm"]["count_bonus"] = {
            "buckets": np.array(list(map(CountBonus.get_bucket, observations)), np.int32)
        }


def migrate_metrics(state: State, path: Path) -> None:
    """Formats 2 and 3 saved only the size of the metrics file at `path`: take the valid lines within that size."""
    if "metrics" not in (reporter := state["reporter"]):
        reporter["metrics"] = b""
        for line in (path.read_bytes()[: reporter["logged_bytes"]] if path.exists() else b"").splitlines(keepends=True):
            with contextlib.suppress(ValueError, TypeError):
                if line.endswith(b"\n") and {"env_step", "wall_seconds"} <= set(json.loads(line)):
                    reporter["metrics"] += line


def migrate_fitted_keys(config: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Up to format 3, config.yaml did not list its fitted keys. Return their defaults and fitted values at the time."""
    try:
        budget = config["max_env_step"]
        updates = min(budget * config["policy"]["replay_ratio"], config["max_train_iter"] or budget)
        fitted = {
            "policy.decay_steps": (100_000, min(100_000, budget)),
            "policy.eps.decay": (100_000, min(100_000, max(1, budget // 2))),
            "policy.average_update_theta": (0.005, min(1.0, max(0.005, round(10 / updates, 4)))),
        }
    except (LookupError, TypeError, ArithmeticError):  # not of the MuZero family, or invalid, which is reported later
        return {}
    return {key: pair for key, pair in fitted.items() if pair[0] != pair[1]}


def migrate_time_limit(stored_config: Mapping[str, Any]) -> dict[str, Any]:
    """Upgrade a run's stored config. Up to format 3, `env.max_episode_steps` could not raise a registered limit."""
    env = stored_config.get("env")
    if isinstance(env, Mapping) and env.get("max_episode_steps") is not None:
        return {**stored_config, "env": {"keep_time_limit": True, **env}}
    return dict(stored_config)


def is_score_stale(state: State, spec: Any) -> bool:
    """Up to format 3, the score in a two-player environment without a bot was the sum of both players' rewards."""
    return state["format_version"] < 4 and getattr(spec, "players", 1) == 2 and spec.game is None


def _migrate_envs(state: State) -> State:
    """Every episode had a 63-bit seed, and no state was kept between episodes."""
    return {"63_bit_seed_ids": list(map(int, state["actions"])), "env_states": {}, **state}


def _migrate_replay_buffer(state: State, last_indices: Mapping[str, int]) -> State:
    priorities = state["priorities"]
    sampler = priorities and {"max_priority": priorities["new"], "priorities": priorities["leaves"]}
    return {**migrate_replay_fields(state), "last_indices": last_indices, "sampler": sampler}


def _migrate_muzero_state(state: State, env: Any) -> State:
    policy, trainer, config = state["policy"], state["trainer"], state["config"]
    learner, schedule, block = policy["learner"], policy["schedule"], trainer.get("block", {})
    roles = {"model": "network", "target_model": "target", "ema_model": "average", "acting_model": "actor"}
    dtype = "uint8" if env.observation_dtype == np.uint8 else "float32"
    has_bonus = config["policy"].get("exploration_bonus")
    output = block and {
        "td_errors": block.get("errors"),
        "rows": block["rows"],
        "insert_count": block["written"],
        "largest_value": block["largest_value"],
        "metrics": block["figures"],
    }
    return {
        "progress": {
            "env_steps": schedule["env_step"],
            "episodes": schedule["episodes"],
            "updates": schedule["updates"],
        },
        "algorithm": {
            **{name: _migrate_weights(learner.get(role, learner["network"])) for name, role in roles.items()},
            "layout": _get_layout(env.observations.encoded_shape, env.channel_last, dtype),
            "optimizer": _rename_parameters(learner["optimizer"]),
            "acting_rng": policy["rng"],
            "sampling_rng": trainer["rng"],
            "explorer": {
                i: {"action": each["action"], "remaining": each["left"]} for i, each in policy["held"].items()
            },
            "buffer_reanalysis_count": trainer["whole_passes"],
            "count_bonus": state["replay"].get("novelty", {}) if has_bonus else None,
        },
        "learner": {"output": output or None, "metrics": trainer["figures"]},
        "evaluator": {**state["evaluator"], "best": _migrate_weights(state["evaluator"]["best"])},
    }


def _migrate_maac_state(state: State) -> State:
    policy, maac, buffer = state["policy"], state["maac"], state["replay_buffer"]
    return {
        "progress": _get_progress(state, maac["updates"]),
        "replay_buffer": {**buffer, "agent_mask": buffer["policy_weight"]},
        "algorithm": {
            "acting_rng": policy["rng"],
            "sampling_rng": maac["rng"],
            "learner": {**policy["learner"], "optimizers": policy["learner"]["optimisers"]},
            "reward_sums": policy["rewards"]["sums"],
            "actor": policy["players"],
        },
        "learner": {"output": None, "metrics": maac["figures"]},
    }


def _migrate_deep_rm_state(state: State) -> State:
    learner, controller = state["learner"], state.get("controller")
    if controller:
        buffer = {**_migrate_replay_buffer(controller["replay"], {}), "discount": controller["replay"]["stakes"]}
        controller = {
            "learner": controller["student"],
            "replay_buffer": buffer,
            "active_options": controller["errands"],
        }
    statistics = {name: learner[name] for name in ("mean", "spread")}
    return {
        "progress": _get_progress(state, state["student"]["updates"]),
        "algorithm": {**learner, "statistics": statistics, "learner": state["student"], "controller": controller},
        "learner": {"output": None, "metrics": learner["loss"]},
    }


def _migrate_tabular_rm_state(learner: State) -> State:
    progress = {"env_steps": learner["steps"], "updates": learner["steps"], "episodes": learner["episodes"]}
    return {"progress": progress, "algorithm": learner, "learner": {"output": None, "metrics": {}}}


def _get_progress(state: State, update_count: int) -> State:
    """Only the MuZero family and the tabular learners counted episodes."""
    return {"env_steps": state["collector"]["envs"]["steps"], "episodes": 0, "updates": update_count}


def _get_layout(shape: tuple[int, ...], channel_last: bool, dtype: str) -> State:
    """An image had exactly three axes."""
    image_shape = None if len(shape) != 3 else (1, *shape) if channel_last else (*shape, 1)
    field = {"shape": shape, "dtype": dtype, "image_shape": image_shape}
    return {"observation_fields": {"observation": field}, "reward_bins": 1, "has_value_residual": False}


def _rename_parameters(values: State) -> State:
    pattern = re.compile("^(" + "|".join(map(re.escape, WORLD_MODEL_PREFIXES)) + ")")
    return {pattern.sub(lambda match: WORLD_MODEL_PREFIXES[match[1]], name): each for name, each in values.items()}


def _rename_network_keys(tree: State) -> State:
    renamed = {}
    for key, value in tree.items():
        name, dot, suffix = key.partition(".")
        is_subtree = isinstance(value, Mapping) and key != "config"
        renamed[NETWORK_NAMES.get(name, name) + dot + suffix] = _rename_network_keys(value) if is_subtree else value
    return renamed


def _migrate_weights(weights: State) -> State:
    residual = {"encoders.observation.mean_residual": np.zeros_like(weights["observation_mean"])} if weights else {}
    return _rename_parameters(weights) | residual


def _migrate_format_1(header: State, weights: State) -> tuple[State, State]:
    """Its actions were continuous, its encoder was an MLP, and its rewards were in the environment's own unit."""
    planner = header["planner"]
    migrated = {
        "observations": {"shape": header["observation_shape"]},
        "actions": {"shape": header["action_shape"], "low": header["action_low"], "high": header["action_high"]},
        "planner": {**planner, "type": "sampled_gumbel_muzero", "model": {**planner["model"], "model_type": "mlp"}},
    }
    renamed = {name.replace("dynamics.", "dynamics.transition."): array for name, array in weights.items()}
    return migrated, {**renamed, "reward_unit": np.ones((), np.float32)}
