"""The figures of docs/multi-agent.md.

    python benchmarks/multi_agent.py [PART...]

The parts are rover, tag, treasure and update. With none named, all are run.
"""

import functools
import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import harness
import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from lzero_ext import load
from lzero_ext.algorithms.maac.config import MaacConfig
from lzero_ext.algorithms.maac.learner import Learner, TrainBatch
from lzero_ext.algorithms.maac.networks import Actors, Critic
from lzero_ext.api import run_training
from lzero_ext.tools.plots import open_figure
from lzero_ext.training.resume import resolve_run_config
from lzero_ext.training.sources import read_source
from lzero_ext.utils.graphs.backend import GraphFunction
from zoo.multi_agent import make_env
from zoo.multi_agent.parallel import ScriptedPrey
from zoo.multi_agent.rover import RoverSimulation

publish = functools.partial(harness.publish, page="multi-agent")
PAIRS = 4


def evaluate_team(env: Any, episodes: int, directory: Path | None) -> str:
    """In plain PettingZoo, by that run's team or at random: the mean over agents, with its standard error."""
    team, rng, returns = directory and load(directory), np.random.default_rng(0), []
    for seed in range(episodes):
        observations, _ = env.reset(seed=seed)
        returns.append(0.0)
        if team:
            team.reset()
        while env.agents:
            actions = team.act(observations) if team else {agent: rng.integers(5) for agent in env.agents}
            observations, rewards, *_ = env.step(actions)
            returns[-1] += mean(map(float, rewards.values()))
    return f"{mean(returns):.1f} ± {stdev(returns) / episodes**0.5:.1f}"


def plot_attention(directory: Path) -> float:
    """Draw where each rover's critic looks, by the tower that it has. Returns the mean weight on that one."""
    policy = run_training(resolve_run_config(read_source(str(directory)), resume=True), resume=True).policy
    simulation, weights = RoverSimulation(500, PAIRS, np.random.default_rng(0)), []
    for _ in range(25):
        observations = simulation.get_joint_observation()
        actions = np.array([each["action"] for each in load(directory).actor.select_actions(observations)])
        weights.append(policy.get_attention_weights(observations, actions).mean(1))
        simulation.step(*np.hsplit(actions, 2))
    to_towers = np.mean(weights, 0)[:, :PAIRS, PAIRS:]
    with open_figure(harness.ROOT / "docs/attention.png", (9, 2.5), "constrained") as figure:
        for rover, axes in enumerate(figure.subplots(1, PAIRS, sharey=True)):
            table = [to_towers[simulation.tower[:, rover] == tower, rover].mean(0) for tower in range(PAIRS)]
            image = axes.imshow(table, vmin=0, vmax=1, cmap="Blues")
            for (row, column), weight in np.ndenumerate(table):
                axes.text(column, row, f"{weight:.2f}", ha="center", va="center", color="wk"[int(weight < 0.5)])
            axes.set(title=f"rover {rover}", xlabel="tower attended to", xticks=range(PAIRS), yticks=range(PAIRS))
        figure.axes[0].set_ylabel("its own tower")
        figure.colorbar(image, ax=figure.axes)
    return float(np.take_along_axis(to_towers, simulation.tower[..., None], 2).mean())


def measure_rover(output_directory: Path) -> None:
    rows = []
    for kind, seed in (("learned", 0), ("learned", 1), ("uniform", 0)):
        done = harness.train(f"zoo.multi_agent.rover_tower.config policy.attention={kind}", seed, output_directory)
        summary, own = done.summary, ""
        if not rows:
            own = f"{plot_attention(done.directory):.2f}"
        score = f"{summary['eval_return']:.1f} ± {summary['eval_return_std'] / summary['eval_episodes'] ** 0.5:.1f}"
        half = next(
            each["eval_return"] for each in done.records if "eval_return" in each and 2 * each["env_step"] >= done.steps
        )
        rows.append([kind, seed, f"{done.steps // 25:,}", f"{done.seconds:.0f}", f"{half:.0f}", score, own])
    publish(
        "rover",
        ["attention", "seed", "episodes", "seconds", "return half-way", "return", "a rover's weight on its tower"],
        rows,
    )


def _beside_random(name: str, env: Any, episodes: int, output_directory: Path) -> None:
    done = harness.train(f"zoo.multi_agent.{name}.config", 0, output_directory)
    row = [
        f"{done.steps:,}",
        f"{done.seconds:.0f}",
        evaluate_team(env, episodes, done.directory),
        evaluate_team(env, episodes, None),
    ]
    publish(name, ["steps", "seconds", f"return over {episodes} episodes", "random play"], [row])


def measure_tag(output_directory: Path) -> None:
    _beside_random("tag", ScriptedPrey(make_env("simple_tag"), flees=True), 500, output_directory)


def measure_treasure(output_directory: Path) -> None:
    _beside_random("treasure", make_env("fullobs_collect_treasure"), 50, output_directory)


def get_min_seconds(work: Callable[[], object]) -> float:
    """The seconds of the quickest of eight calls."""
    times = []
    for _ in range(8):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def measure_update(output_directory: Path) -> None:
    torch.set_num_threads(1)
    rng, rows = np.random.default_rng(0), []
    square = torch.from_numpy(matrix := rng.random((1024, 1024), np.float32))
    recorded = GraphFunction(lambda left, right: (left @ right,), torch.device("cpu"))
    peak = (
        2
        * len(matrix) ** 3
        / min(get_min_seconds(lambda: square @ square), get_min_seconds(lambda: recorded(matrix, matrix)))
    )
    for cfg in (MaacConfig(hidden_size=128, num_heads=4, batch_size=1024), MaacConfig()):
        for agents in (8, 24):
            width, size, hidden = agents // 2 + 9, (agents, cfg.batch_size), cfg.hidden_size
            learner = Learner(Actors(width, [5] * agents, hidden), Critic(agents, width, 5, hidden, cfg.num_heads), cfg)
            observations, numbers, noise = (rng.random(size + each, np.float32) for each in ((width,), (), (5,)))
            batch = TrainBatch(
                observations, observations, rng.integers(5, size=size), numbers, numbers, numbers, noise, noise
            )
            with FlopCounterMode(display=False) as counter:
                learner.compute_gradients(*map(torch.from_numpy, batch))
            seconds = get_min_seconds(functools.partial(learner.update, batch))
            rate = counter.get_total_flops() / seconds
            figures = f"{1e3 * seconds:.1f}", f"{rate / 1e9:.0f}", f"{rate / peak:.0%} of {peak / 1e9:.0f}"
            rows.append([agents, cfg.batch_size, hidden, cfg.num_heads, *figures])
    publish("update", ["agents", "batch", "width", "heads", "ms", "GFLOP/s", "share of the peak"], rows)


if __name__ == "__main__":
    harness.run_parts(__doc__, measure_rover, measure_tag, measure_treasure, measure_update)
