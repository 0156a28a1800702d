"""How the cost of training grows with each size, and whether the interface matters. The figures of docs/speed.md.

    python benchmarks/growth.py [PART...]

The parts are sizes and interfaces. With none named, both are run. The machine must be otherwise idle.
"""

import contextlib
import io
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import gymnasium
import harness
import numpy as np
import psutil
from gymnasium.spaces import Box, Discrete

SECONDS, MIN_UPDATES = 5, 24
SIZES = {
    "environments": (1, 16, 256),
    "actions": (2, 100, 1_000),
    "simulations": (4, 80, 800),
    "transitions": (1_000, 100_000, 1_000_000),
    "numbers in an observation": (10, 1_000, 10_000),
    "steps in an episode": (10, 1_000, 10_000),
    "cells on a Gomoku board": (25, 100, 400),
}


class TimedError(Exception):
    """Ends a run that has been timed."""


class Noise(gymnasium.Env):
    """It costs almost nothing, so what is timed is the trainer."""

    def __init__(self, width: int = 10, actions: int = 2, length: int = 100) -> None:
        self.observation_space, self.action_space = Box(0, 1, (width,)), Discrete(actions)
        self._seen, self._length = np.random.default_rng(0).random((97, width), np.float32), length

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._steps = 0
        return self._seen[0], {}

    def step(self, action: int) -> Any:
        self._steps += 1
        return self._seen[(self._steps + action) % 97], action % 2, False, self._steps == self._length, {}


def get_settings(size: str, value: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of `Noise`, and the keys."""
    match size:
        case "environments":
            return {}, {"env.collector_env_num": value}
        case "actions":
            return {"actions": value}, {}
        case "simulations":
            return {}, {"policy.num_simulations": value}
        case "transitions":
            return {}, {"policy.random_collect_steps": value, "policy.replay_buffer_size": value}
        case "numbers in an observation":
            return {"width": value}, {"policy.replay_buffer_size": 50_000}
        case "steps in an episode":
            return {"length": value}, {"policy.random_collect_steps": 150_000}
    game = {"env.type": "gomoku", "env.env_id": "Gomoku", "env.board_size": round(value**0.5)}
    return {}, {**game, "policy.type": "gumbel_alphazero"}


def measure_cost(size: str, value: int, directory: Path) -> tuple[float, float]:
    """The seconds of one step while it learns, and the bytes that the run has added to its main process."""
    from lzero_ext.api import run_training
    from lzero_ext.training.config import resolve_config
    from lzero_ext.utils.config import nest

    (arguments, keys), marks = get_settings(size, value), list[tuple[float, int, int]]()
    gymnasium.register("Noise-v0", Noise, kwargs=arguments)

    def record_time(ctx: Any) -> None:
        if ctx.trajectories and ctx.train_iter >= 8:  # the first updates trace their graphs
            marks.append((time.perf_counter(), ctx.env_step, ctx.train_iter))
            if marks[-1][0] - marks[0][0] > SECONDS and ctx.train_iter - marks[0][2] >= MIN_UPDATES:
                raise TimedError(psutil.Process().memory_info().rss)

    defaults = {"exp_name": directory, "max_env_step": 10**7, "env.env_id": "Noise-v0", "policy.eval_freq": 10**6}
    before = psutil.Process().memory_info().rss
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            run_training(resolve_config(nest(defaults | keys)), callbacks=[record_time])
    except TimedError as timed:
        seconds, steps, _ = np.subtract(marks[-1], marks[0])
        return seconds / steps, timed.args[0] - before
    raise AssertionError("the run ended before it was timed")


def measure_sizes(output_directory: Path) -> None:
    rows = []
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for size, values in SIZES.items():
            costs = [
                pool.submit(measure_cost, size, each, harness.create_directory(output_directory, "growth")).result()
                for each in values
            ]
            seconds, memory = zip(*costs, strict=True)
            columns = (f"{each:,}" for each in values), (f"{1e3 * each:.2f}" for each in seconds)
            rows.append([size, *map(" / ".join, (*columns, (f"{each / 1e6:.0f}" for each in memory)))])
            print(rows[-1], file=sys.stderr, flush=True)
    harness.publish("sizes", ["size", "values", "ms for a step", "MB"], rows)


def measure_interfaces(output_directory: Path) -> None:
    rows = []
    for steps in (1_000, 30_000):
        directory, keys = (
            harness.create_directory(output_directory, "interfaces"),
            {"max_env_step": steps, "env": {"stop_value": None}},
        )
        config = {**keys, "env": {**keys["env"], "env_id": "Acrobot-v1"}}
        (directory / "config.py").write_text(f"main_config, create_config = {config}, {{}}")
        (directory / "keys.yaml").write_text(str(config).replace("None", "null"))
        into = (f"exp_name={directory / name}" for name in "abc")
        commands = (
            ["-m", "zoo", "train", "Acrobot-v1", f"max_env_step={steps}", "env.stop_value=null", next(into)],
            *(["-m", "zoo", "train", str(directory / name), next(into)] for name in ("config.py", "keys.yaml")),
            ["-c", f"import lzero_ext; lzero_ext.train('Acrobot-v1', {keys | {'exp_name': str(directory / 'd')}})"],
        )
        rows.append([f"{steps:,}", *(f"{harness.time_command(*words):.1f}" for words in commands)])
    harness.publish("interfaces", ["steps", "an id", "a Python file", "a YAML file", "`lzero_ext.train`"], rows)


if __name__ == "__main__":
    harness.run_parts(__doc__, measure_sizes, measure_interfaces)
