"""`act_batch`, sampled actions, `analyze`, and the outputs of an export."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete

from lzero_ext import load
from lzero_ext.utils.graphs.runtime import open_session


def test_each_row_of_a_batch_acts_as_an_agent_of_its_own(train, tmp_path):
    train("Pendulum-v1", env={"max_episode_steps": 6}, policy={"action_repeat": 2, "model": {"frame_stack_num": 3}})
    agent, *references = (load(tmp_path / "run") for _ in range(4))
    rng, envs = np.random.default_rng(0), gymnasium.make_vec("Pendulum-v1", 3)
    observations, starts = envs.reset(seed=0)[0], np.ones(3, bool)
    for _ in range(20):
        actions = agent.act_batch(observations, episode_starts=starts)
        assert actions in envs.action_space
        for reference, observation, action, is_start in zip(references, observations, actions, starts, strict=True):
            if is_start:
                reference.reset()
            reference.analyze(-observation)  # has no effect on `act`
            np.testing.assert_allclose(reference.act(observation), action, atol=1e-3)
        observations, starts = envs.step(actions)[0], rng.random(3) < 0.2
    np.testing.assert_array_equal(agent.act_batch(list(observations)), agent.act_batch(observations, None, [1, 1, 1]))
    with pytest.raises(ValueError, match=r"a batch of observations has shape \(3, 3\): got shape \(3,\)"):
        agent.act_batch(observations[0])


def test_analysis_samples_and_export_agree_with_the_known_values(train, scripted, zoo):
    """Action 5 pays 1 at the first step, and action 6 at the second and last."""
    env_id = scripted(lambda step, action: float(action == step + 4), Discrete(3, start=4), terminate_at=2)
    train(env_id, max_env_step=1200, policy={"discount_factor": 0.5, "estimate_visits": 4.0})
    agent = load("run", simulations=16)
    analysis = agent.analyze([0])
    assert (analysis.action, analysis.actions, analysis.principal_variation[:2]) == (5, [4, 5, 6], [5, 6])
    np.testing.assert_allclose(analysis.q_values, [0.5, 1.5, 0.5], atol=0.2)  # a mean over all visits
    assert (analysis.value, analysis.policy.sum()) == pytest.approx((1.5, 1), abs=0.2)
    assert analysis.visit_counts.sum() == 16

    masked = agent.analyze([0], [1, 0, 1])
    assert (masked.policy[1], masked.visit_counts[1], np.isnan(masked.q_values[1])) == (0, 0, True)
    masks = np.array([[1, 0, 0], [1, 1, 1], [0, 0, 1]])
    assert agent.act_batch(np.zeros((3, 1)), masks).tolist() == [4, 5, 6]

    agent.set_simulation_count(0)
    agent.seed(0)
    samples = agent.act_batch(np.zeros((2000, 1)), np.tile([1, 0, 1], (2000, 1)), deterministic=False)
    np.testing.assert_allclose(np.bincount(samples - 4) / 2000, masked.prior, atol=0.04)

    assert zoo("export", "run")[0] == 0
    session = open_session(Path("run/policy.onnx").read_bytes())
    logits, value = session.run(["logits", "value"], {"observation": np.zeros((1, 1), np.float32)})
    np.testing.assert_allclose(np.exp(logits[0]) / np.exp(logits).sum(), analysis.prior, atol=1e-5)
    assert value[0] == pytest.approx(1.5, abs=0.1)
