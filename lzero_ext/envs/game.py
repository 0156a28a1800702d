"""The class that a user's game derives from, and such a game as a gymnasium environment."""

import abc
import bisect
import copy
import itertools
import random
from collections.abc import Sequence
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import ArrayLike

from lzero_ext.errors import UserError
from lzero_ext.utils.text_image import draw_text

RENDER_METADATA = {"render_modes": ["rgb_array"], "render_fps": 2}


class Game(abc.ABC):
    """The state of a turn-based game of perfect information. The constructor creates the initial state.

    With two players it is zero-sum. All randomness must come from `get_chance_outcomes`.
    """

    action_count: int  # actions are the integers below it
    player_count = 2

    @abc.abstractmethod
    def get_player(self) -> int:
        """Return the player to move, 0 or 1. A player may move several times in a row."""

    @abc.abstractmethod
    def get_legal_actions(self) -> Sequence[int]:
        """Return the legal actions. The game is over if there is none."""

    @abc.abstractmethod
    def apply_action(self, action: int) -> None:
        """Modify this state by a legal action, or by one of the chance outcomes."""

    @abc.abstractmethod
    def get_observation(self) -> ArrayLike:
        """Return the state as the player to move sees it: a vector, or an array (planes, rows, columns)."""

    @abc.abstractmethod
    def get_score(self) -> float:
        """Return player 0's total reward so far, such as 1 after a win, -1 after a loss, and otherwise 0."""

    def get_chance_outcomes(self) -> Sequence[tuple[int, float]]:
        """Return pairs of an outcome and its probability if the next event is random, and otherwise none."""
        return ()

    def copy(self) -> Self:
        """Return an independent copy. A search calls this for each node."""
        return copy.deepcopy(self)

    def format_action(self, action: int) -> str:
        return str(action)

    def __str__(self) -> str:
        return str(np.asarray(self.get_observation()))


def resolve_chance(game: Game, quantile: float) -> list[list[float]]:
    """Apply chance outcomes until a player is to move, the first at `quantile`. Return each event's probabilities."""
    events: list[list[float]] = []
    while outcomes := game.get_chance_outcomes():
        quantile = random.Random(quantile).random() if events else quantile
        events.append([probability for _, probability in outcomes])
        *bounds, total = itertools.accumulate(events[-1])
        if abs(total - 1) > 1e-4:
            raise UserError(f"the probabilities of get_chance_outcomes should sum to 1: got {total:g}")
        game.apply_action(outcomes[bisect.bisect(bounds, quantile)][0])
    return events


def play_action(game: Game, action: int, quantile: float) -> tuple[float, list[list[float]]]:
    """Apply `action` and any chance outcomes after it. Return the mover's reward, and what `resolve_chance` does."""
    player, previous_score = game.get_player(), game.get_score()
    game.apply_action(action)
    events = resolve_chance(game, quantile)
    return (previous_score - game.get_score() if player else game.get_score() - previous_score), events


def require_one_or_two_players(name: str, player_count: int) -> None:
    if player_count not in (1, 2):
        raise UserError(f"{name} has {player_count} players, and a game of more than two players is not supported")


class TurnBasedEnv(gymnasium.Env):
    """A game in self-play: a step is one move of the player `info["to_play"]`, and its reward is that player's."""

    player_count: int

    def format_state(self) -> str:
        raise NotImplementedError

    def format_action(self, action: int) -> str:
        return str(action)

    def read_action(self, legal_actions: list[int]) -> int:
        """Ask at the terminal until the answer is the name of a legal action, or else its number."""
        names = {self.format_action(action).strip(): action for action in legal_actions}
        choices = {str(action): action for action in legal_actions} | names
        listing = ", ".join(name if name == str(action) else f"{name} [{action}]" for name, action in names.items())
        while (answer := input(f"Your move ({listing}): ").strip()) not in choices:
            print(f"{answer!r} is not a legal move.")
        return choices[answer]

    def _create_info(self, player: int, action_mask: Any, score: float) -> dict[str, Any]:
        to_play = player + 1 if self.player_count == 2 else -1
        return {"to_play": to_play, "action_mask": action_mask, "first_player_return": score}


class GameEnv(TurnBasedEnv):
    metadata, render_mode = RENDER_METADATA, "rgb_array"

    def __init__(self, game: Game) -> None:
        """Each episode starts from a copy of `game`."""
        name, self._initial_game, self.player_count = type(game).__name__, game, game.player_count
        require_one_or_two_players(name, game.player_count)
        if not isinstance(action_count := getattr(game, "action_count", None), int | np.integer) or action_count < 1:
            raise UserError(f"{name}.action_count should be the number of actions: got {action_count!r}")
        self.game, self._player = game.copy(), 0
        resolve_chance(self.game, 0.0)
        self.action_space = Discrete(action_count)
        self.observation_space = Box(-np.inf, np.inf, np.shape(self.game.get_observation()))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.game = self._initial_game.copy()
        resolve_chance(self.game, self.np_random.random())
        return self.observe()

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, _ = play_action(self.game, action, self.np_random.random())
        observation, info = self.observe()
        return observation, reward, not info["action_mask"].any(), False, info

    def observe(self) -> tuple[np.ndarray, dict[str, Any]]:
        game, name = self.game, type(self.game).__name__
        legal_actions, action_mask = list(game.get_legal_actions()), np.zeros(game.action_count, np.int8)
        self._player = game.get_player() if legal_actions else 1 - self._player
        if legal_actions:
            if not 0 <= min(legal_actions) <= max(legal_actions) < game.action_count:
                raise UserError(f"{name}: actions should be from 0 to {game.action_count - 1}: got {legal_actions}")
            if self._player not in range(self.player_count):
                raise UserError(f"{name}.get_player should be in range({self.player_count}): got {self._player!r}")
            action_mask[legal_actions] = 1
        observation = np.array(game.get_observation(), np.float32)
        return observation, self._create_info(self._player, action_mask, game.get_score())

    def render(self) -> Any:
        return draw_text(self.format_state())

    def format_state(self) -> str:
        return str(self.game)

    def format_action(self, action: int) -> str:
        return self.game.format_action(action)
