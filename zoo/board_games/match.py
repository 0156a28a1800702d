"""One game on a board, as a gymnasium environment."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from lzero_ext.envs.game import RENDER_METADATA, TurnBasedEnv
from zoo.board_games import bots, rules
from zoo.board_games.drawing import render_image, render_text
from zoo.board_games.keys import BoardGameConfig
from zoo.board_games.terminal import format_move, read_move

MCTS_ROLLOUTS = 50
SEARCH_DEPTH = 4  # moves, on a board too large to search to its end
RULE_BASED_BOTS = {"v0": bots.score_tactical_moves, "rule": bots.score_safe_moves, "v1": bots.score_heuristic_moves}


class Match(TurnBasedEnv):
    metadata, render_mode, player_count = RENDER_METADATA, "rgb_array", 2

    def __init__(self, cfg: BoardGameConfig) -> None:
        self.cfg, self.game = cfg, cfg.game
        self.simulator = rules.BoardGameSimulator(self.game, 0.5 if cfg.scale else 1.0, cfg.channel_last)
        self.board, self.player, self.winner = np.zeros(self.game[:2], np.int8), 1, 0
        self.action_space = Discrete(self.simulator.action_count)
        self.observation_space = Box(0, 2 * self.simulator.scale, self._get_observation().shape)
        self._self_play = cfg.battle_mode == "self_play_mode"

    @property
    def action_mask(self) -> np.ndarray:
        return rules.get_action_mask(self.game, self.board)

    @property
    def is_done(self) -> bool:
        return bool(self.winner) or not self.action_mask.any()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        first, stones = (options or {}).get("start_player_index", 0), (options or {}).get("init_state")
        if first not in (0, 1):
            raise ValueError(f"start_player_index is 0 or 1: got {first!r}")
        self.board = np.zeros_like(self.board) if stones is None else self._validate_board(np.asarray(stones))
        self.player, self.winner = int(first) + 1, rules.get_winner(self.game, self.board)
        self._display()
        return self._get_observation(), self._get_info()

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        cfg, agent, replaced = self.cfg, self.player, {}
        if self.is_done:
            raise RuntimeError("the game is over: call reset() before step()")
        probability = cfg.prob_random_agent or cfg.prob_expert_agent
        if self._self_play and probability and self.np_random.random() < probability:
            action = self.select_bot_move() if cfg.prob_expert_agent else self._sample_random_move()
            replaced["played_action"] = action
        self.apply_move(action)
        if not self._self_play and not self.is_done:
            is_human = cfg.agent_vs_human and cfg.battle_mode == "eval_mode"
            self.apply_move(self.read_human_move() if is_human else self.select_bot_move())

        def get_result(player: int) -> float:
            return 0.0 if not self.winner else 1.0 if self.winner == player else -1.0

        info = {**self._get_info(), **replaced, "result": get_result(1 if self._self_play else agent)}
        return self._get_observation(), get_result(agent), self.is_done, False, info

    def apply_move(self, action: int) -> None:
        """Apply one legal move for the current player."""
        self.winner = self.player * rules.is_winning_move(self.game, self.board, self.player, action)
        self.board, self.player = rules.apply_move(self.game, self.board, self.player, action), 3 - self.player
        self._display()

    def select_bot_move(self) -> int:
        position, rng = (self.game, self.board, self.player), self.np_random
        if self.cfg.prob_random_action_in_bot and rng.random() < self.cfg.prob_random_action_in_bot:
            return self._sample_random_move()
        match self.cfg.bot_action_type:
            case "mcts":
                scores = bots.score_with_uct(*position, MCTS_ROLLOUTS, rng)
            case "alpha_beta_pruning":
                depth = self.board.size if self.board.size <= 9 else SEARCH_DEPTH
                scores = bots.score_with_alpha_beta(*position, depth)
            case name:
                scores = RULE_BASED_BOTS[name](*position)
        return bots.select_best_move(scores, self.action_mask, rng)

    def read_human_move(self) -> int:
        print(self.format_state())
        return read_move(self.game, self.action_mask)

    def read_action(self, legal_actions: list[int]) -> int:
        return read_move(self.game, self.action_mask)

    def format_state(self) -> str:
        return render_text(self.game, self.board)

    def format_action(self, action: int) -> str:
        return format_move(self.game, action)

    def render(self) -> Any:
        return render_image(self.board, 6 * self.cfg.screen_scaling)

    def _sample_random_move(self) -> int:
        return int(self.np_random.choice(np.flatnonzero(self.action_mask)))

    def _get_observation(self) -> np.ndarray:
        return self.simulator.format_planes(rules.encode_planes(self.board, self.player))

    def _get_info(self) -> dict[str, Any]:
        return {
            "action_mask": self.action_mask,
            "to_play": self.player if self._self_play else -1,
            "board": self.board.ravel().tolist() if self.game.gravity else self.board.copy(),
            "current_player_index": self.player - 1,
        }

    def _validate_board(self, stones: np.ndarray) -> np.ndarray:
        if stones.shape not in (self.board.shape, (self.board.size,)) or not np.isin(stones, (0, 1, 2)).all():
            raise ValueError(f"init_state is a board of shape {self.board.shape} that holds 0, 1 and 2: got {stones}")
        board = stones.astype(np.int8, order="C").reshape(self.board.shape)
        if self.game.gravity and ((board[:-1] > 0) & (board[1:] == 0)).any():
            raise ValueError(f"init_state has a stone above an empty cell: got {board}")
        return board

    def _display(self) -> None:
        if self.cfg.render_mode == "state_realtime_mode":
            print(render_text(self.game, self.board), end="\n\n")
        elif self.cfg.render_mode == "image_realtime_mode":
            import pygame

            surface = pygame.surfarray.make_surface(self.render().swapaxes(0, 1))
            pygame.display.set_mode(surface.get_size()).blit(surface, (0, 0))
            pygame.event.pump()
            pygame.display.flip()
