"""Several environments behind a DI-engine env manager, stepped one decision at a time.

This is not a `SyncVectorEnv`, which cannot step a subset: running 20 episodes of random actions to their ends takes it
1.3 to 1.5 times the steps on LunarLander, 2.1 to 3.0 on BipedalWalker and 3.2 to 4.2 on CartPole (three seeds each).
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from easydict import EasyDict

from lzero_ext.engine import ENV_MANAGER_REGISTRY
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.configurable import TRAINER_CONFIG
from lzero_ext.envs.manager import InProcessManager
from lzero_ext.envs.method_calls import MethodCall
from lzero_ext.envs.wrappers import pool_wrapper_statistics
from lzero_ext.errors import DivergedError, UserError
from lzero_ext.spaces.validation import is_action_legal, is_all_finite
from lzero_ext.utils.serialization import State


class StepResult(NamedTuple):
    """The result of one decision in one environment."""

    obs: dict[str, Any]  # after an episode's last step, its final observation
    reward: float  # summed over the steps of the action repeat
    terminated: bool  # false if the episode was only truncated
    episode_return: float | None  # set on termination or truncation
    played_action: int | None = None  # the action, if the environment replaced it
    infos: Sequence[dict[str, Any]] = ()  # of each of those steps


class Episode(NamedTuple):
    """A finished episode."""

    env_id: int
    episode_return: float
    length: int  # in steps of the environment
    info: dict[str, Any]  # of its last step


class VectorEnv:
    """Takes indices, or actions in [-1, 1], and repeats each `action_repeat` times while it is legal.

    Episodes start only on `reset`. An environment's state is saved as an action log: the episode index, which
    determines the seed, and the actions since. Replaying it is exact even if the environment cannot be copied.
    """

    def __init__(
        self,
        env_class: type[GymnasiumEnv],
        configs: Sequence[EasyDict],
        action_repeat: int,
        seeds: np.random.SeedSequence,
    ) -> None:
        cfg, self.size = env_class.schema.parse(configs[0]), len(configs)
        self._seeds = seeds.generate_state(self.size, np.uint64).tolist()
        overrides = {**TRAINER_CONFIG, "shares_state": cfg.manager.type == "base"}
        factories = [partial(env_class, cfg={**config, **overrides}) for config in configs]
        settings = EasyDict(InProcessManager.default_config(), auto_reset=False, step_timeout=cfg.step_timeout)
        self._manager: InProcessManager = ENV_MANAGER_REGISTRY[f"lzero_ext_{cfg.manager.type}"](factories, settings)
        self._action_repeat, self._action_shape = action_repeat, self._manager.action_space.shape
        self._episode_counts = np.ones(self.size, np.int64)  # seeds drawn so far; stored runs count from 1
        self._63_bit_seed_ids: set[int] = set()  # of the episodes in progress that a run of format 2 or 3 started
        self._action_logs: dict[int, list[np.ndarray]] = {}  # the action log of each episode in progress
        self._finished_episodes: list[Episode] = []
        self.steps = 0  # summed over the environments

    def __enter__(self) -> Self:
        try:
            self._manager.open_envs()
            if self._action_repeat > 1 and not self._manager.can_reset_subset:
                raise UserError(
                    f"policy.action_repeat={self._action_repeat} needs a vector environment that supports "
                    "options['reset_mask']: set it to 1, or set env.manager.type=base"
                )
            self._seed_next_episodes(range(self.size))
            self._manager.call("set_first_task", {i: (i,) for i in range(self.size)})
        except BaseException:
            self._manager.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._manager.close()

    @property
    def can_replay(self) -> bool:
        """Whether `restore` can repeat the episodes in progress."""
        return self._manager.can_reset_subset

    def reset(self, env_ids: Iterable[int]) -> dict[int, dict[str, Any]]:
        """Start new episodes, and return their first obs dicts.

        While other episodes are in progress, a vector env that resets only by itself may start just some of them.
        """
        started: dict[int, list[np.ndarray]] = {i: [] for i in self._manager.get_resettable_ids(env_ids)}
        if not started:
            return {}
        self._manager.reset(started)
        self._action_logs |= started
        self._63_bit_seed_ids -= started.keys()
        self._episode_counts[list(started)] += 1
        ready = self._manager.ready_obs
        return {i: _check_finite(ready[i], 0.0) for i in started}

    def step(self, actions: dict[int, np.ndarray]) -> dict[int, StepResult]:
        repeated = {i: np.reshape(action, self._action_shape) for i, action in actions.items()}
        rewards, last_timesteps, infos = dict.fromkeys(repeated, 0.0), {}, {i: list[dict[str, Any]]() for i in repeated}
        for _ in range(self._action_repeat):
            if not repeated:
                break
            self.steps += len(repeated)
            for i, timestep in self._manager.step(repeated).items():
                rewards[i] += timestep.reward.item()
                last_timesteps[i] = timestep
                infos[i].append(timestep.info)
                self._action_logs[i].append(repeated[i])
                if timestep.done:
                    length, info = len(self._action_logs.pop(i)), timestep.info
                    self._finished_episodes.append(Episode(i, info["eval_episode_return"], length, info))
                if timestep.done or not is_action_legal(repeated[i], timestep.obs["action_mask"]):
                    del repeated[i]
        return {
            i: StepResult(
                _check_finite(obs, rewards[i]),
                rewards[i],
                terminated=done and not info["TimeLimit.truncated"],
                episode_return=info["eval_episode_return"] if done else None,
                played_action=info.get("played_action"),
                infos=infos[i],
            )
            for i, (obs, _, done, info) in last_timesteps.items()
        }

    def pop_episodes(self) -> list[Episode]:
        """Return the episodes that have finished since the last call."""
        episodes, self._finished_episodes = self._finished_episodes, []
        return episodes

    def discard_episodes(self, env_ids: Iterable[int]) -> None:
        """Leave the last finished episode of each of `env_ids` out of `pop_episodes`."""
        last_indices = {episode.env_id: index for index, episode in enumerate(self._finished_episodes)}
        for index in sorted((last_indices[i] for i in env_ids), reverse=True):
            del self._finished_episodes[index]

    def skip(self, env_ids: Sequence[int]) -> None:
        """Skip the next episode seed of each of `env_ids`."""
        self._episode_counts[list(env_ids)] += 1
        self._seed_next_episodes(env_ids)

    def get_wrapper_statistics(self) -> State:
        """Return the statistics of the `NormalizeObservation` wrappers, pooled over the batch; empty without any."""
        return pool_wrapper_statistics(list(self._call_all("get_wrapper_statistics").values()))

    def set_wrapper_statistics(self, statistics: State) -> None:
        """Load `statistics` into every environment and freeze them, for evaluation."""
        self._call_all("set_wrapper_statistics", statistics)

    def call_method(self, call: MethodCall) -> list[Any]:
        """Call a method of every gymnasium env, and return the results by env id."""
        return list(self._call_all("call_method", call).values())

    def get_unsaved_layer_names(self) -> list[str]:
        """Return the names of the user's classes whose state between episodes `state` cannot include."""
        return self._manager.call("get_unsaved_layer_names", {0: ()})[0]

    def state(self) -> State:
        return {
            "steps": self.steps,
            "episodes": self._episode_counts.copy(),
            "actions": {str(i): np.array(log) for i, log in self._action_logs.items()},
            "63_bit_seed_ids": sorted(self._63_bit_seed_ids & self._action_logs.keys()),
            "env_states": {str(i): state for i, state in self._call_all("get_persistent_state").items()},
        }

    def restore(self, state: State) -> dict[int, dict[str, Any]]:
        """Load `state`, and return the obs dicts of the episodes in progress.

        An environment that is not deterministic may end early or mask a logged action. It is then omitted.
        """
        action_logs = {int(i): log for i, log in state["actions"].items() if self.can_replay}
        self.steps, self._action_logs, self._finished_episodes = state["steps"], {}, []
        self._episode_counts[:] = state["episodes"] - [i in action_logs for i in range(self.size)]
        self._seed_next_episodes(range(self.size))
        self._manager.call("set_persistent_state", {int(i): (saved,) for i, saved in state["env_states"].items()})
        self._manager.call("migrate_episode_seed", dict.fromkeys(state["63_bit_seed_ids"], ()))
        obs: dict[int, dict[str, Any]] = {}
        max_length = max(map(len, action_logs.values()), default=0)
        for remaining in range(max_length, -1, -1):  # all logs end on the same step, as a native vector requires
            obs |= self.reset(i for i, log in action_logs.items() if len(log) == remaining)
            next_actions = {i: np.asarray(action_logs[i][-remaining]) for i in obs if remaining}
            masks = {i: obs.pop(i)["action_mask"] for i in next_actions}
            legal_actions = {i: action for i, action in next_actions.items() if is_action_legal(action, masks[i])}
            obs |= {i: timestep.obs for i, timestep in self._manager.step(legal_actions).items() if not timestep.done}
        self._action_logs = {i: list(action_logs[i]) for i in obs}
        self._63_bit_seed_ids = set(state["63_bit_seed_ids"])
        return obs

    def _call_all(self, method: str, *arguments: Any) -> dict[int, Any]:
        return self._manager.call(method, dict.fromkeys(range(self.size), arguments))

    def _seed_next_episodes(self, env_ids: Iterable[int]) -> None:
        self._manager.call("seed", {i: (self._seeds[i], True, int(self._episode_counts[i])) for i in env_ids})


def _check_finite(obs: dict[str, Any], reward: float) -> dict[str, Any]:
    if not (math.isfinite(reward) and is_all_finite(obs["observation"])):
        cause = "an observation that is not finite" if np.isfinite(reward) else f"a reward of {reward}"
        raise DivergedError(f"the environment returned {cause}, by step {obs['timestep']} of an episode")
    return obs
