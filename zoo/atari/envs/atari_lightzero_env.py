"""Atari in the zoo."""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium

from lzero_ext.engine import ENV_REGISTRY
from lzero_ext.envs.adapter import GymnasiumEnv
from zoo.atari.envs.keys import AtariConfig
from zoo.atari.envs.native import create_ale_vector_env, wrap_ale_sub_env
from zoo.atari.factories import atari_train_env_factory
from zoo.atari.wrappers import LifeLossSignal, SignReward
from zoo.delay import DelayedReward

STEPS_PER_SECOND = 15
EMBEDDING_KEYS = {"embeddings_shape", "embeddings_num_values", "use_domain_knowledge", "domain_knowledge_embedding"}


@ENV_REGISTRY.register("atari_lightzero")
class AtariEnvLightZero(GymnasiumEnv):
    """An episode is a whole game, and an observation one frame (C, H, W): the trainer stacks them.

    The agent presses FIRE itself.
    """

    schema = AtariConfig
    cfg: AtariConfig
    config: ClassVar[dict[str, Any]] = dict(type="atari_lightzero", env_id="ALE/Pong-v5", max_episode_steps=27_000)
    accepts_kwargs = True
    extra_obs_keys = ("Embedding",)
    logged: ClassVar[Mapping[str, str]] = {"VisitedRooms": "rooms_visited"}

    def __init__(self, cfg: Mapping[str, Any] | None = None) -> None:
        super().__init__(cfg)
        self.fps = STEPS_PER_SECOND

    def create_vector_env(self, size: int) -> gymnasium.vector.VectorEnv:
        return create_ale_vector_env(self.cfg, size)

    def _wrap_sub_env(self, sub_env: gymnasium.Env) -> gymnasium.Env:
        return self._apply_reward_wrappers(wrap_ale_sub_env(sub_env, self.cfg))

    def _build(self) -> gymnasium.Env:
        cfg = self.cfg
        game = atari_train_env_factory(
            cfg.env_id,
            index_col_worker=0,
            index_grad_worker=0,
            episodic_life=False,
            max_episode_steps=cfg.max_episode_steps,
            screen_size=cfg.screen_size,
            grayscale=cfg.gray_scale,
            fire_reset=False,
            channels_first=True,
            **cfg.kwargs,
            **cfg.model_dump(include=EMBEDDING_KEYS | {"double_state", "sticky_actions"}),
        )
        return self._apply_reward_wrappers(game)

    def _apply_reward_wrappers(self, game: gymnasium.Env) -> gymnasium.Env:
        game = LifeLossSignal(game) if self.cfg.episode_life else game
        return DelayedReward(SignReward(game) if self.cfg.clip_rewards else game, self.cfg.reward_delay)

    def _get_episode_return(self, last_info: Mapping[str, Any]) -> float:
        return last_info.get("UnclippedReward", self._return)
