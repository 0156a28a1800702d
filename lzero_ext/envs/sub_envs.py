"""The sub-environments of a `gymnasium.vector.VectorEnv`, each as a `gymnasium.Env`."""

import functools
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward

from lzero_ext.envs.masks import MASK_METHODS, parse_mask, read_mask
from lzero_ext.errors import UserError
from lzero_ext.spaces.actions import ActionSpec


class SubEnvGroup:
    """Steps any subset of one vector env. The others are idle: they take filler actions, and their episodes are lost.

    If the vector env can reset a subset, each episode starts from its own seed. Otherwise all are reset whenever all
    are idle, and else a sub-environment starts an episode only just after the vector env has reset it.
    """

    def __init__(self, vector_env: gymnasium.vector.VectorEnv) -> None:
        _check_vector_env(vector_env)
        self.vector_env, self.size = vector_env, vector_env.num_envs
        self._mode = AutoresetMode(vector_env.metadata["autoreset_mode"])
        self._takes_seed_list = isinstance(vector_env, SyncVectorEnv | AsyncVectorEnv)
        self.can_reset_subset = (
            self._mode is AutoresetMode.DISABLED
            or self._takes_seed_list
            or bool(vector_env.metadata.get("supports_reset_mask"))
        )
        self._running: set[int] = set()
        self._first_outputs: dict[int, tuple[Any, dict[str, Any]]] = {}  # of the idle ones that were just reset
        self._step_outputs: dict[int, tuple[Any, ...]] = {}  # that their `SubEnv` has yet to return
        self._is_done = np.zeros(self.size, bool)
        self._batches: list[Any] = [None] * self.size  # the observations and infos that hold the last output of each
        self._rng = np.random.default_rng(0)
        vector_env.single_action_space.seed(0)
        self._actions = [vector_env.single_action_space.sample()] * self.size  # the last of each

    def release(self, index: int) -> None:
        """End the episode of `index`, if one is in progress."""
        self._running.discard(index)

    def can_reset(self, index: int) -> bool:
        return self.can_reset_subset or not self._running or index in self._first_outputs

    def reset(self, index: int, seed: int | None) -> tuple[Any, dict[str, Any]]:
        self._running.discard(index)
        if self.can_reset_subset and self.size > 1:
            if self._batches[index] is None:  # a subset can be reset only after all have been
                self._reset_vector_env(0)
            self._reset_vector_env(seed, np.arange(self.size) == index)
            self._first_outputs[index] = self._get_output(index)
        elif not self._running:
            self._reset_vector_env(seed)
            self._first_outputs = {i: self._get_output(i) for i in range(self.size)}
        self._running.add(index)
        return self._first_outputs.pop(index)

    def step(self, actions: Mapping[int, Any]) -> None:
        """Step the vector env. `pop_step_output` then has the result for each index in `actions`."""
        if not self._running.issuperset(actions):
            raise UserError(
                "a vector environment cannot pause one episode, as a repeated action that becomes illegal requires: "
                "set policy.action_repeat=1, or env.manager.type=base"
            )
        if self._mode is AutoresetMode.DISABLED and self._is_done.any():
            self._reset_vector_env(None, self._is_done.copy())
        self._actions = [actions[i] if i in actions else self._get_filler_action(i) for i in range(self.size)]
        env, space, was_done = self.vector_env, self.vector_env.single_action_space, self._is_done
        empty_batch: Any = create_empty_array(space, self.size)
        batch = concatenate(space, self._actions, empty_batch)
        observations, rewards, terminated, truncated, infos = env.step(batch)
        self._batches = [(observations, infos)] * self.size
        self._is_done = np.logical_or(terminated, truncated)
        for i in actions:
            observation, info = self._get_output(i)
            if self._is_done[i] and self._mode is AutoresetMode.SAME_STEP:
                if "final_obs" not in info:
                    raise UserError(f"{env} resets in the same step, and must then return info['final_obs']")
                observation, info = info["final_obs"], info.get("final_info", info)
            self._step_outputs[i] = observation, rewards[i], bool(terminated[i]), bool(truncated[i]), info
        self._running = {i for i in actions if not self._is_done[i]}
        if not self.can_reset_subset:
            is_reset = self._is_done if self._mode is AutoresetMode.SAME_STEP else was_done
            self._first_outputs = {i: self._get_output(i) for i in np.flatnonzero(is_reset).tolist()}

    def pop_step_output(self, index: int, action: Any) -> tuple[Any, ...]:
        """Return the result of the last `step` for `index`; if that did not include it, step it alone."""
        if index not in self._step_outputs:
            self.step({index: action})
        return self._step_outputs.pop(index)

    def _reset_vector_env(self, seed: int | None, mask: np.ndarray | None = None) -> None:
        seeds: Any = seed and seed % 2**31  # fits a C int
        if self._takes_seed_list:  # an int would be offset by each index
            seeds = [seed] * self.size
        batch = self.vector_env.reset(seed=seeds, options=None if mask is None else {"reset_mask": mask})
        for i in range(self.size) if mask is None else np.flatnonzero(mask).tolist():
            self._batches[i], self._is_done[i] = batch, False

    def _get_output(self, index: int) -> tuple[Any, dict[str, Any]]:
        observations, infos = self._batches[index]
        return _copy_row(observations, index), get_sub_env_info(infos, index)

    def _get_filler_action(self, index: int) -> Any:
        """Return a legal action: the last one, unless there is a mask."""
        if (mask := read_mask(*self._get_output(index), None, False)) is None:
            return self._actions[index]
        legal = parse_mask(mask, self._action_spec, may_be_empty=True)[0]
        return self._action_spec.decode(self._action_spec.random(self._rng, legal))

    @functools.cached_property
    def _action_spec(self) -> ActionSpec:
        return ActionSpec.of(self.vector_env.single_action_space)


