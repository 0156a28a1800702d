"""One environment and one policy, stepped manually, with the API of the paper's tool."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from lzero_ext.spaces.validation import validate_array
from zoo.policy_testing.domains import create_domain
from zoo.policy_testing.policies import Policy, load_policy
from zoo.policy_testing.states import EnvState, Outcome, RngState

File = str | os.PathLike[str]
FAILURE, WIN = 0, 100


class Wrapper:
    def __init__(self, env_identifier: str) -> None:
        self.env_iden, self._domain = env_identifier, create_domain(env_identifier)
        self.model: Policy | None = None
        self.seed_policy: Policy | None = None
        self._rng = np.random.default_rng()
        self.create_environment()

    @property
    def env(self) -> Any:
        return self._domain.env

    @property
    def action_space(self) -> Any:
        return self.env.action_space

    def create_environment(self, env_seed: int | None = None) -> None:
        self.env.reset(seed=env_seed)
        self.action_space.seed(env_seed)

    def create_lunar_environment(self, seed: int | None) -> None:
        self._switch_domain("lunar").create_environment(seed)

    def create_bipedal_environment(self, seed: int | None, hardcore: bool = False) -> None:
        self._switch_domain("bipedal-hc" if hardcore else "bipedal").create_environment(seed)

    def create_highway_environment(self, rng: np.random.Generator) -> None:
        self._switch_domain("highway").env.np_random = rng
        self.create_environment()

    def create_model(self, load_path: File, r_seed: int | None = None) -> None:
        """Load the policy. `r_seed` seeds its action sampling."""
        self._domain.check_policy(policy := load_policy(load_path))
        self.model, self._rng = policy, np.random.default_rng(r_seed)

    # The kind of a file is told from the file.
    create_lunar_model = create_bipedal_model = create_highway_model = create_model

    def create_seed_policy(self, load_path: File) -> None:
        create_domain(self.env_iden).check_policy(policy := load_policy(load_path))
        self.seed_policy = policy

    def get_state(self) -> tuple[np.ndarray, Any, RngState]:
        """Return the observation, the snapshot and the generator state. The last two are JSON-serializable."""
        return self.env.observation.copy(), *self._domain.save()

    def set_state(
        self, hi_lvl_state: Sequence[Any], rand_state: Sequence[int] | np.random.Generator | None = None
    ) -> None:
        """Restore a snapshot. Without `rand_state`, the current generator state is kept."""
        self._domain.restore(
            EnvState(hi_lvl_state, RngState.of(self.env.np_random if rand_state is None else rand_state))
        )

    def model_step(self, state: Any, deterministic: bool = True) -> Any:
        """Return the policy's action for an observation. Only `play` applies an agent's action repeat."""
        if self.model is None:
            raise RuntimeError("there is no policy yet: call create_model()")
        observations = validate_array(state, self.model.inputs, "an observation")[None]
        action = self.model.act(observations, None if deterministic else self._rng)[0]
        return int(action) if self.model.discrete else action

    def env_step(self, action: Any) -> tuple[float, np.ndarray, bool]:
        """Return the reward, the observation and the done flag."""
        observation, reward, terminated, truncated, _ = self.env.step(action)
        return reward, observation, terminated or truncated

    def play(self, init_state: Any) -> tuple[int, list[Any], list[float]]:
        """Finish the episode from the current observation `init_state`. The outcome is 0 for a failure, else 100."""
        observation, actions, rewards = init_state, list[Any](), list[float]()
        while True:
            is_repeat = self.model is not None and len(actions) % self.model.action_repeat
            actions.append(actions[-1] if is_repeat else self.model_step(observation))
            observation, reward, terminated, truncated, _ = self.env.step(actions[-1])
            rewards.append(reward)
            if terminated or truncated:
                return FAILURE if Outcome.of(reward, terminated) is Outcome.FAILED else WIN, actions, rewards

    def eval(self, eval_budget: int = 100) -> float:
        """Return the mean return of `eval_budget` new episodes."""
        if eval_budget < 1:
            raise ValueError(f"eval_budget should be at least 1: got {eval_budget}")
        return float(np.mean([sum(self.play(self.env.reset()[0])[2]) for _ in range(eval_budget)]))

    def _switch_domain(self, name: str) -> "Wrapper":
        if name != self.env_iden:
            domain = create_domain(name)
            if self.model is not None:
                domain.check_policy(self.model)
            self.env_iden, self._domain = name, domain
        return self
