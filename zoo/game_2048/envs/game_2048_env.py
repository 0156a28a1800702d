"""2048."""

import bisect
import itertools
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from pydantic import Field, model_validator

from lzero_ext.engine import ENV_REGISTRY
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.config import EnvConfig
from lzero_ext.utils.config import Fraction, IntList, PositiveFloat, PositiveInt
from zoo.game_2048 import rules
from zoo.game_2048.drawing import render_image

CELLS = rules.SIDE**2


class Game2048Config(EnvConfig):
    obs_type: Literal["dict_encoded_board", "raw_encoded_board", "raw_board"] = "dict_encoded_board"
    """The obs dict's `observation`: one-hot planes for either encoded type, or the tiles' numbers."""
    channel_last: bool = False
    """The planes are the last axis."""
    need_flatten: bool = False
    """The observation is one vector."""
    reward_type: Literal["raw", "merged_tiles_plus_log_max_tile_num"] = "raw"
    """The sum of the tiles made; or their count, plus a tenth of the exponent of a new largest tile.
    Reported returns are always the game's score."""
    reward_normalize: bool = False
    """Divide each reward by `reward_norm_scale`."""
    reward_norm_scale: PositiveFloat = 100.0
    """See `reward_normalize`."""
    max_tile: PositiveInt | None = 65_536
    """The game also ends on reaching this tile."""
    num_of_possible_chance_tile: PositiveInt = 2
    """How many kinds of new tile there are."""
    possible_tiles: IntList = [2, 4]  # noqa: RUF012
    """Those tiles."""
    tile_probabilities: list[Fraction] = [0.9, 0.1]  # noqa: RUF012
    """Their probabilities."""
    ignore_legal_actions: bool = True
    """All four moves count as legal. One that moves nothing still brings a new tile, if there is room."""

    render_mode: Literal["image_savefile_mode"] | None = Field(default=None, exclude=True)  # `replay_path` is enough

    @model_validator(mode="after")
    def _check_tiles(self) -> Self:
        if not self.num_of_possible_chance_tile == len(self.possible_tiles) == len(self.tile_probabilities):
            raise ValueError("env.possible_tiles and tile_probabilities each need num_of_possible_chance_tile entries")
        if not math.isclose(sum(self.tile_probabilities), 1, abs_tol=1e-6):
            raise ValueError(f"env.tile_probabilities should sum to 1: got {self.tile_probabilities}")
        if any(tile < 2 or tile.bit_count() != 1 for tile in self.possible_tiles):
            raise ValueError(f"env.possible_tiles should be powers of two, from 2 up: got {self.possible_tiles}")
        return self


class Game2048(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, cfg: Game2048Config) -> None:
        self.cfg = cfg
        self.board, self.score = np.zeros((rules.SIDE, rules.SIDE), np.int64), 0
        self._cumulative_probabilities = list(itertools.accumulate(cfg.tile_probabilities[:-1]))
        self.action_space = Discrete(4)
        observation = self._get_observation()
        high = np.inf if cfg.obs_type == "raw_board" else 1
        self.observation_space = Box(0, high, observation.shape, observation.dtype.type)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.board, self.score = np.zeros_like(self.board), 0
        self._spawn_tile()
        chance = self._spawn_tile()
        return self._get_observation(), self._get_info(chance, rules.get_action_mask(self.board))

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        cfg, previous_board = self.cfg, self.board
        self.board, merged_sum = rules.slide(previous_board, action)
        self.score += merged_sum
        reward = float(merged_sum)
        if cfg.reward_type != "raw":
            merged = np.count_nonzero(previous_board) - np.count_nonzero(self.board)
            reward = merged + 0.1 * self.board.max() * (self.board.max() > previous_board.max())
        chance, action_mask = self._spawn_tile(), rules.get_action_mask(self.board)
        terminated = not action_mask.any() or (merged_sum > 0 and 2 ** self.board.max() >= (cfg.max_tile or math.inf))
        reward = reward / cfg.reward_norm_scale if cfg.reward_normalize else reward
        return self._get_observation(), reward, bool(terminated), False, self._get_info(chance, action_mask)

    def render(self) -> Any:
        return render_image(self.board)

    def _spawn_tile(self) -> int:
        """Add a tile, and return its `chance` label."""
        kind = bisect.bisect(self._cumulative_probabilities, self.np_random.random())
        exponent = self.cfg.possible_tiles[kind].bit_length() - 1
        self.board, cell = rules.spawn_tile(self.board, exponent, self.np_random.random())
        return CELLS * kind + cell

    def _get_info(self, chance: int, action_mask: np.ndarray) -> dict[str, Any]:
        return {
            "chance": chance,
            "action_mask": None if self.cfg.ignore_legal_actions else action_mask,
            "score": self.score,
        }

    def _get_observation(self) -> np.ndarray:
        if self.cfg.obs_type == "raw_board":
            observation = np.where(self.board > 0, 2**self.board, 0).astype(np.float32)
        else:
            planes = rules.encode_one_hot(self.board)
            observation = np.moveaxis(planes, 0, -1) if self.cfg.channel_last else planes
        return observation.ravel() if self.cfg.need_flatten else observation


@ENV_REGISTRY.register("game_2048")
class Game2048Env(GymnasiumEnv):
    """The actions are up, right, down and left. `chance` is 16 * the new tile's kind + its cell."""

    schema = Game2048Config
    cfg: Game2048Config
    config: ClassVar[dict[str, Any]] = dict(type="game_2048", env_id="game_2048", max_episode_steps=1_000_000)

    def _build(self) -> Game2048:
        self.chance_outcome_count = CELLS * self.cfg.num_of_possible_chance_tile
        return Game2048(self.cfg)

    def _get_episode_return(self, last_info: Mapping[str, Any]) -> float:
        return float(last_info["score"])
