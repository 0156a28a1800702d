"""A person against a trained agent, in the terminal."""

import numpy as np

from lzero_ext.algorithms.agent import SINGLE_ENV_ID, BaseAgent
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.game import TurnBasedEnv
from lzero_ext.errors import UserError


def play_in_terminal(agent: BaseAgent, env: GymnasiumEnv, person_starts: bool, seed: int) -> None:
    """Play one game. With one player, the person and the agent each play the episode of `seed`."""
    assert env.gym_env is not None
    if not (isinstance(game := env.gym_env.unwrapped, TurnBasedEnv) and env.actions.is_discrete):
        raise UserError(f"the agent did not train on a board game or another turn-based game, but on {env.cfg.gym_id}")
    print(f"{env.cfg.gym_id}: you move {'first' if person_starts else 'second'}.")
    try:
        returns = _play_episode(agent, env, game, person_starts, seed)
        if game.player_count == 1:
            returns |= _play_episode(agent, env, game, not person_starts, seed)
            print(f"You scored {returns[True]:g}, and the agent {returns[False]:g}.")
    except EOFError:
        return print("\nYou left the game.")
    lead = returns.get(True, 0) - returns.get(False, 0)
    print("You win." if lead > 0 else "The agent wins." if lead < 0 else "A draw.")


def _play_episode(
    agent: BaseAgent, env: GymnasiumEnv, game: TurnBasedEnv, person_starts: bool, seed: int
) -> dict[bool, float]:
    """Return the sum of the rewards for each side's moves, by whether that side is the person."""
    env.seed(seed)
    agent.reset()
    obs, done, returns = env.reset(), False, dict[bool, float]()
    first_player = obs["to_play"]
    while not done:
        is_person = (obs["to_play"] == first_player) == person_starts
        if not is_person or agent.history.frames > 1:  # a stack holds the frames of both sides
            decision = int(agent.decide_batch({SINGLE_ENV_ID: {**obs, "state": env.gym_env}})[0])
        if is_person:
            print(game.format_state())
            decision = game.read_action(np.flatnonzero(obs["action_mask"]).tolist())
        else:
            print(f"The agent plays {game.format_action(decision)}.")
        obs, reward, done, _ = env.step(decision)
        returns[is_person] = returns.get(is_person, 0) + reward.item()
    print(game.format_state())
    return returns
