"""Gomoku."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from lzero_ext.engine import ENV_REGISTRY
from lzero_ext.utils.config import Int
from zoo.board_games.env import BoardGameEnv
from zoo.board_games.keys import BoardGameConfig
from zoo.board_games.rules import Game


class GomokuConfig(BoardGameConfig):
    bot_action_type: Literal["v0", "v1", "alpha_beta_pruning"] = "v1"
    """The bot: v0 wins or blocks if it can, and is otherwise random. v1 otherwise takes the cell worth most to
    either player. alpha_beta_pruning looks four moves ahead."""
    board_size: Annotated[Int, Field(ge=5, le=20)] = 6
    """The board's side."""

    @property
    def game(self) -> Game:
        return Game(self.board_size, self.board_size, line=5)


@ENV_REGISTRY.register("gomoku")
class GomokuEnv(BoardGameEnv):
    """An action is board_size * row + column."""

    schema = GomokuConfig
    config: ClassVar[dict[str, Any]] = dict(type="gomoku", env_id="Gomoku", stop_value=2)
