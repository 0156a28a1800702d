"""Atari games from pixels. Making one needs the extra `[atari]`."""

from zoo.atari.factories import atari_test_env_factory, atari_train_env_factory
from zoo.atari.signals import MontezumaEmbeddingsEnv, MontezumaVisitedRoomEnv, PitfallEmbeddingsEnv
from zoo.delay import DelayedReward

__all__ = [
    "DelayedReward",
    "MontezumaEmbeddingsEnv",
    "MontezumaVisitedRoomEnv",
    "PitfallEmbeddingsEnv",
    "atari_test_env_factory",
    "atari_train_env_factory",
]
