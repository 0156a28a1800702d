"""The base of the paper's four domains, which have easier and harder variants, batched rollouts and vector drawings."""

import abc
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np

from lzero_ext.errors import UserError
from zoo.policy_testing.domain import Domain
from zoo.policy_testing.policies import Policy
from zoo.policy_testing.states import EnvState, Outcome, RngState, Rollout

MAX_FRAME_COUNT = 200


class BuiltinDomain(Domain):
    env: Any  # a gymnasium environment with `observation`, `get_snapshot()` and `restore(snapshot)`
    snapshot_class: ClassVar[Any]  # the class of its snapshots
    batch_sizes: tuple[int, int]  # initial and maximum; the size doubles, since an oracle may stop after any rollout

    def check_policy(self, policy: Policy) -> None:
        if policy.frame_count > 1:
            raise UserError("the agent stacks frames, and this domain's states hold one: name the gymnasium id instead")
        policy.check_shapes(self.env.observation_space.shape, *self._get_action_shape())

    def reset(self, seed: int) -> None:
        self.env.reset(seed=seed)

    def step(self, action: Any) -> Outcome | None:
        _, reward, terminated, truncated, _ = self.env.step(action)
        return Outcome.of(reward, terminated) if terminated or truncated else None

    def get_observation(self) -> np.ndarray:
        return self.env.observation

    def sample_action(self, rng: np.random.Generator) -> Any:
        size, is_discrete = self._get_action_shape()
        return rng.integers(size) if is_discrete else rng.uniform(-1, 1, size)

    def generate_actions(self, policy: Policy, rng: np.random.Generator | None = None) -> Iterator[Any]:
        while True:
            yield from itertools.repeat(policy.act(self.env.observation[None], rng)[0], policy.action_repeat)

    def save(self) -> EnvState:
        return EnvState(self.env.get_snapshot(), RngState.of(self.env.np_random))

    def restore(self, state: EnvState) -> None:
        self.env.restore(state.world)
        self._set_rng_state(state.rng_state)

    def parse_state(self, value: Sequence[Any]) -> EnvState:
        return EnvState(self.snapshot_class.parse(value[0]), RngState.of(value[1]))

    def run_rollouts(self, policy: Policy, starts: Sequence[EnvState]) -> Iterator[Rollout]:
        rollout_count, (size, largest) = 0, self.batch_sizes
        while rollout_count < len(starts):
            yield from self._run_batch(policy, starts[rollout_count : rollout_count + size])
            rollout_count, size = rollout_count + size, min(2 * size, largest)

    def render(self) -> np.ndarray:
        return self.env.render()

    def create_scenes(self, rollouts: Sequence[Rollout]) -> list[dict[str, Any]]:
        scenes = []
        for rollout in rollouts:
            stride = math.ceil(max(self.fps / 12, len(rollout.actions) / MAX_FRAME_COUNT))
            frames = [np.ravel(self.get_poses()).round(2).tolist() for _ in self.replay(rollout, stride)]
            geometry = self.get_static_geometry()
            for part in ("ground", "shapes"):
                geometry[part] = [(np.round(points, 2).tolist(), color) for points, color in geometry[part]]
            scenes.append({**geometry, "stride": stride, "frames": frames})
        return scenes

    def _get_action_shape(self) -> tuple[int, bool]:
        """Return the number of actions or of their dimensions, and whether they are discrete."""
        space = self.env.action_space
        return (int(space.n), True) if isinstance(space, gymnasium.spaces.Discrete) else (space.shape[0], False)

    @abc.abstractmethod
    def get_static_geometry(self) -> dict[str, Any]:
        """Return the `view` size, whether the camera `follows`, the `ground` and `shapes` polygons, and a `legend`."""

    @abc.abstractmethod
    def get_poses(self) -> list[tuple[float, float, float]]:
        """Return the x, y and angle of each moving body. The camera follows the first."""

    @abc.abstractmethod
    def _set_rng_state(self, rng_state: RngState) -> None: ...

    @abc.abstractmethod
    def _run_batch(self, policy: Policy, starts: Sequence[EnvState]) -> list[Rollout]: ...
