"""Saved states and rollouts, as tuples of numbers that round-trip through JSON exactly."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

Action = int | tuple[float, ...]


class RngState(NamedTuple):
    """The state of numpy's default generator."""

    state: int
    inc: int
    has_uint32: int
    uinteger: int

    @classmethod
    def of(cls, value: np.random.Generator | Sequence[int]) -> "RngState":
        if not isinstance(value, np.random.Generator):
            return cls(*map(int, value))
        if not isinstance(value.bit_generator, np.random.PCG64):
            raise ValueError("a generator should come from numpy.random.default_rng")
        saved = value.bit_generator.state
        return cls(saved["state"]["state"], saved["state"]["inc"], saved["has_uint32"], saved["uinteger"])

    def create_generator(self) -> np.random.Generator:
        bits = np.random.PCG64(0)
        state: Any = {"state": self.state, "inc": self.inc}
        bits.state = {
            "bit_generator": "PCG64",
            "state": state,
            "has_uint32": self.has_uint32,
            "uinteger": self.uinteger,
        }
        return np.random.Generator(bits)


class Edit(NamedTuple):
    step: int  # the number of actions before the edit
    kind: str  # "generator", or a kind of terrain edit
    numbers: tuple[Any, ...]


class ActionLog(NamedTuple):
    seed: int
    actions: tuple[Action, ...] = ()
    edits: tuple[Edit, ...] = ()

    @classmethod
    def parse(cls, value: Sequence[Any]) -> Self:
        seed, actions, edits = value
        actions = tuple(item if isinstance(item, int) else tuple(item) for item in actions)
        return cls(int(seed), actions, tuple(Edit(int(step), kind, tuple(numbers)) for step, kind, numbers in edits))

    def with_edit(self, kind: str, numbers: Sequence[Any]) -> Self:
        return self._replace(edits=(*self.edits, Edit(len(self.actions), kind, tuple(numbers))))


class EnvState(NamedTuple):
    world: Any  # a `Road` or an `ActionLog`
    rng_state: Any  # an `RngState`, or None if `world` determines it


class Outcome(enum.StrEnum):
    FAILED = "failed"
    WON = "won"
    TIMED_OUT = "timed out"

    @classmethod
    def of(cls, reward: float, terminated: bool) -> "Outcome":
        """Classify an episode by its last step."""
        return cls.TIMED_OUT if not terminated else cls.FAILED if reward == -100 else cls.WON


class Rollout(NamedTuple):
    start: EnvState
    actions: Any  # a list or an array
    ending: Outcome

    @property
    def failed(self) -> bool:
        """A timeout counts as a win."""
        return self.ending is Outcome.FAILED


def to_tuples(actions: Sequence[Any]) -> tuple[Action, ...]:
    array = np.asarray(actions)
    return tuple(map(tuple, array.tolist()) if array.ndim > 1 else array.tolist())


def find_first_difference(actions: Sequence[Any], other_actions: Sequence[Any]) -> int:
    """Return the index of the first different action, or else the length of the shorter sequence."""
    pairs = list(zip(actions, other_actions, strict=False))
    return next((index for index, (action, other) in enumerate(pairs) if action != other), len(pairs))
