"""The results in docs/cluster.md. Every Ray here is on loopback.

    python benchmarks/cluster.py [PART...]

The parts are solving, scaling and messages. With none named, all are run.
"""

import contextlib
import functools
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import harness
import numpy as np

from lzero_ext.api import run_training
from lzero_ext.distributed.connection import LOOPBACK, QUIET
from lzero_ext.distributed.ray_collector import RayCollector
from lzero_ext.training.config import resolve_config
from lzero_ext.training.sources import read_file, read_overrides

publish = functools.partial(harness.publish, page="cluster")
CARTPOLE, WALKER = "zoo.classic_control.cartpole.config", "zoo.box2d.bipedalwalker.config"
SEARCH_BOUND = (
    "policy.num_simulations=200 policy.replay_ratio=0.002 policy.reanalyze_ratio=0.1 ray.decisions_per_batch=8"
)
# `ray start --address` refuses the setting that keeps Ray on loopback. This passes that check, and keeps the effect.
RAY = """
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER, services.get_node_ip_address = True, lambda *_: "127.0.0.1"
main()
"""


@contextlib.contextmanager
def start_two_nodes() -> Iterator[str]:
    """A cluster from `ray start`, with one core on each node. Yields its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = "{}:{}".format(*probe.getsockname())
    with contextlib.ExitStack() as stack:
        output_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (output_directory / "ray_bootstrap_config.yaml").write_text(
            "{}"
        )  # without it, the head queries clouds' metadata addresses
        stack.enter_context(mock.patch.dict(os.environ, RAY_AUTH_TOKEN=secrets.token_hex()))  # for drivers too
        settings = {**os.environ, **LOOPBACK, **QUIET, "HOME": str(output_directory)}
        head = ["--head", f"--port={address.partition(':')[2]}", "--include-dashboard=false"]
        for arguments in (head, [f"--address={address}"]):
            command = [
                sys.executable,
                "-uc",
                RAY,
                "start",
                "--block",
                "--num-cpus=1",
                '--resources={"TPU": 0}',
                *arguments,
            ]
            node = stack.enter_context(subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, text=True))
            stack.callback(node.terminate)
            next(line for line in node.stdout if "Ray runtime started" in line)
        yield address


def measure_solving(output_directory: Path) -> None:
    rows = []
    for cluster_name, cluster in (
        ("started by the run", contextlib.nullcontext("null")),
        ("two nodes", start_two_nodes()),
    ):
        with cluster as address:
            for name, module in (("CartPole", CARTPOLE), ("walker", WALKER)):
                run = harness.train(f"{module} ray.collectors=2 ray.address={address}", 0, output_directory)
                summary = run.summary
                max_staleness = max(each.get("weight_staleness", 0) for each in run.records)
                score = f"{summary['eval_return']:.0f}, " + ("solved" if summary["solved"] else "not solved")
                rows.append([name, cluster_name, f"{run.steps:,}", f"{run.seconds:.0f}", score, max_staleness])
    publish("solving", ["task", "Ray", "steps", "seconds", "return", "stalest weights, in updates"], rows)


def measure_scaling(output_directory: Path) -> None:
    rates = []
    for collectors in (1, 2):
        settings = (
            f"{SEARCH_BOUND} ray.collectors={collectors} max_env_step=24000 env.stop_value=null env.n_test_episode=1"
        )
        records = harness.train(f"{CARTPOLE} {settings}", 0, output_directory).records
        _, first, *_, last = (each for each in records if "eval_return" not in each)
        rates.append((last["env_step"] - first["env_step"]) / (last["wall_seconds"] - first["wall_seconds"]))
    row = [*(f"{rate:,.0f}" for rate in rates), f"{rates[1] / rates[0]:.2f}x"]
    publish("scaling", ["steps a second with one collector", "with two", "ratio"], [row])


def measure_messages(output_directory: Path) -> None:
    """What a batch costs the driver: the processor time of its messages, Ray's threads included, and of learning."""
    costs, collect = list[tuple[int, float, float, float]](), RayCollector.collect

    def collect_timed(collector: RayCollector) -> list:
        progress = collector._algorithm.progress
        steps, cpu_seconds, started = progress.env_steps, time.process_time(), time.perf_counter()
        transitions = collect(collector)
        costs.append((progress.env_steps - steps, time.process_time() - cpu_seconds, started, time.perf_counter()))
        return transitions

    rows = []
    for name, module, settings in (("walker", WALKER, ""), ("search-bound CartPole", CARTPOLE, SEARCH_BOUND)):
        arguments = (
            f"{settings} ray.collectors=1 max_env_step=14000 policy.random_collect_steps=1000 env.n_test_episode=1"
        )
        file = harness.ROOT / f"{module.replace('.', '/')}.py"
        costs.clear()
        with mock.patch.object(RayCollector, "collect", collect_timed):
            run_training(
                resolve_config(
                    read_file(file),
                    read_overrides(arguments.split()),
                    {"exp_name": harness.create_directory(output_directory, "cost")},
                )
            )
        steps, cpu_seconds, starts, ends = np.transpose(costs[len(costs) // 2 :])
        size, message_seconds, update_seconds = steps.mean(), cpu_seconds.mean(), np.median(starts[1:] - ends[:-1])
        max_rate = size / (message_seconds + update_seconds)
        rows.append(
            [name, f"{size:.0f}", f"{1e3 * message_seconds:.1f}", f"{1e3 * update_seconds:.1f}", f"{max_rate:,.0f}"]
        )
    header = ["config", "steps in a batch", "ms for its messages", "ms to learn from it", "most steps a second"]
    publish("messages", header, rows)


if __name__ == "__main__":
    harness.run_parts(__doc__, measure_solving, measure_scaling, measure_messages)
