"""Train OpenSpiel's AlphaZero, and print its scores against OpenSpiel's MCTS as JSON. It runs in its own venv.

It has the settings of OpenSpiel's example, with a network that suits two cores and no evaluators. As ours does, it sees
whose turn it is, and searches with 400 simulations in a match. Its inference is compiled, which it is not as shipped.
Imports and matches are off the clock.
"""

import argparse
import functools
import json
import signal
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyspiel
from open_spiel.python.algorithms.alpha_zero import alpha_zero, evaluator, model_linen
from open_spiel.python.utils import spawn
from openspiel_match import SCREENING_GAME_COUNT, TARGET_SCORE, play_against_mcts

MATCH_SIMULATION_COUNT = 400
SETTINGS = {
    **{"learning_rate": 1e-3, "weight_decay": 1e-4, "decouple_weight_decay": False, "train_batch_size": 128},
    **{"replay_buffer_size": 2**13, "replay_buffer_reuse": 4, "max_steps": 0, "checkpoint_freq": 1},
    **{"actors": 2, "evaluators": 0, "evaluation_window": 50, "eval_levels": 7},
    **{"uct_c": 1.41, "max_simulations": 40, "policy_alpha": 1.0, "policy_epsilon": 0.25},
    **{"temperature": 1, "temperature_drop": 10, "nn_model": "resnet", "nn_width": 32, "nn_depth": 2},
    **{"nn_api_version": "linen", "quiet": True, "verbose": False},
}
get_planes, get_plane_shape = pyspiel.State.observation_tensor, pyspiel.Game.observation_tensor_shape


def get_observation(state: Any) -> list[float]:
    """Return the planes and the player to move, with channels last, as the peer's convolutions read them."""
    planes = np.reshape(get_planes(state), (get_plane_shape(state.get_game())[0], -1))
    return np.vstack([planes, np.full(planes.shape[1], state.current_player())]).T.ravel().tolist()


def get_observation_shape(game: Any) -> list[int]:
    plane_count, rows, columns = get_plane_shape(game)
    return [rows, columns, plane_count + 1]


@functools.partial(jax.jit, static_argnums=0)
def predict(apply: Any, variables: Any, observation: Any, mask: Any) -> Any:
    logits, value = apply(variables, observation, training=False, mutable=False)
    return value, jax.nn.softmax(logits, where=mask)


def run_inference(model: Any, observation: np.ndarray, mask: np.ndarray) -> Any:
    state = model._state
    variables = {"params": state.params, "batch_stats": state.batch_stats}
    return jax.device_get(predict(state.apply_fn, variables, observation.astype(np.float32), mask.astype(bool)))


# At import, so that the actors' processes have them too.
pyspiel.State.observation_tensor, pyspiel.Game.observation_tensor_shape = get_observation, get_observation_shape
model_linen.Model.inference = run_inference


def score_checkpoint(config: Any, checkpoint: Path) -> dict[str, float]:
    """The match ends early once `TARGET_SCORE` is out of reach."""
    game, model, scores = pyspiel.load_game(config.game), alpha_zero._init_model_from_config(config), []
    model.load_checkpoint(checkpoint.name.removeprefix("checkpoint-"))
    match_config = config.replace(max_simulations=MATCH_SIMULATION_COUNT)
    bot = alpha_zero._init_bot(match_config, game, evaluator.AlphaZeroEvaluator(game, model), evaluation=True)
    for seed in range(0, SCREENING_GAME_COUNT, 2):
        scores += play_against_mcts(config.game, lambda states: list(map(bot.step, states)), [seed, seed + 1])
        if sum(scores) + SCREENING_GAME_COUNT - len(scores) < TARGET_SCORE * SCREENING_GAME_COUNT:
            break
    return {"games": len(scores), "score": float(np.mean(scores))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game")
    parser.add_argument("seconds", type=int)
    arguments, directory = parser.parse_args(), Path.cwd()
    game = pyspiel.load_game(arguments.game)
    shapes = {"observation_shape": game.observation_tensor_shape(), "output_size": game.num_distinct_actions()}
    config = alpha_zero.Config(game=arguments.game, path=str(directory), **shapes, **SETTINGS)
    signal.signal(signal.SIGALRM, signal.default_int_handler)  # its learner stops cleanly at a KeyboardInterrupt
    signal.alarm(arguments.seconds)
    start = time.time()
    alpha_zero.alpha_zero(config)

    saved_at = {path: path.stat().st_mtime - start for path in directory.glob("checkpoint-*") if not path.suffix}
    results, seconds = [], arguments.seconds
    while paths := [path for path in saved_at if saved_at[path] <= seconds]:  # halve the time while it has the strength
        results.insert(0, {"seconds": seconds, **score_checkpoint(config, max(paths, key=saved_at.get))})
        if results[0]["score"] < TARGET_SCORE:
            break
        seconds //= 2
    print(json.dumps(results))


if __name__ == "__main__":
    with spawn.main_handler():
        main()
