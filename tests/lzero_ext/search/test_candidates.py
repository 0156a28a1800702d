import numpy as np
import pytest

from lzero_ext.search.candidates import DiscreteCandidates, sample_offsets


@pytest.mark.parametrize(("count", "size"), [(2, 1), (9, 1), (9, 4), (20, 3), (5, 17)])
def test_offsets_are_the_mean_and_standard_gaussians(count, size):
    offsets = sample_offsets(5000, count, size, np.random.default_rng(0))
    assert offsets.shape == (5000, count, size)
    assert not offsets[:, 0].any()
    np.testing.assert_allclose(offsets[:, 1:].mean(0), 0, atol=0.06)
    np.testing.assert_allclose(offsets[:, 1:].std(0), 1, atol=0.06)


def test_offsets_are_orthogonal_antithetic_pairs():
    offsets = sample_offsets(1, 9, 4, np.random.default_rng(0))[0]
    np.testing.assert_array_equal(offsets[1::2], -offsets[2::2])
    np.testing.assert_allclose(np.triu(offsets[1::2] @ offsets[1::2].T, 1), 0, atol=1e-5)


def test_the_prior_of_discrete_samples_is_their_fraction_of_the_samples():
    prior = np.float32([0.5, 0.3, 0.1, 0.1, 0.0])
    logits, legal = np.log(np.tile([0.5, 0.3, 0.1, 0.1, 9], (4000, 1))), np.tile(prior > 0, (4000, 1))
    sampled_prior = np.exp(DiscreteCandidates(legal, 3, np.random.default_rng(0)).get_root_logits(logits))
    assert set((sampled_prior * 3).round(5).ravel()) == {0, 1, 2}
    np.testing.assert_allclose(sampled_prior.mean(0), prior, atol=0.01)
    assert not sampled_prior[:, 4].any()