def _copy_row(batch: Any, index: int) -> Any:
    """A vector env may reuse its arrays."""
    if isinstance(batch, np.ndarray):
        return batch[index].copy()
    if isinstance(batch, tuple):
        return tuple(_copy_row(part, index) for part in batch)
    if isinstance(batch, Mapping):
        return {name: _copy_row(part, index) for name, part in batch.items()}
    return np.asarray(batch[index]).copy()


def get_sub_env_info(infos: Any, index: int) -> dict[str, Any]:
    """Return one sub-environment's entries of a vector env's `infos`, in which `_KEY` marks those that have `KEY`."""
    if isinstance(infos, list):
        return infos[index]
    info = {}
    for key, values in infos.items():
        if not key.startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][index]):
            is_batch = isinstance(values, list) or getattr(values, "ndim", 0) > 0
            info[key] = (
                get_sub_env_info(values, index) if isinstance(values, dict) else values[index] if is_batch else values
            )
    return info


def _check_vector_env(vector_env: Any) -> None:
    name = type(vector_env.unwrapped).__name__
    if vector_env.metadata.get("autoreset_mode") not in AutoresetMode:
        raise UserError(f"{name} needs metadata['autoreset_mode']: set it to a gymnasium.vector.AutoresetMode")
    layer = vector_env
    while layer is not vector_env.unwrapped:
        if isinstance(layer, NormalizeObservation | NormalizeReward):
            wrapper = type(layer).__name__
            raise UserError(f"a run cannot save the vector wrapper {wrapper}: use env.wrappers=[{wrapper}]")
        layer = layer.env
    if isinstance(layer, SyncVectorEnv | AsyncVectorEnv):
        for attribute, wrapper in (("obs_rms", "NormalizeObservation"), ("return_rms", "NormalizeReward")):
            if any(layer.call("has_wrapper_attr", attribute)):
                raise UserError(f"a run cannot save {wrapper} inside {name}: use env.wrappers=[{wrapper}]")
        for method in MASK_METHODS:
            if any(layer.call("has_wrapper_attr", method)):
                raise UserError(f"{name} does not pass on {method}: return the mask as info['action_mask']")


class SubEnv(gymnasium.Env):
    """One sub-environment of a `SubEnvGroup`. Closing that of index 0 closes the vector env."""

    def __init__(self, group: SubEnvGroup, index: int = 0) -> None:
        self.group, self.index, vector_env = group, index, group.vector_env
        self.observation_space, self.action_space = vector_env.single_observation_space, vector_env.single_action_space
        self.render_mode = "rgb_array" if vector_env.render_mode == "rgb_array" else None
        fps = vector_env.metadata.get("render_fps")
        self.metadata = {"render_modes": [self.render_mode] if self.render_mode else [], "render_fps": fps}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self.group.reset(self.index, seed)

    def step(self, action: Any) -> Any:
        return self.group.pop_step_output(self.index, action)

    def render(self) -> Any:
        frames: Any = self.group.vector_env.render()
        return frames[self.index]

    def close(self) -> None:
        if self.index == 0:
            self.group.vector_env.close()
