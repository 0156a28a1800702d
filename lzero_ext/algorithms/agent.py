"""A trained agent, for use in plain gymnasium."""

import abc
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from numpy.typing import ArrayLike

from lzero_ext.envs.history import History
from lzero_ext.envs.masks import find_mask_method, get_mask_entry, parse_mask, parse_masks
from lzero_ext.envs.object_simulator import read_game_state
from lzero_ext.envs.wrappers import set_wrapper_statistics
from lzero_ext.errors import UserError
from lzero_ext.spaces.env_spec import EnvSpec
from lzero_ext.spaces.validation import is_action_legal, validate_array
from lzero_ext.utils.serialization import State
from lzero_ext.utils.tensors import use_thread_count

type Observations = Mapping[int, Mapping[str, Any]]  # obs dicts, by env id
type Decisions = dict[int, dict[str, Any]]  # by env id, each with the trainer's "action"

SINGLE_ENV_ID = -1  # of the episode that `act` follows; those of `act_batch` are its rows
NO_MASK_MESSAGE = "this agent has neither legal moves nor turns: action_mask is None and to_play is -1"


class Analysis(NamedTuple):
    """A search over K actions: all of them, in the order of their indices, if discrete; otherwise the sampled ones."""

    action: Any  # the decision
    value: float  # the discounted return that it expects, for the player to move
    actions: list[Any]  # (K,) the environment's own
    prior: np.ndarray  # (K,) the policy before the search
    policy: np.ndarray  # (K,) and after it
    visit_counts: np.ndarray  # (K,)
    q_values: np.ndarray  # (K,) NaN for an action that is illegal, or was not sampled
    principal_variation: list[Any]  # the selected action, and the most visited ones after it, of both players


