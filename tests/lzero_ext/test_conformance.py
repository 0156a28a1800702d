"""Every planning type with a learned model finds the exact optimum of small environments.

Each agent is checked at its default number of simulations and at 32. With CONFORMANCE_SIMULATIONS=32 in the
environment, training searches with that many too. With CONFORMANCE_TYPES=all, every type runs on every case that
applies, which takes several minutes. Otherwise each case gets the default type and one other, in turn.
"""

import itertools
import os

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import lzero_ext

DISCRETE_TYPES = ["muzero", "efficientzero", "gumbel_muzero", "stochastic_muzero"]
SAMPLED_TYPES = ["sampled_muzero", "sampled_efficientzero", "sampled_gumbel_muzero"]
Q_TYPES = ["gumbel_muzero", "stochastic_muzero", "sampled_gumbel_muzero"]
END = None


class TabularEnv(gymnasium.Env):
    """`transitions[state][action]` lists (probability, reward, next state). A missing action is masked."""

    def __init__(self, transitions, start_states, time_limit, reward_scale):
        self.transitions, self.start_states = transitions, start_states
        self.time_limit, self.reward_scale = time_limit, reward_scale
        self.observation_space = spaces.Discrete(len(transitions))
        self.action_space = spaces.Discrete(1 + max(max(actions) for actions in transitions))

    def get_mask(self, state):
        return np.array([action in self.transitions[state] for action in range(self.action_space.n)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.step_count = int(self.np_random.choice(self.start_states)), 0
        return self.state, {"action_mask": self.get_mask(self.state)}

    def step(self, action):
        outcomes = self.transitions[self.state][action]
        _, reward, next_state = outcomes[self.np_random.choice(len(outcomes), p=[each[0] for each in outcomes])]
        self.state, self.step_count = self.state if next_state is END else next_state, self.step_count + 1
        flags = next_state is END, self.step_count == self.time_limit
        return self.state, reward * self.reward_scale, *flags, {"action_mask": self.get_mask(self.state)}

    def compute_return(self, actions):
        """Return the exact expected return of the policy that takes `actions[state]`."""
        values = dict.fromkeys([*range(len(actions)), END], 0.0)
        for _ in range(self.time_limit):
            outcomes = (transitions[action] for transitions, action in zip(self.transitions, actions, strict=True))
            values |= {state: sum(p * (r + values[s]) for p, r, s in each) for state, each in enumerate(outcomes)}
        return np.mean([values[state] for state in self.start_states])


def certain(reward, next_state=END):
    return [(1.0, reward, next_state)]


# In each pair of states, the median and the mean of the reward rank the actions in opposite orders.
SKEWED = [
    {0: certain(0), 1: [(0.8, 1, END), (0.2, -10, END)]},
    {0: certain(0), 1: [(0.8, -1, END), (0.2, 10, END)]},
]
RARE = [
    {0: certain(0), 1: [(0.95, 1, END), (0.05, -100, END)]},
    {0: certain(1), 1: [(0.95, 0, END), (0.05, 100, END)]},
]
# A small reward at once, or a large one after a sequence of costly actions. Action 2 would be best where it is masked.
DELAYED = [
    {0: certain(0.3), 1: certain(-0.1, 1), 2: certain(0)},
    {0: certain(-0.1, 2), 1: certain(0.2)},
    {1: certain(0), 2: certain(2)},
]
# Each gamble leads to one of two states, and the likelier one misleads.
STOCHASTIC = [
    {0: certain(1), 1: [(0.75, 0, 2), (0.25, 0, 3)]},
    {0: certain(-1), 1: [(0.75, 0, 4), (0.25, 0, 5)]},
    *({0: certain(reward), 1: certain(reward)} for reward in (2, -8, -2, 8)),
]
# The gamble pays only if the agent reacts to its outcome. That needs action values or chance nodes.
REACTIVE = [
    {0: certain(1), 1: [(0.5, 0, 1), (0.5, 0, 2)]},
    {0: certain(2), 1: certain(-2)},
    {0: certain(-2), 1: certain(2)},
]
# Staying is better only if truncation is not learned as termination.
TIME_LIMITED = [{0: certain(1, 0), 1: certain(2.5)}]

TABULAR_CASES = {  # transitions, start states, time limit, reward scale, steps
    "skewed": (SKEWED, [0, 1], 1, 1, 1_500),
    "rare": (RARE, [0, 1], 1, 1, 3_000),
    "delayed_masked_tiny": (DELAYED, [0], 3, 1e-6, 1_500),
    "delayed_masked_huge": (DELAYED, [0], 3, 1e6, 1_500),
    "stochastic": (STOCHASTIC, [0, 1], 2, 1, 2_000),
    "reactive": (REACTIVE, [0], 2, 1, 2_000),
    "time_limit": (TIME_LIMITED, [0], 3, 1, 1_000),
}


def select_types(case_index, types):
    """Return the default type among `types` and one other, or else all of them."""
    default = "gumbel_muzero" if "gumbel_muzero" in types else "sampled_gumbel_muzero"
    others = [name for name in types if name != default]
    return types if os.environ.get("CONFORMANCE_TYPES") == "all" else [default, others[case_index % len(others)]]


def train_agents(make_env, policy_type, step_count, directory):
    """Return the trained agent with its default search, and with 32 simulations."""
    policy = {"type": policy_type, "use_second_core": False}
    if simulations := os.environ.get("CONFORMANCE_SIMULATIONS"):
        policy["num_simulations"] = int(simulations)
    config = {"exp_name": directory, "max_env_step": step_count, "policy": policy, "env": {"n_test_episode": 5}}
    return [lzero_ext.train(make_env, config), lzero_ext.load(directory, simulations=32)]


@pytest.mark.parametrize(
    ("case", "policy_type"),
    [
        (case, name)
        for index, case in enumerate(TABULAR_CASES)
        for name in select_types(index, Q_TYPES if case == "reactive" else DISCRETE_TYPES + SAMPLED_TYPES)
    ],
)
def test_tabular_optimum(case, policy_type, tmp_path):
    *arguments, step_count = TABULAR_CASES[case]
    env = TabularEnv(*arguments)
    optimum = max(map(env.compute_return, itertools.product(*env.transitions)))
    for agent in train_agents(lambda: TabularEnv(*arguments), policy_type, step_count, tmp_path):
        actions = [agent.act(state, env.get_mask(state)) for state in range(len(env.transitions))]
        assert env.compute_return(actions) == optimum, actions


class CueEnv(gymnasium.Env):
    """One step: shows a random bit, and the reward is 1 if the action encodes it."""

    def __init__(self, observation_space, encode_bit, action_space, decode_bit):
        self.observation_space, self.action_space = observation_space, action_space
        self.encode_bit, self.decode_bit = encode_bit, decode_bit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(self.np_random.integers(2))
        self.observation = self.encode_bit(self.bit, self.np_random)
        return self.observation, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation, float(self.decode_bit(action) == self.bit), True, False, {}


def draw_square(shape, spatial_axes):
    def encode_bit(bit, rng):
        image = np.zeros(shape, np.uint8)
        np.moveaxis(image, spatial_axes, (0, 1))[16 * bit : 16 * bit + 8, 4:12] = 255
        return image

    return spaces.Box(0, 255, shape, np.uint8), encode_bit


def create_box(dtype, low=-np.inf, high=np.inf):
    return spaces.Box(low, high, (2,), dtype)


OBSERVATIONS = {
    "tiny_feature": (create_box("f4"), lambda bit, rng: np.float32([1e-4 * bit, rng.uniform(-1, 1)])),
    "huge_feature": (create_box("f4"), lambda bit, rng: np.float32([bit, 1e9 * rng.uniform(-1, 1)])),
    "float64_offset": (create_box("f8"), lambda bit, rng: np.array([1.7e9 + bit, rng.uniform(-1, 1)])),
    "int64_offset": (create_box("i8", 0, 2**40), lambda bit, rng: np.array([2**35 + bit, 7])),
    "multi_binary": (spaces.MultiBinary(2), lambda bit, rng: np.int8([bit, rng.integers(2)])),
    "dict": (
        spaces.Dict(cue=spaces.Tuple([spaces.MultiDiscrete([2], start=[3])]), noise=create_box("f4")),
        lambda bit, rng: {"cue": (np.array([3 + bit]),), "noise": rng.random(2, np.float32)},
    ),
}
IMAGES = {
    "gray": draw_square((32, 32), (0, 1)),
    "stacked_color": draw_square((4, 32, 32, 3), (1, 2)),
    "many_channels": draw_square((32, 32, 12), (0, 1)),
}
ACTIONS = {
    "discrete_start": (spaces.Discrete(2, start=-1), lambda action: action + 1),
    "multi_discrete": (spaces.MultiDiscrete([2, 2]), lambda action: {(0, 1): 0, (1, 1): 1}.get(tuple(action))),
    "multi_binary": (spaces.MultiBinary(1), lambda action: action[0]),
    "box_float64": (spaces.Box(0, 0.1, (1,), np.float64), lambda action: action[0] > 0.05),
}
# Each observation space and each action space occurs at least once.
CUE_CASES = list(zip(OBSERVATIONS, [*ACTIONS, "discrete_start", "multi_binary"], strict=True))


def check_cues(agents, env):
    for agent in agents:
        assert [env.step(agent.act(env.reset(seed=seed)[0]))[1] for seed in range(20)] == [1] * 20


@pytest.mark.parametrize(
    ("observation", "action", "policy_type"),
    [
        (observation, action, policy_type)
        for index, (observation, action) in enumerate(CUE_CASES)
        for policy_type in select_types(index, SAMPLED_TYPES + DISCRETE_TYPES * (action != "box_float64"))
    ],
)
def test_spaces_and_dtypes(observation, action, policy_type, tmp_path):
    arguments = *OBSERVATIONS[observation], *ACTIONS[action]
    check_cues(train_agents(lambda: CueEnv(*arguments), policy_type, 1_000, tmp_path), CueEnv(*arguments))


@pytest.mark.parametrize("image", IMAGES)
def test_images_are_convolved_over_their_spatial_axes(image, tmp_path):
    arguments = *IMAGES[image], *ACTIONS["discrete_start"]
    agents = train_agents(lambda: CueEnv(*arguments), "gumbel_muzero", 400, tmp_path)
    check_cues(agents, CueEnv(*arguments))
    first_kernel = next(weight for weight in agents[0].model.parameters() if weight.ndim == 4)
    assert first_kernel.shape[1] == np.prod(arguments[0].shape) / 32**2
