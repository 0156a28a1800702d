"""Collection and reanalysis in Ray actors, in place of the trainer's own collector."""

import contextlib
import copy
import dataclasses
import logging
import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np
import torch

from lzero_ext.algorithms.base import Progress, RunSettings
from lzero_ext.algorithms.muzero.planner import Roots, SearchOutput
from lzero_ext.algorithms.muzero.sampling import split_into_chunks
from lzero_ext.data.replay_buffer import Transition
from lzero_ext.distributed.connection import connect_to_ray
from lzero_ext.distributed.registries import create_worker_algorithm, restore_registries, serialize_registries
from lzero_ext.envs.registry import get_env_class
from lzero_ext.envs.vector import Episode, VectorEnv
from lzero_ext.envs.wrappers import pool_wrapper_statistics
from lzero_ext.errors import RunError, UserError
from lzero_ext.training.collector import LocalCollector
from lzero_ext.training.config import ExperimentConfig
from lzero_ext.utils.serialization import State
from lzero_ext.utils.signals import StopRequest

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.2
MAX_FAILURES_PER_WORKER = 5  # with no result in between


class RolloutRequest(NamedTuple):
    weights: np.ndarray  # of the acting model, flattened
    progress: Progress
    decision_count: int  # in each environment
    roots: list[Roots]  # to reanalyze


class RolloutResult(NamedTuple):
    transitions: list[Transition]
    step_count: int
    episodes: list[Episode]
    searches: list[SearchOutput]
    wrapper_statistics: State


class RolloutWorker:
    """Runs in a Ray actor: the trainer's own collector and search, with weights from the driver."""

    def __init__(
        self, registries: bytes, env_config: State, policy_config: State, layout: State, seeds: np.random.SeedSequence
    ) -> None:
        torch.set_num_threads(1)
        restore_registries(registries)
        adapter, (env_seeds, acting_seed) = get_env_class(env_config["type"]), seeds.spawn(2)
        run = RunSettings(acting_seed=acting_seed, saved_state={"layout": layout})
        self._algorithm = algorithm = create_worker_algorithm(env_config, policy_config, run)
        envs = VectorEnv(adapter, adapter.create_collector_env_cfg(env_config), algorithm.action_repeat, env_seeds)
        self._collector = LocalCollector(envs.__enter__(), self._algorithm)

    def is_ready(self) -> bool:
        return True

    def collect_rollout(self, request: RolloutRequest) -> RolloutResult:
        algorithm = self._algorithm
        algorithm.weight_vectors["acting_model"].copy_(torch.tensor(request.weights))
        vars(algorithm.progress).update(vars(request.progress))
        algorithm.episode_statistics.returns.clear()  # the driver keeps them
        searches = list(map(algorithm.reanalyze, copy.deepcopy(request.roots)))  # Ray's arrays are read-only
        transitions, episodes = list[Transition](), list[Episode]()
        for _ in range(request.decision_count):
            transitions += self._collector.collect()
            episodes += map(_keep_plain_info, self._collector.episodes)
        step_count = algorithm.progress.env_steps - request.progress.env_steps
        return RolloutResult(transitions, step_count, episodes, searches, self._collector.get_wrapper_statistics())


def _keep_plain_info(episode: Episode) -> Episode:
    """Other entries of `info` may not be picklable."""
    plain_types = int | float | str | np.generic | np.ndarray
    info = {key: value for key, value in episode.info.items() if key == "logged" or isinstance(value, plain_types)}
    return episode._replace(info=info)


@dataclasses.dataclass(eq=False)
class _WorkerHandle:
    """An actor, and its pending request."""

    worker_id: int
    actor: Any
    future: Any
    sampled_rows: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))  # to start later batches
    searched_rows: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))
    update_count: int = 0  # at the time of the request
    insert_count: int = 0
    wrapper_statistics: State = dataclasses.field(default_factory=dict)


