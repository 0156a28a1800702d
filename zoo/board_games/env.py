"""What the board games' environments share: LightZero's members, over a `Match`."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from easydict import EasyDict
from numpy.typing import ArrayLike

from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.spaces.validation import validate_action_index
from zoo.board_games import rules
from zoo.board_games.keys import BoardGameConfig
from zoo.board_games.match import Match
from zoo.board_games.terminal import format_move


class BoardGameEnv(GymnasiumEnv):
    """An observation is three planes: the mover's stones, the opponent's, and the mover's number."""

    cfg: BoardGameConfig
    extra_obs_keys = ("board", "current_player_index")

    def __init__(self, cfg: Mapping[str, Any] | None = None) -> None:
        super().__init__(cfg)
        self.simulator = self._match.simulator
        self.game = self.cfg.model_dump(include={"type", "board_size", "scale", "channel_last"})
        self.opponent = "a person" if self.cfg.agent_vs_human else f"the {self.cfg.bot_action_type} bot"
        if self.cfg.render_mode == "image_savefile_mode":
            self._require_recording()
            self._gif_directory, self._video_directory = self.cfg.replay_path or ".", None

    @classmethod
    def create_evaluator_env_cfg(cls, cfg: Mapping[str, Any]) -> list[EasyDict]:
        return super().create_evaluator_env_cfg({**cfg, "battle_mode": "eval_mode"})

    def reset(self, start_player_index: int = 0, init_state: ArrayLike | None = None, **_: Any) -> Any:
        """Start from any position, with either player to move."""
        return super().reset(start_player_index=start_player_index, init_state=init_state)

    @property
    def board(self) -> np.ndarray:
        return self._match.board.copy()

    @property
    def current_player(self) -> int:
        return self._match.player

    @property
    def next_player(self) -> int:
        return 3 - self._match.player

    def current_state(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the observation, unscaled and scaled."""
        planes, simulator = rules.encode_planes(self._match.board, self._match.player), self._match.simulator
        return simulator._replace(scale=1.0).format_planes(planes), simulator.format_planes(planes)

    def get_done_winner(self) -> tuple[bool, int]:
        """The winner is -1 in a draw or an unfinished game."""
        return self._match.is_done, self._match.winner or -1

    def simulate_action(self, action: ArrayLike) -> Self:
        """Return a new environment in the state after `action`."""
        match, index = self._match, validate_action_index(action, self._match.action_mask)
        config = self.disable_outputs(self.cfg.model_dump()) | {"observation_format": self.cfg.observation_format}
        next_env = type(self)(config)
        if self._seed is not None:
            next_env.seed(self._seed)
        next_env.reset(self.next_player - 1, rules.apply_move(match.game, match.board, match.player, index))
        return next_env

    def bot_action(self) -> int:
        return self._match.select_bot_move()

    def human_to_action(self) -> int:
        return self._match.read_human_move()

    def action_to_string(self, action: int) -> str:
        return f"Play {format_move(self._match.game, action)}"

    def _build(self) -> Match:
        self._match = Match(self.cfg)
        return self._match

    def _get_episode_return(self, last_info: Mapping[str, Any]) -> float:
        return float(last_info["result"])
