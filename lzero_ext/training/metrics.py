"""The metrics of finished episodes: their success rate, and the entries of `info` that the config names."""

import functools
import logging
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from lzero_ext.envs.vector import Episode
from lzero_ext.errors import UserError
from lzero_ext.utils.serialization import State

logger = logging.getLogger(__name__)


class RunningMeans:
    """The mean of each metric's finite values since the last `pop_means`."""

    def __init__(self) -> None:
        self._sums: dict[str, list[float]] = {}  # by name: the sum and the count

    def add(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            if math.isfinite(value):
                total, count = self._sums.get(name, (0.0, 0))
                self._sums[name] = [total + value, count + 1]

    def pop_means(self, prefix: str = "") -> dict[str, float]:
        sums, self._sums = self._sums, {}
        return {prefix + name: total / count for name, (total, count) in sums.items()}

    def state_dict(self) -> State:
        return dict(self._sums)

    def load_state_dict(self, state: State) -> None:
        self._sums = {name: [float(total), int(count)] for name, (total, count) in state.items()}


def convert_to_scalar(value: object, source: str) -> float:
    """Return a number, a boolean, or an array or a tensor with one element, as a float."""
    try:
        return float((value.item() if hasattr(value, "item") else value) + 0)  # type: ignore[operator]
    except (TypeError, ValueError, RuntimeError):
        raise UserError(f"{source} should be a number or a boolean: got {value!r}") from None


def get_episode_metrics(episode: Episode, info_keys: Sequence[str]) -> dict[str, float]:
    """Return `info_keys` from the episode's last `info`, and `is_success` as `success_rate`."""
    names = {"is_success": "success_rate"} if episode.info.get("is_success") is not None else {}
    for key in info_keys:
        if key in episode.info:
            names.setdefault(key, key)
        else:
            _warn_of_missing_key(key)
    return {name: convert_to_scalar(episode.info[key], f"info[{key!r}]") for key, name in names.items()}


@functools.cache  # once for each key
def _warn_of_missing_key(key: str) -> None:
    logger.warning("log.info_keys: an episode ended without info[%r]. Its mean covers the episodes that have it.", key)


class Evaluation(NamedTuple):
    returns: list[float]
    metrics: dict[str, float]  # the means of `get_episode_metrics`

    @classmethod
    def from_episodes(cls, returns: list[float], episodes: Sequence[Episode], info_keys: Sequence[str]) -> Self:
        means = RunningMeans()
        for episode in episodes:
            means.add(get_episode_metrics(episode, info_keys))
        return cls(returns, means.pop_means())

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    @property
    def standard_error(self) -> float | None:
        return float(np.std(self.returns, ddof=1)) / math.sqrt(len(self.returns)) if len(self.returns) > 1 else None

    @property
    def success_rate(self) -> float | None:
        return self.metrics.get("success_rate")


def format_metrics(metrics: Mapping[str, float]) -> str:
    """Return text that continues a sentence."""
    return "".join(f", {name} {value:.4g}" for name, value in metrics.items())
