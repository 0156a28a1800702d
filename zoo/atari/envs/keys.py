"""The keys of an Atari game under `env`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, model_validator

from lzero_ext.envs.config import EnvConfig
from lzero_ext.utils.config import IntList, PositiveInt

SHAPE = TypeAdapter(IntList)


class AtariConfig(EnvConfig):
    screen_size: Annotated[PositiveInt, Field(le=210)] = 84
    """The side of a frame, in pixels."""
    gray_scale: bool = True
    """One channel, and not three."""
    episode_life: bool = True
    """Learn as if nothing followed a lost life. An episode and its score are still those of a whole game."""
    clip_rewards: bool = True
    """Learn from the signs of the rewards. Scores are never clipped."""
    reward_delay: PositiveInt = 1
    """Accumulate rewards, and return their sum once in this many steps and at the end."""
    sticky_actions: bool = False
    """Each frame repeats the last action with probability 0.25, whichever id names the game."""
    embeddings_shape: Annotated[IntList, Field(min_length=2, max_length=2)] = Field(default=[11, 8])
    """The width and height of the cells by which `policy.exploration_bonus` counts, in Montezuma and Pitfall."""
    embeddings_num_values: Annotated[PositiveInt, Field(le=255)] = 8
    """The highest value in such a cell."""
    use_domain_knowledge: bool = False
    """Cells come from the RAM, and not from pixels."""
    domain_knowledge_embedding: Literal["default", "room_inventory", "room"] = "default"
    """What such a cell holds in Montezuma. The default has the position too."""
    double_state: bool = False
    """A cell includes the last different one."""

    # LightZero's keys that are fixed here, or that follow from other keys.
    observation_shape: IntList | None = Field(default=None, exclude=True)
    obs_shape: IntList | None = Field(default=None, exclude=True)
    frame_stack_num: PositiveInt = Field(default=1, exclude=True)
    frame_skip: Literal[4] = Field(default=4, exclude=True)
    channel_last: Literal[False] = Field(default=False, exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _infer_screen_size(cls, values: Any) -> Any:
        shape = isinstance(values, Mapping) and (values.get("observation_shape") or values.get("obs_shape"))
        return {**values, "screen_size": SHAPE.validate_python(shape)[-1]} if shape else values

    @model_validator(mode="after")
    def _check_kwargs(self) -> Self:
        for name, value in (*self.kwargs.items(), *self.eval_kwargs.items()):
            if name not in ("mode", "difficulty") or type(value) is not int:
                raise ValueError(f"an Atari game's kwargs are the integers mode and difficulty: got {name}={value!r}")
            if self.manager.type == "vector":
                raise ValueError(f"env.manager.type=vector cannot set the game's {name}: set it to base")
        return self

    @model_validator(mode="after")
    def _check_ram_access(self) -> Self:
        if self.manager.type == "vector" and self.use_domain_knowledge:
            raise ValueError("env.manager.type=vector cannot read the RAM: leave env.use_domain_knowledge false")
        return self
