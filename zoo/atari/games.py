"""The emulator, and the games that it ships."""

import difflib
import functools
import re
from typing import Any

import gymnasium

from lzero_ext.errors import UserError
from lzero_ext.utils.requirements import create_missing_extra_error

ATARI_ID = r"ALE/\w+-v5|\w+NoFrameskip-v4"
MAX_EPISODE_FRAMES = 108_000  # frames
STICKY_ACTION_PROBABILITY = 0.25


@functools.cache
def get_rom_names() -> dict[str, str]:
    """Return the ROM name of each id."""
    try:
        import ale_py
        import cv2  # noqa: F401
    except ModuleNotFoundError:
        raise create_missing_extra_error("Atari", "atari") from None
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # or the first game prints a banner
    ids = filter(re.compile(ATARI_ID).fullmatch, gymnasium.registry)
    return {env_id: gymnasium.registry[env_id].kwargs["game"] for env_id in ids}


def get_rom_name(env_id: str) -> str:
    if env_id not in get_rom_names():
        nearest = difflib.get_close_matches(str(env_id), get_rom_names(), n=1, cutoff=0)[0]
        raise UserError(
            f"env_id should be ALE/GAME-v5 or GAMENoFrameskip-v4: got {env_id!r}; did you mean {nearest!r}?"
        )
    return get_rom_names()[env_id]


def make_emulator(
    env_id: str, sticky: bool = False, capped: bool = True, grayscale: bool = True, **variant: int | None
) -> gymnasium.Env:
    """Create an emulator with no frame skip and the minimal action set, whatever the id's own settings.

    `variant` holds ale-py's `mode` and `difficulty`.
    """
    get_rom_name(env_id)
    emulator = gymnasium.make(
        env_id,
        frameskip=1,
        repeat_action_probability=STICKY_ACTION_PROBABILITY * sticky,
        full_action_space=False,
        max_num_frames_per_episode=MAX_EPISODE_FRAMES if capped else None,
        obs_type="grayscale" if grayscale else "rgb",
        render_mode="rgb_array",
        disable_env_checker=True,
        **variant,
    )
    return emulator if sticky else CachedRomReset(emulator)


class CachedRomReset(gymnasium.Wrapper):
    """Restores the emulator's initial state on a seeded reset, where ale-py reloads the ROM at the cost of 400 steps.

    The emulator uses the seed only for sticky actions, so without them the result is the same.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        emulator: Any = env.unwrapped
        self._emulator, self._initial_state = emulator, emulator.clone_state(include_rng=True)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._emulator.seed_game(seed)
            self._emulator.restore_state(self._initial_state)
        return self.env.reset(options=options)
