"""Replacements for DI-engine's env managers, and a manager for gymnasium's vector environments.

The originals turn every exception, Ctrl-C included, into one `RuntimeError`. DI-engine's subprocess manager also waits
forever on a stuck worker, resets in racing threads, and leaves its workers behind if it is killed.
"""

import contextlib
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from easydict import EasyDict

from lzero_ext.engine import ENV_MANAGER_REGISTRY, BaseEnv, BaseEnvManager, BaseEnvTimestep, EnvState
from lzero_ext.envs.sub_envs import SubEnv, SubEnvGroup
from lzero_ext.utils.processes import Worker, get_start_method
from lzero_ext.utils.signals import Watchdog


@ENV_MANAGER_REGISTRY.register("lzero_ext_base")
class InProcessManager(BaseEnvManager):
    _env_fn: Sequence[Callable[[], Any]]
    _env_seed: Any  # by env id, in a list or a dict; None once it is used
    can_reset_subset = True  # whether any environment can start an episode from its own seed, at any time

    def __init__(self, env_fn: Sequence[Callable[[], BaseEnv]], cfg: EasyDict) -> None:
        with Watchdog(cfg.step_timeout) as self._watchdog:
            super().__init__(env_fn, cfg)
        self._envs: list[Any] = [self._env_ref]  # DI-engine makes one to read the spaces, and would never close it

    def open_envs(self) -> None:
        """Make the environments, without resetting them."""
        self._create_state()

    def close(self) -> None:
        """Close every environment, even if one of them raises."""
        envs, self._envs, self._closed = self._envs, [], True
        self._env_states = dict.fromkeys(range(self.env_num), EnvState.VOID)
        with contextlib.ExitStack() as stack:
            for env in envs:
                stack.callback(env.close)

    def _create_state(self) -> None:
        with self._watchdog:
            for factory in self._env_fn[len(self._envs) :]:
                self._watchdog.feed()
                self._envs.append(factory())  # one by one, so that `close` finds them if a later one fails
        factories, self._env_fn = self._env_fn, [partial(self._envs.__getitem__, i) for i in range(self.env_num)]
        super()._create_state()
        self._env_fn = factories

    def call(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Call `method` on the environments whose ids are in `arguments`, and return the results by id."""
        results = {}
        with self._watchdog:
            for i, env_arguments in arguments.items():
                self._watchdog.feed()
                results[i] = getattr(self._envs[i], method)(*env_arguments)
        return results

    def get_resettable_ids(self, env_ids: Iterable[int]) -> list[int]:
        """Return those of `env_ids` that `reset` accepts now."""
        return list(env_ids)

    def reset(self, reset_param: Mapping[int, Any] | None = None) -> None:
        env_ids = range(self.env_num) if reset_param is None else reset_param
        if seeds := {i: (self._env_seed[i],) for i in env_ids if self._env_seed[i] is not None}:
            dynamic = () if self._env_dynamic_seed is None else (self._env_dynamic_seed,)
            self.call("seed", {i: seed + dynamic for i, seed in seeds.items()})
            self._env_seed = {i: None if i in seeds else self._env_seed[i] for i in range(self.env_num)}
        for i, obs in self.call("reset", dict.fromkeys(env_ids, ())).items():
            self._ready_obs[i], self._env_states[i] = obs, EnvState.RUN

    def step(self, actions: Mapping[int, Any]) -> dict[int, BaseEnvTimestep]:
        timesteps = self._step_envs(actions)
        for i, timestep in timesteps.items():
            self._ready_obs[i], self._env_states[i] = (
                timestep.obs,
                EnvState.NEED_RESET if timestep.done else EnvState.RUN,
            )
        if self._auto_reset:
            self.reset({i: None for i, timestep in timesteps.items() if timestep.done})
        return timesteps

    def _step_envs(self, actions: Mapping[int, Any]) -> dict[int, BaseEnvTimestep]:
        return self.call("step", {i: (action,) for i, action in actions.items()})


@ENV_MANAGER_REGISTRY.register("lzero_ext_vector")
class VectorManager(InProcessManager):
    """Steps gymnasium vector envs; each adapter then reads the result of its sub-environment.

    Each of `env_fn` is a `functools.partial` of an adapter class, with the keyword `cfg`.
    """

    def _create_state(self) -> None:
        probe_env, self._sub_envs = self._env_ref, list[SubEnv]()
        with self._watchdog, contextlib.ExitStack() as stack:
            probe_env.close()  # a simulator may allow few instances at once
            while (missing_count := self.env_num - len(self._sub_envs)) > 0:  # a factory may have a fixed size
                self._watchdog.feed()
                vector_env = stack.enter_context(contextlib.closing(probe_env.create_vector_env(missing_count)))
                group = SubEnvGroup(vector_env)
                self._sub_envs += [SubEnv(group, index) for index in range(min(group.size, missing_count))]
            factories: Any = self._env_fn
            self._envs = [
                factory(cfg={**factory.keywords["cfg"], "sub_env": sub_env})
                for factory, sub_env in zip(factories, self._sub_envs, strict=True)
            ]
            probe_env.require_same_spaces(self._envs[0], "env.manager.type=vector")
            stack.pop_all()
        self.can_reset_subset = group.can_reset_subset or group.size == 1
        super()._create_state()

    def get_resettable_ids(self, env_ids: Iterable[int]) -> list[int]:
        self._release(env_ids := list(env_ids))
        return [i for i in env_ids if self._sub_envs[i].group.can_reset(self._sub_envs[i].index)]

    def _step_envs(self, actions: Mapping[int, Any]) -> dict[int, BaseEnvTimestep]:
        env_actions = {i: self._envs[i].decode_action(action) for i, action in actions.items()}
        group_actions: dict[SubEnvGroup, dict[int, Any]] = {}
        for i, action in env_actions.items():
            group_actions.setdefault(self._sub_envs[i].group, {})[self._sub_envs[i].index] = action
        with self._watchdog:
            for group, actions_by_index in group_actions.items():
                self._watchdog.feed()
                group.step(actions_by_index)
        timesteps = self.call("apply_action", {i: (action,) for i, action in env_actions.items()})
        self._release(i for i, timestep in timesteps.items() if timestep.done)  # also by the adapter's time limit
        return timesteps

    def _release(self, env_ids: Iterable[int]) -> None:
        for i in env_ids:
            self._sub_envs[i].group.release(self._sub_envs[i].index)


class _WorkerEnv:
    """An environment that seeds its process's global generators. A fork would copy the parent's state."""

    def __init__(self, factory: Callable[[], BaseEnv]) -> None:
        _seed_global_generators(np.random.SeedSequence())
        self._env = factory()

    def seed(self, *arguments: int) -> None:
        _seed_global_generators(np.random.SeedSequence([int(value) for value in arguments]))
        self._env.seed(*arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)


def _seed_global_generators(seeds: np.random.SeedSequence) -> None:
    functions: tuple[Callable[[int], object], ...] = (random.seed, np.random.seed, torch.default_generator.manual_seed)
    for set_seed, seed in zip(functions, seeds.generate_state(len(functions)).tolist(), strict=True):
        set_seed(seed)


@ENV_MANAGER_REGISTRY.register("lzero_ext_subprocess")
class SubprocessManager(InProcessManager):
    def __init__(self, env_fn: Sequence[Callable[[], BaseEnv]], cfg: EasyDict) -> None:
        super().__init__(env_fn, cfg)
        self.close()  # the instance in this process, which was only needed for the spaces
        factories = [partial(_WorkerEnv, factory) for factory in env_fn]
        name = "the environment's process"
        self._env_fn = [partial(Worker, factory, cfg.step_timeout, name, get_start_method()) for factory in factories]

    def call(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        for i, env_arguments in arguments.items():
            self._envs[i].submit(method, env_arguments)
        return {i: self._envs[i].get_result() for i in arguments}
