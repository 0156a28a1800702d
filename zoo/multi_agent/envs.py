"""The particle environments, registered with DI-engine. PettingZoo, an extra, is imported only when one is built."""

from typing import Annotated, Any, ClassVar, Literal

import gymnasium
from pydantic import Field

from lzero_ext.engine import ENV_REGISTRY
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.config import EnvConfig
from lzero_ext.envs.multi_agent import ParallelEnvAdapter
from lzero_ext.errors import UserError
from lzero_ext.utils.config import PositiveInt
from zoo.multi_agent.scenarios import make_env

SCRIPTED_PREY_KWARGS = {"max_cycles", "num_adversaries", "num_obstacles"}  # others may change what the prey observes


class TagConfig(EnvConfig):
    env_id: Literal["simple_tag"]
    """The scenario."""
    prey: Literal["fleeing", "random", "learning"] = "fleeing"
    """A script that runs from the adversaries, or random actions; the return is then the adversaries'. A prey that
    learns counts in the mean like any other agent."""


@ENV_REGISTRY.register("simple_tag")
class TagEnv(GymnasiumEnv):
    schema, accepts_kwargs = TagConfig, True
    cfg: TagConfig
    config: ClassVar[dict[str, Any]] = dict(type="simple_tag", env_id="simple_tag")

    def _build(self) -> gymnasium.Env:
        env = make_env(self.cfg.env_id, render_mode="rgb_array", **self.cfg.kwargs)
        from zoo.multi_agent.parallel import ScriptedPrey  # after `make_env`, which names a missing extra

        if (prey := self.cfg.prey) != "learning" and (names := self.cfg.kwargs.keys() - SCRIPTED_PREY_KWARGS):
            raise UserError(f"env.prey={prey} does not support env.kwargs.{min(names)}: set env.prey=learning")
        return ParallelEnvAdapter(env if prey == "learning" else ScriptedPrey(env, flees=prey == "fleeing"))


class TreasureConfig(EnvConfig):
    env_id: Literal["fullobs_collect_treasure"]
    """The scenario."""


@ENV_REGISTRY.register("fullobs_collect_treasure")
class TreasureEnv(GymnasiumEnv):
    schema, accepts_kwargs = TreasureConfig, True
    config: ClassVar[dict[str, Any]] = dict(type="fullobs_collect_treasure", env_id="fullobs_collect_treasure")

    def _build(self) -> gymnasium.Env:
        return ParallelEnvAdapter(make_env(self.cfg.env_id, render_mode="rgb_array", **self.cfg.kwargs))


class RoverTowerConfig(EnvConfig):
    env_id: Literal["multi_speaker_listener"]
    """The scenario."""
    pairs: Annotated[PositiveInt, Field(le=100)] = 4
    """Rovers, each with its tower."""


@ENV_REGISTRY.register("multi_speaker_listener")
class RoverTowerEnv(GymnasiumEnv):
    schema = RoverTowerConfig
    cfg: RoverTowerConfig
    config: ClassVar[dict[str, Any]] = dict(type="multi_speaker_listener", env_id="multi_speaker_listener")

    def create_vector_env(self, size: int) -> Any:
        from zoo.multi_agent.rover import RoverVectorEnv

        return RoverVectorEnv(size, self.cfg.pairs)

    def _build(self) -> gymnasium.Env:
        return ParallelEnvAdapter(make_env(self.cfg.env_id, pairs=self.cfg.pairs, render_mode="rgb_array"))
