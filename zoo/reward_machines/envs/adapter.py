"""Environments with reward machines, registered with DI-engine."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

import gymnasium
from pydantic import BeforeValidator, Field, TypeAdapter, model_validator

from lzero_ext.engine import ENV_REGISTRY
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.config import EnvConfig
from lzero_ext.envs.factory import get_gym_spec, make_gym_env
from lzero_ext.errors import UserError
from lzero_ext.utils.config import DirectoryPath
from zoo.reward_machines.envs.grid import parse_map
from zoo.reward_machines.files import read_text
from zoo.reward_machines.ids import ENTRY_POINT, create_machine_env
from zoo.reward_machines.task_file import parse_task


def _parse_file_list(files: object) -> object:
    if isinstance(files, str):
        return [name for token in files.strip(" []").split(",") if (name := token.strip(" '\""))]
    return [files] if isinstance(files, Path) else files


Files = Annotated[list[DirectoryPath], BeforeValidator(_parse_file_list)]


class MachinesConfig(EnvConfig):
    task_files: Files = Field(default=[])
    """Task files, in place of the environment's own tasks. They are read into `tasks`, so a run keeps its own copy."""
    tasks: list[str] = Field(default=[])
    """The text of each of those."""
    one_hot: bool = False
    """Give each number of a grid's observation as a one-hot. A network then tells the two sides of a wall apart."""

    @model_validator(mode="before")
    @classmethod
    def _read_task_files(cls, values: Mapping[str, Any]) -> Mapping[str, Any]:
        if not (files := TypeAdapter(Files).validate_python(values.get("task_files", []))):
            return values
        texts = [read_text(file) for file in files]
        for text, file in zip(texts, files, strict=True):
            parse_task(text, file)
        return {**values, "task_files": [], "tasks": texts}

    @property
    def arguments(self) -> dict[str, Any]:
        """The keyword arguments of `gymnasium.make`, for a built-in id."""
        return {"one_hot": self.one_hot} | ({"tasks": self.tasks} if self.tasks else {})


class CraftConfig(MachinesConfig):
    map_file: DirectoryPath | None = None
    """A map, in place of the id's own. It is read into `map_text`."""
    map_text: str | None = None
    """The text of that map."""

    @model_validator(mode="before")
    @classmethod
    def _read_map_file(cls, values: Mapping[str, Any]) -> Mapping[str, Any]:
        if not isinstance(file := values.get("map_file"), str | Path) or str(file).strip().lower() in ("null", "none"):
            return values
        parse_map(text := read_text(file), str(file))
        return {**values, "map_file": None, "map_text": text}

    @model_validator(mode="after")
    def _check_map_domain(self) -> "CraftConfig":
        if self.map_text is not None and not self.env_id.startswith("Craft-"):
            raise ValueError(f"env.map_file is for Craft: env.env_id is {self.env_id}")
        return self

    @property
    def arguments(self) -> dict[str, Any]:
        return super().arguments | ({} if self.map_text is None else {"map_text": self.map_text})


@ENV_REGISTRY.register("reward_machine")
class AnyMachineEnv(GymnasiumEnv):
    """Task files on any environment that has `get_events()`."""

    schema: ClassVar[type[MachinesConfig]] = MachinesConfig
    accepts_kwargs = True
    cfg: MachinesConfig
    config: ClassVar[dict[str, Any]] = dict(type="reward_machine", env_id="Office-v0", n_evaluator_episode=20)

    def _build(self) -> gymnasium.Env:
        cfg = self.cfg
        if get_gym_spec(cfg.env_id).entry_point == ENTRY_POINT:
            return make_gym_env(cfg.env_id, **cfg.arguments | cfg.kwargs)
        if not cfg.tasks:
            raise UserError(f"{cfg.env_id} has no tasks of its own: set env.task_files")
        return create_machine_env(lambda: make_gym_env(cfg.env_id, **cfg.kwargs), cfg.tasks, cfg.one_hot)


@ENV_REGISTRY.register("rm_office")
class OfficeEnv(AnyMachineEnv):
    """Four tasks in twelve rooms, or one in Office-single-v0."""

    config: ClassVar[dict[str, Any]] = dict(type="rm_office", n_evaluator_episode=4)


@ENV_REGISTRY.register("rm_craft")
class CraftEnv(AnyMachineEnv):
    """Ten things to make, on the maps M0 to M10; or one, in Craft-single-M0-v0 and so on."""

    schema = CraftConfig
    config: ClassVar[dict[str, Any]] = dict(type="rm_craft", env_id="Craft-M0-v0", n_evaluator_episode=10)


@ENV_REGISTRY.register("rm_water")
class WaterEnv(AnyMachineEnv):
    """Ten orders in which to touch balls, from the starts M0 to M10; or one, in Water-single-M0-v0 and so on."""

    config: ClassVar[dict[str, Any]] = dict(type="rm_water", env_id="Water-M0-v0", n_evaluator_episode=10)


@ENV_REGISTRY.register("rm_cheetah")
class CheetahEnv(AnyMachineEnv):
    """Run ten metres, or out and back in Half-Cheetah-RM1-v0."""

    config: ClassVar[dict[str, Any]] = dict(type="rm_cheetah", env_id="Half-Cheetah-RM2-v0", n_evaluator_episode=5)
