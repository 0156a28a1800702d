"""The Highway test domain: variants have two cars more or fewer, and rollouts are batched in arrays."""

import functools
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo.policy_testing.builtin_domain import BuiltinDomain
from zoo.policy_testing.highway import dynamics
from zoo.policy_testing.highway.dynamics import CELLS
from zoo.policy_testing.highway.env import AGENT, ASPHALT, COLORS, DRAW_COUNT, Highway, Road, to_rows
from zoo.policy_testing.policies import Policy
from zoo.policy_testing.states import EnvState, Outcome, RngState, Rollout

CHANGED_CARS = 2
MAX_EPISODE_STEPS = CELLS // dynamics.MIN_SPEED


@functools.lru_cache(256)
def _get_draws(rng_state: RngState) -> np.ndarray:
    return rng_state.create_generator().integers(CELLS, size=DRAW_COUNT)


class HighwayDomain(BuiltinDomain):
    snapshot_class, fps, is_stochastic, batch_sizes = Road, 4, True, (32, 512)

    def __init__(self) -> None:
        self.env = Highway(render_mode="rgb_array")

    def check_policy(self, policy: Policy) -> None:
        super().check_policy(policy)
        self.env.legacy_observation = policy.legacy

    def sample_variants(self, state: EnvState, harder: bool, rng: np.random.Generator, attempts: int) -> list[EnvState]:
        road, sample = Road.parse(state.world), random.Random(int(rng.integers(2**63))).sample
        cars = {(lane, cell) for lane, cells in enumerate((road.speeders, road.slow_cars)) for cell in cells}
        free = {(lane, cell) for lane in range(2) for cell in range(CELLS)} - cars - {(road.lane, road.cell)}
        candidates, found = sorted(free if harder else cars), []
        for changed in dict.fromkeys(
            frozenset(sample(candidates, min(CHANGED_CARS, len(candidates)))) for _ in range(attempts)
        ):
            lanes: tuple[list[int], ...] = ([], [])
            for lane, cell in sorted(cars ^ changed):
                lanes[lane].append(cell)
            found.append(EnvState(Road(tuple(lanes[0]), tuple(lanes[1]), *road[2:]), state.rng_state))
        return found

    def find_winning_rollout(self, start: EnvState) -> Rollout | None:
        """Return a winning rollout from `start`, if one exists."""
        actions = dynamics.find_winning_actions(to_rows([start.world])[0], _get_draws(start.rng_state))
        return None if actions is None else Rollout(start, actions, Outcome.WON)

    def get_static_geometry(self) -> dict[str, Any]:
        road, car = self.env.get_snapshot(), [(-0.45, -0.3), (0.45, -0.3), (0.45, 0.3), (-0.45, 0.3)]
        colors = [AGENT, *[COLORS[0]] * len(road.speeders), *[COLORS[1]] * len(road.slow_cars)]
        ground: list[Any] = [([(-0.5, 2), (CELLS - 0.5, 2), (CELLS - 0.5, 4), (-0.5, 4)], ASPHALT)]
        ground += [([(x, 2.98), (x + 0.8, 2.98), (x + 0.8, 3.02), (x, 3.02)], "#fff") for x in range(0, CELLS - 1, 2)]
        legend = {AGENT: "the agent's car", COLORS[0]: "speeder", COLORS[1]: "slow car"}
        shapes = [(car, color) for color in colors]
        return {"view": (26, 6), "follows": True, "ground": ground, "shapes": shapes, "legend": legend}

    def get_poses(self) -> list[tuple[float, float, float]]:
        road = self.env.get_snapshot()
        cars = [(road.cell, road.lane), *((cell, 0) for cell in road.speeders), *((cell, 1) for cell in road.slow_cars)]
        return [(cell, 3.5 - lane, 0) for cell, lane in cars]

    def _set_rng_state(self, rng_state: RngState) -> None:
        self.env.np_random = rng_state.create_generator()

    def _run_batch(self, policy: Policy, starts: Sequence[EnvState]) -> list[Rollout]:
        rng_indices = {item: n for n, item in enumerate(dict.fromkeys(start.rng_state for start in starts))}
        draws = np.stack(list(map(_get_draws, rng_indices)))
        draw_indices = np.array([rng_indices[start.rng_state] for start in starts])
        roads, active = to_rows([start.world for start in starts]), np.arange(len(starts))
        actions = np.zeros((len(starts), MAX_EPISODE_STEPS), int)
        lengths, last_rewards = np.zeros((2, len(starts)), int)
        for step in range(MAX_EPISODE_STEPS):
            is_repeat = step % policy.action_repeat
            actions_taken = (
                actions[active, step - 1] if is_repeat else policy.act(dynamics.observe(roads, policy.legacy))
            )
            actions[active, step], rewards = actions_taken, dynamics.step(roads, actions_taken, draws, draw_indices)
            if rewards.any():
                lengths[active], last_rewards[active], is_active = step + 1, rewards, rewards == 0
                roads, active, draw_indices = roads[is_active], active[is_active], draw_indices[is_active]
                if not len(active):
                    break
        outcomes = {reward: Outcome.of(reward, terminated=True) for reward in (dynamics.CRASH, dynamics.ARRIVAL)}
        runs = zip(starts, actions.tolist(), lengths.tolist(), last_rewards.tolist(), strict=True)
        return [
            Rollout(start, actions_taken[:length], outcomes[reward]) for start, actions_taken, length, reward in runs
        ]
