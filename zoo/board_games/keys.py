"""The keys under `env` that every board game has."""

from typing import Literal, Self

from pydantic import Field, model_validator

from lzero_ext.envs.config import EnvConfig
from lzero_ext.utils.config import Fraction, PositiveInt
from zoo.board_games.rules import Game


class BoardGameConfig(EnvConfig):
    battle_mode: Literal["self_play_mode", "play_with_bot_mode", "eval_mode"] = "self_play_mode"
    """A step is one move by whoever is to move; or the agent's move and the bot's reply. Evaluation is the latter."""
    bot_action_type: str
    prob_random_action_in_bot: Fraction = 0.0
    """The fraction of the bot's moves that are random."""
    prob_random_agent: Fraction = 0.0
    """The fraction of moves in self-play that are replaced by random ones."""
    prob_expert_agent: Fraction = 0.0
    """The fraction of moves in self-play that are replaced by the bot's."""
    agent_vs_human: bool = False
    """In `eval_mode`, a person at the terminal replies instead of the bot."""
    scale: bool = True
    """Halve the observation."""
    channel_last: bool = False
    """The observation's three planes are its last axis."""
    render_mode: Literal["state_realtime_mode", "image_realtime_mode", "image_savefile_mode"] | None = None
    """Show each move as text or in a window, or write each game as a GIF into `replay_path`."""
    screen_scaling: PositiveInt = 9
    """The size of rendered images: a cell is six times this many pixels wide."""

    # These choose among LightZero's searches.
    alphazero_mcts_ctree: bool = Field(default=False, exclude=True)
    battle_mode_in_simulation_env: str = Field(default="", exclude=True)
    mcts_mode: str = Field(default="", exclude=True)

    @model_validator(mode="after")
    def _check_move_replacement(self) -> Self:
        if self.prob_random_agent and self.prob_expert_agent:
            raise ValueError("only one of env.prob_random_agent and env.prob_expert_agent may be set")
        return self

    @property
    def step_timeout(self) -> float | None:
        return None if self.agent_vs_human else super().step_timeout

    @property
    def game(self) -> Game:
        raise NotImplementedError
