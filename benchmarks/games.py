"""OpenSpiel games from their names alone, against OpenSpiel's MCTS and beside OpenSpiel's AlphaZero.

    python benchmarks/games.py [breakthrough] [othello]

A part trains for at most 20 minutes. The peer then trains for twice as long as we needed to reach 80%.
"""

import functools
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from harness import CORES, create_directory, publish, run_parts, run_peer
from peers.openspiel_match import SCREENING_GAME_COUNT, TARGET_SCORE, play_against_mcts

SNAPSHOT_SECONDS = (75, 150, 300, 600, 1200)
PEER_TIME_FACTOR = 2
TEST_GAME_COUNT = 100


def train_with_snapshots(name: str, parameters: dict[str, int], directory: Path) -> dict[int, Path]:
    """Return copies of the latest model, by the seconds since the command started. The last is the final one."""
    keys = [f"env.kwargs.{key}={value}" for key, value in parameters.items()]
    command = [sys.executable, "-m", "zoo", "train", f"openspiel:{name}", *keys, f"exp_name={directory}/run"]
    start, snapshots, latest = time.monotonic(), {}, directory / "run/checkpoints/latest/model.safetensors"
    with subprocess.Popen(command, stdout=sys.stderr) as process:
        for seconds in SNAPSHOT_SECONDS:
            try:
                if process.wait(start + seconds - time.monotonic()):
                    raise subprocess.CalledProcessError(process.returncode, command)
                return snapshots | {round(time.monotonic() - start): latest}
            except subprocess.TimeoutExpired:
                snapshots[seconds] = directory / f"{seconds}.safetensors"
                shutil.copy(latest, snapshots[seconds])
        process.terminate()
    return snapshots


def play_games(model: Path, game: str, seeds: range) -> list[float]:
    from lzero_ext import load

    return play_against_mcts(game, load(model).act_batch, seeds)


def compute_score(model: Path, game: str, seeds: range) -> float:
    with ProcessPoolExecutor(CORES, mp_context=get_context("spawn")) as pool:
        shares = pool.map(functools.partial(play_games, model, game), (seeds[core::CORES] for core in range(CORES)))
        return sum(map(sum, shares)) / len(seeds)


def run_benchmark(name: str, parameters: dict[str, int], output_directory: Path) -> None:
    game = f"{name}({','.join(f'{key}={value}' for key, value in parameters.items())})"
    snapshots, rows = train_with_snapshots(name, parameters, create_directory(output_directory, name)), []
    *earlier, target_seconds = snapshots
    test_seeds = range(SCREENING_GAME_COUNT, SCREENING_GAME_COUNT + TEST_GAME_COUNT)
    final_row = ["ours", target_seconds, TEST_GAME_COUNT, compute_score(snapshots[target_seconds], game, test_seeds)]
    for seconds in earlier:
        score = compute_score(snapshots[seconds], game, range(SCREENING_GAME_COUNT))
        rows.append(["ours", seconds, SCREENING_GAME_COUNT, score])
        if score >= TARGET_SCORE:
            target_seconds = seconds
            break
    rows.append(final_row)
    print(rows, flush=True)
    peer_seconds = min(SNAPSHOT_SECONDS[-1], PEER_TIME_FACTOR * target_seconds)
    for result in run_peer("openspiel", "openspiel_alphazero.py", output_directory, game, peer_seconds):
        rows.append(["OpenSpiel's AlphaZero", result["seconds"], result["games"], result["score"]])
    header = ["agent", "seconds of training", "games", "score"]
    publish(name, header, [[*row[:-1], f"{row[-1]:.0%}"] for row in rows], "games")


def measure_breakthrough(output_directory: Path) -> None:
    run_benchmark("breakthrough", {"rows": 6, "columns": 6}, output_directory)


def measure_othello(output_directory: Path) -> None:
    run_benchmark("othello", {}, output_directory)


if __name__ == "__main__":
    run_parts(__doc__, measure_breakthrough, measure_othello)
