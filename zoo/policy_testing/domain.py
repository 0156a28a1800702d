"""A test domain: an environment whose states can be saved and restored, and rollouts of a policy from them."""

import abc
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from zoo.policy_testing.policies import Policy
from zoo.policy_testing.states import EnvState, Outcome, Rollout


class Domain(abc.ABC):
    fps: float
    can_render = True
    is_stochastic = False  # whether a state can be given other random numbers for its next steps
    max_report_bug_count = 5_000

    @abc.abstractmethod
    def check_policy(self, policy: Policy) -> None:
        """Raise `UserError` if the policy's spaces differ from the domain's."""

    @abc.abstractmethod
    def reset(self, seed: int) -> None: ...

    @abc.abstractmethod
    def step(self, action: Any) -> Outcome | None:
        """Take `action`, and return the outcome if that ends the rollout."""

    @abc.abstractmethod
    def get_observation(self) -> np.ndarray:
        """Return the current observation as float32 (O,)."""

    @abc.abstractmethod
    def sample_action(self, rng: np.random.Generator) -> Any:
        """Return a uniformly random legal action."""

    @abc.abstractmethod
    def generate_actions(self, policy: Policy, rng: np.random.Generator | None = None) -> Iterator[Any]:
        """Yield the policy's action for each next step, which the caller takes. With `rng`, they are sampled."""

    @abc.abstractmethod
    def save(self) -> EnvState: ...

    @abc.abstractmethod
    def restore(self, state: EnvState) -> None: ...

    @abc.abstractmethod
    def parse_state(self, value: Sequence[Any]) -> EnvState:
        """Rebuild a state from its JSON form."""

    @abc.abstractmethod
    def render(self) -> np.ndarray:
        """Return the current state as an RGB frame (H, W, 3)."""

    @abc.abstractmethod
    def create_scenes(self, rollouts: Sequence[Rollout]) -> list[dict[str, Any]]:
        """Replay the rollouts of a bug, and return what report.html draws of each."""

    def sample_variants(self, state: EnvState, harder: bool, rng: np.random.Generator, attempts: int) -> list[EnvState]:
        """Return the distinct variants from `attempts` draws. An invalid draw is skipped."""
        return []

    def close(self) -> None:  # noqa: B027
        """Release the environment."""

    def parse_rollout(self, value: Mapping[str, Any]) -> Rollout:
        """Rebuild a rollout from its JSON form."""
        return Rollout(self.parse_state(value["start"]), value["actions"], Outcome(value["ending"]))

    def parse_bug(self, record: Mapping[str, Any]) -> list[Rollout]:
        """Return the failing rollout of a bug's JSON form, and the winning one if it has one."""
        return [self.parse_rollout(record[side]) for side in ("failing", "winning") if record[side]]

    def run_rollout(self, policy: Policy, start: EnvState, first_actions: Iterable[Any] = ()) -> Rollout:
        """Take `first_actions` from `start`, and then follow the policy to the end."""
        self.restore(start)
        actions, outcome, source = [], None, itertools.chain(first_actions, self.generate_actions(policy))
        while outcome is None:
            actions.append(np.asarray(action := next(source)).tolist())
            outcome = self.step(action)
        return Rollout(start, actions, outcome)

    def run_rollouts(self, policy: Policy, starts: Sequence[EnvState]) -> Iterator[Rollout]:
        """Yield one rollout per start, in order. All starts are variants of one state."""
        return (self.run_rollout(policy, start) for start in starts)

    def replay(self, rollout: Rollout, stride: int = 1) -> Iterator[int]:
        """Yield the step count at 0, every `stride` steps and at the end. A different outcome raises `ValueError`."""
        self.restore(rollout.start)
        yield 0
        for count, action in enumerate(rollout.actions, 1):
            outcome = self.step(action)
            if count % stride == 0 or count == len(rollout.actions):
                yield count
            if outcome:
                if (count, outcome) == (len(rollout.actions), rollout.ending):
                    return
                break
        raise ValueError(f"the replay does not end as recorded: {rollout.ending} after {len(rollout.actions)} steps")
