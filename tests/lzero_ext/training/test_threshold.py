import numpy as np
import pytest

from lzero_ext.training.evaluator import StopDecision, check_threshold


def evaluate(sample, threshold=300, worst_return=-120):
    returns = list(sample(5))
    while (decision := check_threshold(returns, threshold, 100, worst_return)) is StopDecision.NEEDS_MORE:
        returns += list(sample(20 - len(returns) % 20))
    return decision, len(returns)


def create_walker(rng, mean_return, fall_probability):
    """Sample the returns of a walker that scores about `mean_return`, except when it falls."""
    return lambda n: np.where(
        rng.random(n) < fall_probability, rng.uniform(-100, 200, n), rng.normal(mean_return, 2, n)
    )


def test_a_few_good_episodes_are_not_enough():
    assert check_threshold([320, 321, 322], 300, 100, -120) is StopDecision.NEEDS_MORE


def test_a_clear_success_takes_one_test_and_a_clear_failure_five_episodes():
    rng = np.random.default_rng(0)
    assert evaluate(create_walker(rng, 325, 0)) == (StopDecision.SOLVED, 100)
    assert evaluate(create_walker(rng, 280, 0)) == (StopDecision.NOT_SOLVED, 5)


def test_a_margin_that_one_fall_would_remove_is_not_enough():
    assert evaluate(create_walker(np.random.default_rng(0), 302, 0))[0] is StopDecision.NOT_SOLVED


@pytest.mark.parametrize(("score", "decision"), [(200, StopDecision.SOLVED), (199, StopDecision.NOT_SOLVED)])
def test_a_threshold_at_the_maximum_return_can_be_met(score, decision):
    assert evaluate(lambda n: [score] * n, threshold=200, worst_return=9)[0] is decision


def test_held_out_episodes_agree_with_the_decision():
    rng, agreements = np.random.default_rng(0), []
    for _ in range(3000):
        sample = create_walker(rng, rng.uniform(300, 330), rng.uniform(0, 0.3) ** 2)
        if evaluate(sample)[0] is StopDecision.SOLVED:
            agreements.append(sample(100).mean() >= 300)
    assert len(agreements) > 500
    assert np.mean(agreements) > 0.98
