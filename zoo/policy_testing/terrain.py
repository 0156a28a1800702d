"""Easier and harder terrain for a lander or a walker in mid-episode. No edit touches the body."""

import abc
import collections
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.envs.box2d import bipedal_walker as walker
from gymnasium.envs.box2d import lunar_lander as lander

HEIGHT, WIDTH = lander.VIEWPORT_H / lander.SCALE, lander.VIEWPORT_W / lander.SCALE
CLEARANCE = 0.05
STEP, POINTS = walker.TERRAIN_STEP, walker.TERRAIN_LENGTH
# The edges that a walker's lidar can reach by the end of its next step, from where gymnasium's camera is.
REACH = WIDTH / 5 + walker.LIDAR_RANGE + 2

TerrainEdit = tuple[str, tuple[Any, ...]]  # the kind of an edit, and its numbers


def get_vertices(body: Any) -> np.ndarray:
    return np.array([tuple(body.transform * corner) for corner in body.fixtures[0].shape.vertices])


class Terrain(abc.ABC):
    """The terrain of one episode."""

    bodies: list[Any]  # the dynamic bodies, the hull first

    def __init__(self, simulator: Any) -> None:
        self._simulator = simulator

    @abc.abstractmethod
    def sample_variants(self, harder: bool, rng: np.random.Generator, attempts: int) -> list[TerrainEdit]:
        """Return an edit for each valid draw out of `attempts`."""

    @abc.abstractmethod
    def edit(self, kind: str, numbers: Sequence[Any], observation: np.ndarray) -> np.ndarray:
        """Apply an edit and return the updated observation."""

    @abc.abstractmethod
    def get_outlines(self) -> list[np.ndarray]:
        """Return the static geometry as polygons."""

    def sync_terrain(self) -> None:  # noqa: B027
        """Create the edges that the next step needs."""

    def fast_forward(self, actions: Sequence[Any]) -> int:
        """Simulate the physics of a prefix of `actions`, without observations, and return its length."""
        return 0


class LanderTerrain(Terrain):
    """A lower pad leaves more room to brake. An edit's numbers are twelve heights, of which the sixth is the pad's."""

    XS = np.linspace(0, WIDTH, 11)

    def __init__(self, simulator: Any) -> None:
        super().__init__(simulator)
        self.bodies = [simulator.lander, *simulator.legs]

    def sample_variants(self, harder: bool, rng: np.random.Generator, attempts: int) -> list[TerrainEdit]:
        low, high = (HEIGHT / 4, self.bodies[0].position.y - HEIGHT / 6) if harder else (HEIGHT / 12, HEIGHT / 4)
        if high <= low or any(leg.ground_contact for leg in self._simulator.legs):
            return []  # lowering the terrain would leave a landed body in mid-air
        pads = rng.uniform(low, high, (attempts, 1))
        heights = rng.uniform(0, 2 * pads, (attempts, 12))
        heights[:, 3:8] = pads
        xs, ys = np.concatenate([get_vertices(body) for body in self.bodies]).T
        beneath = [xs.min(), xs.max(), *self.XS[(xs.min() < self.XS) & (xs.max() > self.XS)]]
        clear = (np.interp(beneath, self.XS, _smooth_heights(item)).max() + CLEARANCE < ys.min() for item in heights)
        return [("pad", tuple(item.tolist())) for item, fits in zip(heights, clear, strict=True) if fits]

    def edit(self, kind: str, numbers: Sequence[Any], observation: np.ndarray) -> np.ndarray:
        simulator, points = self._simulator, list(zip(self.XS.tolist(), _smooth_heights(numbers).tolist(), strict=True))
        simulator.world.DestroyBody(simulator.moon)
        simulator.moon = simulator.world.CreateStaticBody(shapes=lander.edgeShape(vertices=[(0, 0), (WIDTH, 0)]))
        simulator.sky_polys, simulator.helipad_y = [], numbers[5]
        for left, right in itertools.pairwise(points):
            simulator.moon.CreateEdgeFixture(vertices=[left, right], density=0, friction=0.1)
            simulator.sky_polys.append([left, right, (right[0], HEIGHT), (left[0], HEIGHT)])
        distance = math.hypot(*observation[:2])
        observation[1] = (self.bodies[0].position.y - numbers[5] - lander.LEG_DOWN / lander.SCALE) / (HEIGHT / 2)
        simulator.prev_shaping -= 100 * (math.hypot(*observation[:2]) - distance)  # the edit must not change the reward
        return observation

    def get_outlines(self) -> list[np.ndarray]:
        sky = self._simulator.sky_polys
        return [np.array([(0, 0), *(item[0] for item in sky), sky[-1][1], (WIDTH, 0)])]


def _smooth_heights(heights: Sequence[float]) -> np.ndarray:
    return 0.33 * np.convolve([heights[-1], *heights], [1, 1, 1], "valid")


