"""The one replay buffer: a ring of preallocated arrays, one for each declared field.

A row holds one observation and the action that was taken there, and links to the row of the next observation. Each
observation is therefore stored once, episodes interleave freely, and no chain of links leaves its episode. Links point
only to newer rows and the oldest row is overwritten first, so a link is never stale.
"""

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from lzero_ext.data.samplers import PrioritizedSampler
from lzero_ext.utils.serialization import State

NO_INDEX = -1


class Field(NamedTuple):
    shape: tuple[int, ...] = ()
    dtype: DTypeLike = np.float32
    default: Any = None  # for a mutable field that a transition does not carry

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Transition(NamedTuple):
    """One step of collection, or the start of an episode."""

    stream: Hashable  # identifies the environment
    fields: Mapping[str, Any]  # the immutable fields of the new observation, and the mutable ones of the action
    is_first: bool = False  # the episode starts here: there is no action


class ReplayBuffer:
    """Immutable fields describe an observation, and are saved once. Mutable fields describe the action taken at it."""

    ROW_OVERHEAD_BYTES = 48  # the links and a sampler's sum tree, at most
    sampler: PrioritizedSampler | None = None  # may be set while the buffer is empty; None samples uniformly

    def __init__(
        self,
        capacity: int,
        immutable_fields: Mapping[str, Field],
        mutable_fields: Mapping[str, Field],
        frame_count: int = 1,
    ) -> None:
        """Memory is committed only as rows are written."""
        self.capacity, self.frame_count = capacity, frame_count
        self._immutable, self._mutable = (
            {name: np.zeros((capacity, *field.shape), field.dtype) for name, field in fields.items()}
            for fields in (immutable_fields, mutable_fields)
        )
        self._defaults = {name: field.default for name, field in mutable_fields.items() if field.default is not None}
        self._transition_arrays = [item for item in self._mutable.items() if item[0] not in self._defaults]
        self.next_index = self._mutable["next_index"] = np.zeros(capacity, np.int64)
        self._previous_index = np.zeros(capacity, np.int64)  # the row itself, if no earlier one is stored
        self._arrays = self._immutable | self._mutable
        self.last_indices: dict[Hashable, int] = {}  # of each stream's newest observation
        self.insert_count = 0

    def __len__(self) -> int:
        return min(self.insert_count, self.capacity)

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def __getitem__(self, name: str) -> np.ndarray:
        """Return the array (capacity, *shape) of one field."""
        return self._arrays[name]

    @property
    def row_bytes(self) -> int:
        return sum(array.nbytes for array in self._arrays.values()) // self.capacity

    def add(self, transition: Transition) -> int:
        """Store `transition`, and return the index of its new observation."""
        stream, fields, is_first = transition
        index = self.insert_count % self.capacity
        if self.insert_count >= self.capacity and (following := self.next_index[index]) != NO_INDEX:
            self._previous_index[following] = following
        previous = index if is_first else self.last_indices[stream]
        self.insert_count, self.last_indices[stream] = self.insert_count + 1, index
        self._previous_index[index], self.next_index[index] = previous, NO_INDEX
        for name, array in self._immutable.items():
            array[index] = fields[name]
        for name, default in self._defaults.items():
            self._mutable[name][index] = default
        if not is_first:
            self.next_index[previous] = index
            for name, array in self._transition_arrays:
                array[previous] = fields[name]
        if self.sampler:
            self.sampler.add(index, None if is_first else previous)
        return index

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the indices of `count` rows that have an action, with replacement. At least one must be stored."""
        if self.sampler:
            return self.sampler.sample(count, rng)
        indices = rng.integers(len(self), size=count)
        while (is_last := self.next_index[indices] == NO_INDEX).any():
            indices[is_last] = rng.integers(len(self), size=is_last.sum())
        return indices

    def get_transition_indices(self) -> np.ndarray:
        """Return the index of every row that has an action, oldest first."""
        indices = np.arange(self.insert_count - len(self), self.insert_count) % self.capacity
        return indices[self.next_index[indices] != NO_INDEX]

    def get_sequence_indices(self, indices: np.ndarray, min_length: int, max_length: int) -> np.ndarray:
        """Follow T links from `indices` (B,), and return (T + 1, B). After a sequence ends, its last index repeats.

        T is `max_length`, or less down to `min_length` once every sequence has ended.
        """
        sequence = [indices]
        for length in range(max_length):
            following = self.next_index[sequence[-1]]
            if length >= min_length and following.max() == NO_INDEX:
                break
            sequence.append(np.where(following == NO_INDEX, sequence[-1], following))
        return np.stack(sequence)

    def get_stacked(self, name: str, indices: np.ndarray) -> np.ndarray:
        """Return the last `frame_count` values of a field at `indices` (...), oldest first and flattened: (..., O).

        An episode's first frame pads its start.
        """
        frames = [indices]
        while len(frames) < self.frame_count:
            frames.insert(0, self._previous_index[frames[0]])
        return self._arrays[name].take(np.stack(frames, -1), 0).reshape(*indices.shape, -1)

    def get_age(self, indices: np.ndarray) -> np.ndarray:
        """Return the number of rows that were inserted after each of `indices`."""
        return (self.insert_count - 1 - indices) % self.capacity

    def is_unchanged_since(self, indices: np.ndarray, insert_count: int) -> np.ndarray:
        """Return whether each row has not been overwritten since `self.insert_count` was `insert_count`."""
        return self.get_age(indices) >= self.insert_count - insert_count

    def get_immutable_fields(self, start: int, stop: int) -> State:
        """Return the immutable fields of the insertions `start` to `stop`."""
        indices = np.arange(start, stop) % self.capacity
        return {name: array[indices] for name, array in self._immutable.items()}

    def load_immutable_fields(self, start: int, fields: State) -> None:
        for name, array in self._immutable.items():
            array[(start + np.arange(len(fields[name]))) % self.capacity] = fields[name]

    def state_dict(self) -> State:
        """Return all but the immutable fields. Only streams with integer ids continue after a resume."""
        return {
            "insert_count": self.insert_count,
            "last_indices": {str(key): index for key, index in self.last_indices.items() if isinstance(key, int)},
            "sampler": self.sampler and self.sampler.state_dict(len(self)),
            **{name: array[: len(self)] for name, array in self._mutable.items()},
        }

    def load_state_dict(self, state: State) -> None:
        self.insert_count = int(state["insert_count"])
        self.last_indices = {int(key): index for key, index in state["last_indices"].items()}
        for name, array in self._mutable.items():
            array[: len(self)] = state[name]
        indices, self._previous_index[: len(self)] = self.get_transition_indices(), np.arange(len(self))
        self._previous_index[self.next_index[indices]] = indices
        if self.sampler:
            self.sampler.load_state_dict(state["sampler"])
