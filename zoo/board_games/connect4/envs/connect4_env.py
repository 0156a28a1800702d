"""Connect4."""

from typing import Any, ClassVar, Literal

from lzero_ext.engine import ENV_REGISTRY
from zoo.board_games.env import BoardGameEnv
from zoo.board_games.keys import BoardGameConfig
from zoo.board_games.rules import Game


class Connect4Config(BoardGameConfig):
    bot_action_type: Literal["rule", "mcts"] = "rule"
    """The bot: rule wins, blocks, allows no immediate win, and else makes its longest line. mcts plays 50 rollouts."""

    @property
    def game(self) -> Game:
        return Game(6, 7, line=4, gravity=True)


@ENV_REGISTRY.register("connect4")
class Connect4Env(BoardGameEnv):
    """An action is one of 7 columns."""

    schema = Connect4Config
    config: ClassVar[dict[str, Any]] = dict(type="connect4", env_id="Connect4", scale=False, stop_value=2)
