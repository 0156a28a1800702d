"""Each algorithm learns, and has the mechanism that its paper defines it by."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from lzero_ext import load
from lzero_ext.algorithms.base import get_algorithm, get_algorithm_names
from lzero_ext.algorithms.muzero.planner import ExplorationParams, Roots, SearchOutput

LEARNED = [name for name in get_algorithm_names("lzero_ext.algorithms.muzero") if get_algorithm(name).parts.dynamics]


def encode(model, observation):
    return model.encode({"observation": observation})


class CombinationLockEnv(gymnasium.Env):
    """Three correct actions in a row give `reward`, and a wrong one terminates. A random wrong action is masked."""

    observation_space, action_space = Discrete(4), Discrete(4)
    code = (2, 0, 3, 1)

    def __init__(self, reward=1.0):
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return 0, self.sample_info()

    def sample_info(self):
        self.masked = (self.code[self.position] + self.np_random.integers(1, 4)) % 4
        return {"action_mask": np.arange(4) != self.masked}

    def step(self, action):
        assert action != self.masked
        is_correct = action == self.code[self.position]
        self.position += is_correct
        return (
            self.position,
            self.reward * (self.position == 3),
            not is_correct or self.position == 3,
            False,
            self.sample_info(),
        )


LOCK_KEYS = {"num_simulations": 6, "num_unroll_steps": 2, "random_collect_steps": 1000, "learning_rate": 0.01}


def is_optimal(agent):
    return [agent.act(state) for state in range(3)] == list(CombinationLockEnv.code[:3])


@pytest.mark.parametrize("name", LEARNED)
def test_it_learns_a_lock_without_playing_a_masked_action(name, register, train, tmp_path):
    train(register(CombinationLockEnv), max_env_step=2200, policy={**LOCK_KEYS, "type": name})
    agent = load(tmp_path / "run")
    assert is_optimal(agent)
    assert agent.act(0, action_mask=[1, 1, 0, 1]) != 2


@pytest.mark.parametrize("reward", [1e-3, 1e5])
def test_the_scale_of_rewards_does_not_matter(reward, register, train, tmp_path):
    model = train(register(CombinationLockEnv, reward=reward), max_env_step=2200, policy=LOCK_KEYS).ema_model
    assert is_optimal(load(tmp_path / "run"))
    assert model.predict(encode(model, torch.eye(4)[2]))[1].item() == pytest.approx(reward, rel=0.1)


def test_a_reward_far_beyond_those_of_the_warm_up_is_learned_in_full(scripted, train):
    calls = iter(range(10**6))
    env_id = scripted(lambda step, action: 1e4 * (next(calls) > 300), Discrete(2), terminate_at=1)
    model = train(env_id, max_env_step=1600, policy={"replay_buffer_size": 200}).model
    assert model.predict(encode(model, torch.zeros(1)))[1].item() == pytest.approx(1e4, rel=0.05)


@pytest.mark.parametrize("name", ["sampled_muzero", "sampled_efficientzero"])
def test_a_learned_std_shrinks_around_the_best_continuous_action(name, scripted, train, tmp_path):
    env_id = scripted(lambda step, action: -abs(action.item() - 0.5), terminate_at=1)
    model = train(env_id, max_env_step=3000, policy={"type": name, "num_unroll_steps": 1}).model
    assert load(tmp_path / "run").act([0]).item() == pytest.approx(0.5, abs=0.15)
    assert model.distribution.get_std(model.policy_head(encode(model, torch.zeros(1)))) < 0.4  # from 0.55


@pytest.fixture
def run_search(create_policy):
    """Search 50 equal roots with an untrained model."""

    def run_search(name, dirichlet=None, **keys):
        policy = create_policy(name, **{"num_simulations": 24, **keys})
        exploration = ExplorationParams(np.random.default_rng(0), 0.0, dirichlet)
        roots = Roots({"observation": np.ones((50, 1), np.float32)})
        return policy.planner.search(roots, policy.settings.num_simulations, exploration)

    return run_search


@pytest.mark.parametrize("name", LEARNED)
def test_puct_targets_are_visit_counts_and_gumbel_targets_are_not(name, run_search):
    visits = 24 * run_search(name).policy_target
    assert np.allclose(visits, visits.round(), atol=1e-4) == ("gumbel" not in name and "stochastic" not in name)


@pytest.mark.parametrize("name", LEARNED)
def test_only_the_sampled_types_leave_actions_out(name, run_search):
    action_counts = (run_search(name, model={"num_of_sampled_actions": 3}, pb_c_init=100.0).policy_target > 0).sum(1)
    assert (action_counts <= 3).all() if name.startswith("sampled") else (action_counts > 3).all()


def test_dirichlet_noise_perturbs_puct_and_gumbel_noise_leaves_the_prior_unchanged(run_search):
    assert len(np.unique(run_search("muzero").policy_target, axis=0)) == 1
    assert len(np.unique(run_search("muzero", dirichlet=(0.3, 0.25)).policy_target, axis=0)) > 25
    noisy = run_search("gumbel_muzero", dirichlet=(0.3, 1.0), num_simulations=1, c_scale=1e-20)
    assert len(np.unique(noisy.selected_action)) > 6
    np.testing.assert_allclose(noisy.policy_target, noisy.policy_target[[0] * 50], atol=1e-5)


@pytest.mark.parametrize("name", ["muzero", "efficientzero", "sampled_efficientzero"])
def test_a_value_prefix_depends_on_its_window_and_is_learned_as_a_sum(name, create_policy):
    model = create_policy(name, lstm_horizon_len=3).model
    dynamics, action, has_memory = model.dynamics, model.distribution.embed(torch.tensor([0])), []
    state = dynamics.get_initial_state(encode(model, torch.ones(1, 1)))
    for _ in range(5):
        transition, memoryless = dynamics(state, action), dynamics(dynamics.get_initial_state(state[0]), action)
        has_memory.append(transition.reward.item() != memoryless.reward.item())
        state = transition.state
    targets = dynamics.get_reward_targets(torch.tensor([1.0, 2, 3, 4, 5])).tolist()
    if name == "muzero":
        assert (has_memory, targets) == ([False] * 5, [1, 2, 3, 4, 5])
    else:
        assert (has_memory, targets) == ([False, True, True, False, True], [1, 3, 6, 4, 9])


def test_efficientzero_learns_latents_that_match_the_real_next_ones(scripted, train):
    def get_latent_error(**keys):
        policy = {"type": "efficientzero", "num_simulations": 2, "decoder_loss_weight": 0, **keys}
        model = train(env_id, max_env_step=1000, policy=policy).model
        latents, actions = encode(model, torch.arange(5.0)[:, None]), torch.zeros(4, dtype=int)
        state = model.recurrent_inference(model.dynamics.get_initial_state(latents[:-1]), actions).state
        return (state[0] - latents[1:]).square().mean()

    env_id = scripted(actions=Discrete(2), terminate_at=4)
    assert get_latent_error() < get_latent_error(ssl_loss_weight=0) / 2


@pytest.fixture
def create_chain_policy(create_policy, store_episode):
    """Its replay buffer holds one episode, which observes its step count and has a reward of 1 for every step."""

    def create_chain_policy(name, length, players=None, **keys):
        policy = create_policy(name, random_collect_steps=1, num_simulations=2, **keys)
        policy.progress.env_steps = 2
        store_episode(policy, range(length + 1), [1] * length, True, players, action=3)
        return policy

    return create_chain_policy


def test_efficientzero_shortens_old_returns_and_bootstraps_them_from_a_new_search(create_chain_policy):
    policies = [create_chain_policy(name, 100, decay_steps=100) for name in ("muzero", "efficientzero")]
    plain, corrected = (policy.sampler.sample(1)[0] for policy in policies)
    assert (set(plain.horizon), plain.bootstrap_value) == ({5}, None)
    age = 100 - corrected.observation["observation"][0, :, 0]
    np.testing.assert_array_equal(corrected.horizon, 5 - age // 30)
    assert np.isfinite(corrected.bootstrap_value[0, :32]).all()
    assert policies[1].schedule.get_corrected_horizon(np.array([10**9])) == 1


@pytest.mark.parametrize(
    ("keys", "min_count", "max_count"),
    [
        ({"reanalyze_ratio": 0.0}, 0, 0),
        ({"reanalyze_ratio": 0.25}, 25, 32),
        ({"reanalyze_ratio": 0.0, "buffer_reanalyze_freq": 1.0}, 400, 400),
        ({"reanalyze_ratio": 0.0, "buffer_reanalyze_freq": 1.0, "reanalyze_partition": 0.75}, 300, 300),
        ({"reanalyze_ratio": 0.0, "buffer_reanalyze_freq": 0.5}, 0, 0),
    ],
)
def test_reanalysis_rewrites_a_fraction_of_the_batch_or_of_the_buffer(keys, min_count, max_count, create_chain_policy):
    policy = create_chain_policy("muzero", 400, **keys)
    policy.progress.episodes = 8
    policy.sample_batches(1)
    assert min_count <= policy.replay_buffer["policy_target"].any(1).sum() <= max_count


@pytest.mark.parametrize(("players", "values"), [(None, [1.75, 1.5, 1]), ([0, 1, 0, 1], [0.75, 0.5, 1])])
def test_rezero_propagates_values_backwards_through_an_episode_in_one_pass(players, values, create_chain_policy):
    def return_cached_value(roots):
        value = np.where(roots.cached_action == 3, roots.cached_return, 0)
        return SearchOutput(value, value, np.ones((len(value), 12)), value, value)

    policy = create_chain_policy("gumbel_muzero", 3, players, discount_factor=0.5)
    policy.progress.updates, policy.sampler._search = 7, return_cached_value
    policy.sampler.reanalyze_buffer()
    assert policy.replay_buffer["search_value"][:3].tolist() == values


class LotteryEnv(gymnasium.Env):
    """Action 0 has a reward of 4. Action 1 leads, with probability 0.25, to a state with a reward of 10."""

    observation_space, action_space = Box(0, 1, (3,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return np.eye(3)[0], {"chance": 0}

    def step(self, action):
        if self.state or not action:
            return np.eye(3)[self.state], (4.0, 0.0, 10.0)[self.state], True, False, {"chance": 0}
        self.state = 1 + (self.np_random.random() < 0.25)
        return np.eye(3)[self.state], 0.0, False, False, {"chance": self.state}


@pytest.mark.parametrize("uses_labels", [True, False])
def test_stochastic_muzero_learns_each_outcome_and_its_probability(uses_labels, register, train, tmp_path):
    keys = {"type": "stochastic_muzero", "use_ture_chance_label_in_chance_encoder": uses_labels, "num_simulations": 2}
    keys |= {"random_collect_steps": 2000, "replay_ratio": 1.0, "discount_factor": 0.9, "learning_rate": 0.01}
    keys |= {"lr_schedule": "constant"}
    model = train(register(LotteryEnv), max_env_step=2400, policy=keys).ema_model
    afterstate = model.value_function.get_input(encode(model, torch.eye(3)[0]), torch.tensor(1))
    probabilities = model.dynamics.chance_head(afterstate).softmax(-1)
    values = model.predict(model.dynamics((afterstate.expand(4, -1),), torch.eye(4)).state[0])[1]
    assert probabilities[values > 8].sum().item() == pytest.approx(0.25, abs=0.08)
    assert probabilities[values < 2].sum().item() == pytest.approx(0.75, abs=0.08)
    assert load(tmp_path / "run").act([1, 0, 0]) == 0
