"""The domains with their tasks, under gymnasium ids."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, MultiDiscrete
from gymnasium.wrappers import TransformObservation

from lzero_ext.errors import UserError
from zoo.reward_machines.env import RewardMachineEnv
from zoo.reward_machines.envs.grid import Craft, Office, generate_map
from zoo.reward_machines.envs.water import Water
from zoo.reward_machines.machine import RewardMachine
from zoo.reward_machines.tasks import get_cheetah_tasks, get_craft_tasks, get_office_tasks, get_water_tasks

MAPS, MAX_CATEGORIES = range(11), 10_000
ENTRY_POINT = f"{__name__}:create_machine_env"


def register_ids() -> None:
    office, craft, water = get_office_tasks(), get_craft_tasks(), get_water_tasks()
    _register("Office-v0", Office, office, 1_000)
    _register("Office-single-v0", Office, office[2:3], 1_000)
    for k in MAPS:
        for variant, first in (("", 0), ("-single", 9)):
            _register(f"Craft{variant}-M{k}-v0", _create_craft, craft[first:], 1_000, map_seed=k)
            _register(f"Water{variant}-M{k}-v0", Water, water[first:], 600, map_seed=k)
    for number, task in enumerate(get_cheetah_tasks(), 1):
        _register(f"Half-Cheetah-RM{number}-v0", _create_cheetah, [task], 1_000)


def _register(name: str, factory: Callable[..., gymnasium.Env], tasks: list[str], limit: int, **arguments: Any) -> None:
    arguments = {"factory": factory, "tasks": tasks, **arguments}
    gymnasium.register(name, ENTRY_POINT, max_episode_steps=limit, kwargs=arguments)


def create_machine_env(
    factory: Callable[..., gymnasium.Env], tasks: Sequence[str], one_hot: bool = False, **arguments: Any
) -> RewardMachineEnv:
    """`tasks` are the texts of task files."""
    machines = [RewardMachine.from_text(text, f"task {number}") for number, text in enumerate(tasks, 1)]
    env = factory(**arguments)
    is_builtin = isinstance(env, Craft) and set(tasks) <= set(get_craft_tasks())  # a user's map may lack some objects
    return RewardMachineEnv(_to_multi_discrete(env) if one_hot else env, machines, check_events=not is_builtin)


def _to_multi_discrete(env: gymnasium.Env) -> gymnasium.Env:
    """Change an integer Box to a MultiDiscrete, which is flattened to a one-hot per dimension."""
    space = env.observation_space
    if not (isinstance(space, Box) and space.dtype.kind in "iu" and np.sum(space.high - space.low) < MAX_CATEGORIES):
        raise UserError(f"env.one_hot needs observations of integers with a small range: got {space}")
    return TransformObservation(env, np.asarray, MultiDiscrete(space.high - space.low + 1, start=space.low))


def _create_craft(map_seed: int, map_text: str | None = None, render_mode: str | None = None) -> Craft:
    return Craft(generate_map(map_seed) if map_text is None else map_text, render_mode)


def _create_cheetah(render_mode: str | None = None) -> gymnasium.Env:
    from zoo.reward_machines.envs.cheetah import Cheetah  # MuJoCo is an extra

    return Cheetah(render_mode)
