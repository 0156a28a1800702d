"""The networks and the losses, against the paper's formulas written out one agent at a time."""

import numpy as np
import pytest
import torch
from torch.nn.functional import leaky_relu, one_hot

from lzero_ext.algorithms.maac.config import MaacConfig
from lzero_ext.algorithms.maac.learner import (
    Learner,
    TrainBatch,
    compute_actor_loss,
    compute_advantages,
    compute_targets,
)
from lzero_ext.algorithms.maac.networks import Actors, Critic
from lzero_ext.algorithms.maac.policy import RewardScaler
from lzero_ext.envs.multi_agent import PerAgentStep

N, B, D, A, H, HEADS = 3, 6, 7, 4, 8, 2
CFG = MaacConfig(hidden_size=H, num_heads=HEADS)


@pytest.fixture
def parts():
    torch.manual_seed(0)
    action, weight = torch.randint(2, (N, B)), torch.full((N, B), 1 / B)
    batch = TrainBatch(
        *torch.randn(2, N, B, D), action, torch.randn(N, B), torch.ones(N, B), weight, *torch.randn(2, N, B, A)
    )
    return Actors(D, [4, 2, 3], H), Critic(N, D, A, H, HEADS), batch


def values(critic, observation, action):
    return critic(critic.encode_observations(observation), one_hot(action, A).float())[0]


@pytest.mark.parametrize("uniform", [False, True])
def test_the_batched_critic_is_the_papers(parts, uniform):
    batch, critic = parts[2], Critic(N, D, A, H, HEADS, uniform)

    def apply_layer(layer, i, features):
        return features @ layer.weight[i] + layer.bias[i]

    s = [leaky_relu(apply_layer(critic.state, i, batch.observation[i])) for i in range(N)]
    e = [
        leaky_relu(
            apply_layer(critic.observation_encoder, i, batch.observation[i])
            + critic.action_embedding[i, batch.action[i]]
        )
        for i in range(N)
    ]
    for i, batched in enumerate(values(critic, batch.observation, batch.action)):
        others, attended = [e[j] for j in range(N) if j != i], []
        for head in torch.arange(H).split(H // HEADS):
            logits = torch.stack([(critic.query(s[i]) * critic.key(each))[:, head].sum(1) for each in others])
            weights = (logits * (not uniform) / (H / HEADS) ** 0.5).softmax(0)
            attended.append(
                sum(w[:, None] * leaky_relu(critic.value(x))[:, head] for w, x in zip(weights, others, strict=True))
            )
        hidden = apply_layer(critic.state_output, i, s[i]) + torch.cat(attended, 1) @ critic.attention_output[i]
        torch.testing.assert_close(batched, apply_layer(critic.last, i, leaky_relu(hidden)))


def test_an_agents_values_depend_on_the_others_actions_and_not_on_its_own(parts):
    actors, critic, batch = parts
    changed = batch.action.clone()
    changed[0] = 1 - changed[0]
    before, after = (values(critic, batch.observation, each) for each in (batch.action, changed))
    assert torch.equal(before[0], after[0])
    assert (before[1] != after[1]).all()
    log_policy, _ = actors(batch.observation)
    assert (log_policy.exp() * compute_advantages(log_policy, before)).sum(-1).abs().max() < 1e-6
    assert log_policy.exp()[1, :, 2:].max() == 0  # it has two actions


def test_a_terminated_target_is_its_reward_and_any_other_discounts_the_entropy_too(parts):
    actors, critic, batch = parts
    assert torch.equal(
        compute_targets(actors, critic, batch._replace(not_terminated=torch.zeros(N, B)), CFG), batch.reward
    )
    for last in (actors.last, critic.last):
        last.weight.data.zero_()
        last.bias.data.fill_(2)
    expected = CFG.discount_factor * (2 + CFG.entropy_weight * torch.tensor([[4.0], [2], [3]]).log())
    torch.testing.assert_close(compute_targets(actors, critic, batch, CFG), batch.reward + expected)


def test_the_actors_loss_does_not_reach_the_critic(parts):
    actors, critic, batch = parts
    compute_actor_loss(actors, critic, critic.encode_observations(batch.observation), batch, CFG)[0].backward()
    assert all(each.grad is None for each in critic.parameters())
    assert all(each.grad.abs().sum() > 0 for each in actors.parameters())


def test_traced_gradients_equal_eager_gradients(parts, caplog):
    caplog.set_level("DEBUG", "lzero_ext")
    learner, batch = Learner(*parts[:2], CFG), parts[2]
    traced = list(map(torch.as_tensor, learner._gradient_function(*(each.numpy() for each in batch))))
    assert "eager" not in caplog.text
    torch.testing.assert_close(
        traced, [each.detach() for each in learner.compute_gradients(*batch)], atol=1e-5, rtol=1e-4
    )


def test_a_batch_taken_in_uneven_parts_has_the_gradients_of_the_whole(parts, monkeypatch):
    learner, batch = Learner(*parts[:2], CFG), parts[2]
    whole = learner.compute_gradients(*batch)
    monkeypatch.setattr("lzero_ext.algorithms.maac.learner.CHUNK_SIZE", B - 2)
    torch.testing.assert_close(learner.compute_gradients(*batch), whole)


@pytest.mark.parametrize(("agents", "heads"), [(1, 2), (2, 3)])
def test_a_critic_needs_two_agents_and_heads_that_divide_its_width(agents, heads):
    with pytest.raises(ValueError, match="two agents or more"):
        Critic(agents, D, A, H, heads)


def test_rewards_are_standardised_unless_that_would_divide_by_zero_or_reward_termination():
    scale, rewards = RewardScaler(4), np.array([[1, 0, 0.1, 1], [3, 0, 0.1, 1], [2, 0, 0.1, 1]])
    for step, reward in enumerate(rewards):
        scale.update(PerAgentStep(reward, np.array([0, 0, 0, step == 2], bool), np.ones(4, bool)))
    expected = [[-(1.5**0.5), 0, 0, 1], [1.5**0.5, 0, 0, 1], [0, 0, 0, 1]]
    np.testing.assert_allclose(scale.standardize(rewards), expected, atol=1e-6)
