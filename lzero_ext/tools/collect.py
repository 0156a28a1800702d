"""Recording the episodes of a run's agent as a Minari dataset."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import unflatten
from gymnasium.vector.utils import concatenate, create_empty_array

from lzero_ext.algorithms.agent import BaseAgent
from lzero_ext.data.datasets import Episode, write_dataset
from lzero_ext.envs.adapter import EPISODE_SEED_LIMIT, GymnasiumEnv
from lzero_ext.envs.wrappers import get_effective_action_space
from lzero_ext.errors import UserError
from lzero_ext.tools.saved_run import SavedRun
from lzero_ext.training.datasets import require_one_agent
from lzero_ext.training.progress import ProgressPrinter

MAX_ENV_COUNT = 16  # their episodes share each search, and are held in memory


def collect(
    run: str | os.PathLike[str] | SavedRun,
    out: str | os.PathLike[str],
    episodes: int = 100,
    seed: int = 0,
    deterministic: bool = True,
) -> Path:
    """Write `episodes` episodes of the run's best agent as the Minari dataset `out`, and return its directory.

    `out` is a path, or a Minari id such as walker/medium-v0. With `deterministic=False`, the actions are sampled.
    """
    if episodes < 1:
        raise UserError(f"episodes should be at least 1: got {episodes}")
    run = run if isinstance(run, SavedRun) else SavedRun(os.fspath(run))
    with contextlib.ExitStack() as stack:

        def open_env() -> GymnasiumEnv:
            return stack.enter_context(contextlib.closing(run.create_env(rew_clip=False)))

        require_one_agent(env := open_env(), "collect")
        assert env.gym_env is not None
        envs = [env, *(open_env() for _ in range(min(episodes, env.cfg.collector_env_num, MAX_ENV_COUNT) - 1))]
        spaces = env.gym_env.observation_space, get_effective_action_space(env.gym_env)
        recorded = _generate_episodes(run.agent, envs, episodes, seed, deterministic)
        return write_dataset(os.fspath(out), recorded, spaces, env.gym_env.spec, run.agent.spec.algorithm)


def _generate_episodes(
    agent: BaseAgent, envs: list[GymnasiumEnv], count: int, seed: int, deterministic: bool
) -> Iterator[tuple[int, Episode]]:
    """Yield each episode after its seed. The seeds are even, so no evaluation repeats one."""
    rng, printer = np.random.default_rng(seed), ProgressPrinter()
    agent.seed(int(rng.integers(EPISODE_SEED_LIMIT)))
    for indices in itertools.batched(range(count), len(envs)):
        seeds = (2 * rng.integers(EPISODE_SEED_LIMIT // 2, size=len(indices))).tolist()
        recordings = list(map(_Recording, envs, seeds, indices))
        agent.reset()
        while obs := {i: recording.obs for i, recording in enumerate(recordings) if not recording.is_done}:
            printer.print_progress(f"Collected {indices[-1] + 1 - len(obs):,} of {count:,} episodes")
            for i, action in zip(obs, agent.decide_batch(obs, deterministic), strict=True):
                recordings[i].step(action)
        yield from zip(seeds, map(_Recording.to_episode, recordings), strict=True)


class _Recording:
    """An episode in progress."""

    def __init__(self, env: GymnasiumEnv, seed: int, index: int) -> None:
        env.seed(seed, dynamic_seed=False, skip=index)
        self.obs, self.is_done, self._is_truncated = env.reset(), False, False
        assert env.gym_env is not None
        self._env, self._space = env, env.gym_env.observation_space
        info_keys = [key for key in env.extra_obs_keys if key in self.obs]
        self._infos: dict[str, list] = {key: [] for key in info_keys + ["action_mask"] * bool(env.actions.mask_format)}
        self._observations, self._actions, self._rewards = list[Any](), list[Any](), list[float]()
        self._record_observation()

    def step(self, action: np.ndarray) -> None:
        shape = () if self._env.actions.is_discrete else self._env.actions.vector_shape
        self.obs, reward, self.is_done, info = self._env.step(np.reshape(action, shape))
        self._is_truncated = self.is_done and bool(info["TimeLimit.truncated"])
        self._actions.append(info.get("played_action", action))
        self._rewards.append(reward.item())
        self._record_observation()

    def to_episode(self) -> Episode:
        step_count = len(self._rewards)
        is_last = np.arange(step_count) == step_count - 1
        arrays: Any = create_empty_array(self._space, step_count + 1)
        return Episode(
            observations=concatenate(self._space, self._observations, arrays),
            actions=self._env.actions.decode(np.array(self._actions), (step_count,)),
            rewards=np.array(self._rewards),
            terminations=is_last & (not self._is_truncated),
            truncations=is_last & self._is_truncated,
            infos={key: np.array(values) for key, values in self._infos.items()},
        )

    def _record_observation(self) -> None:
        self._observations.append(unflatten(self._space, self.obs["observation"].ravel()))
        for key, values in self._infos.items():
            values.append(self.obs[key])
