"""Statistics of scores over seeds, with percentile bootstrap confidence intervals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lzero_ext.errors import UserError

CONFIDENCE_LEVEL, RESAMPLE_COUNT = 0.95, 10_000


class Statistic(NamedTuple):
    label: str
    compute: Callable[[np.ndarray], np.ndarray]  # from (..., seeds) to (...)


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def compute_iqm(scores: np.ndarray) -> np.ndarray:
    """Return the interquartile mean of `scores` (..., N): the mean without the N // 4 lowest and highest."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


STATISTICS = {
    "mean": Statistic("Mean", lambda scores: scores.mean(-1)),
    "iqm": Statistic("IQM", compute_iqm),
    "median": Statistic("Median", lambda scores: np.median(scores, -1)),
}


def get_statistic(name: str) -> Statistic:
    if name not in STATISTICS:
        raise UserError(f"statistic should be one of {', '.join(STATISTICS)}: got {name!r}")
    return STATISTICS[name]


def compute_estimate(scores: ArrayLike, statistic: Statistic) -> Estimate:
    """Return `statistic` of `scores` (N,), and its interval. Every call with N scores resamples the same indices."""
    scores = np.asarray(scores, float)
    resamples = scores[np.random.default_rng(0).integers(len(scores), size=(RESAMPLE_COUNT, len(scores)))]
    low, high = np.quantile(statistic.compute(resamples), [(1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2])
    return Estimate(float(statistic.compute(scores)), float(low), float(high))
