"""A user's stack of gymnasium wrappers: inspecting it, and saving the state that its layers keep between episodes."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.wrappers import (
    ClipAction,
    NormalizeObservation,
    NormalizeReward,
    OrderEnforcing,
    PassiveEnvChecker,
    TimeLimit,
)

from lzero_ext.errors import UserError
from lzero_ext.utils.serialization import State

DEFAULT_WRAPPERS = (TimeLimit, OrderEnforcing, PassiveEnvChecker)  # those that gymnasium.make adds
STATELESS_PACKAGES = ("gymnasium", "ale_py", "minigrid", "pettingzoo", "lzero_ext", "zoo")  # between episodes
JSON_TYPES = (type(None), bool, int, float, str)
CONTAINER_TYPES = {container.__name__: container for container in (list, tuple, set, frozenset, bytes, dict)}


def get_layers(env: gymnasium.Env) -> list[Any]:
    """Return the wrappers of `env`, outermost first, and then the unwrapped environment."""
    return [env, *get_layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def get_effective_action_space(env: gymnasium.Env) -> gymnasium.Space:
    """Return `env.action_space`; or, if `ClipAction` made it unbounded, the space that the actions are clipped to."""
    space = env.action_space
    if isinstance(space, Box) and not space.is_bounded():
        for layer in get_layers(env):
            if layer.action_space != space:
                break
            if isinstance(layer, ClipAction):
                return get_effective_action_space(layer.env)
    return space


def extend_time_limits(env: gymnasium.Env, max_episode_steps: int) -> None:
    """Raise every `TimeLimit` of `env` that is below `max_episode_steps`."""
    for layer in get_layers(env):
        if isinstance(layer, TimeLimit):
            layer._max_episode_steps = max(layer._max_episode_steps, max_episode_steps)


class ReturnRecorder(gymnasium.Wrapper):
    """Adds every reward to `episode_return`, which its owner resets."""

    episode_return = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.episode_return += float(result[1])
        return result


def insert_return_recorder(env: gymnasium.Env) -> ReturnRecorder | None:
    """Record the rewards below the innermost `NormalizeReward` of `env`. Return None if it has no such wrapper."""
    for layer in reversed(get_layers(env)):
        if isinstance(layer, NormalizeReward):
            layer.env = recorder = ReturnRecorder(layer.env)
            return recorder
    return None


def get_wrapper_statistics(env: gymnasium.Env) -> State:
    """Return the `mean`, `var` and `count` of each `NormalizeObservation` of `env`, by index from the outermost."""
    return {index: _get_moments(wrapper.obs_rms) for index, wrapper in _get_normalizers(env).items()}


def set_wrapper_statistics(env: gymnasium.Env, statistics: State) -> None:
    """Load `statistics` into the `NormalizeObservation` wrappers of `env`, and freeze them. Empty ones do nothing."""
    if not statistics:
        return
    normalizers = _get_normalizers(env)
    expected = {index: np.shape(moments["mean"]) for index, moments in statistics.items()}
    actual = {index: np.shape(wrapper.obs_rms.mean) for index, wrapper in normalizers.items()}
    if expected != actual:
        raise UserError(
            f"the agent was trained under NormalizeObservation wrappers of shapes {list(expected.values())}, "
            f"and this environment has {list(actual.values())}: wrap it as in training"
        )
    for index, wrapper in normalizers.items():
        _set_moments(wrapper.obs_rms, statistics[index])
        wrapper.update_running_mean = False


def pool_wrapper_statistics(statistics: Sequence[State]) -> State:
    """Combine the results of `get_wrapper_statistics` for several instances of one environment."""
    pooled = {}
    for index in statistics[0] if statistics else ():
        means, variances, counts = (
            np.array([instance[index][name] for instance in statistics]) for name in ("mean", "var", "count")
        )
        mean = np.average(means, 0, counts)
        variance = np.average(variances + (means - mean) ** 2, 0, counts)
        pooled[index] = {"mean": np.asarray(mean), "var": np.asarray(variance), "count": float(counts.sum())}
    return pooled


def get_stateful_layers(env: gymnasium.Env) -> dict[str, Any]:
    """Return the layers of `env` whose state can be saved, by class name and index among those of that name."""
    layers: dict[str, Any] = {}
    for layer in get_state_owners(env):
        if _has_state_dict(layer) or isinstance(layer, NormalizeObservation | NormalizeReward):
            name = type(layer).__name__
            layers[f"{name}.{sum(key.startswith(f'{name}.') for key in layers)}"] = layer
    return layers


def get_unsaved_layer_names(env: gymnasium.Env) -> list[str]:
    """Return the names of the user's classes in `env` that lack `state_dict` or `load_state_dict`."""
    classes = [type(layer) for layer in get_state_owners(env) if not _has_state_dict(layer)]
    return [cls.__name__ for cls in classes if cls.__module__.partition(".")[0] not in STATELESS_PACKAGES]


