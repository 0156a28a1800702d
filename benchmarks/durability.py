"""Exact resume after SIGKILL, the cost of checkpoints, and memory growth.

python benchmarks/durability.py [kills] [saving] [memory]
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil

from lzero_ext import train
from lzero_ext.training.checkpoint import CheckpointCallback
from lzero_ext.training.run_directory import RunDirectory

KILL_COUNT = 20
WALKER = (
    "-m zoo.box2d.bipedalwalker.config max_env_step=20000 policy.random_collect_steps=2000 policy.eval_freq=100 "
    "policy.replay_buffer_size=4000 env.n_evaluator_episode=1 env.eval_max_episode_steps=100"
)
# Few updates, so that checkpoints take the largest possible share of the time.
LANDER = "LunarLanderContinuous-v3"
FAST_CONFIG = {"env": {"collector_env_num": 128, "stop_value": None, "n_test_episode": 5}}


def kills(root: Path) -> str:
    """Each kill comes within 5 s of the run's first line. Every fourth waits for a checkpoint write."""

    def read_results(run: Path) -> object:
        records = [{**record, "wall_seconds": 0} for record in RunDirectory(run).metrics.read()]
        return records, [path.read_bytes() for path in sorted(run.glob("checkpoints/*/model.safetensors"))]

    def start(name: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, *WALKER.split(), f"exp_name={root / name}", "--resume"], stdout=subprocess.PIPE
        )

    start("whole").communicate()
    rng, kill_count, mid_write_count, saves = np.random.default_rng(0), 0, 0, root / "killed/checkpoints/latest"
    for number in range(KILL_COUNT):
        with start("killed") as run:
            assert run.stdout is not None
            print(run.stdout.readline().decode(), end="", file=sys.stderr)
            start_time = time.time()
            if number % 4:
                time.sleep(rng.uniform(0, 5))
            while not number % 4 and run.poll() is None and not has_partial_file(saves, start_time):
                time.sleep(0.0002)
            kill_count += run.poll() is None
            run.kill()
        mid_write_count += has_partial_file(saves, start_time)
    start("killed").communicate()
    same = read_results(root / "whole") == read_results(root / "killed")
    return (
        f"{kill_count} kills, {mid_write_count} of them in a write: weights and metrics {'match' if same else 'DIFFER'}"
    )


def has_partial_file(directory: Path, start_time: float) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return any(path.stat().st_mtime > start_time for path in directory.glob(".*.partial"))
    return False


def saving(root: Path) -> str:
    costs, save = [], CheckpointCallback.save

    def save_timed(callback: CheckpointCallback) -> None:
        started = time.monotonic()
        save(callback)
        costs.append(time.monotonic() - started)

    policy = {"replay_buffer_size": 1_000_000, "replay_ratio": 0.001}
    with mock.patch.object(CheckpointCallback, "save", save_timed):
        train(LANDER, {**FAST_CONFIG, "exp_name": root, "max_env_step": 1_500_000, "policy": policy})
    seconds = json.loads((root / "summary.json").read_text())["wall_seconds"]
    size = sum(path.stat().st_size for path in root.glob("checkpoints/*/*")) / 1e6
    return (
        f"{len(costs)} saves took {sum(costs) / seconds:.1%} of {seconds:.0f} s; "
        f"the longest took {max(costs):.2f} s, and they hold {size:.0f} MB"
    )


def memory(root: Path) -> str:
    rss_megabytes, step = {}, CheckpointCallback.__call__

    def call_and_sample(callback: CheckpointCallback, ctx: object) -> None:
        step(callback, ctx)
        rss_megabytes[ctx.env_step // 50_000] = psutil.Process().memory_info().rss / 1e6

    policy = {"replay_buffer_size": 50_000, "replay_ratio": 0.004, "eval_freq": 100}
    with mock.patch.object(CheckpointCallback, "__call__", call_and_sample):
        train(LANDER, {**FAST_CONFIG, "exp_name": root, "max_env_step": 500_000, "policy": policy})
    return "MB after each filling of the replay buffer: " + ", ".join(
        f"{rss_megabytes[filling]:.0f}" for filling in range(10)
    )


def main() -> None:
    measures = {measure.__name__: measure for measure in (kills, saving, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(measures))
    for name in parser.parse_args().names:
        with tempfile.TemporaryDirectory() as root, contextlib.redirect_stdout(sys.stderr):
            result = measures[name](Path(root))
        print(f"{name}: {result}", flush=True)


if __name__ == "__main__":
    main()
