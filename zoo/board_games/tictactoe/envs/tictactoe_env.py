"""TicTacToe."""

from typing import Any, ClassVar, Literal

from lzero_ext.engine import ENV_REGISTRY
from zoo.board_games.env import BoardGameEnv
from zoo.board_games.keys import BoardGameConfig
from zoo.board_games.rules import Game


class TicTacToeConfig(BoardGameConfig):
    bot_action_type: Literal["v0", "alpha_beta_pruning"] = "v0"
    """The bot: v0 wins or blocks if it can, and is otherwise random. The other plays perfectly."""
    board_size: Literal[3] = 3
    """The board's side."""

    @property
    def game(self) -> Game:
        return Game(3, 3, line=3)


@ENV_REGISTRY.register("tictactoe")
class TicTacToeEnv(BoardGameEnv):
    """An action is 3 * row + column."""

    schema = TicTacToeConfig
    config: ClassVar[dict[str, Any]] = dict(type="tictactoe", env_id="TicTacToe", stop_value=1)
