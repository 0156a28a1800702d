"""What the benchmarks share: peers in venvs of their own, timed commands, plain scoring, and the manual's tables."""

import argparse
import functools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[1]
CORES = len(os.sched_getaffinity(0))
PEERS = {  # the Python version, and the arguments of `uv pip install`
    "openspiel": ("3.14", "open-spiel==2.0.2 jax flax optax chex orbax-checkpoint"),
    "sb3_contrib": ("3.14", "sb3-contrib"),
    "sbx": ("3.14", "sbx-rl==0.28.0 gymnasium[box2d,mujoco] setuptools --no-build-isolation-package box2d-py"),
    "lightzero": ("3.11", "lightzero==0.2.0 box2d kornia numba opencv-python-headless<4.12 protobuf<6 torch<2.13"),
}
EPISODES = 100
FIRST_TEST_SEED = 2**31  # runs draw their episodes' seeds from below it


class Run(NamedTuple):
    directory: Path
    seconds: float  # of the whole command

    @property
    def summary(self) -> dict[str, Any]:
        return json.loads((self.directory / "summary.json").read_text())

    @property
    def steps(self) -> int:
        return self.summary["env_steps"]

    @property
    def records(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in (self.directory / "metrics.jsonl").read_text().splitlines()]


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks"), help="the directory for runs and peers")
    return parser


def run_parts(description: str | None, *parts: Callable[[Path], None]) -> None:
    """Run the parts that the command line names, or else all. `measure_sizes` is named `sizes`."""
    parser, by_name = create_parser(description), {part.__name__.removeprefix("measure_"): part for part in parts}
    parser.add_argument("parts", nargs="*", metavar="PART")
    arguments = parser.parse_args()
    for name in arguments.parts or by_name:
        by_name[name](arguments.runs)


def create_directory(output_directory: Path, name: str) -> Path:
    output_directory.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=output_directory)).absolute()


def time_command(*argv: str) -> float:
    """Return the seconds that `python ARGV` takes."""
    start = time.monotonic()
    subprocess.run([sys.executable, *argv], stdout=sys.stderr, check=True)
    return time.monotonic() - start


def train(command: str, seed: int, output_directory: Path) -> Run:
    """Run `python -m COMMAND`."""
    directory = create_directory(output_directory, f"seed{seed}")
    return Run(directory, time_command("-m", *command.split(), f"seed={seed}", f"exp_name={directory}"))


def install_peer(name: str, output_directory: Path) -> Path:
    """Return the Python of the peer's venv, which is created on first use."""
    (version, requirements), venv = PEERS[name], output_directory.absolute() / f"{name}-venv"
    if not (venv / "ready").exists():
        uv = [sys.executable, "-m", "uv", "--quiet", "--no-config", "--system-certs"]
        subprocess.run([*uv, "venv", "--allow-existing", "--python", version, venv], check=True)
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "-p", venv, *requirements.split()], check=True)
        (venv / "ready").touch()
    return venv / "bin/python"


def run_peer(name: str, script: str, output_directory: Path, *argv: object) -> Any:
    """Run a script of `peers/` in that peer's venv. Its last line is its result, as JSON."""
    command = [install_peer(name, output_directory), ROOT / "benchmarks/peers" / script, *map(str, argv)]
    environ = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}  # LightZero has a `zoo` too
    output = subprocess.check_output(command, cwd=create_directory(output_directory, name), env=environ, text=True)
    return json.loads(output.splitlines()[-1])


def evaluate_in_gymnasium(
    run: Path, env_id: str, simulations: int | None = None, episodes: int = EPISODES
) -> list[float]:
    """Return those of `load(run).act` in plain gymnasium, on episodes that the run has not seen."""
    seeds = range(FIRST_TEST_SEED, FIRST_TEST_SEED + episodes)
    return list(_get_pool().map(functools.partial(_run_episode, run, env_id, simulations), seeds))


@functools.cache
def _get_pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(CORES, mp_context=get_context("spawn"))


@functools.lru_cache(1)
def _load_agent(run: Path, simulations: int | None) -> Any:
    from lzero_ext import load

    return load(run, simulations)


def _run_episode(run: Path, env_id: str, simulations: int | None, seed: int) -> float:
    import gymnasium

    agent, env, total, done = _load_agent(run, simulations), gymnasium.make(env_id), 0.0, False
    observation, _ = env.reset(seed=seed)
    agent.reset()
    while not done:
        observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
        total, done = total + float(reward), terminated or truncated
    return total


def publish(name: str, header: Sequence[str], rows: Iterable[Sequence[object]], page: str = "speed") -> None:
    """Print a table, and replace the one that follows `<!-- name -->` in the manual."""
    table = "".join(f"| {' | '.join(map(str, row))} |\n" for row in (header, ["---"] * len(header), *rows))
    print(table, flush=True)
    marker, path = f"<!-- {name} -->\n", ROOT / f"docs/{page}.md"
    path.write_text(re.sub(rf"{marker}(\|.*\n)*", lambda _: marker + table, path.read_text()))
