"""Returns on tasks with structured spaces and a known optimum. It does not depend on the clock.

python benchmarks/structured_spaces.py [--seeds N]
"""

import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from harness import CORES, create_directory, create_parser, publish

from lzero_ext import train

EPISODE_LENGTH = 10


class CueEnv(gymnasium.Env):
    """Each step shows a new cue, and pays between 0 and 1 for the answer."""

    policy: ClassVar[dict[str, Any]] = {}  # keys that differ from the defaults

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.step_count, self.cue = 0, self.draw_cue()
        return self.cue, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        reward = float(self.get_reward(action))
        self.step_count, self.cue = self.step_count + 1, self.draw_cue()
        return self.cue, reward, False, self.step_count == EPISODE_LENGTH, {}


class Dials(CueEnv):
    """`MultiDiscrete([5] * 10)`: each dimension must follow its own cue"""

    observation_space = action_space = MultiDiscrete([5] * 10)
    step_budget = 10_000

    def draw_cue(self) -> np.ndarray:
        return self.np_random.integers(5, size=10)

    def get_reward(self, action: np.ndarray) -> float:
        return np.mean(action == (self.cue + 1) % 5)


class Tools(CueEnv):
    """A choice of three, and a continuous parameter for each"""

    observation_space, action_space = Box(-1, 1, (4,)), Tuple([Discrete(3), Box(-1, 1, (3,))])
    step_budget = 20_000

    def draw_cue(self) -> np.ndarray:
        return self.np_random.uniform(-1, 1, 4).astype(np.float32)

    def get_reward(self, action: tuple[int, np.ndarray]) -> float:
        tool, parameters = action
        error = parameters[tool] - (0.8, -0.8, 0.4)[tool] * self.cue[3]
        return (tool == self.cue[:3].argmax()) * max(0, 1 - abs(error))


class Quadrants(CueEnv):
    """An image of 32 by 32 shows the action, and a number says whether to take the opposite one"""

    observation_space, action_space = Dict(image=Box(0, 255, (32, 32, 3), np.uint8), flip=Box(0, 1, (1,))), Discrete(4)
    step_budget, policy = 10_000, {"batch_size": 64, "model": {"num_channels": 16}}

    def draw_cue(self) -> dict[str, np.ndarray]:
        image, self.quadrant = self.np_random.integers(60, size=(32, 32, 3), dtype=np.uint8), self.np_random.integers(4)
        top, left = self.np_random.integers(12, size=2) + 16 * np.array(divmod(self.quadrant, 2))
        image[top : top + 4, left : left + 4] = 255
        return {"image": image, "flip": self.np_random.random(1, np.float32)}

    def get_reward(self, action: int) -> float:
        return action == (self.quadrant + 2 * (self.cue["flip"][0] > 0.5)) % 4


def measure_return(task: Any, seed: int, directory: Path) -> float:
    keys = {"exp_name": str(directory), "seed": seed, "max_env_step": task.step_budget}
    train(task, {**keys, "policy": {**task.policy, "use_second_core": False}})
    return json.loads((directory / "summary.json").read_text())["eval_return"]


def main() -> None:
    parser, tasks = create_parser(__doc__), (Dials, Tools, Quadrants)
    parser.add_argument("--seeds", type=int, default=1, help="how many, counted from 0")
    arguments = parser.parse_args()
    with ProcessPoolExecutor(CORES, mp_context=get_context("spawn")) as pool:
        futures = [
            [
                pool.submit(measure_return, task, seed, create_directory(arguments.runs, task.__name__))
                for seed in range(arguments.seeds)
            ]
            for task in tasks
        ]
        rows = [
            [task.__doc__, f"{task.step_budget:,}", " / ".join(f"{future.result():.2f}" for future in seeds)]
            for task, seeds in zip(tasks, futures, strict=True)
        ]
    publish("structured", ["task", "steps", f"return, of at most {EPISODE_LENGTH}"], rows, "spaces")


if __name__ == "__main__":
    main()
