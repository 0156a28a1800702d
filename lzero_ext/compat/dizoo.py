"""dizoo's configs for DI-engine's DQN, PPO and SAC, in this package's keys."""

from collections.abc import Mapping
from typing import Any

from lzero_ext.utils.config import flatten, nest

POLICY_TYPES = ("dqn", "ppo", "sac")
# By dizoo's env type: the zoo's, and the id that dizoo's class has built in.
ENVS = {
    "cartpole": ("cartpole_lightzero", "CartPole-v0"),
    "pendulum": ("pendulum_lightzero", "Pendulum-v1"),
    "mountain_car": ("mountain_car_lightzero", "MountainCar-v0"),
    "lunarlander": ("lunarlander", None),
    "bipedalwalker": ("bipedalwalker", None),
}
RENAMED_KEYS = {"policy.eval.evaluator.eval_freq": "policy.eval_freq"}
# These configure DI-engine's own workers and files, or repeat what the environment's spaces say.
UNUSED_KEYS = (
    *("policy.load_path", "policy.learn.resume_training", "policy.learn.learner.", "policy.collect.collector."),
    *("policy.model.obs_shape", "policy.model.action_shape", "env.manager.shared_memory"),
)


def translate(main_config: Mapping[str, Any], create_config: Mapping[str, Any]) -> tuple[Any, Any]:
    """Return the pair of dicts with the zoo's environment in place of dizoo's. Any other pair is returned as it is."""
    create = flatten(create_config) if isinstance(create_config, Mapping) else {}
    if create.get("policy.type") not in POLICY_TYPES or not isinstance(main_config, Mapping):
        return main_config, create_config
    values = {RENAMED_KEYS.get(key, key): value for key, value in flatten(main_config).items()}
    values = {key: value for key, value in values.items() if not key.startswith(UNUSED_KEYS)}
    if not isinstance(activation := values.get("policy.model.activation", ""), str):
        values["policy.model.activation"] = type(activation).__name__  # a config is stored as data
    create = {key: value for key, value in create.items() if not key.startswith("replay_buffer")}
    is_dizoo = any(str(name).startswith("dizoo.") for name in create.get("env.import_names", ()))
    if is_dizoo and create.get("env.type") in ENVS:
        env_type, env_id = ENVS[create["env.type"]]
        create |= {"env.type": env_type, "env.import_names": []}
        values |= {"env.env_id": env_id} if env_id else {}
        values.pop("env.replay_path", None)  # dizoo records only in its separate evaluation script
    return nest(values), nest(create)
