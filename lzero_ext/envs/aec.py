"""A PettingZoo AEC environment of one or two agents as a gymnasium one."""

import math
from typing import Any

from gymnasium import spaces

from lzero_ext.envs.game import RENDER_METADATA, TurnBasedEnv, require_one_or_two_players
from lzero_ext.envs.masks import MASK_KEYS, get_mask_entry
from lzero_ext.errors import UserError
from lzero_ext.utils.text_image import draw_text

# These only guard against illegal calls, and would slow each copy.
VALIDATING_WRAPPERS = ("OrderEnforcingWrapper", "AssertOutOfBoundsWrapper", "TerminateIllegalWrapper")


def is_aec_env(env: object) -> bool:
    """Return whether an instance or a class is an `AECEnv`, without importing PettingZoo."""
    classes = (env if isinstance(env, type) else type(env)).__mro__
    return any(cls.__module__.startswith("pettingzoo") and cls.__name__ == "AECEnv" for cls in classes)


class AECEnvAdapter(TurnBasedEnv):
    """Observes what the selected agent does. A Dict of `observation` and a mask is reduced to its `observation`."""

    def __init__(self, aec: Any) -> None:
        while type(aec).__name__ in VALIDATING_WRAPPERS:
            aec = aec.env
        self.aec, self._agents = aec, list(aec.possible_agents)
        metadata, name = getattr(aec, "metadata", {}), type(aec.unwrapped).__name__
        self._name, self.player_count = metadata.get("name", name), len(self._agents)
        require_one_or_two_players(self._name, self.player_count)
        if self.player_count == 2 and metadata.get("is_parallelizable"):
            raise UserError(
                f"{self._name} has simultaneous moves, since its metadata sets is_parallelizable: "
                "pass its parallel_env, which policy.type=maac trains"
            )
        first, last = self._agents[0], self._agents[-1]
        space, self.action_space = aec.observation_space(first), aec.action_space(first)
        if (space, self.action_space) != (aec.observation_space(last), aec.action_space(last)):
            raise UserError(f"the agents of {self._name} should have equal spaces, since one network plays both")
        self._is_nested = isinstance(space, spaces.Dict) and space.keys() - set(MASK_KEYS) == {"observation"}
        self.observation_space = space["observation"] if self._is_nested else space
        self._renders_images = getattr(aec, "render_mode", None) == "rgb_array"
        self.metadata, self.render_mode = {**metadata, **RENDER_METADATA}, "rgb_array"
        self._returns = (0.0, 0.0)  # of the first and the last agent

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.aec.reset(seed=seed, options=options)
        self._returns = (0.0, 0.0)
        return self.observe()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        aec, player = self.aec, self._agents.index(self.aec.agent_selection)
        aec.step(action)
        first, last = (float(aec.rewards.get(agent, 0)) for agent in (self._agents[0], self._agents[-1]))
        self._returns = (self._returns[0] + first, self._returns[1] + last)
        terminated, truncated = any(aec.terminations.values()), any(aec.truncations.values())
        reward = first if self.player_count == 1 else (last - first if player else first - last) / 2
        if self.player_count == 2 and terminated and not math.isclose(self._returns[0], -self._returns[1]):
            raise UserError(
                f"{self._name} is general-sum, and a game for two players must be zero-sum: "
                f"an episode had the returns {self._returns}"
            )
        observation, info = self.observe()
        return observation, reward, terminated, truncated and not terminated, info

    def observe(self) -> tuple[Any, dict[str, Any]]:
        agent = self.aec.agent_selection
        observation = self.aec.observe(agent)
        if (mask := get_mask_entry(observation)) is None:
            mask = get_mask_entry(self.aec.infos.get(agent))
        info = self._create_info(self._agents.index(agent), mask, self._returns[0])
        return observation["observation"] if self._is_nested else observation, info

    def render(self) -> Any:
        return self.aec.render() if self._renders_images else draw_text(self.format_state())

    def format_state(self) -> str:
        """Return what the environment renders as text, or else the observation, with a board's planes as digits."""
        if getattr(self.aec, "render_mode", None) == "ansi":
            return str(self.aec.render())
        observation = self.observe()[0]
        is_board = getattr(observation, "ndim", 0) == 3
        return str((observation.argmax(-1) + 1) * observation.any(-1) if is_board else observation)

    def close(self) -> None:
        self.aec.close()
