"""Stepping a gymnasium environment from saved states, without changing its episode or using its random numbers."""

import contextlib
import copy
import functools
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import EzPickle

from lzero_ext.envs.aec import AECEnvAdapter
from lzero_ext.envs.masks import find_mask_method, read_mask
from lzero_ext.envs.wrappers import DEFAULT_WRAPPERS, get_layers

GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random)
RENDERING_MODULES = ("pygame", "matplotlib", "gymnasium.envs.mujoco.mujoco_rendering")
MAX_GENERATOR_DEPTH = 3  # attributes from an environment with `set_state` to a generator


class Snapshot(NamedTuple):
    env: Any  # a copy of the layers outside the one that has `get_state`; or of all layers, if none has
    state: Any  # the result of that `get_state`


class SnapshotStep(NamedTuple):
    snapshot: Snapshot
    result: tuple[Any, ...]  # of gymnasium's `step`
    action_mask: Any  # in the environment's format, or None
    is_random: bool  # a random number was drawn


def strip_default_wrappers(env: Any) -> Any:
    """Return `env` without the outer wrappers of `gymnasium.make`. A search ignores their time limit, as values do."""
    while isinstance(env, DEFAULT_WRAPPERS):
        env = env.env
    return env


def find_state_layer(env: gymnasium.Env) -> Any:
    """Return the outermost layer of `env` that has `get_state` and `set_state`, or None."""
    return next((each for each in get_layers(env) if hasattr(each, "get_state") and hasattr(each, "set_state")), None)


class SnapshotStepper:
    """Serves one search. `env` itself must not be stepped while its snapshots are in use.

    A layer with `get_state` and `set_state` is stepped itself, and restored each time. Other layers are deep-copied.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        env = strip_default_wrappers(env)
        _ = env.unwrapped.np_random  # which is created on first use
        self._layer, self._has_mask_method = find_state_layer(env), find_mask_method(env) is not None
        owners = [*get_layers(env), _get_innermost(env)]
        constants = [value for owner in owners for value in vars(owner).values() if _is_constant(value)]
        self._shared = {id(value): value for value in (self._layer, *constants)}  # as a memo for `deepcopy`
        memo = dict(self._shared)
        self.root = Snapshot(self._copy_env(env, memo), self._get_layer_state())
        self._generators = [value for value in memo.values() if isinstance(value, GENERATOR_TYPES)]
        self._shared |= {id(generator): generator for generator in self._generators}
        self._overrides = {path: copy.deepcopy(value) for path, value in _find_generators(self._layer)}
        self._generators += self._overrides.values()
        if getattr(innermost := _get_innermost(self.root.env), "render_mode", None) == "human":
            if self._layer is None:
                innermost.render_mode = None
            else:
                self._overrides["unwrapped", "render_mode"] = None

    def step(self, snapshot: Snapshot, action: Any, seed: int | None) -> SnapshotStep:
        """`seed` seeds every generator. None continues the real episode's random numbers, to verify a snapshot."""
        env = snapshot.env if snapshot.env is self._layer else self._copy_env(snapshot.env, dict(self._shared))
        first_draws = [] if seed is None else [_seed_generator(each, seed) for each in self._generators]
        with self._load_layer_state(snapshot.state):
            result = env.step(action)
            mask_method = find_mask_method(env) if self._has_mask_method else None
            mask = read_mask(result[0], result[4], mask_method, result[2])
            if self._layer is not None:  # these may be buffers that restoring the state overwrites
                result, mask = (_copy_value(result[0]), *result[1:]), _copy_value(mask)
            next_snapshot = Snapshot(env, self._get_layer_state())
        is_random = any(each.random() != draw for each, draw in zip(self._generators, first_draws, strict=False))
        return SnapshotStep(next_snapshot, result, mask, is_random)

    def _get_layer_state(self) -> Any:
        return None if self._layer is None else self._layer.get_state()

    @contextlib.contextmanager
    def _load_layer_state(self, state: Any) -> Iterator[None]:
        if self._layer is None:
            yield
            return
        originals = []
        try:
            self._layer.set_state(state)
            for path, value in self._overrides.items():
                owner = functools.reduce(getattr, path[:-1], self._layer)
                originals.append((owner, path[-1], getattr(owner, path[-1])))
                setattr(owner, path[-1], value)
            yield
        finally:
            for owner, name, value in reversed(originals):
                setattr(owner, name, value)
            self._layer.set_state(self.root.state)

    def _copy_env(self, env: gymnasium.Env, memo: dict[int, Any]) -> gymnasium.Env:
        """`EzPickle` copies only a constructor's arguments, so the attributes of such an environment are copied."""
        innermost = _get_innermost(env)
        if self._layer is None and type(innermost).__getstate__ is EzPickle.__getstate__:
            memo[id(innermost)] = clone = object.__new__(type(innermost))
            vars(clone).update(copy.deepcopy(vars(innermost), memo))
        return copy.deepcopy(env, memo)


def _get_innermost(env: gymnasium.Env) -> Any:
    return env.unwrapped.aec.unwrapped if isinstance(env.unwrapped, AECEnvAdapter) else env.unwrapped


def _copy_value(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else copy.deepcopy(value)


def _is_constant(value: Any) -> bool:
    """Return whether copies may share `value`: a space, a spec, a rendering resource, or a container of those."""
    if isinstance(value, list | dict) and value:
        value = next(iter(value.values() if isinstance(value, dict) else value))
    return isinstance(value, gymnasium.Space | EnvSpec) or type(value).__module__.startswith(RENDERING_MODULES)


def _find_generators(owner: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the attribute path and the value of each generator in `owner`."""
    for name, value in getattr(owner, "__dict__", {}).items():
        if isinstance(value, GENERATOR_TYPES):
            yield (*path, name), value
        elif len(path) + 1 < MAX_GENERATOR_DEPTH and hasattr(value, "__dict__") and not _is_constant(value):
            yield from _find_generators(value, (*path, name))


def _seed_generator(generator: Any, seed: int) -> float:
    """Seed `generator` in place, and return what its next call of `random` will."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state, first_draw = _get_seeded_state(type(generator.bit_generator), seed)
        return first_draw
    generator.seed(seed)
    first_draw = generator.random()
    generator.seed(seed)
    return first_draw


@functools.lru_cache(maxsize=1024)  # the trees of a batch use the same seeds
def _get_seeded_state(bit_generator_class: Any, seed: int) -> tuple[Any, float]:
    bit_generator = bit_generator_class(seed)
    return bit_generator.state, np.random.Generator(bit_generator).random()