class WalkerTerrain(Terrain):
    """Smoother or rougher grass. An edit's numbers are the heights of the last points of the course."""

    def __init__(self, simulator: Any) -> None:
        super().__init__(simulator)
        self.bodies = [simulator.hull, *simulator.legs]
        self._edges, self._obstacles = simulator.terrain[POINTS - 2 :: -1], simulator.terrain[POINTS - 1 :]
        self._pending_edges = collections.deque[int]()  # created lazily: most variants fall before they need them all

    def sample_variants(self, harder: bool, rng: np.random.Generator, attempts: int) -> list[TerrainEdit]:
        if (first_index := self._get_first_index_ahead()) >= POINTS - 1:
            return []
        old, persistence, heights = self._simulator.terrain_y, 0.9 if harder else 0.7, []
        y, slope = np.full(attempts, old[first_index]), old[first_index] - old[first_index - 1]
        for point in range(first_index + 1, POINTS):
            bump = rng.uniform(-1, 1, attempts) / walker.SCALE * (point > walker.TERRAIN_STARTPAD)
            slope = persistence * slope + 0.01 * np.sign(walker.TERRAIN_HEIGHT - y) + bump
            heights.append(y := y + slope)
        return [("grass", tuple(item)) for item in np.transpose(heights).tolist()]

    def edit(self, kind: str, numbers: Sequence[Any], observation: np.ndarray) -> np.ndarray:
        self._apply_edit(kind, numbers)
        hull = self.bodies[0].position
        for n, ray in enumerate(self._simulator.lidar):
            angle, ray.fraction = 1.5 * n / 10, 1.0
            tip = hull.x + math.sin(angle) * walker.LIDAR_RANGE, hull.y - math.cos(angle) * walker.LIDAR_RANGE
            self._simulator.world.RayCast(ray, hull, tip)
            observation[14 + n] = ray.fraction
        return observation

    def get_outlines(self) -> list[np.ndarray]:
        surface = zip(self._simulator.terrain_x, self._simulator.terrain_y, strict=True)
        return [np.array([(0, -HEIGHT), *surface, (STEP * (POINTS - 1), -HEIGHT)]), *map(get_vertices, self._obstacles)]

    def sync_terrain(self) -> None:
        simulator = self._simulator
        while self._pending_edges and STEP * self._pending_edges[0] < simulator.scroll + REACH:
            n = self._pending_edges.popleft()
            self._remove(self._edges[n])
            self._edges[n] = self._add(simulator.fd_edge, simulator.terrain_poly[n][0][:2], (76, 204 + n % 2 * 51, 76))

    def fast_forward(self, actions: Sequence[Any]) -> int:
        """Most of gymnasium's step is lidar and reward, and neither moves anything."""
        if self._pending_edges or not actions:
            return 0
        torques = walker.MOTORS_TORQUE * np.abs(actions).clip(max=1)
        speeds = np.sign(actions) * ([walker.SPEED_HIP, walker.SPEED_KNEE] * 2)
        for step in np.stack([speeds, torques], -1).tolist():
            for joint, (speed, torque) in zip(self._simulator.joints, step, strict=True):
                joint.motorSpeed, joint.maxMotorTorque = speed, torque
            self._simulator.world.Step(1 / walker.FPS, 180, 60)
        return len(actions)

    def _apply_edit(self, kind: str, numbers: Sequence[Any]) -> None:
        xs, ys, polygons = self._simulator.terrain_x, self._simulator.terrain_y, self._simulator.terrain_poly
        first = POINTS - len(numbers)
        ys[first:] = numbers
        self._pending_edges = collections.deque(range(min([first - 1, *self._pending_edges]), POINTS - 1))
        for n in self._pending_edges:
            polygons[n][0][:2] = (xs[n], ys[n]), (xs[n + 1], ys[n + 1])
        self.sync_terrain()

    def _get_first_index_ahead(self) -> int:
        """Return the index of the first terrain point ahead of the walker."""
        return math.ceil(max(get_vertices(body)[:, 0].max() for body in self.bodies) / STEP) + 1

    def _add(self, fixture: Any, vertices: Sequence[Any], color: tuple[int, int, int]) -> Any:
        fixture.shape.vertices = vertices
        body = self._simulator.world.CreateStaticBody(fixtures=fixture)
        body.color1 = body.color2 = color
        self._simulator.drawlist.insert(0, body)
        self._simulator.terrain.append(body)  # the next reset destroys the bodies in this list
        return body

    def _remove(self, body: Any) -> None:
        for bodies in (self._simulator.drawlist, self._simulator.terrain):
            del bodies[list(map(id, bodies)).index(id(body))]  # comparing bodies is slow
        self._simulator.world.DestroyBody(body)


class HardcoreTerrain(WalkerTerrain):
    """A stump fewer, or one more. An edit's numbers are the point at which it starts, and its width in points."""

    def sample_variants(self, harder: bool, rng: np.random.Generator, attempts: int) -> list[TerrainEdit]:
        ahead, boxes = self._get_first_index_ahead(), [self._get_bounding_box(item) for item in self._obstacles]
        if not harder:
            choices = [(start, width) for start, width, height in boxes if width == height and start >= ahead]
        else:
            candidates = itertools.product(
                range(max(ahead, walker.TERRAIN_STARTPAD), POINTS - walker.TERRAIN_GRASS), (1, 2)
            )
            choices = [
                (start, width)
                for start, width in candidates
                if all(start + width + 1 < left or start > left + extent + 1 for left, extent, _ in boxes)
            ]
        if not choices:
            return []
        return [("stump" if harder else "no stump", choices[n]) for n in rng.integers(len(choices), size=attempts)]

    def _apply_edit(self, kind: str, numbers: Sequence[Any]) -> None:
        start, width = numbers
        if kind == "stump":
            x, y, side = STEP * start, self._simulator.terrain_y[start], STEP * width
            square = [(x, y), (x + side, y), (x + side, y + side), (x, y + side)]
            self._obstacles.append(self._add(self._simulator.fd_polygon, square, (255, 255, 255)))
        else:
            self._remove(
                self._obstacles.pop(list(map(self._get_bounding_box, self._obstacles)).index((start, width, width)))
            )

    @staticmethod
    def _get_bounding_box(obstacle: Any) -> tuple[int, int, int]:
        """Return an obstacle's start, width and height, in terrain points."""
        xs, ys = np.transpose(obstacle.fixtures[0].shape.vertices) / STEP
        return round(xs.min()), round(np.ptp(xs)), round(np.ptp(ys))
