"""Expanding the supports when a value target exceeds them."""

import pytest
import torch
from gymnasium.spaces import Discrete

from lzero_ext.utils.tensors import use_thread_count


@torch.no_grad()
def predict_rewards_and_values(model):
    """Return (2, 6) for action 0 at each step of an episode."""
    actions = torch.zeros(6, dtype=int)
    state = model.initial_inference({"observation": torch.arange(6.0)[:, None]}).state
    value = model.value_function(model.value_function.get_input(state[0], actions))
    return torch.stack([model.recurrent_inference(state, actions).reward, value])


@pytest.mark.parametrize("name", ["efficientzero", "gumbel_muzero"])
def test_expanding_the_supports_preserves_predictions(name, scripted, train):
    env_id = scripted(lambda step, action: float(step), Discrete(2), terminate_at=6)
    keys = {"type": name, "num_simulations": 2, "discount_factor": 0.3, "learning_rate": 0.01}
    policy = train(env_id, max_env_step=600, policy=keys)
    expected, limit = predict_rewards_and_values(policy.model), policy.model.value_function.support.bins[-1].item()
    assert expected.std(1).min() > 1
    with use_thread_count(1):  # as in the trainer
        policy._scaler.expand_supports(2 * limit)
    for model in (policy.model, policy.target_model, policy.ema_model, policy.acting_model):
        assert model.value_function.support.bins[-1] > 2 * limit
    torch.testing.assert_close(predict_rewards_and_values(policy.model), expected, rtol=0.03, atol=0.15)


def test_a_fixed_value_limit_is_kept_with_one_warning(create_policy, caplog):
    policy = create_policy("muzero", model={"value_limit": 5.0})
    for max_target in (50.0, 60.0):
        policy._scaler.expand_supports(max_target)
    assert policy.model.value_function.support.bins[-1].item() == pytest.approx(5)
    assert caplog.text.count("raise policy.model.value_limit") == 1
