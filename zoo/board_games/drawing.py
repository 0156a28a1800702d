"""Boards as text and as images."""

import numpy as np

from zoo.board_games.rules import Game

MARKS = ".XO"
BACKGROUND_COLOR, COLORS = (222, 184, 120), np.array([(196, 158, 96), (30, 30, 34), (246, 244, 238)], np.uint8)


def render_text(game: Game, board: np.ndarray) -> str:
    """Rows and columns are numbered from 1, as a person types them."""
    lines = ["   " + "".join(f"{column + 1:3}" for column in range(game.columns))]
    for number, row in enumerate(board, 1):
        lines.append(f"{'' if game.gravity else number:3}" + "".join(f"{MARKS[stone]:>3}" for stone in row))
    return "\n".join(lines)


def render_image(board: np.ndarray, cell: int) -> np.ndarray:
    """Return an RGB array with `cell` pixels a side for each cell."""
    across = np.linspace(-1, 1, cell)
    inside = np.tile(np.hypot(across[:, None], across) < 0.85, board.shape)
    return np.where(inside[..., None], COLORS[board.repeat(cell, 0).repeat(cell, 1)], BACKGROUND_COLOR).astype(np.uint8)
