"""The rules of 2048, as pure functions. A board (4, 4) holds exponents: 0 for an empty cell, and n for 2**n."""

import numpy as np

from lzero_ext.utils.jit import jit

UP, RIGHT, DOWN, LEFT = range(4)
SIDE = 4
PLANES = 16


@jit
def slide(board: np.ndarray, direction: int) -> tuple[np.ndarray, int]:
    """Return the board after a move and before the new tile, and the sum of the merged tiles."""
    moved, score = np.zeros_like(board), 0
    for line in range(SIDE):
        source, target = (board[:, line], moved[:, line]) if direction in (UP, DOWN) else (board[line], moved[line])
        if direction in (RIGHT, DOWN):
            source, target = source[::-1], target[::-1]
        tile_count, may_merge = 0, False
        for tile in source:
            if tile and may_merge and target[tile_count - 1] == tile:
                target[tile_count - 1] += 1
                score, may_merge = score + (2 << tile), False
            elif tile:
                target[tile_count] = tile
                tile_count, may_merge = tile_count + 1, True
    return moved, score


@jit
def get_action_mask(board: np.ndarray) -> np.ndarray:
    """Return the mask (4,) of moves that change the board."""
    return np.array([(slide(board, direction)[0] != board).any() for direction in range(4)])


@jit
def spawn_tile(board: np.ndarray, tile: int, quantile: float) -> tuple[np.ndarray, int]:
    """Return the board with `tile` in the empty cell at `quantile` in [0, 1), and that cell. A full one is kept."""
    empty, next_board = np.flatnonzero(board.ravel() == 0), board.copy()
    if not len(empty):
        return next_board, 0
    cell = empty[int(quantile * len(empty))]
    next_board[cell // SIDE, cell % SIDE] = tile
    return next_board, cell


@jit
def encode_one_hot(board: np.ndarray) -> np.ndarray:
    """Return (16, 4, 4): a plane for the empty cells, then one for each tile. The last takes all from 32768 up."""
    planes = np.zeros((PLANES, SIDE, SIDE), np.uint8)
    for row, column in np.ndindex(board.shape):
        planes[min(int(board[row, column]), PLANES - 1), row, column] = 1
    return planes
