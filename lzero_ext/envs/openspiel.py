"""OpenSpiel's games as a `Game`."""

import difflib
import functools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.envs.registration import EnvSpec

from lzero_ext.envs.game import Game, GameEnv, require_one_or_two_players
from lzero_ext.errors import UserError
from lzero_ext.utils.requirements import create_missing_extra_error

OPENSPIEL_PREFIX = "openspiel:"


class _Rules(NamedTuple):
    """What all states of one game share."""

    action_count: int
    player_count: int
    has_chance: bool
    observer: Any
    observation_shape: tuple[int, ...]


class OpenSpielGame(Game):
    """An observation tensor may not show whose turn it is, so with two players a plane or a number is appended."""

    def __init__(self, state: Any, rules: _Rules | None = None) -> None:
        """`state` is a `pyspiel.State`."""
        self._state, self._rules = state, rules or _get_rules(str(state.get_game()))
        self.action_count, self.player_count = self._rules[:2]

    def get_player(self) -> int:
        return self._state.current_player()

    def get_legal_actions(self) -> Sequence[int]:
        return self._state.legal_actions()

    def apply_action(self, action: int) -> None:
        self._state.apply_action(action)

    def get_observation(self) -> np.ndarray:
        observer, player = self._rules.observer, max(0, self._state.current_player())
        observer.set_from(self._state, player)
        observation = np.empty(self._rules.observation_shape, np.float32)
        flat, size = observation.ravel(), len(observer.tensor)
        flat[:size], flat[size:] = observer.tensor, player
        return observation

    def get_score(self) -> float:
        returns = self._state.returns()
        return returns[0] if self.player_count == 1 else (returns[0] - returns[1]) / 2

    def get_chance_outcomes(self) -> Sequence[tuple[int, float]]:
        return self._state.chance_outcomes() if self._rules.has_chance and self._state.is_chance_node() else ()

    def copy(self) -> "OpenSpielGame":
        return OpenSpielGame(self._state.clone(), self._rules)

    def format_action(self, action: int) -> str:
        return self._state.action_to_string(action)

    def __deepcopy__(self, memo: dict[int, Any]) -> "OpenSpielGame":
        return self.copy()

    def __str__(self) -> str:
        return str(self._state)


def is_openspiel_state(value: object) -> bool:
    """Return whether `value` is a `pyspiel.State`, without importing OpenSpiel."""
    return any(cls.__module__ == "pyspiel" and cls.__name__ == "State" for cls in type(value).__mro__)


def get_openspiel_spec(env_id: str) -> EnvSpec:
    """Return what `gymnasium.make` takes for the id openspiel:NAME."""
    if not re.fullmatch(r"\w+", env_id.removeprefix(OPENSPIEL_PREFIX)):
        raise UserError(f"expected {OPENSPIEL_PREFIX}NAME, with parameters as in env.kwargs.rows=6: got {env_id!r}")
    return EnvSpec(env_id, functools.partial(_create_env, env_id))


def _create_env(env_id: str, /, **parameters: Any) -> GameEnv:
    """`env_id` and the game's `parameters` may come from an untrusted run directory."""
    try:
        import pyspiel
    except ImportError:
        raise create_missing_extra_error(env_id, "openspiel") from None
    name, types = env_id.removeprefix(OPENSPIEL_PREFIX), {each.short_name: each for each in pyspiel.registered_games()}
    if name not in types:
        nearest = difflib.get_close_matches(name, types, n=1, cutoff=0)[0]
        raise UserError(f"OpenSpiel has no game {name!r}; did you mean {OPENSPIEL_PREFIX}{nearest}?")
    _check_game_type(env_id, types[name])  # before loading: the games that read a file are among those refused
    defaults = types[name].parameter_specification
    for key, value in parameters.items():
        if key not in defaults:
            raise UserError(f"env.kwargs.{key}: the parameters of {env_id} are {', '.join(defaults) or 'none'}")
        if not isinstance(value, bool | int | float | str):
            raise UserError(f"env.kwargs.{key} should be a number, a string or a boolean: got {value!r}")
        if isinstance(defaults[key], float | str) and type(value) is int:
            parameters[key] = type(defaults[key])(value)
    try:
        return GameEnv(OpenSpielGame(pyspiel.load_game(name, parameters).new_initial_state()))
    except pyspiel.SpielError as error:
        raise UserError(f"{env_id} cannot be loaded with env.kwargs={parameters}: {error}") from None


@functools.cache
def _get_rules(game_string: str) -> _Rules:
    import pyspiel
    from open_spiel.python.observation import make_observation

    game = pyspiel.load_game(game_string)
    game_type, player_count = game.get_type(), game.num_players()
    name = OPENSPIEL_PREFIX + game_type.short_name
    _check_game_type(name, game_type)
    require_one_or_two_players(name, player_count)
    if player_count == 2 and game_type.utility.name not in ("ZERO_SUM", "CONSTANT_SUM"):
        raise UserError(f"{name} is general-sum, and a game for two players must be zero-sum")
    shape = tuple(game.observation_tensor_shape())
    if player_count == 2:
        shape = (shape[0] + 1, *shape[1:]) if len(shape) == 3 else (math.prod(shape) + 1,)
    has_chance = game_type.chance_mode.name != "DETERMINISTIC"
    return _Rules(game.num_distinct_actions(), player_count, has_chance, make_observation(game), shape)


def _check_game_type(name: str, game_type: Any) -> None:
    for is_unsupported, feature in (
        (game_type.dynamics.name == "SIMULTANEOUS", "simultaneous moves"),
        (game_type.dynamics.name == "MEAN_FIELD", "mean-field dynamics"),
        (game_type.information.name != "PERFECT_INFORMATION", "imperfect information"),
        (game_type.chance_mode.name == "SAMPLED_STOCHASTIC", "chance outcomes that it samples internally"),
        (not game_type.provides_observation_tensor, "no observation tensor"),
    ):
        if is_unsupported:
            raise UserError(f"{name} is not supported, because it has {feature}")
