"""An agent among twelve coloured balls, which bounce off the walls of a box and pass through one another."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from lzero_ext.utils.jit import jit
from zoo.reward_machines.envs.drawing import render_balls

SIDE, RADIUS, SPEED, MAX_SPEED, TIME_STEP = 400.0, 15.0, 30.0, 90.0, 0.1
COLORS = "aabbccddeeff"
ACCELERATIONS = SPEED * np.array([(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)])
EVENTS = ["".join(color for bit, color in enumerate(COLORS[::2]) if bits >> bit & 1) for bits in range(64)]


def generate_start(seed: int) -> np.ndarray:
    """The position and velocity (13, 4) of the agent, and then of each ball."""
    rng = np.random.default_rng(seed)
    positions = [rng.uniform(RADIUS, SIDE - RADIUS, 2)]
    while len(positions) <= len(COLORS):
        gaps = np.linalg.norm((position := rng.uniform(RADIUS, SIDE - RADIUS, 2)) - positions, axis=1)
        if gaps[0] > 4 * RADIUS and gaps.min() >= 2 * RADIUS:
            positions.append(position)
    angles = rng.uniform(0, 2 * np.pi, len(COLORS))
    return np.hstack([positions, [(0, 0), *(SPEED * np.stack([np.cos(angles), np.sin(angles)], -1))]])


@jit
def _advance(bodies: np.ndarray, touching: np.ndarray, action: int) -> int:
    """Step `bodies` in place. Return a bit mask of the colors that began to touch the agent."""
    for axis in range(2):
        bodies[0, 2 + axis] = min(max(bodies[0, 2 + axis] + ACCELERATIONS[action, axis], -MAX_SPEED), MAX_SPEED)
        for body in bodies:
            free = body[axis] + TIME_STEP * body[2 + axis]
            body[axis] = min(max(free, RADIUS), SIDE - RADIUS)
            if body[axis] != free:
                body[2 + axis] *= -1
    new_contacts = 0
    for ball, body in enumerate(bodies[1:]):
        touches = (body[0] - bodies[0, 0]) ** 2 + (body[1] - bodies[0, 1]) ** 2 <= (2 * RADIUS) ** 2
        if touches and not touching[ball]:
            new_contacts |= 1 << ball // 2
        touching[ball] = touches
    return new_contacts


@jit
def _observe(bodies: np.ndarray) -> np.ndarray:
    observations = np.empty(bodies.shape, np.float32)
    for column in range(4):
        agent_scale, relative_scale = (SIDE, SIDE) if column < 2 else (MAX_SPEED, MAX_SPEED + SPEED)
        observations[0, column] = bodies[0, column] / agent_scale
        for body in range(1, len(bodies)):
            observations[body, column] = (bodies[body, column] - bodies[0, column]) / relative_scale
    return observations.ravel()


class Water(gymnasium.Env):
    """Actions are nothing, up, right, down and left. The events are the colours that began to touch the agent."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 20}  # type: ignore[misc]
    possible_events = frozenset(COLORS)

    def __init__(self, map_seed: int = 0, render_mode: str | None = None) -> None:
        self.start, self.render_mode = generate_start(map_seed), render_mode
        self.observation_space, self.action_space = Box(-2, 2, (self.start.size,)), Discrete(len(ACCELERATIONS))
        self.reset()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.bodies, self._touching, self._events = self.start.copy(), np.zeros(len(COLORS), bool), ""
        return _observe(self.bodies), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if action not in (0, 1, 2, 3, 4):
            raise ValueError(f"an action is 0 (nothing), 1 (up), 2 (right), 3 (down) or 4 (left): got {action!r}")
        self._events = EVENTS[_advance(self.bodies, self._touching, int(action))]
        return _observe(self.bodies), 0.0, False, False, {}

    def get_events(self) -> str:
        return self._events

    def render(self) -> Any:
        return render_balls(self.bodies[:, :2], COLORS, SIDE, RADIUS)
