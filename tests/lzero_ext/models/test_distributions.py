"""The action distributions against `torch.distributions`."""

import pytest
import torch
from torch import distributions
from torch.testing import assert_close

from lzero_ext.models.distributions import ACTION_GAIN, Categorical, Composite, Gaussian, MultiCategorical


def create_normal(output, std=None):
    """For actions of two dimensions."""
    scale = 0.1 + 0.9 * output[..., 2:].sigmoid() if std is None else std
    return distributions.Independent(distributions.Normal(output[..., :2].tanh(), scale), 1)


CASES = {  # a distribution, and a function from its output to the reference
    "categorical": (Categorical(5), lambda output: distributions.Categorical(logits=output)),
    "fixed_std": (Gaussian(2, 0.3), lambda output: create_normal(output, 0.3)),
    "learned_std": (Gaussian(2, None), create_normal),
    "multi_categorical": (
        MultiCategorical(2, 3),
        lambda output: distributions.TransformedDistribution(
            distributions.Independent(distributions.OneHotCategorical(logits=output.unflatten(-1, (2, 3))), 1),
            distributions.ReshapeTransform((2, 3), (6,)),
        ),
    ),
}


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize(("distribution", "create_reference"), CASES.values(), ids=CASES)
def test_log_prob_and_mode_match_the_reference(distribution, create_reference):
    reference = create_reference(output := torch.randn(4, 7, distribution.output_size))
    action = reference.sample()
    assert action.shape == (4, 7, *distribution.action_shape)
    assert_close(distribution.log_prob(output, action), reference.log_prob(action))
    assert_close(distribution.mode(output), getattr(reference, "base_dist", reference).mode.view(action.shape))
    assert distribution.embed(action).shape == (4, 7, distribution.embedding_size)


@pytest.mark.parametrize(("distribution", "create_reference"), CASES.values(), ids=CASES)
def test_samples_match_the_reference_and_depend_only_on_the_generator(distribution, create_reference):
    output = torch.randn(distribution.output_size).expand(20_000, -1)
    samples, repeated = (distribution.sample(output, torch.Generator().manual_seed(1)) for _ in range(2))
    assert torch.equal(samples, repeated)
    expected = create_reference(output).sample()
    assert_close(torch.std_mean(samples.float(), 0), torch.std_mean(expected.float(), 0), rtol=0, atol=0.05)


def test_the_categorical_loss_is_the_cross_entropy_less_the_weighted_entropy():
    output, target = torch.randn(6, 5), torch.randn(6, 5).softmax(-1)
    entropy = distributions.Categorical(logits=output).entropy()
    expected = torch.nn.functional.cross_entropy(output, target, reduction="none") - 0.1 * entropy
    assert_close(Categorical(5).compute_loss(output, target, 0.1), expected)


def test_the_gaussian_loss_is_the_cross_entropy_less_the_weighted_entropy_up_to_a_constant():
    output, target_output, gaussian = torch.randn(6, 4), torch.randn(6, 4), Gaussian(2, None)
    policy, target = create_normal(output), create_normal(target_output)
    expected = distributions.kl_divergence(target, policy) + target.entropy() - 0.1 * policy.entropy()
    loss = gaussian.compute_loss(output, gaussian.get_parameters(target_output), 0.1)
    assert_close(loss - loss[0], expected - expected[0], rtol=1e-4, atol=1e-4)


def test_a_composite_concatenates_its_independent_parts():
    composite, output = Composite([MultiCategorical(1, 3), Gaussian(2, None)]), torch.randn(6, 7)
    discrete, continuous = distributions.OneHotCategorical(logits=output[:, :3]), create_normal(output[:, 3:])
    action = composite.sample(output)
    assert_close(
        composite.log_prob(output, action), discrete.log_prob(action[:, :3]) + continuous.log_prob(action[:, 3:])
    )
    assert_close(composite.mode(output), torch.column_stack([discrete.mode, continuous.mode]))
    assert_close(composite.embed(action), ACTION_GAIN * action)


def test_the_mode_is_never_a_masked_action():
    output, mask = torch.tensor([9.0, 1, 2, 0, 9]), torch.tensor([False, True, True, True, False])
    assert Categorical(5).mode(output, mask) == 2
    assert Composite([MultiCategorical(1, 3), MultiCategorical(1, 2)]).mode(output, mask).tolist() == [0, 0, 1, 1, 0]
