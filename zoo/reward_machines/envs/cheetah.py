"""Gymnasium's HalfCheetah on a marked track. Its position is the first number of its observation."""

from typing import Any

import numpy as np
from gymnasium.envs.mujoco.half_cheetah_v5 import HalfCheetahEnv

from zoo.reward_machines.envs.drawing import render_track

MARKS = {"b": -10, "d": -2, "c": 2, "e": 4, "f": 6, "g": 8, "a": 10}  # each is true beyond it, as seen from the start


class Cheetah(HalfCheetahEnv):
    possible_events = frozenset(MARKS)

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(exclude_current_positions_from_observation=False, render_mode=render_mode)

    def get_events(self) -> str:
        x = self.data.qpos.item(0)
        return "".join(event for event, mark in MARKS.items() if x / mark > 1)

    def render(self) -> Any:
        """From the side, which needs no OpenGL."""
        if self.render_mode != "rgb_array":
            return super().render()
        # Every part but the floor is a capsule along its own z axis.
        centers, reach = self.data.geom_xpos[1:, ::2], self.data.geom_xmat[1:, [2, 8]] * self.model.geom_size[1:, 1:2]
        return render_track(np.stack([centers - reach, centers + reach], 1), self.data.qpos.item(0), MARKS)
