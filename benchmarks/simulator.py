"""A routing task with a known optimum: a search of the environment itself, beside MaskablePPO at equal time.

python benchmarks/simulator.py [--seeds N]
"""

from pathlib import Path

from harness import ROOT, create_parser, publish, run_peer, train
from peers.routing import compute_mean_gap

from lzero_ext import load

SIMULATION_COUNTS = (0, None, 400)  # None is the run's own
COMMAND = f"zoo train {ROOT}/benchmarks/peers/routing.py policy.type=gumbel_alphazero"


def compute_agent_gap(run: Path, simulations: int | None) -> float:
    agent = load(run, simulations, checkpoint="latest")  # as for the peer, no checkpoint is selected
    return compute_mean_gap(lambda observations, envs: agent.act_batch(observations, states=envs))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=1, metavar="N")
    arguments, rows = parser.parse_args(), []
    for seed in range(arguments.seeds):
        run = train(COMMAND, seed, arguments.runs)
        gaps = [compute_agent_gap(run.directory, simulations) for simulations in SIMULATION_COUNTS]
        for settings in ("default", "tuned"):
            gaps.append(run_peer("sb3_contrib", "maskable_ppo.py", arguments.runs, settings, seed, run.seconds)["gap"])
        rows.append([seed, round(run.seconds), *(f"{gap:.1%}" for gap in gaps)])
    header = ["seed", "seconds", "no search", "default search", "400 simulations", "MaskablePPO", "MaskablePPO, tuned"]
    publish("routing", header, rows, "games")


if __name__ == "__main__":
    main()
