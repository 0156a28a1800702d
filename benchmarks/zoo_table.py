"""Train the zoo's experiments with their defaults, and score each agent on held-out episodes.

    python benchmarks/zoo_table.py [WORD ...]

Prints a row of Markdown for each task whose name holds one of the words, or for every task.
Run it on an otherwise idle machine.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import EPISODES, create_parser, train

from lzero_ext import load
from lzero_ext.algorithms.agent import BaseAgent
from lzero_ext.entry import eval_muzero
from lzero_ext.training.sources import read_file
from zoo.board_games import bots, rules
from zoo.board_games.connect4.envs.connect4_env import Connect4Env
from zoo.board_games.env import BoardGameEnv
from zoo.board_games.gomoku.envs.gomoku_env import GomokuEnv
from zoo.board_games.tictactoe.envs.tictactoe_env import TicTacToeEnv


def get_mean_return(run: Path) -> str:
    """`eval_muzero` draws its episodes' seeds from a stream that training never reads."""
    mean, _ = eval_muzero([read_file(run / "config.yaml"), {}], model_path=run, num_episodes_each_seed=EPISODES)
    return f"{mean:,.0f}" if abs(mean) > 10 else f"{mean:.3f}"


def count_lost_lines(run: Path, perfect: bool) -> str:
    """Follow every reply at TicTacToe, or every reply that minimax could make, with the agent on each side."""
    env, agent = TicTacToeEnv(), load(run)
    game = env.cfg.game

    @functools.cache
    def losses(stones: tuple[int, ...], mover: int, side: int) -> int:
        obs = env.reset(mover - 1, stones)
        board, (over, winner) = env.board, env.get_done_winner()
        if over:
            return int(winner == 3 - side)
        moves = env.legal_actions
        if mover == side:
            moves = [agent.act(obs["observation"], obs["action_mask"], obs["to_play"])]
        elif perfect:
            results = bots.score_with_alpha_beta(game, board, mover, 9)[moves]
            moves = moves[results == results.max()]
        return sum(losses(tuple(rules.apply_move(game, board, mover, move).ravel()), 3 - mover, side) for move in moves)

    return f"{losses((0,) * 9, 1, 1) + losses((0,) * 9, 1, 2)} lost"


def count_wins(env: BoardGameEnv, agent: BaseAgent, rollouts: int = 0) -> str:
    """Against the environment's bot, or plain MCTS. The agent moves first in half of the games."""
    rng, won, lost = np.random.default_rng(0), 0, 0
    for seed in range(EPISODES):
        env.seed(seed)
        obs, done, side = env.reset(), False, 1 + seed % 2
        while not done:
            if env.current_player == side:
                move = agent.act(obs["observation"], obs["action_mask"], obs["to_play"])
            elif rollouts:
                visits = bots.score_with_uct(env.cfg.game, env.board, env.current_player, rollouts, rng)
                move = bots.select_best_move(visits, obs["action_mask"] == 1, rng)
            else:
                move = env.bot_action()
            obs, _, done, _ = env.step(move)
        won, lost = won + (env.get_done_winner()[1] == side), lost + (env.get_done_winner()[1] == 3 - side)
    return f"{won}-{EPISODES - won - lost}-{lost} against {'MCTS' if rollouts else env.cfg.bot_action_type}"


class Task(NamedTuple):
    command: str  # what follows `python -m zoo.`
    score: Callable[[Path], str] = get_mean_return
    seeds: tuple[int, ...] = (0, 1, 2)


LEARNED_MODELS = "muzero efficientzero gumbel_muzero sampled_muzero sampled_efficientzero stochastic_muzero"
TASKS = {
    **{
        f"CartPole-v1, {name}": Task(f"classic_control.cartpole.config policy.type={name}")
        for name in LEARNED_MODELS.split()
    },
    "Pendulum-v1": Task("classic_control.pendulum.config"),
    "LunarLander-v3": Task("box2d.lunarlander.config"),
    "LunarLanderContinuous-v3": Task("box2d.lunarlander.config env.env_id=LunarLanderContinuous-v3"),
    "MountainCar-v0": Task("classic_control.mountain_car.config"),
    "TicTacToe, alphazero": Task("board_games.tictactoe.config", functools.partial(count_lost_lines, perfect=False)),
    "TicTacToe, muzero": Task("board_games.tictactoe.muzero.config", functools.partial(count_lost_lines, perfect=True)),
    "Connect4": Task(
        "board_games.connect4.config",
        lambda run: ", ".join(count_wins(Connect4Env(), load(run), rollouts) for rollouts in (0, 1000)),
        seeds=(0,),
    ),
    "Gomoku": Task(
        "board_games.gomoku.config",
        lambda run: ", ".join(count_wins(GomokuEnv({"bot_action_type": bot}), load(run)) for bot in ("v1", "v0")),
        seeds=(0,),
    ),
    "2048": Task("game_2048.config", seeds=(0,)),
    "MiniGrid-DoorKey-5x5-v0": Task("minigrid.config"),
}


def measure(task: Task, seed: int, output_directory: Path) -> tuple[str, str, str]:
    """The score, the steps and the seconds of the whole command."""
    run = train(f"zoo.{task.command}", seed, output_directory)
    return task.score(run.directory), f"{run.steps / 1000:,.1f}k", f"{run.seconds:,.0f}"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    arguments = parser.parse_args()
    print("| task | score | steps | seconds |\n" + "| --- " * 4 + "|")
    for name, task in TASKS.items():
        if any(word in name for word in arguments.words):
            columns = zip(*(measure(task, seed, arguments.runs) for seed in task.seeds), strict=True)
            print(f"| {name} | " + " | ".join(" / ".join(column) for column in columns) + " |", flush=True)


if __name__ == "__main__":
    main()
