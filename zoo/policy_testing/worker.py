"""A worker's jobs: run fuzzer trials, test states with the oracle, and render bugs for the report."""

from collections.abc import Callable

import numpy as np

from lzero_ext.errors import UserError
from zoo.policy_testing.domain import Domain
from zoo.policy_testing.fuzzer import PoolEntry, Trial, run_trial
from zoo.policy_testing.gymnasium_domain import NOT_REPEATABLE_MESSAGE, GymnasiumDomain
from zoo.policy_testing.highway.domain import HighwayDomain
from zoo.policy_testing.jsonl_log import Record
from zoo.policy_testing.oracles import ORACLES, Bug, OracleContext
from zoo.policy_testing.policies import Policy
from zoo.policy_testing.settings import Settings
from zoo.policy_testing.states import EnvState


class CampaignWorker:
    def __init__(self, settings: Settings, create_domain: Callable[[], Domain], policy: Policy) -> None:
        self._settings, self._domain, self._policy = settings, create_domain(), policy
        self._domain.check_policy(self._policy)

    def run_trials(self, trials: list[Trial]) -> dict[int, PoolEntry | None]:
        return {trial.number: run_trial(self._domain, self._policy, self._settings, trial) for trial in trials}

    def test_state(self, index: int, state: EnvState) -> Record:
        """Test a state. Its random generator depends only on `index`, not on the worker or the timing."""
        settings, rng = self._settings, np.random.default_rng([self._settings.seed, 1, index])
        context = OracleContext(self._domain, self._policy, state, rng, settings.variants, settings.runs)
        bugs = [self._to_record(bug) for bug in ORACLES[str(settings.oracle)](context)]
        return {"index": index, "ending": context.rollout.ending, "bugs": bugs}

    def _to_record(self, bug: Bug) -> Record:
        record: Record = {side: rollout and rollout._asdict() for side, rollout in bug._asdict().items()}
        if isinstance(self._domain, HighwayDomain):
            record["confirmed"] = self._domain.find_winning_rollout(bug.failing.start) is not None
        elif isinstance(self._domain, GymnasiumDomain):  # the probe's short random episodes can miss unseeded noise
            try:
                for rollout in filter(None, bug):
                    list(self._domain.replay(rollout))
            except ValueError:
                raise UserError(NOT_REPEATABLE_MESSAGE.format(self._settings.domain)) from None
        return record

    def create_scenes(self, bug: Record) -> list[Record]:
        """Replay the rollouts of `bug`, which verifies their outcomes, and return what the report draws of each."""
        rollouts = self._domain.parse_bug(bug)
        return [
            {**scene, "fps": self._domain.fps, "steps": len(rollout.actions), "ending": rollout.ending}
            for scene, rollout in zip(self._domain.create_scenes(rollouts), rollouts, strict=True)
        ]
