"""Signals for exploration, added to the `info` of each reset and step."""

import abc
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from zoo.atari.wrappers import ResetResult

# Addresses in RAM.
MONTEZUMA_ROOM, LEVEL, INVENTORY, X, Y, PITFALL_ROOM = 3, 57, 65, 42, 43, 1
ROOMS_PER_LEVEL = 24
EMBEDDING_SLICES = {
    "default": slice(4),
    "room_inventory": slice(2, 4),
    "room": slice(2, 3),
}  # of x, y, room and inventory


class _InfoWrapper(gymnasium.Wrapper, abc.ABC):
    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._ale = env.unwrapped.ale  # type: ignore[attr-defined]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> ResetResult:
        observation, info = self.env.reset(seed=seed, options=options)
        self._on_reset(seeded=seed is not None)
        return observation, info | self._get_info(observation)

    def step(self, action: Any) -> Any:
        observation, *rest, info = self.env.step(action)
        return observation, *rest, info | self._get_info(observation)

    @abc.abstractmethod
    def _on_reset(self, seeded: bool) -> None: ...

    @abc.abstractmethod
    def _get_info(self, observation: np.ndarray) -> dict[str, Any]: ...


class MontezumaVisitedRoomEnv(_InfoWrapper):
    """`VisitedRooms` counts the values that one byte of RAM has had in this game, over all its lives."""

    def __init__(self, env: gymnasium.Env, room_address: int = MONTEZUMA_ROOM) -> None:
        super().__init__(env)
        self._address, self._rooms, self._start_frame = room_address, set[int](), -1

    def _on_reset(self, seeded: bool) -> None:
        start_frame = self._ale.getFrameNumber() - self._ale.getEpisodeFrameNumber()
        if seeded or start_frame != self._start_frame:
            self._rooms, self._start_frame = set(), start_frame

    def _get_info(self, observation: np.ndarray) -> dict[str, Any]:
        self._rooms.add(int(self._ale.getRAM()[self._address]))
        return {"VisitedRooms": len(self._rooms)}


def check_embedding_args(shape: Sequence[int], num_values: int, name: str = "default") -> None:
    if len(shape) != 2 or min(shape) < 1:
        raise ValueError(f"embeddings_shape should be a width and a height, of at least 1: got {shape}")
    if not 1 <= num_values <= 255:
        raise ValueError(f"embeddings_num_values should be from 1 to 255: got {num_values}")
    if name not in EMBEDDING_SLICES:
        raise ValueError(f"domain_knowledge_embedding should be one of {', '.join(EMBEDDING_SLICES)}: got {name!r}")


class _Embeddings(_InfoWrapper):
    """`Embedding` is a coarse description of the state. `embeddings_shape` is a width and a height."""

    def __init__(
        self,
        env: gymnasium.Env,
        embeddings_shape: Sequence[int] = (11, 8),
        embeddings_num_values: int = 8,
        use_domain_knowledge: bool = False,
        double_state: bool = False,
    ) -> None:
        check_embedding_args(embeddings_shape, embeddings_num_values)
        super().__init__(env)
        self._shape, self._values = tuple(embeddings_shape), embeddings_num_values
        self._reads_ram, self._double_state, self._last_embeddings = (
            use_domain_knowledge,
            double_state,
            list[np.ndarray](),
        )
        self._is_stacked = env.has_wrapper_attr("newest_frame")

    def _on_reset(self, seeded: bool) -> None:
        self._last_embeddings = []

    def _get_info(self, observation: np.ndarray) -> dict[str, Any]:
        embedding = (
            np.array(self._embed_ram(self._ale.getRAM().tolist()), np.int64)
            if self._reads_ram
            else self._embed_frame(observation)
        )
        if not (self._last_embeddings and np.array_equal(embedding, self._last_embeddings[1])):
            self._last_embeddings = [self._last_embeddings[1] if self._last_embeddings else embedding, embedding]
        return {"Embedding": np.concatenate(self._last_embeddings if self._double_state else [embedding])}

    def _embed_frame(self, observation: np.ndarray) -> np.ndarray:
        import cv2

        frame = np.atleast_3d(self.env.get_wrapper_attr("newest_frame") if self._is_stacked else observation)
        gray = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) if frame.shape[2] == 3 else frame[..., -1]
        small = cv2.resize(gray, self._shape, interpolation=cv2.INTER_AREA)
        return (small.astype(int) * self._values // 255).astype(np.uint8)

    @abc.abstractmethod
    def _embed_ram(self, ram: list[int]) -> list[int]: ...


class PitfallEmbeddingsEnv(_Embeddings):
    def _embed_ram(self, ram: list[int]) -> list[int]:
        return [ram[PITFALL_ROOM]]


class MontezumaEmbeddingsEnv(_Embeddings):
    def __init__(
        self,
        env: gymnasium.Env,
        embeddings_shape: Sequence[int] = (11, 8),
        embeddings_num_values: int = 8,
        use_domain_knowledge: bool = False,
        domain_knowledge_embedding: str = "default",
        double_state: bool = False,
    ) -> None:
        check_embedding_args(embeddings_shape, embeddings_num_values, domain_knowledge_embedding)
        super().__init__(env, embeddings_shape, embeddings_num_values, use_domain_knowledge, double_state)
        self._slice = EMBEDDING_SLICES[domain_knowledge_embedding]

    def _embed_ram(self, ram: list[int]) -> list[int]:
        room = ram[MONTEZUMA_ROOM] + ROOMS_PER_LEVEL * ram[LEVEL]
        return [min(ram[X], 153), min(max(ram[Y], 135), 253), room, ram[INVENTORY]][self._slice]
