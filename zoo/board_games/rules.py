"""The rules of TicTacToe, Connect4 and Gomoku, as pure functions. The environments, bots and search all use these.

A board is int8 (rows, columns): 0 for an empty cell, and 1 or 2 for a player's stone.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lzero_ext.envs.simulator import SimulatorStep, Symmetry
from lzero_ext.utils.jit import jit

DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))


class Game(NamedTuple):
    rows: int
    columns: int
    line: int  # this many stones in a row win
    gravity: bool = False  # a move names a column, and the stone falls; or else it names a cell


@jit
def get_action_mask(game: Game, board: np.ndarray) -> np.ndarray:
    """Return the boolean mask (K,) of legal moves."""
    return board[0] == 0 if game.gravity else board.ravel() == 0


@jit
def get_target_cell(game: Game, board: np.ndarray, action: int) -> tuple[int, int]:
    """Return the cell that a legal move fills."""
    if not game.gravity:
        return action // game.columns, action % game.columns
    row = game.rows - 1
    while row > 0 and board[row, action]:
        row -= 1
    return row, action


@jit
def get_longest_line(board: np.ndarray, row: int, column: int, player: int) -> int:
    """Return the longest line of `player`'s stones through a cell, counting the cell as theirs."""
    longest = 0
    for down, right in DIRECTIONS:
        length = 1
        for sign in (1, -1):
            r, c = row + sign * down, column + sign * right
            while 0 <= r < board.shape[0] and 0 <= c < board.shape[1] and board[r, c] == player:
                length, r, c = length + 1, r + sign * down, c + sign * right
        longest = max(longest, length)
    return longest


@jit
def is_winning_move(game: Game, board: np.ndarray, player: int, action: int) -> bool:
    """Return whether this legal move wins."""
    row, column = get_target_cell(game, board, action)
    return get_longest_line(board, row, column, player) >= game.line


@jit
def apply_move(game: Game, board: np.ndarray, player: int, action: int) -> np.ndarray:
    """Return the board after a legal move."""
    next_board = board.copy()
    next_board[get_target_cell(game, board, action)] = player
    return next_board


@jit
def get_winner(game: Game, board: np.ndarray) -> int:
    """Return the player with a complete line, or 0."""
    for row, column in np.ndindex(board.shape):
        if board[row, column] and get_longest_line(board, row, column, board[row, column]) >= game.line:
            return int(board[row, column])
    return 0


@jit
def encode_planes(board: np.ndarray, player: int) -> np.ndarray:
    """Return (3, rows, columns): the stones of `player`, those of the opponent, and `player`'s number."""
    planes = np.empty((3, *board.shape), np.float32)
    for row, column in np.ndindex(board.shape):
        planes[0, row, column] = board[row, column] == player
        planes[1, row, column] = board[row, column] == 3 - player
        planes[2, row, column] = player
    return planes


@jit
def _decode_planes(planes: np.ndarray) -> tuple[np.ndarray, int]:
    """Invert `encode_planes`."""
    player, board = int(planes[2, 0, 0]), np.empty(planes.shape[1:], np.int8)
    for row, column in np.ndindex(board.shape):
        board[row, column] = player * planes[0, row, column] + (3 - player) * planes[1, row, column]
    return board, player


@jit
def _step_batch(
    game: Game, states: np.ndarray, actions: np.ndarray, outputs: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
) -> None:
    next_planes, to_play, action_mask, reward = outputs
    for n, action in enumerate(actions):
        board, player = _decode_planes(states[n])
        next_board = apply_move(game, board, player, action)
        next_planes[n], to_play[n] = encode_planes(next_board, 3 - player), 3 - player
        action_mask[n], reward[n] = get_action_mask(game, next_board), is_winning_move(game, board, player, action)


class BoardGameSimulator(NamedTuple):
    """A game as a `Simulator`. A state is the planes (3, rows, columns) that the player to move sees."""

    game: Game
    scale: float = 1.0
    channel_last: bool = False

    @property
    def action_count(self) -> int:
        return self.game.columns * (1 if self.game.gravity else self.game.rows)

    def format_planes(self, states: np.ndarray) -> np.ndarray:
        """Return the observations of planes (..., 3, rows, columns)."""
        return np.float32(self.scale) * (np.moveaxis(states, -3, -1) if self.channel_last else states)

    def observe(self, states: np.ndarray) -> dict[str, np.ndarray]:
        return {"observation": self.format_planes(states).reshape(len(states), -1)}

    def get_states(self, observation: Mapping[str, np.ndarray], obs_dicts: object = ()) -> SimulatorStep:
        states = self._parse_observations(observation["observation"])
        action_mask = np.array([get_action_mask(self.game, _decode_planes(planes)[0]) for planes in states])
        zeros = np.zeros(len(states), np.int64)
        return SimulatorStep(states, states[:, 2, 0, 0].astype(np.int64), action_mask, zeros, zeros > 0)

    def step(self, states: np.ndarray, actions: np.ndarray, quantiles: object = None) -> SimulatorStep:
        count = len(actions)
        outputs = (
            np.empty_like(states),
            np.empty(count, np.int64),
            np.empty((count, self.action_count), bool),
            np.empty(count),
        )
        _step_batch(self.game, states, actions, outputs)
        return SimulatorStep(*outputs, terminated=(outputs[3] > 0) | ~outputs[2].any(1))

    def get_symmetries(self) -> list[Symmetry]:
        cells = np.arange(self.game.rows * self.game.columns).reshape(self.game[:2])
        rotations = range(4 if self.game.rows == self.game.columns and not self.game.gravity else 1)
        symmetries = []
        for permuted in (np.rot90(grid, rotation) for grid in (cells, cells[:, ::-1]) for rotation in rotations):
            plane = np.arange(3)
            sources = (
                3 * permuted[..., None] + plane if self.channel_last else permuted + cells.size * plane[:, None, None]
            )
            symmetries.append(Symmetry(sources.ravel(), permuted.ravel()[: self.action_count]))
        return symmetries

    def _parse_observations(self, observations: np.ndarray) -> np.ndarray:
        shape = (self.game.rows, self.game.columns)
        states = np.moveaxis(observations.reshape(-1, *shape, 3), -1, 1) if self.channel_last else observations
        return np.ascontiguousarray(states.reshape(-1, 3, *shape) / np.float32(self.scale))
