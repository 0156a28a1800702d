"""The estimates over seeds, against SciPy and against the exact bootstrap distribution."""

import functools
import itertools

import numpy as np
import pytest
from scipy import stats

from lzero_ext.tools.plots import compute_band
from lzero_ext.tools.statistics import STATISTICS, compute_estimate

REFERENCES = {"mean": np.mean, "median": np.median, "iqm": functools.partial(stats.trim_mean, proportiontocut=0.25)}


@pytest.mark.parametrize("name", STATISTICS)
@pytest.mark.parametrize("seed_count", [2, 3, 5, 8, 21])
def test_estimates_match_scipy(name, seed_count):
    scores, reference = np.random.default_rng(seed_count).lognormal(size=seed_count), REFERENCES[name]
    value, low, high = compute_estimate(scores, STATISTICS[name])
    result = stats.bootstrap((scores,), reference, n_resamples=50_000, vectorized=True, method="percentile", rng=1)
    assert value == pytest.approx(reference(scores))
    # A bound is a quantile of 10,000 resamples, whose level has a standard error of 0.0016.
    for bound, level in ((low, 0.025), (high, 0.975)):
        minimum, maximum = np.quantile(result.bootstrap_distribution, [level - 0.006, level + 0.006])
        assert minimum - 1e-9 <= bound <= maximum + 1e-9


def test_an_interval_excludes_five_percent_of_all_resamples():
    scores = np.random.default_rng(0).normal(size=6)
    means = np.mean(list(itertools.product(scores, repeat=6)), 1)
    _, low, high = compute_estimate(scores, STATISTICS["mean"])
    assert [np.mean(means < low), np.mean(means > high)] == pytest.approx([0.025, 0.025], abs=0.006)


def test_a_band_interpolates_from_the_latest_start_and_keeps_last_values():
    curves = [np.array(points) for points in ([[1, 3], [0, 4]], [[2, 4], [1, 9]], [[2, 3], [5, 7]])]
    band = compute_band(curves, STATISTICS["median"])
    assert [array.tolist() for array in band] == [[2, 3, 4], [2, 5, 7], [1, 4, 4], [5, 7, 9]]