class RayCollector:
    """A `Collector` that takes results in the order of their requests. Each is trained on before the next is taken.

    So the replay ratio holds, and weights are stale by at most the updates scheduled for one rollout of each worker.
    """

    def __init__(
        self,
        cfg: ExperimentConfig,
        algorithm: Any,
        seeds: np.random.SeedSequence,
        stop: StopRequest,
        stack: contextlib.ExitStack,
    ) -> None:
        self._cfg, self._algorithm, self._seeds, self._stop = cfg, algorithm, seeds, stop
        self._running, self._starting = deque[_WorkerHandle](), list[_WorkerHandle]()
        self._started_count = self._failure_count = 0
        self._envs: State = {"episodes": np.ones(cfg.env.collector_env_num, np.int64)}
        self._wrapper_statistics: State = {}
        self.episodes: list[Episode] = []  # that the last `collect` finished
        stack.enter_context(connect_to_ray(cfg.ray.address, cfg.ray.collectors))
        import ray

        self._ray, self._registries = ray, serialize_registries(cfg)
        if (core_count := ray.cluster_resources().get("CPU", 0)) < cfg.ray.collectors:
            logger.warning("The cluster has %d cores: the other collectors will join when it has more.", core_count)
        stack.callback(lambda: [ray.kill(handle.actor) for handle in (*self._running, *self._starting)])

    def collect(self) -> list[Transition]:
        while True:
            self._start_workers()
            if self._running and (result := self._get_result(handle := self._running[0], POLL_SECONDS)):
                break
            self._stop.raise_if_requested()
        self._apply_result(handle, result)
        self._submit(self._running.popleft(), result.step_count)
        return [item._replace(stream=(handle.worker_id, item.stream)) for item in result.transitions]

    def get_wrapper_statistics(self) -> State:
        reported = [handle.wrapper_statistics for handle in self._running if handle.wrapper_statistics]
        self._wrapper_statistics = pool_wrapper_statistics(reported) if reported else self._wrapper_statistics
        return self._wrapper_statistics

    def state_dict(self) -> State:
        """That of a `LocalCollector` with no episode in progress, so a run can resume with Ray or without."""
        envs = {"steps": self._algorithm.progress.env_steps, "episodes": self._envs["episodes"], "actions": {}}
        envs |= {"63_bit_seed_ids": [], "env_states": {}}
        return {"envs": envs, "env_ids": [], "wrapper_statistics": self.get_wrapper_statistics()}

    def load_state_dict(self, state: State) -> None:
        self._envs, self._wrapper_statistics = state["envs"], state.get("wrapper_statistics", {})

    def _start_workers(self) -> None:
        """Start the workers that are missing, and send a request to those that have started."""
        cfg, root, algorithm = self._cfg, self._seeds, self._algorithm
        for _ in range(cfg.ray.collectors - len(self._running) - len(self._starting)):
            self._started_count += 1
            spawn_key = (*root.spawn_key, algorithm.progress.env_steps, self._started_count)
            seeds = np.random.SeedSequence(root.entropy, spawn_key=spawn_key)
            configs = cfg.env.model_dump(), cfg.policy.model_dump(), algorithm.spec.get_layout()
            actor_class: Any = self._ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(RolloutWorker)
            actor = actor_class.remote(self._registries, *configs, seeds)
            self._starting.append(_WorkerHandle(self._started_count, actor, actor.is_ready.remote()))
        for handle in list(self._starting):
            if self._get_result(handle, 0 if self._running else POLL_SECONDS / len(self._starting)):
                self._starting.remove(handle)
                self._submit(handle, 0)

    def _get_result(self, handle: _WorkerHandle, timeout: float) -> Any:
        """Return None if the result is not ready, or if the worker has died."""
        errors = self._ray.exceptions
        try:
            return self._ray.get(handle.future, timeout=timeout)
        except errors.GetTimeoutError:
            return None
        except errors.RayTaskError as error:
            raise (error.cause if isinstance(error.cause, RunError | UserError) else error) from None
        except (errors.RayActorError, errors.ObjectLostError) as error:
            self._stop.raise_if_requested()  # a signal to the whole process group ends the workers too
            (self._running if handle in self._running else self._starting).remove(handle)
            self._ray.kill(handle.actor)
            self._failure_count += 1
            max_failure_count = MAX_FAILURES_PER_WORKER * self._cfg.ray.collectors
            if getattr(error, "actor_init_failed", False) or self._failure_count > max_failure_count:
                raise RunError(f"the collectors fail repeatedly: {error}") from None
            logger.warning("A collector died, and its unfinished batch is lost. Another is starting.")
            return None

    def _submit(self, handle: _WorkerHandle, step_count: int) -> None:
        """Request a rollout, and the reanalysis for the updates that `step_count` steps schedule."""
        config, algorithm = self._algorithm.settings, self._algorithm
        progress, sampler, buffer = algorithm.progress, algorithm.sampler, algorithm.replay_buffer
        update_count = math.ceil(step_count * algorithm.schedule.updates_per_step)
        row_count = update_count * config.reanalyzed_count * (not (config.use_counterfactuals or config.use_hindsight))
        handle.sampled_rows = buffer.sample(row_count, sampler.rng) if row_count else np.zeros(0, int)
        handle.searched_rows = sampler.include_bootstrap_rows(handle.sampled_rows)
        handle.update_count, handle.insert_count = progress.updates, buffer.insert_count
        roots = [sampler.get_roots(rows) for rows in split_into_chunks(handle.searched_rows)]
        weights = algorithm.weight_vectors["acting_model"].cpu().numpy()
        request = RolloutRequest(weights, progress, self._cfg.ray.decisions_per_batch, roots)
        handle.future = handle.actor.collect_rollout.remote(request)
        self._running.append(handle)

    def _apply_result(self, handle: _WorkerHandle, result: RolloutResult) -> None:
        algorithm, buffer = self._algorithm, self._algorithm.replay_buffer
        insert_count = handle.insert_count - len(result.transitions)  # these will overwrite the oldest rows too
        for rows, search in zip(split_into_chunks(handle.searched_rows), result.searches, strict=True):
            is_stored = buffer.is_unchanged_since(rows, insert_count)
            algorithm.sampler.store_search(rows[is_stored], SearchOutput._make(array[is_stored] for array in search))
        is_stored = buffer.is_unchanged_since(handle.sampled_rows, insert_count)
        algorithm.sampler.prefetched_rows = handle.sampled_rows[is_stored]
        self.episodes = result.episodes
        for episode in result.episodes:
            algorithm.record_episode(episode.episode_return, episode.info.get("logged", {}))
        algorithm.progress.env_steps += result.step_count
        algorithm.extra_metrics["weight_staleness"] = algorithm.progress.updates - handle.update_count
        handle.wrapper_statistics, self._failure_count = result.wrapper_statistics, 0