class BaseAgent(abc.ABC):
    """Repeats each action for as many steps as it did in training."""

    def __init__(self, spec: EnvSpec, action_repeat: int = 1, frames: int = 1) -> None:
        self.spec, self.action_repeat, self.history = spec, action_repeat, History(frames)
        self.wrapper_statistics: State = {}  # of the `NormalizeObservation` wrappers that it was trained under
        self.rng = np.random.default_rng()  # for sampled actions
        self._repeats: dict[int, tuple[np.ndarray, int]] = {}  # by env id: the last decision, and its remaining steps

    def apply_wrapper_statistics(self, env: gymnasium.Env) -> None:
        """Load `wrapper_statistics` into `env`, which is wrapped as in training, and freeze them."""
        set_wrapper_statistics(env, self.wrapper_statistics)

    def set_simulation_count(self, count: int) -> None:
        raise UserError(f"an agent of the type {self.spec.algorithm} does not search: leave out the simulations")

    def create_policy_module(self) -> torch.nn.Module:
        """Return a module from flattened stacks (B, O) and a mask (B, K) or None to what it outputs without a search.

        That is the trainer's actions (B, ...), the policy's logits and the values (B,).
        """
        raise UserError(f"an agent of the type {self.spec.algorithm} cannot be exported")

    def get_observation_statistics(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation (O,) of the flattened stacks that it was trained on."""
        size = self.history.frames * math.prod(self.spec.observations.encoded_shape)
        return np.zeros(size, np.float32), np.ones(size, np.float32)

    def seed(self, seed: int) -> None:
        """Seed the actions that are sampled with `deterministic=False`."""
        self.rng = np.random.default_rng(seed)

    def reset(self) -> None:
        """Call at each new episode: clears the repeated actions and the stacked frames."""
        self._repeats.clear()

    @abc.abstractmethod
    def forward(self, observations: Observations) -> Decisions:
        """Decide for each obs dict, whose `timestep` is 0 at the start of an episode. The caller repeats the action."""

    def sample(self, observations: Observations) -> Decisions:
        """The same as `forward`, with actions that `rng` draws from the policy."""
        raise UserError(f"an agent of the type {self.spec.algorithm} has no stochastic policy to sample from")

    def analyze(self, observation: Any, action_mask: ArrayLike | None = None, state: Any = None) -> Analysis:
        """Return what a search from `observation` finds. It does not affect the next `act`."""
        raise UserError(f"an agent of the type {self.spec.algorithm} does not search, so it has no analysis")

    def act(
        self,
        observation: Any,
        action_mask: ArrayLike | None = None,
        to_play: int = -1,
        deterministic: bool = True,
        state: Any = None,
    ) -> Any:
        """The environment's own action for one step. On a grid of continuous actions, a mask asks for the index.

        `action_mask` is in any format that training accepts; it defaults to the one in a Dict `observation`.
        `observation` may be a game's state: a `Game`, a `pyspiel.State` or an AEC environment. For a gymnasium
        environment, the alphazero types need that environment as `state`, and `to_play` if it has turns.
        """
        actions = self.spec.actions
        if not actions.mask_size and to_play != -1:
            raise UserError(NO_MASK_MESSAGE)
        obs = {"to_play": to_play, **self.create_obs(observation, action_mask, state)}
        action = self.decide_batch({SINGLE_ENV_ID: obs}, deterministic)[0]
        is_index = action_mask is not None and actions.is_discrete and not actions.whole
        return int(action) if is_index else actions.decode(action)

    def act_batch(
        self,
        observations: Any,
        action_masks: Any = None,
        episode_starts: ArrayLike | None = None,
        deterministic: bool = True,
        states: Sequence[Any] | None = None,
    ) -> Any:
        """`act` for one step of B environments, in one batched search. The result is batched as a vector env takes it.

        `observations` and `action_masks` are lists, or batched as a vector env returns them. Each row is an episode
        that continues from the previous call, unless `episode_starts` (B,) is true there. Without `episode_starts`,
        every row is a new episode. `states` holds the `state` of `act` for each row.
        """
        obs = dict(enumerate(self.create_obs_batch(observations, action_masks)))
        if states is not None:
            obs = {row: obs[row] | self._read_state(state, obs[row]) for row, state in zip(obs, states, strict=True)}
        starts = np.ones(len(obs)) if episode_starts is None else episode_starts
        for row in np.flatnonzero(validate_array(starts, (len(obs),), "episode_starts")).tolist():
            self._repeats.pop(row, None)
        return self.spec.actions.decode(np.array(self.decide_batch(obs, deterministic)), (len(obs),))

    def create_obs(self, observation: Any, action_mask: ArrayLike | None, state: Any = None) -> dict[str, Any]:
        """Return the obs dict for the environment's own observation and mask, or for a game's state."""
        if game := read_game_state(observation):
            return game | self.create_obs(game["observation"], game["action_mask"])
        mask = self._find_mask(observation, action_mask)
        legal = None if mask is None else parse_mask(mask, self.spec.actions)[0].astype(bool)
        obs = {"observation": self._encode_observation(observation), "action_mask": legal}
        return obs if state is None else obs | self._read_state(state, obs)

    def create_obs_batch(self, observations: Any, action_masks: Any) -> list[dict[str, Any]]:
        if not (count := len(observations) if isinstance(observations, list) else _count_rows(observations)):
            raise ValueError("a batch needs at least one observation")
        if isinstance(observations, list) and not isinstance(observations[0], np.ndarray):
            masks = [None] * count if action_masks is None else parse_masks(action_masks, self.spec.actions, count)
            return list(map(self.create_obs, observations, masks))
        masks = self._find_mask(observations, action_masks)
        legal = [None] * count if masks is None else parse_masks(masks, self.spec.actions, count)
        encoded = self._encode_observation(
            np.array(observations) if isinstance(observations, list) else observations, (count,)
        )
        return [{"observation": each, "action_mask": mask} for each, mask in zip(encoded, legal, strict=True)]

    def decide_batch(self, observations: Observations, deterministic: bool = True) -> list[np.ndarray]:
        """Return the trainer's action for one step of each episode: a repeated one, or a new decision."""
        repeats = self._repeats
        due = {
            i: {**obs, "timestep": int(i in repeats)}
            for i, obs in observations.items()
            if not self.is_repeating(obs["action_mask"], i)
        }
        if due:
            with use_thread_count(1):  # on matrices this small, threads only wait for each other
                decisions = self.forward(due) if deterministic else self.sample(due)
            repeats |= {i: (decision["action"], self.action_repeat) for i, decision in decisions.items()}
        repeats |= {i: (repeats[i][0], repeats[i][1] - 1) for i in observations}
        return [repeats[i][0] for i in observations]

    def is_repeating(self, legal: np.ndarray | None, env_id: int = SINGLE_ENV_ID) -> bool:
        """Whether the next step will repeat the last decision."""
        repeat = self._repeats.get(env_id)
        return repeat is not None and repeat[1] > 0 and is_action_legal(repeat[0], legal)

    def _read_state(self, env: gymnasium.Env, obs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the entries that `env` adds to its obs dict: itself, and the result of its mask method."""
        if obs["action_mask"] is None and self.spec.actions.mask_size and (method := find_mask_method(env)):
            return {"state": env, "action_mask": parse_mask(method(), self.spec.actions)[0].astype(bool)}
        return {"state": env}

    def _find_mask(self, observation: Any, action_mask: Any) -> Any:
        if self.spec.actions.mask_size:
            return get_mask_entry(observation) if action_mask is None else action_mask
        if action_mask is not None:
            raise UserError(NO_MASK_MESSAGE)
        return None

    def _encode_observation(self, observation: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """A zoo environment's observations come encoded already."""
        spec = self.spec.observations
        dtype = np.float64 if spec.needs_float64 else np.float32
        is_array = isinstance(observation, np.ndarray) and observation.dtype in (np.float32, dtype)
        if is_array and observation.shape == batch + spec.encoded_shape:
            return validate_array(observation, observation.shape, "an observation", dtype)
        return spec.encode(observation, "a batch of observations" if batch else "an observation", dtype, batch)


def _count_rows(batch: Any) -> int:
    if isinstance(batch, Mapping | tuple):
        return _count_rows(next(iter(batch.values() if isinstance(batch, Mapping) else batch)))
    if not np.ndim(batch):
        raise ValueError(f"a batch of observations has a leading axis: got {batch!r}")
    return len(batch)
