"""How long a user waits: for one action of a trained walker, for the first update, and for help.

python benchmarks/latency.py RUN
"""

import functools
import subprocess
import sys
import time
import timeit
from pathlib import Path
from statistics import median

import gymnasium
import numpy as np
from harness import create_directory, create_parser, publish, time_command

from lzero_ext import load

WALKER, REPEATS, BATCH_SIZE = "zoo.box2d.bipedalwalker.config", 5, 256


def measure_act_seconds(run: Path, simulations: int | None) -> float:
    """The median seconds of an `act` that decides, over one episode. One that holds its action is not counted."""
    agent, env, seconds, done = load(run, simulations), gymnasium.make("BipedalWalker-v3"), [], False
    observation, _ = env.reset(seed=0)
    while not done:
        agent.reset()
        started = time.perf_counter()
        action = agent.act(observation)
        seconds.append(time.perf_counter() - started)
        observation, _, terminated, truncated, _ = env.step(action)
        done = terminated or truncated
    return median(seconds)


def measure_batch_seconds(run: Path) -> float:
    """The median seconds of an `act_batch` in which every row decides."""
    agent, env = load(run), gymnasium.make("BipedalWalker-v3")
    observations = np.array([env.reset(seed=seed)[0] for seed in range(BATCH_SIZE)])
    return median(timeit.repeat(lambda: agent.act_batch(observations), number=1, repeat=100))


def measure_startup_seconds(output_directory: Path) -> float:
    """The seconds from the command until a run of one update has logged its evaluation, which lasts one step."""
    directory, started = create_directory(output_directory, "start"), time.monotonic()
    metrics = directory / "metrics.jsonl"
    words = ["-m", WALKER, f"exp_name={directory}", "max_train_iter=1", "env.eval_max_episode_steps=1"]
    with subprocess.Popen([sys.executable, *words], stdout=sys.stderr) as process:
        while process.poll() is None and not (metrics.exists() and "eval_return" in metrics.read_text()):
            time.sleep(0.01)
        return time.monotonic() - started


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("run", type=Path, help="a trained walker")
    arguments = parser.parse_args()
    rows = [
        [f"`agent.act`, {name}", f"{1000 * measure_act_seconds(arguments.run, simulations):.2f} ms"]
        for name, simulations in (("with its search", None), ("with none", 0))
    ]
    batch_seconds = measure_batch_seconds(arguments.run)
    rows.append([f"`agent.act_batch` of {BATCH_SIZE}, with its search", f"{1000 * batch_seconds:.2f} ms"])
    waits = {"The walker's command, to the end of its first update": lambda: measure_startup_seconds(arguments.runs)}
    for words in ("zoo --help", "zoo list", f"{WALKER} --help"):
        waits[f"`python -m {words}`"] = functools.partial(time_command, "-m", *words.split())
    rows += [[name, f"{median(wait() for _ in range(REPEATS)):.2f} s"] for name, wait in waits.items()]
    publish("latency", ["wait for", "median"], rows)


if __name__ == "__main__":
    main()
