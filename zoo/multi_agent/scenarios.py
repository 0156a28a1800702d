"""The particle environments by name, with PettingZoo's parallel interface or with lists."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, Literal

import numpy as np

from lzero_ext.errors import UserError
from lzero_ext.utils.requirements import create_missing_extra_error

# The module and the episode length of each scenario from mpe2.
MPE_SCENARIOS = {
    "simple_tag": ("mpe2.simple_tag_v4", 25),
    "fullobs_collect_treasure": ("mpe2.collect_treasure_v1", 100),
}
SCENARIOS = (*MPE_SCENARIOS, "multi_speaker_listener")


def make_env(name: str, style: Literal["parallel", "list"] = "parallel", **arguments: Any) -> Any:
    """`arguments` are the scenario's own, such as `render_mode` and `max_cycles`."""
    if name not in SCENARIOS:
        raise UserError(f"the scenario should be one of {', '.join(SCENARIOS)}: got {name!r}")
    if style not in ("parallel", "list"):
        raise UserError(f"style should be parallel or list: got {style!r}")
    try:
        from zoo.multi_agent.parallel import ActionChecker, convert_to_parallel
        from zoo.multi_agent.rover import RoverTower

        if name in MPE_SCENARIOS:
            module, max_cycles = MPE_SCENARIOS[name]
            env = convert_to_parallel(import_module(module).raw_env(**{"max_cycles": max_cycles, **arguments}))
        else:
            env = RoverTower(**arguments)
    except ModuleNotFoundError:
        raise create_missing_extra_error(name, "multi-agent") from None
    return ListEnv(ActionChecker(env)) if style == "list" else ActionChecker(env)


class ListEnv:
    """The original particle environments' interface: lists by agent, `reset` without info, and a 4-tuple `step`."""

    def __init__(self, env: Any) -> None:
        self.env, self.agents, self.n = env, list(env.possible_agents), len(env.possible_agents)
        self.observation_space = [env.observation_space(agent) for agent in self.agents]
        self.action_space = [env.action_space(agent) for agent in self.agents]
        self.render, self.close, self.state = env.render, env.close, env.state
        self._seed: int | None = None

    def seed(self, seed: int | None = None) -> None:
        """For the next `reset`."""
        self._seed = seed

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> list[np.ndarray]:
        seed, self._seed = self._seed if seed is None else seed, None
        return self._to_list(self.env.reset(seed=seed, options=options)[0])

    def step(self, action_n: Sequence[Any]) -> tuple[list[np.ndarray], list[float], list[bool], dict[str, Any]]:
        """An action is an index or a one-hot vector. `info["truncated"]` tells the time limit from a true end."""
        if len(action_n) != self.n:
            raise ValueError(f"expected an action for each of {self.n} agents: got {len(action_n)}")
        actions = dict(zip(self.agents, map(_to_action_index, action_n, self.action_space), strict=True))
        obs_n, reward_n, terminated, truncated, info_n = map(self._to_list, self.env.step(actions))
        done_n = [any(flags) for flags in zip(terminated, truncated, strict=True)]
        return obs_n, reward_n, done_n, {"n": info_n, "truncated": truncated}

    def _to_list(self, by_agent: dict[str, Any]) -> list[Any]:
        return [by_agent[agent] for agent in self.agents]


def _to_action_index(action: Any, space: Any) -> Any:
    if np.ndim(action) == 0:
        return action
    if np.shape(action) != (space.n,) or sorted(action) != [0] * (space.n - 1) + [1]:
        raise ValueError(f"an action is an index or a one-hot vector of length {space.n}: got {action!r}")
    return int(np.argmax(action))
