"""Box2D environments whose state can be saved.

Copying a Box2D world loses its state, and resetting body poses loses the solver's. So a snapshot is an action log:
the adapter creates a new world from the seed, and the actions are replayed.
"""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.spaces.validation import validate_array
from zoo.policy_testing.states import Action, ActionLog, Edit, RngState, to_tuples
from zoo.policy_testing.terrain import Terrain


class ActionLoggingEnv(gymnasium.Wrapper):
    """Gymnasium's lander or walker, with an action log of the current episode."""

    terrain_editor: Terrain
    _actions: list[Any]

    def __init__(self, env_id: str, terrain_class: type[Terrain]) -> None:
        self._adapter, self._terrain_class = GymnasiumEnv({"env_id": env_id}), terrain_class
        super().__init__(self._get_simulator())
        self.limit: int = gymnasium.spec(env_id).max_episode_steps or 0
        self._episode_seeds, self._done = np.random.default_rng(), True

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is None:
            seed = int(self._episode_seeds.integers(2**63))
        else:
            self._episode_seeds = np.random.default_rng([seed, 1])
        self.restore(ActionLog(int(seed)))
        return self.observation.copy(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._done:
            raise gymnasium.error.ResetNeeded("no episode is in progress: call reset() before step()")
        if self._adapter.actions.is_discrete:
            if not self.action_space.contains(action):
                raise ValueError(f"an action is an integer from 0 to 3: got {action!r}")
            reward, terminated, truncated = self.step_unchecked(int(action))
        else:
            reward, terminated, truncated = self.step_unchecked(validate_array(action, (4,), "an action"))
        return self.observation.copy(), reward, terminated, truncated, {}

    def step_unchecked(self, action: Any) -> tuple[float, bool, bool]:
        """`step` without validation: `action` must be an int or a float32 array."""
        self.terrain_editor.sync_terrain()
        self.observation, reward, terminated, _, _ = self.env.step(action)
        self._actions.append(action)
        truncated = len(self._actions) >= self.limit
        self._done = terminated or truncated
        return float(reward), terminated, truncated

    def edit(self, kind: str, numbers: Sequence[Any]) -> None:
        if kind == "generator":
            self.np_random = RngState(*numbers).create_generator()
        else:
            self.observation = self.terrain_editor.edit(kind, numbers, self.observation.copy())
        self._edits.append(Edit(len(self._actions), kind, tuple(numbers)))

    def get_snapshot(self) -> ActionLog:
        return ActionLog(self._seed, to_tuples(self._actions), tuple(self._edits))

    def restore(self, value: Sequence[Any]) -> None:
        action_log = ActionLog.parse(value)
        self._adapter.seed(action_log.seed, dynamic_seed=False)
        self.observation, self.env = self._adapter.reset()["observation"], self._get_simulator()
        self._seed, self._actions, self._edits, self._done = action_log.seed, list[Any](), list[Edit](), False
        self.terrain_editor = self._terrain_class(self.env)
        for edit in action_log.edits:
            self._replay_actions(action_log.actions[len(self._actions) : edit.step])
            self.edit(edit.kind, edit.numbers)
        self._replay_actions(action_log.actions[len(self._actions) :])

    def _replay_actions(self, actions: Sequence[Action]) -> None:
        """Replay `actions`. Only the last observation is needed, so the terrain may fast-forward the others."""
        if len(self._actions) + len(actions) > self.limit:
            raise ValueError(f"a saved state has at most {self.limit} actions")
        skipped_count = self.terrain_editor.fast_forward(actions[:-1])
        self._actions += actions[:skipped_count]
        for action in actions[skipped_count:]:
            self.step(action)

    def render(self) -> Any:
        frame = self._adapter.render()
        self.env.render_mode = None  # or the lander would add bodies for its exhaust
        return frame

    def close(self) -> None:
        self._adapter.close()

    def _get_simulator(self) -> Any:
        assert self._adapter.gym_env is not None
        return self._adapter.gym_env.unwrapped
