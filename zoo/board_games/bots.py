"""Fixed opponents. Each scores the moves of a position, and `select_best_move` samples one of the best."""

import numpy as np

from lzero_ext.utils.jit import jit
from zoo.board_games.rules import (
    DIRECTIONS,
    Game,
    apply_move,
    get_action_mask,
    get_longest_line,
    get_target_cell,
    is_winning_move,
)

WIN, BLOCK = 1e9, 1e8


def select_best_move(scores: np.ndarray, action_mask: np.ndarray, rng: np.random.Generator) -> int:
    return int(rng.choice(np.flatnonzero(action_mask & (scores == scores[action_mask].max()))))


@jit
def score_tactical_moves(game: Game, board: np.ndarray, player: int) -> np.ndarray:
    """Return scores (K,) that prefer a win, and then blocking a win. All other moves score 0."""
    action_mask = get_action_mask(game, board)
    scores = np.zeros(len(action_mask))
    for action in np.flatnonzero(action_mask):
        scores[action] = WIN * is_winning_move(game, board, player, action) + BLOCK * is_winning_move(
            game, board, 3 - player, action
        )
    return scores


@jit
def score_safe_moves(game: Game, board: np.ndarray, player: int) -> np.ndarray:
    """After tactical moves, prefer one that allows the opponent no win and makes the longest line."""
    scores = score_tactical_moves(game, board, player)
    for action in np.flatnonzero(get_action_mask(game, board)):
        row, column = get_target_cell(game, board, action)
        allows_win = (score_tactical_moves(game, apply_move(game, board, player, action), 3 - player) >= WIN).any()
        scores[action] += get_longest_line(board, row, column, player) - game.line * allows_win
    return scores


@jit
def _score_cell(game: Game, board: np.ndarray, row: int, column: int, player: int) -> float:
    """Return a cell's value for `player`: the sum, over directions, of the score of its fullest open line."""
    total = 0.0
    for down, right in DIRECTIONS:
        best = 0.0
        for back in range(game.line):
            score = 1.0
            for along in range(-back, game.line - back):
                r, c = row + along * down, column + along * right
                if not (0 <= r < game.rows and 0 <= c < game.columns) or board[r, c] == 3 - player:
                    score = 0.0
                elif board[r, c] == player:
                    score *= 3
            best = max(best, score)
        total += best
    return total


@jit
def score_heuristic_moves(game: Game, board: np.ndarray, player: int) -> np.ndarray:
    """After tactical moves, prefer the cell with the highest value for either player; `player` on a tie."""
    scores = score_tactical_moves(game, board, player)
    for action in np.flatnonzero(get_action_mask(game, board)):
        row, column = get_target_cell(game, board, action)
        own, other = _score_cell(game, board, row, column, player), _score_cell(game, board, row, column, 3 - player)
        scores[action] += max(own + 0.5, other)
    return scores


def score_with_alpha_beta(game: Game, board: np.ndarray, player: int, depth: int) -> np.ndarray:
    """Return each move's minimax value: 1, -1, or 0 for a draw or for none within `depth` moves."""
    action_mask = get_action_mask(game, board)
    scores = np.zeros(len(action_mask))
    for action in np.flatnonzero(action_mask):
        scores[action] = _run_negamax(game, board, player, action, depth)
    return scores


@jit
def _run_negamax(game: Game, board: np.ndarray, player: int, action: int, depth: int) -> int:
    """Negamax with alpha-beta pruning, on an explicit stack: numba cannot cache a recursive function."""
    if is_winning_move(game, board, player, action):
        return 1
    boards = np.empty((depth + 1, *board.shape), np.int8)
    alpha, beta, next_move = np.full(depth + 1, -1), np.full(depth + 1, 1), np.zeros(depth + 1, np.int64)
    boards[1], ply = apply_move(game, board, player, action), 1
    moves = np.empty((depth + 1, len(get_action_mask(game, board))), np.bool_)
    moves[1] = get_action_mask(game, boards[1])
    while True:
        to_play, action_mask, move = player if ply % 2 == 0 else 3 - player, moves[ply], next_move[ply]
        if ply == depth or (move == 0 and not action_mask.any()):
            value = 0
        elif move < len(action_mask) and alpha[ply] < beta[ply]:
            next_move[ply] += 1
            if action_mask[move] and is_winning_move(game, boards[ply], to_play, move):
                alpha[ply] = 1
            elif action_mask[move] and ply + 1 == depth:
                alpha[ply] = max(alpha[ply], 0)
            elif action_mask[move]:
                boards[ply + 1] = apply_move(game, boards[ply], to_play, move)
                alpha[ply + 1], beta[ply + 1], next_move[ply + 1] = -beta[ply], -alpha[ply], 0
                ply += 1
                moves[ply] = get_action_mask(game, boards[ply])
            continue
        else:
            value = alpha[ply]
        if ply == 1:
            return -value
        ply -= 1
        alpha[ply] = max(alpha[ply], -value)


@jit
def _run_rollout(game: Game, board: np.ndarray, player: int, rng: np.random.Generator) -> float:
    """Return the result of a random rollout, for `player`, who is to move."""
    to_play = player
    for _ in range(np.count_nonzero(board == 0)):
        moves = np.flatnonzero(get_action_mask(game, board))
        action = moves[int(rng.random() * len(moves))]
        if is_winning_move(game, board, to_play, action):
            return 1.0 if to_play == player else -1.0
        board, to_play = apply_move(game, board, to_play, action), 3 - to_play
    return 0.0


@jit
def score_with_uct(game: Game, board: np.ndarray, player: int, rollouts: int, rng: np.random.Generator) -> np.ndarray:
    """Return the root visit counts (K,) of UCT with random rollouts. It is independent of the agents' search."""
    actions = len(get_action_mask(game, board))
    child, visits = np.zeros((rollouts + 1, actions), np.int64), np.zeros((rollouts + 1, actions))
    value_sums = np.zeros((rollouts + 1, actions))
    for new in range(1, rollouts + 1):
        node, position, to_play, result = 0, board, player, 0.0
        path = []
        while get_action_mask(game, position).any():
            counts = visits[node] + 1e-9
            bound = (
                value_sums[node] / counts
                + np.sqrt(2 * np.log(visits[node].sum() + 2) / counts)
                + 1e-6 * rng.random(actions)
            )
            action = int(np.where(get_action_mask(game, position), bound, -np.inf).argmax())
            path.append((node, action))
            if is_winning_move(game, position, to_play, action):
                result = 1.0
                break
            position, to_play = apply_move(game, position, to_play, action), 3 - to_play
            if child[node, action] == 0:
                child[node, action], result = new, -_run_rollout(game, position, to_play, rng)
                break
            node = child[node, action]
        for node, action in path[::-1]:
            visits[node, action] += 1
            value_sums[node, action] += result
            result = -result
    return visits[0]
