"""A baseline for Highway: a planner that does not know the random draws, with full or with partial observation.

It maximises its probability of arriving by dynamic programming over lane, cell and speed. Where a car is about to be
replaced, it counts the cells on which the new one makes a crash unavoidable. With partial observation it
cannot tell when that is, and assumes the mean rate.
"""

import numba
import numpy as np

from zoo.policy_testing.highway.dynamics import ACTIONS, CAR_SPEEDS, CELL, CELLS, LANE, SPEED, VIEW_RANGE, step

HORIZON, ESCAPE_DEPTH = 12, 4  # steps
TAIL_RISK = 0.003  # the risk in a step beyond the horizon
RESPAWN_RATE = 0.2  # cars per lane and step


def _build_tables() -> tuple[np.ndarray, np.ndarray]:
    """By lane, speed and action: the next lane and speed, and whether it collides at each lane and offset."""
    transitions, collisions = np.zeros((2, 5, ACTIONS, 2), int), np.zeros((2, 5, ACTIONS, 2, 9), bool)
    for lane, speed, action, car_lane, offset in np.ndindex(collisions.shape):
        road = np.zeros((1, SPEED + 2), np.int16)
        road[0, [car_lane * CELLS + 46 + offset, LANE, CELL, SPEED]] = 1, lane, 50, max(speed, 2)
        crashed = step(road, np.array([action]), np.zeros((1, 0), int), np.zeros(1, int))[0] < 0
        transitions[lane, speed, action], collisions[lane, speed, action, car_lane, offset] = (
            road[0, [LANE, SPEED]],
            crashed,
        )
    return transitions, collisions


TRANSITIONS, COLLISIONS = _build_tables()


@numba.njit
def _can_escape(
    safe: np.ndarray, t: int, lane: int, cell: int, speed: int, car_lane: int, car_cell: int, depth: int
) -> bool:
    if cell >= CELLS or not depth:
        return True
    for action in range(ACTIONS):
        offset = car_cell - cell + 4
        if safe[t, lane, cell, speed, action] and not (
            0 <= offset < 9 and COLLISIONS[lane, speed, action, car_lane, offset]
        ):
            next_lane, next_speed = TRANSITIONS[lane, speed, action]
            if _can_escape(
                safe,
                t + 1,
                next_lane,
                cell + next_speed,
                next_speed,
                car_lane,
                car_cell + CAR_SPEEDS[car_lane],
                depth - 1,
            ):
                return True
    return False


@numba.njit
def select_action(road: np.ndarray, fully_observed: bool) -> int:
    first_cell, respawn_rate = road[CELL], np.full((HORIZON + ESCAPE_DEPTH, 2), 0.0 if fully_observed else RESPAWN_RATE)
    safe = np.ones((HORIZON + ESCAPE_DEPTH, 2, CELLS, 5, ACTIONS), np.bool_)
    safe[:, 0, :, :, 3] = safe[:, 1, :, :, 2] = False  # off the road
    for car in np.flatnonzero(road[:LANE]):
        car_lane, car_cell = divmod(car, CELLS)
        for t in range(HORIZON + ESCAPE_DEPTH if fully_observed or abs(car_cell - first_cell) <= VIEW_RANGE else 0):
            if car_cell >= CELLS:
                respawn_rate[t, car_lane] += fully_observed
                break
            for cell in range(max(0, car_cell - 4), min(CELLS, car_cell + 5)):
                safe[t, :, cell] &= ~COLLISIONS[:, :, :, car_lane, car_cell - cell + 4]
            car_cell += CAR_SPEEDS[car_lane]

    values, q_values = np.ones((HORIZON + 1, 2, CELLS + 5, 5)), np.zeros(ACTIONS)
    for t in range(HORIZON, -1, -1):
        for cell in range(first_cell + 2 * t, min(CELLS, first_cell + 4 * t + 1)):
            for lane in range(2) if t else range(road[LANE], road[LANE] + 1):
                for speed in range(2, 5) if t else range(road[SPEED], road[SPEED] + 1):
                    q_values[:] = 1 - TAIL_RISK * (CELLS - cell) / 4
                    for action in range(ACTIONS if t < HORIZON else 0):
                        next_lane, next_speed = TRANSITIONS[lane, speed, action]
                        is_safe = safe[t, lane, cell, speed, action]
                        q_values[action] = (
                            values[t + 1, next_lane, cell + next_speed, next_speed] if is_safe else 1e-3 * t
                        )
                    fatal_count = 0.0
                    for car_lane in range(2):
                        for offset in range(-12, 1) if car_lane == 0 else range(1, 11):
                            if (
                                respawn_rate[t, car_lane]
                                and 0 <= cell + offset < CELLS
                                and (offset or car_lane != lane)
                            ):
                                can_escape = _can_escape(
                                    safe, t, lane, cell, speed, car_lane, cell + offset, ESCAPE_DEPTH
                                )
                                fatal_count += respawn_rate[t, car_lane] * (not can_escape)
                    values[t, lane, cell, speed] = q_values.max() * (1 - fatal_count / CELLS)
    return q_values.argmax()


def run_episode(road: np.ndarray, road_draws: np.ndarray, fully_observed: bool) -> bool:
    """Return whether the planner arrives."""
    roads, reward = road[None].copy(), 0
    while not reward:
        reward = step(roads, np.array([select_action(roads[0], fully_observed)]), road_draws[None], np.zeros(1, int))[0]
    return reward > 0
