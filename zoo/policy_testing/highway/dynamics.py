"""Highway's dynamics, on a batch of roads.

A road is a row: the occupancy of each cell of each lane, then the agent's lane, cell and speed, and the number of
random draws used. The draws are made in advance, so a road can branch without a generator.
"""

import numpy as np

from lzero_ext.utils.jit import jit

CELLS, CAR_SPEEDS, CARS = 100, (5, 1), (2, 10)  # the last two by lane
FIRST_CELL, MIN_SPEED, MAX_SPEED = 11, 2, 4
LANE, CELL, SPEED, DRAWS, ROW = range(2 * CELLS, 2 * CELLS + 5)
KEEP, FASTER, RIGHT, LEFT, SLOWER, ACTIONS = range(6)
CRASH, ARRIVAL = -100, 100
VIEW_RANGE = 10
COLUMNS = 2 * VIEW_RANGE + 1
PLANE = 2 * COLUMNS
OBSERVATIONS = 4 * PLANE + 2


@jit
def _collides(road: np.ndarray, new_lane: int) -> bool:
    """Whether the agent and another car hold one cell in intervals that overlap or touch."""
    speed = road[SPEED]
    for i in range(speed + 1):
        lane = new_lane if 2 * i >= speed + 1 else road[LANE]
        other = CAR_SPEEDS[lane]
        for j in range(other + 1):
            start = road[CELL] + i - j
            overlaps = i * (other + 1) <= (j + 1) * (speed + 1) and j * (speed + 1) <= (i + 1) * (other + 1)
            if overlaps and 0 <= start < CELLS and road[lane * CELLS + start]:
                return True
    return False


@jit
def _move_traffic(road: np.ndarray, road_draws: np.ndarray) -> None:
    for lane in range(2):
        cars, speed, exit_count = road[lane * CELLS : (lane + 1) * CELLS], CAR_SPEEDS[lane], 0
        for cell in range(CELLS - speed, CELLS):
            exit_count += cars[cell]
        for cell in range(CELLS - 1, -1, -1):
            cars[cell] = cars[cell - speed] if cell >= speed else 0
        while exit_count:
            cell = road_draws[road[DRAWS]]
            road[DRAWS] += 1
            if not (cars[cell] or (lane == road[LANE] and cell == road[CELL])):
                cars[cell], exit_count = 1, exit_count - 1


@jit
def step(roads: np.ndarray, actions: np.ndarray, draws: np.ndarray, draw_indices: np.ndarray) -> np.ndarray:
    """Step each road in place with `draws[draw_indices]`, and return the rewards. A nonzero one is terminal."""
    rewards = np.zeros(len(roads), np.int64)
    for n, road in enumerate(roads):
        action = actions[n]
        road[SPEED] = min(max(road[SPEED] + (action == FASTER) - (action == SLOWER), MIN_SPEED), MAX_SPEED)
        lane = road[LANE] + (action == RIGHT) - (action == LEFT)
        crashed = not 0 <= lane <= 1 or _collides(road, lane)
        road[LANE], road[CELL] = lane, road[CELL] + road[SPEED]
        _move_traffic(road, draws[draw_indices[n]])
        rewards[n] = CRASH if crashed else ARRIVAL * (road[CELL] >= CELLS)
    return rewards


@jit
def observe(roads: np.ndarray, legacy: bool) -> np.ndarray:
    """A legacy view lacks the speed, the last column and the last cell."""
    observations = np.zeros((len(roads), OBSERVATIONS), np.float32)
    for n, road in enumerate(roads):
        observations[n, -1] = MIN_SPEED if legacy else road[SPEED]
        if road[CELL] >= CELLS or not 0 <= road[LANE] <= 1:
            continue
        observations[n, -2] = CELLS - 1 - road[CELL]
        for column in range(COLUMNS - legacy):
            cell = road[CELL] - VIEW_RANGE + column
            if 0 <= cell < CELLS - legacy:
                for lane in range(2):
                    index = lane * COLUMNS + column
                    if road[lane * CELLS + cell]:
                        observations[n, index] = observations[n, (2 - lane) * PLANE + index] = 1
                    if lane == road[LANE] and column == VIEW_RANGE:
                        observations[n, index] = observations[n, 3 * PLANE + index] = 1
    return observations


def find_winning_actions(road: np.ndarray, road_draws: np.ndarray) -> list[int] | None:
    """Return winning actions, if any exist, by depth-first search with known random draws."""
    visited, actions, draws, first = set[bytes](), np.arange(ACTIONS), road_draws[None], np.zeros(ACTIONS, int)

    def search(road: np.ndarray) -> list[int] | None:
        roads = np.tile(road, (ACTIONS, 1))
        for action, reward in enumerate(step(roads, actions, draws, first).tolist()):
            if reward == ARRIVAL:
                return [action]
            if reward != CRASH and (key := roads[action].tobytes()) not in visited:
                visited.add(key)
                if (rest := search(roads[action])) is not None:
                    return [action, *rest]
        return None

    return search(road)
