"""Checks of an environment: the quick ones that every run makes, and those of `python -m zoo check`."""

import inspect
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.config import EnvConfig
from lzero_ext.envs.masks import get_mask_entry, parse_mask, read_mask
from lzero_ext.envs.multi_agent import sample_vector_action
from lzero_ext.envs.simulator_checker import check_simulator
from lzero_ext.envs.wrappers import DEFAULT_WRAPPERS, get_env_state, get_stateful_layers
from lzero_ext.errors import UserError
from lzero_ext.spaces.validation import check_uint8_values, validate_reward
from lzero_ext.utils.signals import Watchdog

DEFAULT_STEP_LIMIT: int = EnvConfig.model_fields["eval_max_episode_steps"].default
MAX_PROBE_SECONDS = 20.0
MIN_PROBE_SECONDS = 0.5  # before the duration is extrapolated
MAX_ROLLOUT_STEPS, MAX_ROLLOUT_SECONDS = 3_000, 10.0  # of the random rollout
DETERMINISM_STEPS = 100


def check_env_api(env: GymnasiumEnv) -> GymnasiumEnv:
    """Validate one reset and one step of the wrapped environment, and return `env`. Its own exceptions propagate."""
    gym_env = env.gym_env
    assert gym_env is not None
    while isinstance(gym_env, DEFAULT_WRAPPERS):  # these would raise a less specific error first
        gym_env = gym_env.env
    name, rng = env.cfg.gym_id, np.random.default_rng(0)
    try:
        inspect.signature(gym_env.reset).bind(seed=0, options=None)
    except TypeError:
        raise UserError(
            f"{name}: define reset(self, *, seed=None, options=None), and start it with super().reset(seed=seed)"
        ) from None

    reset_result: Any = gym_env.reset(seed=0, options=None)
    if not (isinstance(reset_result, tuple) and len(reset_result) == 2 and isinstance(reset_result[1], Mapping)):
        raise UserError(f"{name}: reset should return (observation, info), where info is a dict such as {{}}")
    legal = _check_observation(env, *reset_result, done=False, source=f"{name}: reset")
    action = sample_vector_action(gym_env, env.actions, rng) if legal is None else env.actions.random(rng, legal)

    step_result: Any = gym_env.step(env.actions.decode(action))
    if not (isinstance(step_result, tuple) and len(step_result) == 5 and isinstance(step_result[4], Mapping)):
        raise UserError(
            f"{name}: step should return (observation, reward, terminated, truncated, info), where info is a dict. "
            "terminated marks a terminal state, and truncated a time limit"
        )
    observation, reward, *flags, info = step_result
    if not all(np.size(flag) == 1 and flag in (True, False) for flag in flags):
        raise UserError(f"{name}: step should return terminated and truncated as True or False: got {flags}")
    try:
        validate_reward(reward)
    except ValueError as error:
        raise UserError(f"{name}: step: {error}") from None
    _check_observation(env, observation, info, done=any(flags), source=f"{name}: step")
    get_env_state(get_stateful_layers(gym_env))  # raises if a state_dict cannot be saved
    return env


def _check_observation(
    env: GymnasiumEnv, observation: Any, info: Mapping, done: bool, source: str
) -> np.ndarray | None:
    """Validate the observation and the mask. Return the trainer's mask, if the actions have one."""
    try:
        encoded = env.observations.encode(observation, dtype=np.float64)
    except ValueError as error:
        raise UserError(f"{source}: {error}. Change what it returns, or observation_space") from None
    if env.is_uint8:
        check_uint8_values(encoded, source)
    if not env.actions.mask_size:
        return None
    if (mask := read_mask(observation, info, env.mask_method, done)) is None:
        return np.ones(env.actions.size, np.int8)
    try:
        legal, env.actions.mask_format = parse_mask(mask, env.actions, done)
    except ValueError as error:
        location = "" if get_mask_entry(info) is None else "info['action_mask']: "
        raise UserError(f"{source}: {location}{error}") from None
    return legal


def require_episode_end(env: GymnasiumEnv, seed: int) -> None:
    """If nothing limits the episodes of `env`, run a random one, and raise `UserError` at `DEFAULT_STEP_LIMIT`.

    An environment that is too slow for that is accepted: evaluation reports its long episodes.
    """
    cfg, spec = env.cfg, getattr(env.gym_env, "spec", None)
    has_limit = cfg.max_episode_steps or getattr(spec, "max_episode_steps", None)
    if cfg.type != "gymnasium" or has_limit or cfg.eval_max_episode_steps != DEFAULT_STEP_LIMIT:
        return
    with Watchdog(cfg.step_timeout) as watchdog:
        env.seed(seed)
        env.reset()
        start_time = time.monotonic()
        for step_count in range(1, DEFAULT_STEP_LIMIT + 1):
            watchdog.feed()
            if env.step(env.random_action()).done:
                return
            seconds = time.monotonic() - start_time
            if seconds > max(MIN_PROBE_SECONDS, MAX_PROBE_SECONDS * step_count / DEFAULT_STEP_LIMIT):
                return
    raise UserError(
        f"{cfg.gym_id} has no time limit, and an episode of random actions did not end in {DEFAULT_STEP_LIMIT:,} "
        "steps. Set the length of an episode, as in env.max_episode_steps=1000"
    )


