"""What planning buys: the scores of trained agents with no search, and with searches of three sizes.

    python benchmarks/planning.py RUN...

Each run is of a gymnasium task, or of Connect4.
"""

from pathlib import Path

from harness import create_parser, publish
from zoo_table import count_wins

from lzero_ext.tools.saved_run import SavedRun
from zoo.board_games.connect4.envs.connect4_env import Connect4Env

SIMULATIONS, EPISODES, ROLLOUTS = (0, 8, 32, 128), 100, 1000


def score(run: Path, simulations: int) -> str:
    stored = SavedRun(str(run), simulations=simulations)
    if stored.agent.spec.game is not None:
        return count_wins(Connect4Env(), stored.agent, ROLLOUTS).split()[0]
    return f"{stored.evaluate(EPISODES, seed=0).mean_return:.1f}"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("agents", type=Path, nargs="+", metavar="RUN")
    rows = [[SavedRun(str(run)).env_id, *(score(run, n) for n in SIMULATIONS)] for run in parser.parse_args().agents]
    publish("planning", ["agent", "no search", *(f"{n} simulations" for n in SIMULATIONS[1:])], rows)


if __name__ == "__main__":
    main()
