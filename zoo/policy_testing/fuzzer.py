"""The fuzzer builds a pool of diverse states by short random walks, which worker processes run."""

import bisect
import time
from typing import NamedTuple

import numpy as np

from lzero_ext.utils.jit import jit
from zoo.policy_testing.domain import Domain
from zoo.policy_testing.jsonl_log import JsonlLog
from zoo.policy_testing.policies import Policy
from zoo.policy_testing.settings import PoolSettings
from zoo.policy_testing.states import EnvState

POOL_START_PROBABILITY = 0.8
LAG = 16  # a trial ignores the latest 1/16 of the earlier trials, so that those can run concurrently
MAX_TRIAL_CHUNK_SIZE, MIN_STD = 64, 1e-6


class Trial(NamedTuple):
    number: int  # from 1
    start: EnvState | None  # None starts a new episode


class PoolEntry(NamedTuple):
    state: EnvState
    observation: np.ndarray


def run_trial(domain: Domain, policy: Policy, settings: PoolSettings, trial: Trial) -> PoolEntry | None:
    """Return the state that the walk reaches, or None if the episode ends."""
    rng = np.random.default_rng([settings.seed, 2, trial.number])
    if trial.start is None:
        domain.reset(int(rng.integers(2**63)))
    else:
        domain.restore(trial.start)
    is_informed, policy_actions = rng.random() < settings.informed, domain.generate_actions(policy, rng)
    for _ in range(rng.integers(settings.mutation_budget or 1)):
        if domain.step(next(policy_actions) if is_informed else domain.sample_action(rng)):
            return None
    return PoolEntry(domain.save(), domain.get_observation())


@jit
def _is_far(points: np.ndarray, point: np.ndarray, threshold: float) -> bool:
    for other in points:
        square = 0.0
        for n in range(len(point)):
            square += (np.float64(other[n]) - point[n]) ** 2
        if np.sqrt(square) <= threshold:
            return False
    return True


class Fuzzer:
    """Each trial has its own generator, and results apply in order: timing and interruptions do not change the pool."""

    def __init__(
        self, domain: Domain, policy: Policy, settings: PoolSettings, log: JsonlLog, observation_std: np.ndarray | None
    ) -> None:
        """`observation_std` (O,) is given for a gymnasium environment, whose scales and hidden state are unknown.

        Distances are then standardized, and a walk from a new seed joins the pool whatever it observes.
        """
        self._scale, self._new_seed_trials = None, set[int]()
        if observation_std is not None:
            is_varying = observation_std > MIN_STD
            self._scale = np.where(is_varying, observation_std, 1) * max(1, int(is_varying.sum())) ** 0.5
        self._domain, self._policy, self._settings, self._log = domain, policy, settings, log
        self.pool: list[EnvState] = []
        self.trials = self._issued_count = 0
        self._found_at: list[int] = []  # the trial of each state
        self._pending_results: dict[int, PoolEntry | None] = {}  # results that arrived out of order, by trial number
        domain.reset(0)
        self._features = np.empty((0, self._get_features(domain.get_observation()).size), np.float32)
        self._started = time.monotonic()

    def resume(self) -> None:
        for record in self._log.read_records():
            self.trials = self._issued_count = int(record["trial"])
            self._started = time.monotonic() - record["seconds"]
            if "index" in record:
                self._insert(
                    PoolEntry(self._domain.parse_state(record["state"]), np.array(record["observation"], np.float32))
                )
        if not self.pool:
            self.add_start(0 if self._settings.starts else self._settings.seed)

    def add_start(self, seed: int) -> None:
        self._domain.reset(seed)
        self._add(PoolEntry(self._domain.save(), self._domain.get_observation()))

    def create_trials(self, budget: int | None, worker_count: int) -> list[Trial]:
        """Return one worker's share of the trials that can run now."""
        trials, share = list[Trial](), min(MAX_TRIAL_CHUNK_SIZE, 1 + self.trials // (LAG * (worker_count + 1)))
        while len(trials) < share and (budget is None or self._issued_count < budget):
            number = self._issued_count + 1
            if (horizon := number - 1 - number // LAG) > self.trials:
                break
            rng = np.random.default_rng([self._settings.seed, 0, number])
            starts_from_pool = self._settings.mode == "inc" and rng.random() < POOL_START_PROBABILITY
            start = self.pool[rng.integers(bisect.bisect(self._found_at, horizon))] if starts_from_pool else None
            trials.append(Trial(number, start))
            if start is None and self._scale is not None:
                self._new_seed_trials.add(number)
            self._issued_count = number
        return trials

    def add_results(self, results: dict[int, PoolEntry | None]) -> None:
        self._pending_results |= results
        while self.trials + 1 in self._pending_results:
            self.trials += 1
            found, points = self._pending_results.pop(self.trials), self._features[: len(self.pool)]
            is_new_seed, threshold = self.trials in self._new_seed_trials, self._settings.threshold or 0.0
            if found and (is_new_seed or _is_far(points, self._get_features(found.observation), threshold)):
                self._add(found)

    def log_progress(self) -> None:
        self._log.append(self._get_progress())

    def _add(self, found: PoolEntry) -> None:
        self._log.append({"index": len(self.pool), **self._get_progress(), **found._asdict()})
        self._insert(found)

    def _insert(self, found: PoolEntry) -> None:
        if (size := len(self.pool)) == len(self._features):
            self._features = np.resize(self._features, (2 * size + 1, self._features.shape[1]))
        self._features[size] = self._get_features(found.observation)
        self.pool.append(found.state)
        self._found_at.append(self.trials)

    def _get_features(self, observation: np.ndarray) -> np.ndarray:
        if self._settings.coverage == "abs":
            return self._policy.get_hidden_activations(observation[None])[0]
        return observation if self._scale is None else (observation / self._scale).astype(np.float32)

    def _get_progress(self) -> dict[str, float]:
        return {"trial": self.trials, "seconds": round(time.monotonic() - self._started, 3)}
