"""Highway as a gymnasium environment, and in the zoo."""

import itertools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from PIL import Image, ImageDraw

from lzero_ext.engine import ENV_REGISTRY
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.config import EnvConfig
from lzero_ext.envs.factory import make_gym_env
from zoo.policy_testing.highway import dynamics
from zoo.policy_testing.highway.dynamics import CELLS, DRAWS, LANE

ENV_ID = "TwoLaneHighway-v0"
MAX_CARS, DRAW_COUNT = 50, 2_048  # per lane; and more random draws than an episode can need
NO_DRAWS = np.zeros((1, 0), np.int64)
# The cells whose cars the next step replaces.
EXIT_CELLS = np.r_[CELLS - dynamics.CAR_SPEEDS[0] : CELLS, LANE - dynamics.CAR_SPEEDS[1] : LANE]
ASPHALT, COLORS, AGENT, PIXELS = "#4a4d52", ("#f0645a", "#f2cf4a"), "#5ab4ff", 20


class Road(NamedTuple):
    """A saved road. The first two are the cells of the other cars."""

    speeders: tuple[int, ...]
    slow_cars: tuple[int, ...]
    lane: int
    cell: int
    speed: int

    @classmethod
    def of(cls, row: np.ndarray) -> Self:
        speeders, slow_cars = (tuple(np.flatnonzero(cars).tolist()) for cars in row[:LANE].reshape(2, CELLS))
        return cls(speeders, slow_cars, *row[LANE:DRAWS].tolist())

    @classmethod
    def parse(cls, value: Sequence[Any]) -> Self:
        speeders, slow_cars, lane, cell, speed = value
        road = cls(tuple(map(int, speeders)), tuple(map(int, slow_cars)), int(lane), int(cell), int(speed))
        cars_fit = all(len(cars) <= MAX_CARS and all(0 <= item < CELLS for item in cars) for cars in road[:2])
        if not (
            cars_fit and -1 <= lane <= 2 and 0 <= cell < 2 * CELLS and dynamics.MIN_SPEED <= speed <= dynamics.MAX_SPEED
        ):
            raise ValueError(f"{road} does not fit on the highway")
        return road

    @property
    def is_terminal(self) -> bool:
        return self.cell >= CELLS or self.lane not in (0, 1)


def to_rows(roads: Sequence[Road]) -> np.ndarray:
    rows = np.zeros((len(roads), dynamics.ROW), np.int16)
    for lane, cars in enumerate(([road.speeders for road in roads], [road.slow_cars for road in roads])):
        cells = np.fromiter(itertools.chain.from_iterable(cars), np.intp)
        rows[np.arange(len(roads)).repeat(list(map(len, cars))), lane * CELLS + cells] = 1
    rows[:, LANE:DRAWS] = [road[2:] for road in roads]
    return rows


class Highway(gymnasium.Env):
    """Actions: keep going, speed up, change right, change left, slow down. The reward is 100 on arrival, -100 on a
    crash.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 4}  # type: ignore[misc]

    def __init__(self, legacy_observation: bool = False, render_mode: str | None = None) -> None:
        self.legacy_observation, self.render_mode = legacy_observation, render_mode
        high = np.array([1] * 4 * dynamics.PLANE + [CELLS - 1, dynamics.MAX_SPEED], np.float32)
        self.observation_space, self.action_space = Box(0 * high, high), Discrete(dynamics.ACTIONS)
        self._rows, self._done = to_rows([Road((), (), 1, 0, dynamics.MIN_SPEED)]), True

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        speeders, slow_cars = (tuple(self.np_random.choice(CELLS, n, replace=False).tolist()) for n in dynamics.CARS)
        cell = next(cell for cell in range(dynamics.FIRST_CELL, CELLS) if cell not in slow_cars)
        self.restore(Road(speeders, slow_cars, 1, cell, dynamics.MIN_SPEED))
        return self.observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise ValueError(f"an action is an integer from 0 to 4: got {action!r}")
        if self._done:
            raise gymnasium.error.ResetNeeded("no episode is in progress: call reset() before step()")
        row, road_draws = self._rows[0], NO_DRAWS
        if exit_count := np.count_nonzero(row[EXIT_CELLS]):
            rng_state = self.np_random.bit_generator.state
            road_draws = self.np_random.integers(CELLS, size=(1, DRAW_COUNT // 8))
        reward = dynamics.step(self._rows, np.array([action], int), road_draws, np.zeros(1, int)).item()
        if exit_count:  # advance the generator only by the draws that were used
            self.np_random.bit_generator.state = rng_state
            self.np_random.integers(CELLS, size=row[DRAWS])
        row[DRAWS], self._done = 0, reward != 0
        return self.observation, float(reward), self._done, False, {}

    @property
    def observation(self) -> np.ndarray:
        return dynamics.observe(self._rows, self.legacy_observation)[0]

    def get_snapshot(self) -> Road:
        return Road.of(self._rows[0])

    def restore(self, value: Sequence[Any]) -> None:
        road = Road.parse(value)
        self._rows, self._done = to_rows([road]), road.is_terminal

    def render(self) -> Any:
        """The road moves past the agent."""
        road, image = self.get_snapshot(), Image.new("RGB", (31 * PIXELS, 4 * PIXELS), "#7fb069")
        canvas, first = ImageDraw.Draw(image), road.cell - 15

        def box(cell: float, lane: float, cells: float, lanes: float, color: str) -> None:
            x, y = PIXELS * (cell - first), PIXELS * (1 + lane)
            canvas.rectangle((x, y, x + PIXELS * cells, y + PIXELS * lanes), color)

        box(0, 0, CELLS, 2, ASPHALT)
        for cell in range(0, CELLS, 2):
            box(cell, 0.98, 0.8, 0.04, "white")
        for lane, cells, color in ((0, road.speeders, COLORS[0]), (1, road.slow_cars, COLORS[1])):
            for cell in cells:
                box(cell + 0.05, lane + 0.2, 0.9, 0.6, color)
        box(road.cell + 0.05, road.lane + 0.2, 0.9, 0.6, AGENT)
        return np.asarray(image)


gymnasium.register(ENV_ID, f"{__name__}:Highway")


class HighwayConfig(EnvConfig):
    legacy_observation: bool = False
    """What the paper's DQN was trained on: the speed reads 2, and the last column and the last cell are empty."""


@ENV_REGISTRY.register("highway")
class HighwayEnv(GymnasiumEnv):
    """170 observations and 5 actions."""

    schema = HighwayConfig
    cfg: HighwayConfig
    config: ClassVar[dict[str, Any]] = dict(type="highway", env_id=ENV_ID)

    def _build(self) -> gymnasium.Env:
        return make_gym_env(self.cfg.env_id, legacy_observation=self.cfg.legacy_observation)
