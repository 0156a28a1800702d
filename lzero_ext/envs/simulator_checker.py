"""Verifying that an `ObjectSimulator` predicts its environment, leaves it unchanged, and sees no hidden state."""

import time
from typing import Any

import numpy as np

from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.game import Game, GameEnv
from lzero_ext.envs.object_simulator import ObjectSimulator, Position
from lzero_ext.envs.openspiel import OpenSpielGame
from lzero_ext.envs.snapshots import find_state_layer
from lzero_ext.errors import UserError

PREDICTION_DEPTH = 3  # steps from each root
ROOT_COUNTS = (30, 30, *[2] * 60)  # in each episode; hidden state shows where short episodes start alike
MAX_SECONDS = 2.0  # after which no further episode starts
ALTERNATIVE = "A type that learns its model, such as gumbel_muzero or sampled_gumbel_muzero, needs no simulator"


def check_simulator(env: GymnasiumEnv) -> None:
    """Run random episodes of `env`, and raise `UserError` if the alphazero types cannot search it."""
    assert env.gym_env is not None
    if env.simulator is not None:
        return
    if env.cfg.rew_clip:
        raise UserError("a search sees the environment's own rewards: replace env.rew_clip with a ClipReward wrapper")
    env.reset()
    if env.actions.factors and env.actions.mask_format:
        raise UserError(f"{env.cfg.gym_id} cannot be searched, since it masks factored actions. {ALTERNATIVE}")
    unwrapped = env.gym_env.unwrapped
    if isinstance(unwrapped, GameEnv) and isinstance(unwrapped.game, OpenSpielGame):  # its type declares all this
        return
    checker, deadline = _SimulatorChecker(env), time.monotonic() + MAX_SECONDS
    for seed, root_count in enumerate(ROOT_COUNTS):
        checker.check_episode(seed, root_count)
        if time.monotonic() > deadline:
            return


class _SimulatorChecker:
    def __init__(self, env: GymnasiumEnv) -> None:
        self._env, self._simulator = env, ObjectSimulator(env.observations, env.actions)
        self._outcomes: dict[int, int] = {}  # hashes of deterministic steps, by that of the observations and actions

    def check_episode(self, seed: int, root_count: int) -> None:
        env, rng = self._env, np.random.default_rng(0)  # the same actions in each episode, so that histories coincide
        env.seed(seed)
        obs = env.reset()
        history = hash(obs["observation"].tobytes())
        for _ in range(root_count):
            try:
                predictions = self._predict({**obs, "state": env.gym_env}, rng)
            except UserError:
                raise
            except Exception as error:
                raise self._create_error(f"stepping a saved state raised {error!r}") from error
            for action, position, is_random in predictions:
                obs, reward, done, _ = env.step(np.reshape(action, env.action_space.shape))
                is_exact = not (is_random and isinstance(position.source, Game))  # a game holds no generator
                if is_exact and not self._matches(position, obs["observation"], reward.item(), done):
                    raise self._create_error("a step from a saved state differed from the environment's own step")
                history = hash((history, np.asarray(action).tobytes()))
                outcome = hash((obs["observation"].tobytes(), reward.item(), done))
                if not is_random and self._outcomes.setdefault(history, outcome) != outcome:
                    raise UserError(
                        f"{env.cfg.gym_id} has imperfect information, which a search would see: equal observations and "
                        "actions had different results, with no random draw in that step. Show the hidden state in "
                        f"the observation, or draw it in the step that reveals it. {ALTERNATIVE}"
                    )
                if done:
                    return
                history = hash((history, outcome))
                if not is_exact:
                    break

    def _predict(self, obs: dict[str, Any], rng: np.random.Generator) -> list[tuple[Any, Position, bool]]:
        """Return random actions, the positions that they should lead to, and whether each step is random."""
        simulator, actions, positions = self._simulator, list[Any](), [self._simulator.create_root(obs)]
        while len(actions) < PREDICTION_DEPTH and not (positions[-1].terminated or positions[-1].truncated):
            legal = positions[-1].legal_actions
            actions.append(legal[int(rng.random() * len(legal))] if len(legal) else self._env.actions.random(rng))
            positions.append(simulator.step_position(positions[-1], actions[-1], None))
        predictions = []
        for action, position, next_position in zip(actions, positions, positions[1:], strict=False):
            first, second = (simulator.step_position(position, action, 0.5) for _ in range(2))
            if not self._matches(first, simulator.observe_position(second), second.reward, second.terminated):
                raise self._create_error("two steps from one saved state with one seed differed")
            predictions.append((action, next_position, first.is_random))
        return predictions

    def _matches(self, position: Position, observation: Any, reward: float, done: bool) -> bool:
        expected = np.append(self._simulator.observe_position(position), position.reward)
        is_close = np.allclose(expected, np.append(observation, reward), rtol=1e-4, atol=1e-6)
        return is_close and (done or not position.terminated)

    def _create_error(self, cause: str) -> UserError:
        assert self._env.gym_env is not None
        if isinstance(self._env.gym_env.unwrapped, GameEnv):
            remedy = "Its copy() must share nothing mutable, and its randomness must come from get_chance_outcomes"
        elif find_state_layer(self._env.gym_env) is not None:
            remedy = "get_state and set_state must each copy all that step modifies, and step must use self.np_random"
        else:
            remedy = "It must survive copy.deepcopy or define get_state() and set_state(state), and use self.np_random"
        return UserError(f"{self._env.cfg.gym_id} cannot be searched: {cause}. {remedy}. {ALTERNATIVE}")
