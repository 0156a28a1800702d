"""Moves as a person types and reads them. Rows and columns count from 1."""

import numpy as np

from zoo.board_games.rules import Game


def format_move(game: Game, action: int) -> str:
    if game.gravity:
        return f"column {action + 1}"
    return f"row {action // game.columns + 1}, column {action % game.columns + 1}"


def read_move(game: Game, action_mask: np.ndarray) -> int:
    """Ask until the answer is a legal move."""
    form, limits = ("a column", [game.columns]) if game.gravity else ("a row and a column", [game.rows, game.columns])
    while True:
        tokens = input(f"Your move ({form}): ").replace(",", " ").split()
        if len(tokens) != len(limits) or not all(
            token.isdecimal() and 1 <= int(token) <= limit for token, limit in zip(tokens, limits, strict=True)
        ):
            print(f"Type {form}, such as {' '.join('1' * len(limits))} or {' '.join(map(str, limits))}.")
        elif action_mask[action := int(np.ravel_multi_index([int(token) - 1 for token in tokens], limits))]:
            return action
        else:
            print(f"There is no room in {format_move(game, action)}.")
