"""Untuned tasks: `python -m zoo train ID` beside five minutes of SBX's TQC.

    python benchmarks/by_id.py

Our run is stopped after half of that time, start-up included, and its best agent so far is scored on held-out episodes.
"""

import contextlib
import subprocess
import sys
from pathlib import Path
from statistics import mean

from harness import create_directory, create_parser, evaluate_in_gymnasium, publish, run_peer

IDS = ["LunarLanderContinuous-v3", "Hopper-v5", "HalfCheetah-v5"]
PEER_SECONDS, EPISODES = 300, 50


def measure_own(env_id: str, seed: int, output_directory: Path) -> float:
    directory = create_directory(output_directory, env_id)
    command = [sys.executable, "-m", "zoo", "train", env_id, f"seed={seed}", f"exp_name={directory}"]
    command.append("env.stop_value=null")  # or it would stop at the id's own threshold
    with subprocess.Popen(command, stdout=sys.stderr) as process:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(PEER_SECONDS / 2)
        process.terminate()
    return mean(evaluate_in_gymnasium(directory, env_id, episodes=EPISODES))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    arguments, rows = parser.parse_args(), []
    for env_id in IDS:
        (peer_result,) = run_peer(
            "sbx", "sbx_train.py", arguments.runs, "tqc", env_id, arguments.seed, "--seconds", PEER_SECONDS
        )
        rows.append(
            [env_id, f"{peer_result['score']:,.0f}", f"{measure_own(env_id, arguments.seed, arguments.runs):,.0f}"]
        )
        print(rows[-1], flush=True)
    publish("by-id", ["task", f"TQC after {PEER_SECONDS} s", f"lzero-ext within {PEER_SECONDS // 2} s"], rows)


if __name__ == "__main__":
    main()