class Finding(NamedTuple):
    level: str  # an "error" stops training, a "warning" harms it, and a "note" does neither
    text: str


class _Step(NamedTuple):
    observation: np.ndarray
    reward: float
    done: bool


def check_env(factory: Callable[[], GymnasiumEnv], is_searched: bool = False) -> Iterator[Finding]:
    """`factory` returns a new environment on each call. The first error ends the checks.

    With `is_searched`, it must also serve as the simulator of an alphazero type.
    """
    try:
        with closing(factory()) as env, closing(factory()) as second_env, Watchdog(env.cfg.step_timeout) as watchdog:
            check_env_api(env)
            yield from _check_random_rollout(env, watchdog)
            yield from _check_determinism(env, second_env, watchdog)
            if is_searched:
                watchdog.feed()
                check_simulator(env)
            yield from _check_rendering(env)
    except UserError as error:
        yield Finding("error", str(error))
    except Exception as error:
        yield Finding("error", f"a random rollout raised an exception:\n{''.join(traceback.format_exception(error))}")


def _run_random_steps(env: GymnasiumEnv, seed: int, steps: int, watchdog: Watchdog) -> Iterator[_Step]:
    env.seed(seed)
    done, deadline = True, time.monotonic() + MAX_ROLLOUT_SECONDS
    for _ in range(steps):
        watchdog.feed()
        if done:
            yield _Step(env.reset()["observation"], 0.0, False)
        obs, reward, done, _ = env.step(env.random_action())
        yield _Step(obs["observation"], reward.item(), done)
        if time.monotonic() > deadline:
            return


def _check_random_rollout(env: GymnasiumEnv, watchdog: Watchdog) -> Iterator[Finding]:
    space, start_time = env.observation_space, time.monotonic()
    low, high = np.full(space.shape, np.inf), np.full(space.shape, -np.inf)
    rewards, episodes = [], 0
    for observation, reward, done in _run_random_steps(env, 0, MAX_ROLLOUT_STEPS, watchdog):
        if not np.isfinite(observation).all():
            raise UserError(f"an observation is not finite: {observation}. Clip it, or end the episode before that")
        if not np.isfinite(reward):
            raise UserError(f"a reward is {reward}. Make it finite: look for a division by zero or a log of zero")
        low, high, episodes = np.minimum(low, observation), np.maximum(high, observation), episodes + done
        rewards.append(reward)

    speed = len(rewards) / (time.monotonic() - start_time)
    yield Finding("note", f"observations: {env.observations.summary}; actions: {env.actions.summary}")
    if env.actions.mask_format:
        yield Finding("note", f"only legal actions are played, by its {env.actions.mask_format} action mask")
    yield Finding(
        "note",
        f"the random rollout ended {episodes:,} episodes, at about {speed:,.0f} steps per second, "
        f"with rewards from {min(rewards):.3g} to {max(rewards):.3g}",
    )
    if (outside := np.flatnonzero((low < space.low) | (high > space.high))).size:
        i = outside[0]
        yield Finding(
            "warning",
            f"element {i} of the observation ranged from {low.flat[i]:.4g} to {high.flat[i]:.4g}, and is declared from "
            f"{space.low.flat[i]:.4g} to {space.high.flat[i]:.4g}: widen observation_space",
        )
    if (low == high).all():
        yield Finding("warning", "the observation never changed, so an agent can only repeat one action")
    if not episodes:
        yield Finding(
            "warning",
            "no episode ended, so an evaluation may take very long: return truncated=True after some number of "
            "steps, or set env.max_episode_steps",
        )
    if not any(rewards):
        yield Finding("warning", "every reward was 0, so there may be nothing to learn from: also reward progress")


def _check_determinism(used_env: GymnasiumEnv, new_env: GymnasiumEnv, watchdog: Watchdog) -> Iterator[Finding]:
    """Resuming replays an episode from its seed, in a new environment."""
    state = used_env.get_persistent_state()
    for env in (used_env, new_env):
        env.set_persistent_state(state)
    steps = zip(
        *(list(_run_random_steps(env, 1, DETERMINISM_STEPS, watchdog)) for env in (used_env, new_env)), strict=False
    )
    if not all(np.array_equal(a.observation, b.observation) and a[1:] == b[1:] for a, b in steps):
        yield Finding(
            "warning",
            "the same seed and actions gave another episode, so runs will not repeat or resume exactly: call "
            "super().reset(seed=seed), draw only from self.np_random, and put any state that persists across episodes "
            "into state_dict() and load_state_dict(state)",
        )


def _check_rendering(env: GymnasiumEnv) -> Iterator[Finding]:
    if not env.can_render:
        hint = "list 'rgb_array' in metadata['render_modes'], and return an RGB array from render()"
        yield Finding("note", f"it cannot render, so there will be no GIF. For one: {hint}")
        return
    env.reset()
    try:
        env.render()
    except Exception as error:
        yield Finding("warning", f"rendering failed, so there will be no GIF: {error}")
