"""Games against OpenSpiel's own MCTS, for our agents and for the peer's."""

from collections.abc import Callable, Sequence
from typing import Any

import pyspiel

TARGET_SCORE, SCREENING_GAME_COUNT = 0.8, 40
ROLLOUT_COUNT, UCT_C, MAX_MEMORY_MB = 1_000, 2.0, 1_000  # as in OpenSpiel's example, which also solves endgames


def play_against_mcts(name: str, select_actions: Callable[[list[Any]], Any], seeds: Sequence[int]) -> list[float]:
    """Return the agent's score in one game for each seed: 1, 0.5 or 0. It moves first if the seed is even."""
    game = pyspiel.load_game(name)
    states = {seed: game.new_initial_state() for seed in seeds}
    bots = {
        seed: pyspiel.MCTSBot(
            game, pyspiel.RandomRolloutEvaluator(1, seed), UCT_C, ROLLOUT_COUNT, MAX_MEMORY_MB, True, seed, False
        )
        for seed in seeds
    }
    while True:
        for seed, state in states.items():
            while not state.is_terminal() and state.current_player() != seed % 2:
                state.apply_action(bots[seed].step(state))
        if not (running := [state for state in states.values() if not state.is_terminal()]):
            return [(state.returns()[seed % 2] + 1) / 2 for seed, state in states.items()]
        for state, action in zip(running, select_actions(running), strict=True):
            state.apply_action(int(action))