def get_env_state(layers: Mapping[str, Any]) -> State:
    """Return a copy of the state of `layers`, which are from `get_stateful_layers`."""
    state: State = {name: {} for name in layers}
    for name, layer in layers.items():
        if isinstance(layer, NormalizeObservation):
            state[name] |= {"moments": _get_moments(layer.obs_rms), "update": layer.update_running_mean}
        if isinstance(layer, NormalizeReward):
            state[name] |= {"moments": _get_moments(layer.return_rms), "return": np.array(layer.discounted_reward)}
        if _has_state_dict(layer):
            state[name]["state_dict"] = encode_value(layer.state_dict(), f"{type(layer).__name__}.state_dict()")
    return state


def set_env_state(layers: Mapping[str, Any], state: State) -> None:
    """Load the result of `get_env_state`. A layer that `state` lacks is left unchanged."""
    for name, layer in layers.items():
        if name not in state:
            continue
        if isinstance(layer, NormalizeObservation):
            _set_moments(layer.obs_rms, state[name]["moments"])
            layer.update_running_mean = state[name]["update"]
        if isinstance(layer, NormalizeReward):
            _set_moments(layer.return_rms, state[name]["moments"])
            layer.discounted_reward = np.array(state[name]["return"])
        if "state_dict" in state[name]:
            layer.load_state_dict(decode_value(state[name]["state_dict"]))


def _get_normalizers(env: gymnasium.Env) -> dict[str, NormalizeObservation]:
    wrappers = [layer for layer in get_layers(env) if isinstance(layer, NormalizeObservation)]
    return {str(index): wrapper for index, wrapper in enumerate(wrappers)}


def get_state_owners(env: gymnasium.Env) -> list[Any]:
    """Include the PettingZoo or DI-engine environment that one of this package's wrappers adapts."""
    layers = get_layers(env)
    attributes = vars(layers[-1]) if type(layers[-1]).__module__.startswith("lzero_ext.") else {}
    return layers + [attributes[name] for name in ("parallel", "_env") if name in attributes]


def _has_state_dict(layer: object) -> bool:
    return all(callable(getattr(layer, name, None)) for name in ("state_dict", "load_state_dict"))


def _get_moments(running: Any) -> State:
    return {"mean": np.array(running.mean), "var": np.array(running.var), "count": float(running.count)}


def _set_moments(running: Any, moments: State) -> None:
    running.mean, running.var, running.count = np.array(moments["mean"]), np.array(moments["var"]), moments["count"]


def encode_value(value: Any, source: str) -> Any:
    """Return a copy of `value` as a tree of arrays and JSON values, with type tags for `decode_value`."""
    if type(value) in JSON_TYPES:
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return {"type": "array" if isinstance(value, np.ndarray) else "scalar", "value": np.array(value)}
    if isinstance(value, torch.Tensor):
        return {"type": "tensor", "value": value.numpy(force=True).copy()}
    for name, container in {**CONTAINER_TYPES, "dict": Mapping, "deque": deque}.items():
        if isinstance(value, container):
            members: Any = value.items() if isinstance(value, Mapping) else value
            items = [encode_value(item, source) for item in members]
            indexed = {str(index): item for index, item in enumerate(items)}
            return {"type": name, "value": indexed, "maxlen": getattr(value, "maxlen", None)}
    raise UserError(
        f"{source} holds a {type(value).__name__}, which cannot be saved: use numbers, strings, numeric arrays, "
        "tensors, and containers of those (for a random generator, its bit_generator.state)"
    )


def decode_value(node: Any) -> Any:
    if not isinstance(node, Mapping):
        return node
    name, value = node["type"], node["value"]
    if isinstance(value, np.ndarray):
        return torch.tensor(value) if name == "tensor" else value[()] if name == "scalar" else value.copy()
    items = [decode_value(value[str(index)]) for index in range(len(value))]
    return deque(items, node["maxlen"]) if name == "deque" else CONTAINER_TYPES[name](items)
