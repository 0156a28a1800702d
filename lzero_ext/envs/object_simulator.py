"""The `Simulator` of a user's game or environment, whose states are Python objects. Shapes: N states, K actions."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.aec import AECEnvAdapter, is_aec_env
from lzero_ext.envs.game import Game, GameEnv, play_action
from lzero_ext.envs.masks import parse_mask
from lzero_ext.envs.openspiel import OpenSpielGame, is_openspiel_state
from lzero_ext.envs.simulator import Simulator, SimulatorStep, Symmetry
from lzero_ext.envs.snapshots import SnapshotStepper, strip_default_wrappers
from lzero_ext.errors import UserError
from lzero_ext.spaces.actions import ActionSpec
from lzero_ext.spaces.observations import ObservationSpec

SEED_LIMIT = 2**32


class Position(NamedTuple):
    """One state. The fields after `source` are those of a `SimulatorStep`."""

    source: Any  # a `Game`; or a `SnapshotStepper`, a `Snapshot` and its encoded observation
    legal_actions: Sequence[int]
    to_play: int
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    is_random: bool = False
    outcome_probabilities: Sequence[float] = ()


def create_simulator(env: GymnasiumEnv) -> Simulator:
    """Return the environment's own simulator, or else one that copies it."""
    return env.simulator or ObjectSimulator(env.observations, env.actions)


def read_game_state(value: Any) -> dict[str, Any] | None:
    """Return the obs dict of a `Game`, a `pyspiel.State` or an AEC environment; None for any other `value`.

    Its observation and its mask are in the environment's own format.
    """
    if isinstance(value, np.ndarray):
        return None
    value = OpenSpielGame(value) if is_openspiel_state(value) else value
    if isinstance(value, Game):
        if value.get_chance_outcomes():
            raise UserError("this state is a chance node: apply one of its outcomes before the agent acts")
        env: GameEnv | AECEnvAdapter = GameEnv(value)
    elif is_aec_env(value):
        env = AECEnvAdapter(value)
    else:
        return None
    observation, info = env.observe()
    return {"observation": observation, "action_mask": info["action_mask"], "to_play": info["to_play"], "state": env}


class ObjectSimulator:
    """Takes each root from the `state` of an obs dict: a gymnasium environment, in the state that was observed."""

    def __init__(
        self,
        observations: ObservationSpec,
        actions: ActionSpec,
        split_observation: Callable[[np.ndarray], dict[str, np.ndarray]] = lambda flat: {"observation": flat},
    ) -> None:
        self._observations, self._actions, self._split_observation = observations, actions, split_observation
        self._dtype = np.float64 if observations.needs_float64 else np.float32
        self._all_actions = range(actions.size if actions.is_discrete else 0)

    def get_states(
        self, observation: Mapping[str, np.ndarray], obs_dicts: Sequence[Mapping[str, Any]] = ()
    ) -> SimulatorStep:
        obs_dicts = obs_dicts or [{}] * len(next(iter(observation.values())))
        return self._stack([self.create_root(obs) for obs in obs_dicts])

    def step(self, states: np.ndarray, actions: np.ndarray, quantiles: np.ndarray) -> SimulatorStep:
        arguments = actions.tolist() if actions.ndim == 1 else actions, quantiles.tolist()
        return self._stack(list(map(self.step_position, states.tolist(), *arguments)))

    def observe(self, states: np.ndarray) -> dict[str, np.ndarray]:
        flat = np.array(list(map(self.observe_position, states.tolist())), self._dtype).reshape(len(states), -1)
        return self._split_observation(flat)

    def get_symmetries(self) -> list[Symmetry]:
        return [Symmetry(np.arange(np.prod(self._observations.encoded_shape)), np.array(self._all_actions))]

    def create_root(self, obs: Mapping[str, Any]) -> Position:
        env, mask = strip_default_wrappers(obs.get("state")), obs.get("action_mask")
        if env is None:  # which suffices to follow the policy
            return Position(None, self._all_actions, -1)
        if isinstance(env, GameEnv):
            return Position(env.game, env.game.get_legal_actions(), env.game.get_player())
        if not isinstance(env, gymnasium.Env):
            raise UserError(f"state should be the gymnasium environment that gave the observation: got {env!r}")
        stepper = SnapshotStepper(env)
        legal_actions = np.flatnonzero(mask).tolist() if mask is not None and self._all_actions else self._all_actions
        return Position((stepper, stepper.root, obs["observation"]), legal_actions, obs.get("to_play", -1))

    def step_position(self, position: Position, action: Any, quantile: float | None) -> Position:
        """A `quantile` of None gives an environment the random numbers of its real episode, to verify this step."""
        if isinstance(position.source, tuple):
            return self._step_env(position, action, None if quantile is None else int(quantile * SEED_LIMIT))
        if position.source is None:
            raise UserError(
                "this agent searches the environment itself, whose state an observation does not determine: call "
                "act(observation, state=env), or act(game) for a game. With simulations=0 it needs no state"
            )
        game = position.source.copy()
        reward, events = play_action(game, action, quantile or 0.0)
        legal_actions, probabilities = game.get_legal_actions(), events[0] if len(events) == 1 else ()
        terminated = not len(legal_actions)
        to_play = position.to_play if terminated else game.get_player()
        return Position(game, legal_actions, to_play, reward, terminated, False, bool(events), probabilities)

    def observe_position(self, position: Position) -> Any:
        return position.source[2] if isinstance(position.source, tuple) else position.source.get_observation()

    def _step_env(self, position: Position, action: Any, seed: int | None) -> Position:
        stepper, snapshot, _ = position.source
        snapshot, result, mask, is_random = stepper.step(snapshot, self._actions.decode(action), seed)
        observation, reward, terminated, truncated, info = result
        if position.to_play == -1 != info.get("to_play", -1):
            raise UserError('this environment has turns: call act(observation, to_play=info["to_play"], state=env)')
        legal_actions: Sequence[int] = self._all_actions
        if mask is not None and legal_actions:
            legal_actions = parse_mask(mask, self._actions, terminated or truncated)[0].nonzero()[0].tolist()
        source = stepper, snapshot, self._observations.encode(observation, dtype=self._dtype)
        flags = bool(terminated), bool(truncated), is_random
        return Position(source, legal_actions, info.get("to_play", -1), np.asarray(reward, float).item(), *flags)

    def _stack(self, positions: list[Position]) -> SimulatorStep:
        _, legal_actions, *columns, probabilities = zip(*positions, strict=True)
        to_play, *outcomes = map(np.array, columns)
        rows = np.arange(len(positions)).repeat(list(map(len, legal_actions)))
        action_mask = np.zeros((len(positions), len(self._all_actions)), bool)
        action_mask[rows, np.fromiter(itertools.chain.from_iterable(legal_actions), int, len(rows))] = True
        states = np.fromiter(positions, object, len(positions))
        return SimulatorStep._make([states, to_play, action_mask, *outcomes, probabilities])
