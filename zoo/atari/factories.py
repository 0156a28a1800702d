"""The two factories, and the pipeline that they share."""

from collections.abc import Sequence
from numbers import Integral

import gymnasium
import numpy as np
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, TimeLimit

from zoo.atari.games import get_rom_name, make_emulator
from zoo.atari.signals import (
    MontezumaEmbeddingsEnv,
    MontezumaVisitedRoomEnv,
    PitfallEmbeddingsEnv,
    check_embedding_args,
)
from zoo.atari.wrappers import FIRE_ACTIONS, EpisodicLife, FireReset, FramesAsChannels, SeedFirstReset, SignReward
from zoo.delay import DelayedReward

TRAIN, TEST = 0, 1
MAX_NOOP_FRAMES = 30


def atari_train_env_factory(
    env_id: str,
    index_col_worker: int,
    index_grad_worker: int,
    index_env: int = 0,
    seed: int = 0,
    frame_stack: int = 1,
    reward_delay: int = 1,
    episodic_life: bool = True,
    clip_rewards: bool = False,
    max_episode_steps: int | None = 4500,
    sticky_actions: bool = False,
    embeddings_shape: Sequence[int] = (11, 8),
    embeddings_num_values: int = 8,
    use_domain_knowledge: bool = False,
    domain_knowledge_embedding: str = "default",
    double_state: bool = False,
    *,
    screen_size: int = 84,
    grayscale: bool = True,
    fire_reset: bool = True,
    channels_first: bool = False,
    mode: int | None = None,
    difficulty: int | None = None,
) -> gymnasium.Env:
    """Create a training environment. Montezuma's Revenge and Pitfall also give exploration signals in `info`."""
    env_seed = derive_seed(seed, TRAIN, index_grad_worker, index_col_worker, index_env)
    _check_integers(1, reward_delay=reward_delay)
    check_embedding_args(embeddings_shape, embeddings_num_values, domain_knowledge_embedding)
    env = _create_preprocessed_env(
        env_id, sticky_actions, max_episode_steps, screen_size, grayscale, mode=mode, difficulty=difficulty
    )
    env = _apply_episode_wrappers(
        env, episodic_life, fire_reset, clip_rewards, frame_stack, channels_first, max_episode_steps
    )
    embedding_args = embeddings_shape, embeddings_num_values, use_domain_knowledge
    if get_rom_name(env_id) == "montezuma_revenge":
        env = MontezumaEmbeddingsEnv(
            MontezumaVisitedRoomEnv(env), *embedding_args, domain_knowledge_embedding, double_state
        )
    elif get_rom_name(env_id) == "pitfall":
        env = PitfallEmbeddingsEnv(env, *embedding_args, double_state)
    return SeedFirstReset(DelayedReward(env, reward_delay) if reward_delay > 1 else env, env_seed)


def atari_test_env_factory(
    env_id: str,
    index_col_worker: int,
    index_grad_worker: int,
    index_env: int = 0,
    seed: int = 0,
    frame_stack: int = 1,
    reward_delay: int = 1,
    episodic_life: bool = False,
    clip_rewards: bool = False,
    max_episode_steps: int | None = 4500,
    sticky_actions: bool = False,
    *,
    screen_size: int = 84,
    grayscale: bool = True,
    fire_reset: bool = True,
    channels_first: bool = False,
    mode: int | None = None,
    difficulty: int | None = None,
) -> gymnasium.Env:
    """Create an evaluation environment."""
    env_seed = derive_seed(seed, TEST, index_grad_worker, index_col_worker, index_env)
    _check_integers(1, reward_delay=reward_delay)
    env = _create_preprocessed_env(
        env_id, sticky_actions, max_episode_steps, screen_size, grayscale, mode=mode, difficulty=difficulty
    )
    env = _apply_episode_wrappers(
        env, episodic_life, fire_reset, clip_rewards, frame_stack, channels_first, max_episode_steps
    )
    return SeedFirstReset(DelayedReward(env, reward_delay) if reward_delay > 1 else env, env_seed)


def derive_seed(seed: int, role: int, index_grad_worker: int, index_col_worker: int, index_env: int) -> int:
    """Derive a distinct seed for each combination of the arguments."""
    indices = {"index_grad_worker": index_grad_worker, "index_col_worker": index_col_worker, "index_env": index_env}
    _check_integers(0, seed=seed, **indices)
    return np.random.SeedSequence(seed, spawn_key=(role, *indices.values())).generate_state(1, np.uint64).item()


def _create_preprocessed_env(
    env_id: str, sticky: bool, limit: int | None, screen_size: int, grayscale: bool, **variant: int | None
) -> gymnasium.Env:
    """Create whole games with a frame skip of 4. `TimeLimit` wraps the preprocessing, or the last frame would be
    stale.
    """
    _check_integers(1, screen_size=screen_size, max_episode_steps=1 if limit is None else limit)
    emulator = make_emulator(env_id, sticky, capped=limit is None, grayscale=grayscale, **variant)
    env = AtariPreprocessing(emulator, 0, screen_size=int(screen_size), grayscale_obs=grayscale, grayscale_newaxis=True)
    env.noop_max = MAX_NOOP_FRAMES  # as an argument, it is refused for the two games whose action 0 is FIRE
    return env if limit is None else TimeLimit(env, int(limit))


def _apply_episode_wrappers(
    env: gymnasium.Env,
    episodic_life: bool,
    fire: bool,
    clip: bool,
    frames: int,
    channels_first: bool,
    limit: int | None,
) -> gymnasium.Env:
    _check_integers(1, frame_stack=frames)
    env = EpisodicLife(env) if episodic_life else env
    if fire and "FIRE" in env.get_wrapper_attr("get_action_meanings")():
        if limit is not None and limit <= len(FIRE_ACTIONS):
            raise ValueError(f"max_episode_steps={limit} would end each game while fire_reset is starting it")
        env = FireReset(env)
    return FramesAsChannels(FrameStackObservation(SignReward(env) if clip else env, int(frames)), channels_first)


def _check_integers(minimum: int, **values: int) -> None:
    for name, value in values.items():
        if not isinstance(value, Integral) or value < minimum:
            raise ValueError(f"{name} should be an integer, at least {minimum}: got {value!r}")
