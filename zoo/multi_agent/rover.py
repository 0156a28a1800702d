"""Rover-Tower (Iqbal and Sha, ICML 2019): its dynamics on B environments of P pairs, and two interfaces to them.

A rover moves and cannot see its goal. Its tower sees both, and sends it one of five symbols.
"""

from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from pettingzoo import ParallelEnv
from PIL import Image, ImageDraw

from lzero_ext.envs.multi_agent import ParallelEnvAdapter, PerAgentStep
from zoo.multi_agent.parallel import DIRECTIONS

LANDMARK_COUNT, ACTION_COUNT, EPISODE_LENGTH = 6, 5, 25
ACCELERATIONS, VELOCITY_DECAY, TIME_STEP = 0.225 * DIRECTIONS, 0.75, 0.1
GOAL_THRESHOLD, GOAL_REWARD = 0.1725, 10.0  # the threshold is on the squared distance, as for the published returns
IMAGE_SIZE, VIEW_RADIUS = 400, 1.6


class RoverSimulation:
    def __init__(self, env_count: int, pairs: int, rng: np.random.Generator) -> None:
        """Start new episodes. Arrays by pair are in the rovers' order."""
        self.tower = rng.permuted(np.tile(np.arange(pairs), (env_count, 1)), axis=1)  # (B, P) of each rover
        self.landmarks = rng.uniform(-1, 1, (env_count, LANDMARK_COUNT, 2))
        self._env_indices, self._rover = np.arange(env_count)[:, None], self.tower.argsort(1)  # of each tower
        self.goal = self.landmarks[self._env_indices, rng.integers(LANDMARK_COUNT, size=(env_count, pairs))]
        self.position, self.tower_position = rng.uniform(-1, 1, (2, env_count, pairs, 2))
        self.velocity, self.message = np.zeros((env_count, pairs, 2)), np.zeros((env_count, pairs, ACTION_COUNT))

    def copy_state(self, index: int, source: "RoverSimulation") -> None:
        """Set the environment at `index` to the first one of `source`."""
        for name in vars(self).keys() - {"_env_indices"}:
            getattr(self, name)[index] = getattr(source, name)[0]

    def step(self, moves: np.ndarray, symbols: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Apply the rovers' and the towers' actions (B, P), and return their rewards."""
        self.velocity = VELOCITY_DECAY * self.velocity + ACCELERATIONS[moves]
        self.position = self.position + TIME_STEP * self.velocity
        self.message = np.eye(ACTION_COUNT)[symbols[self._env_indices, self.tower]]
        squared_distance = ((self.position - self.goal) ** 2).sum(-1)
        reward = GOAL_REWARD * (squared_distance < GOAL_THRESHOLD) - squared_distance
        return reward, reward[self._env_indices, self._rover]

    def get_joint_observation(self) -> np.ndarray:
        """Return all agents' observations (B, O), the rovers' first."""
        return np.hstack([array.reshape(len(array), -1) for array in self.observe()])

    def observe(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rovers' observations (B, P, P + 9), and the towers' (B, P, P + 4)."""
        one_hot, by_tower = np.eye(self.tower.shape[1]), (self._env_indices, self._rover)
        rovers = one_hot[self.tower], self.message, self.position, self.velocity
        towers = one_hot[self._rover], self.position[by_tower], self.goal[by_tower]
        return np.concatenate(rovers, -1, dtype=np.float32), np.concatenate(towers, -1, dtype=np.float32)


class RoverVectorEnv(VectorEnv):
    """Each sub-environment equals the `ParallelEnvAdapter` of a `RoverTower` with the same seed."""

    metadata: ClassVar[dict] = {"autoreset_mode": AutoresetMode.DISABLED}  # type: ignore[misc]

    def __init__(self, num_envs: int, pairs: int) -> None:
        env, self.num_envs = ParallelEnvAdapter(RoverTower(pairs)), num_envs
        self.single_observation_space, self.single_action_space = env.observation_space, env.action_space
        self.observation_space = batch_space(env.observation_space, num_envs)
        self.action_space = batch_space(env.action_space, num_envs)
        self._simulation, self._pairs = RoverSimulation(num_envs, pairs, np.random.default_rng(0)), pairs
        self._observations = self._simulation.get_joint_observation()
        self._steps, self._acted = np.zeros(num_envs, int), np.ones(2 * pairs, bool)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """The sub-environments in `options["reset_mask"]` take consecutive seeds."""
        indices = np.flatnonzero((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        self._observations, self._steps[indices] = self._observations.copy(), 0
        for offset, index in enumerate(indices.tolist()):
            source = RoverSimulation(1, self._pairs, np.random.default_rng(None if seed is None else seed + offset))
            self._simulation.copy_state(index, source)
            self._observations[index] = source.get_joint_observation()[0]
        return self._observations, {}

    def step(self, actions: np.ndarray) -> Any:
        rewards = np.hstack(self._simulation.step(*np.hsplit(actions, 2)))
        self._steps += 1
        self._observations, terminated = self._simulation.get_joint_observation(), ~self._acted
        infos = {"per_agent": [PerAgentStep(row, terminated, self._acted) for row in rewards]}
        return self._observations, rewards.mean(1), np.zeros(self.num_envs, bool), self._steps == EPISODE_LENGTH, infos


class RoverTower(ParallelEnv):
    metadata: ClassVar[dict] = {"name": "multi_speaker_listener", "render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, pairs: int = 4, max_cycles: int = EPISODE_LENGTH, render_mode: str | None = None) -> None:
        if pairs < 1 or max_cycles < 1:
            raise ValueError(f"pairs and max_cycles should be at least 1: got {pairs} and {max_cycles}")
        self.pairs, self.max_cycles, self.render_mode = pairs, max_cycles, render_mode
        widths = {f"{kind}_{n}": pairs + rest for kind, rest in (("listener", 9), ("speaker", 4)) for n in range(pairs)}
        self.possible_agents, self.agents = list(widths), list[str]()
        self.observation_spaces = {agent: Box(-np.inf, np.inf, (width,)) for agent, width in widths.items()}
        self.action_spaces = {agent: Discrete(ACTION_COUNT) for agent in widths}
        self._rng = np.random.default_rng()

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        self.simulation, self._steps = RoverSimulation(1, self.pairs, self._rng), 0
        self.agents = list(self.possible_agents)
        return self._split_by_agent(*self.simulation.observe()), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, Any]) -> Any:
        agents, self._steps = self.agents, self._steps + 1
        rewards = self.simulation.step(*np.array([actions[agent] for agent in agents], int).reshape(2, 1, self.pairs))
        self.agents = [] if self._steps == self.max_cycles else agents
        return (
            self._split_by_agent(*self.simulation.observe()),
            {agent: float(reward) for agent, reward in self._split_by_agent(*rewards).items()},
            dict.fromkeys(agents, False),
            dict.fromkeys(agents, not self.agents),
            {agent: {} for agent in agents},
        )

    def state(self) -> np.ndarray:
        return self.simulation.get_joint_observation()[0]

    def render(self) -> np.ndarray:
        """A pair has one color: the rover is a disc, its tower a square, and its goal region a ring."""
        state, image = self.simulation, Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE), "#f6f4ee")
        canvas = ImageDraw.Draw(image)

        def get_bounding_box(position: np.ndarray, radius: float) -> list[float]:
            corners = position * (1, -1) + np.array([[-radius], [radius]])
            return (IMAGE_SIZE / 2 * (1 + corners / VIEW_RADIUS)).ravel().tolist()

        for landmark in state.landmarks[0]:
            canvas.ellipse(get_bounding_box(landmark, 0.04), "#8a8f98")
        for rover, tower in enumerate(state.tower[0]):
            color = f"hsl({360 * rover // self.pairs}, 65%, 50%)"
            goal_radius = GOAL_THRESHOLD**0.5 - 0.01 * rover / self.pairs
            canvas.ellipse(get_bounding_box(state.goal[0, rover], goal_radius), outline=color)
            canvas.rectangle(get_bounding_box(state.tower_position[0, tower], 0.05), color)
            canvas.ellipse(get_bounding_box(state.position[0, rover], 0.075), color, "black")
        return np.asarray(image)

    def _split_by_agent(self, rovers: np.ndarray, towers: np.ndarray) -> dict[str, Any]:
        return dict(zip(self.possible_agents, [*rovers[0], *towers[0]], strict=True))
