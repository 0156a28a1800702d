"""Training speed with the graph backend and in eager torch, on the walker's and CartPole's configs.

python benchmarks/graph_backend.py
"""

import contextlib
import io
import time
from pathlib import Path
from typing import Any
from unittest import mock

from harness import create_directory, create_parser, publish

from lzero_ext.api import run_training
from lzero_ext.models.world_model import WorldModel
from lzero_ext.training.config import join_configs, resolve_config
from zoo.box2d.bipedalwalker import config as walker
from zoo.classic_control.cartpole import config as cartpole

FIRST_TIMED_UPDATE, UPDATE_COUNT = 40, 400


def measure_speed(config: Any, is_eager: bool, output_directory: Path) -> float:
    """Return the environment steps per second, after tracing and before any evaluation."""
    marks: list[tuple[float, int]] = []

    def record_time(ctx: Any) -> None:
        if FIRST_TIMED_UPDATE <= ctx.train_iter < UPDATE_COUNT:
            marks.append((time.perf_counter(), ctx.env_step))

    env = {"stop_value": None, "eval_max_episode_steps": 2}
    keys = {"exp_name": create_directory(output_directory, "backend"), "max_train_iter": UPDATE_COUNT, "env": env}
    layers = join_configs(config.main_config, config.create_config), keys, {"policy": {"eval_freq": UPDATE_COUNT}}
    with mock.patch.object(WorldModel, "is_builtin", not is_eager), contextlib.redirect_stdout(io.StringIO()):
        run_training(resolve_config(*layers), callbacks=[record_time])
    return (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])


def main() -> None:
    output_directory, rows = create_parser(__doc__).parse_args().runs, []
    for name, config in (("BipedalWalker", walker), ("CartPole", cartpole)):
        graph, eager = (measure_speed(config, is_eager, output_directory) for is_eager in (False, True))
        rows.append([name, f"{eager:,.0f}", f"{graph:,.0f}", f"{graph / eager:.1f}x"])
    publish("backend", ["steps a second", "eager torch", "ONNX Runtime", "ratio"], rows)


if __name__ == "__main__":
    main()
