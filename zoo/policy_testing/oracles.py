"""Oracles. Each tests one state and returns its bugs, as a failing and a winning rollout."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from zoo.policy_testing.domain import Domain
from zoo.policy_testing.highway.domain import HighwayDomain
from zoo.policy_testing.policies import Policy
from zoo.policy_testing.states import EnvState, RngState, Rollout


class Bug(NamedTuple):
    failing: Rollout
    winning: Rollout | None  # from the same state, or a harder one


class OracleContext:
    """One state under test, with the rollouts and variants that oracles need."""

    def __init__(
        self, domain: Domain, policy: Policy, state: EnvState, rng: np.random.Generator, variants: int, runs: int
    ) -> None:
        self.domain, self.policy, self._state, self.rng, self.attempts = domain, policy, state, rng, variants
        self._rng_states = [
            RngState.of(np.random.default_rng(seed)) for seed in range(runs if domain.is_stochastic else 1)
        ]
        self.rollout = next(domain.run_rollouts(policy, [state]))

    def sample_variants(self, harder: bool) -> list[EnvState]:
        return self.domain.sample_variants(self._state, harder, self.rng, self.attempts)

    def reseed_state(self, state: EnvState) -> list[EnvState]:
        return [state._replace(rng_state=stream) for stream in self._rng_states]

    @functools.cached_property
    def rollouts(self) -> list[Rollout]:
        """The rollouts from the state itself, one per seed."""
        return list(self.domain.run_rollouts(self.policy, self.reseed_state(self._state)))


def find_failure(context: OracleContext) -> list[Bug]:
    return [Bug(context.rollout, None)] if context.rollout.failed else []


def find_harder_win(context: OracleContext, other_first_action: bool = False) -> list[Bug]:
    if context.rollout.failed:
        for rollout in context.domain.run_rollouts(context.policy, context.sample_variants(harder=True)):
            if not (
                rollout.failed
                or (other_first_action and np.array_equal(rollout.actions[0], context.rollout.actions[0]))
            ):
                return [Bug(context.rollout, rollout)]
    return []


def find_easier_failures(context: OracleContext) -> list[Bug]:
    if context.rollout.failed:
        return []
    runs = context.domain.run_rollouts(context.policy, context.sample_variants(harder=False))
    return [Bug(rollout, context.rollout) for rollout in runs if rollout.failed]


def find_more_harder_wins(context: OracleContext) -> list[Bug]:
    """A reported bug has the rollouts of a seed under which the state fails and the variant wins."""
    if not (failures := sum(rollout.failed for rollout in context.rollouts)):
        return []
    if not context.domain.is_stochastic:
        return find_harder_win(context)
    for variant in context.sample_variants(harder=True):
        bugs, failed = [], 0
        runs = zip(
            context.rollouts, context.domain.run_rollouts(context.policy, context.reseed_state(variant)), strict=True
        )
        for rollout_count, (original, variant_rollout) in enumerate(runs, 1):
            failed += variant_rollout.failed
            bugs += [Bug(original, variant_rollout)] * (original.failed and not variant_rollout.failed)
            if failed + len(context.rollouts) - rollout_count < failures:
                return bugs[:1]
            if failed >= failures:
                break
    return []


def find_confirmed_harder_win(context: OracleContext) -> list[Bug]:
    return find_more_harder_wins(context) if find_harder_win(context) else []


def find_avoidable_failure(context: OracleContext, every_seed: bool = False) -> list[Bug]:
    """The search wins whenever the policy does, so one seed on which only the search wins is a bug."""
    assert isinstance(context.domain, HighwayDomain)
    for rollout in context.rollouts if every_seed else [context.rollout]:
        if rollout.failed and (best := context.domain.find_winning_rollout(rollout.start)):
            return [Bug(rollout, best)]
    return []


def search_for_win(context: OracleContext) -> list[Bug]:
    """Replace a few actions before the failure, and let the policy continue, until a rollout does not fail.

    Half of the attempts start from the rollout that has lasted longest, so several mistakes can be corrected in turn.
    """
    original = longest = context.rollout
    for _ in range(context.attempts if original.failed else 0):
        base = longest if context.rng.random() < 0.5 else original
        rollout = context.domain.run_rollout(context.policy, base.start, _mutate_actions(context, base.actions))
        if not rollout.failed:
            return [Bug(original, rollout)]
        longest = max(longest, rollout, key=lambda item: len(item.actions))
    return []


def _mutate_actions(context: OracleContext, actions: Sequence[Any]) -> Iterator[Any]:
    """Yield a prefix of `actions`, and then random ones: independent, or one that is repeated.

    The distance of the branch from the end and the number of random actions are log-uniform.
    """
    rng = context.rng
    distance = int((len(actions) + 1) ** rng.random())
    yield from actions[: len(actions) - distance]
    seeds = rng.integers(2**63, size=int((2 * distance + 1) ** rng.random()))
    for seed in seeds if rng.random() < 0.5 else np.full_like(seeds, seeds[0]):
        yield context.domain.sample_action(np.random.default_rng(seed))  # legal in the current state


ORACLES: dict[str, Callable[[OracleContext], list[Bug]]] = {
    "failseedbug": find_failure,
    "mmseedbugbasic": find_harder_win,
    "mmseedbugext": find_easier_failures,
    "mmbug": find_more_harder_wins,
    "mmseedbug2bug": find_confirmed_harder_win,
    "ruleseedbug": functools.partial(find_harder_win, other_first_action=True),
    "searchseedbug": search_for_win,
    "perfseedbug": find_avoidable_failure,
    "perfbug": functools.partial(find_avoidable_failure, every_seed=True),
}
