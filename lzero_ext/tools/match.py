"""A saved run's agent against another player: `eval --opponent` and `play`."""

import contextlib
import re
import secrets
from pathlib import Path
from typing import Any

from easydict import EasyDict

from lzero_ext.algorithms.loading import load
from lzero_ext.envs.adapter import EPISODE_SEED_LIMIT, GymnasiumEnv
from lzero_ext.envs.object_simulator import create_simulator
from lzero_ext.envs.simulator_checker import check_simulator
from lzero_ext.envs.vector import VectorEnv
from lzero_ext.errors import UserError
from lzero_ext.tools.opponents import MCTSOpponent, estimate_elo
from lzero_ext.tools.play import play_in_terminal
from lzero_ext.tools.saved_run import MAX_ENV_COUNT, SavedRun
from lzero_ext.training.episodes import (
    RANDOM_OPPONENT,
    EvaluationRunner,
    Opponent,
    count_game_results,
    get_held_out_seeds,
)
from lzero_ext.training.metrics import Evaluation
from lzero_ext.utils.tensors import use_thread_count

DEFAULT_ROLLOUT_COUNT, MAX_ROLLOUT_COUNT = 100, 10_000
OPENING_MOVE_COUNT = 4  # two deterministic agents would otherwise repeat the same two games
SELF_PLAY_KEYS = {"battle_mode": "self_play_mode", "prob_random_agent": 0.0, "prob_expert_agent": 0.0}  # LightZero's


def run_match(run: SavedRun, opponent_name: str, game_count: int, seed: int) -> Evaluation:
    """Return the agent's returns, and the metrics `wins`, `draws`, `losses` and `elo`. It starts every other game.

    `opponent_name` is random, mcts, mcts:ROLLOUTS, or a run directory. `run.opponent` is set to its description.
    """
    env_class, config = _get_self_play_config(run)
    with contextlib.closing(env_class(config)) as env:
        if env.reset()["to_play"] == -1 or not env.actions.is_discrete:
            raise UserError(f"--opponent needs a game for two players, and {run.env_id} is not one")
        opponent = _create_opponent(opponent_name, env, seed)
    configs = [config] * min(game_count, config.evaluator_env_num, MAX_ENV_COUNT)
    with use_thread_count(1), VectorEnv(env_class, configs, 1, get_held_out_seeds(seed)) as envs:
        runner = EvaluationRunner(envs, run.agent.forward, seed, game_opponent=opponent)
        runner.set_statistics(run.agent.wrapper_statistics)
        returns, run.opponent = runner.run_episodes(game_count), opponent.name
    results = dict(zip(("wins", "draws", "losses"), count_game_results(returns), strict=True))
    return Evaluation(returns, {**results, "elo": estimate_elo(returns)[0]})


def play_against_person(run: SavedRun, person_starts: bool) -> None:
    env_class, config = _get_self_play_config(run)
    with contextlib.closing(env_class(config)) as env:
        env.set_wrapper_statistics(run.agent.wrapper_statistics)
        play_in_terminal(run.agent, env, person_starts, secrets.randbelow(EPISODE_SEED_LIMIT))


def _get_self_play_config(run: SavedRun) -> tuple[type[GymnasiumEnv], Any]:
    """Return the run's environment, with no bot of its own."""
    with contextlib.closing(run.create_env()) as env:
        keys = {key: value for key, value in SELF_PLAY_KEYS.items() if key in env.schema.model_fields}
        return type(env), EasyDict(env.disable_outputs(env.cfg.model_dump()), **keys, is_evaluator=True)


def _create_opponent(name: str, env: GymnasiumEnv, seed: int) -> Opponent:
    if name == "random":
        return Opponent(RANDOM_OPPONENT)
    if match := re.fullmatch(r"mcts(?::(.*))?", name):
        text = str(DEFAULT_ROLLOUT_COUNT) if match[1] is None else match[1]
        if not (text.isdecimal() and 1 <= int(text) <= MAX_ROLLOUT_COUNT):
            raise UserError(f"--opponent mcts:ROLLOUTS takes from 1 to {MAX_ROLLOUT_COUNT} rollouts: got {text!r}")
        check_simulator(env)
        return Opponent(
            f"MCTS with {int(text):,} rollouts", MCTSOpponent(create_simulator(env), int(text), seed).forward
        )
    if not (path := Path(name).expanduser()).exists():
        raise UserError(f"--opponent should be random, mcts, mcts:ROLLOUTS or a run directory: got {name!r}")
    agent = load(path)
    agent.spec.check_spaces(env.observations, env.actions, path)
    return Opponent(name, agent.forward, OPENING_MOVE_COUNT)
