import numpy as np
import pytest

from lzero_ext.algorithms.muzero.targets import sample_sequences
from lzero_ext.data.replay_buffer import Field, ReplayBuffer, Transition
from lzero_ext.data.samplers import PrioritizedSampler

IMMUTABLE_FIELDS = {"observation": Field((2,)), **dict.fromkeys(("action_mask", "chance", "to_play"), Field())}
MUTABLE_FIELDS = dict.fromkeys(("action", "policy_target", "policy_weight", "reward", "terminated"), Field())


def add_step(buffer, stream, episode, step, **fields):
    """The observation is (episode, step)."""
    fields = {**dict.fromkeys(IMMUTABLE_FIELDS | MUTABLE_FIELDS, 0), "observation": (episode, step), **fields}
    buffer.add(Transition(stream, fields, is_first=step == 0))


@pytest.mark.parametrize("seed", range(8))
def test_sequences_stay_in_one_episode_when_episodes_interleave_and_the_ring_wraps(seed):
    rng = np.random.default_rng(seed)
    env_count, step_count = int(rng.integers(1, 5)), int(rng.integers(1, 7))
    capacity = int(rng.integers(4 * env_count, 60))
    buffer = ReplayBuffer(capacity, IMMUTABLE_FIELDS, MUTABLE_FIELDS)
    buffer.sampler = PrioritizedSampler(capacity, 1, 1) if seed % 2 else None
    lengths, terminal_steps, active_episodes = [], set(), {}
    for _ in range(150):
        for env_id in range(env_count):
            if env_id not in active_episodes:
                active_episodes[env_id] = len(lengths)
                add_step(buffer, env_id, len(lengths), 0)
                lengths.append(0)
        for env_id, episode in list(active_episodes.items()):
            step, ending = lengths[episode], rng.choice(["none", "terminated", "truncated"], p=[0.7, 0.15, 0.15])
            fields = {"action": step, "policy_target": -step, "policy_weight": step + 0.5, "reward": episode}
            add_step(buffer, env_id, episode, step + 1, terminated=ending == "terminated", **fields)
            lengths[episode] = step + 1
            if ending != "none":
                del active_episodes[env_id]
            if ending == "terminated":
                terminal_steps.add((episode, step))

        horizon = rng.integers(1, 9, size=4)
        batch = sample_sequences(buffer, ["observation"], buffer.sample(4, rng), step_count, horizon)
        observation = batch.observation["observation"]
        for b, (episode, first) in enumerate(observation[0].astype(int)):
            count = min(step_count, lengths[episode] - first)
            assert count >= 1
            assert batch.is_valid[:step_count, b].tolist() == [u < count for u in range(step_count)]
            assert observation[:, b].tolist() == [[episode, first + min(u, count)] for u in range(step_count + 1)]
            assert (batch.policy_target[0, b], batch.policy_weight[0, b]) == (-first, first + 0.5)
            for u in range(count):
                assert (batch.action[u, b], batch.reward[u, b]) == (first + u, episode)
                assert batch.terminated[u, b] == ((episode, first + u) in terminal_steps)
                bootstrap = buffer["observation"][batch.bootstrap_index[u, b]].tolist()
                assert bootstrap == [episode, min(first + u + horizon[b], lengths[episode])]


def test_the_newest_transitions_are_kept_and_sampled_uniformly():
    buffer = ReplayBuffer(6, IMMUTABLE_FIELDS, MUTABLE_FIELDS)
    for step in range(21):
        add_step(buffer, 0, 0, step)
    steps, counts = np.unique(
        buffer["observation"][buffer.sample(5000, np.random.default_rng(0)), 1], return_counts=True
    )
    assert steps.tolist() == [15, 16, 17, 18, 19]
    np.testing.assert_allclose(counts, 1000, rtol=0.1)


def test_prioritized_sampling_follows_td_errors_and_importance_weights_undo_it():
    buffer = ReplayBuffer(7, IMMUTABLE_FIELDS, MUTABLE_FIELDS)
    buffer.sampler = PrioritizedSampler(7, alpha=0.5, beta=1.0)
    for step in range(4):
        add_step(buffer, 0, 0, step)
    buffer.sampler.update_priorities(np.arange(3), np.array([1.0, 4.0, 49.0]))
    frequencies = np.bincount(buffer.sample(20_000, np.random.default_rng(0))) / 20_000
    np.testing.assert_allclose(frequencies, [0.1, 0.2, 0.7], atol=0.01)
    weighted = sample_sequences(buffer, (), np.arange(3), 1, 1).importance_weight * [0.1, 0.2, 0.7]
    np.testing.assert_allclose(weighted, weighted[0], rtol=1e-3)
