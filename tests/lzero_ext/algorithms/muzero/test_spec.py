"""What a config and an environment's spaces build, and what they refuse."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from lzero_ext import load
from lzero_ext.errors import UserError
from lzero_ext.models.encoders import ImageEncoder, VectorEncoder


class ImageAndVectorEnv(gymnasium.Env):
    """One step. The image and the vector each show a bit, and the reward is 1 if the action encodes both."""

    observation_space = Dict(image=Box(0, 255, (8, 8, 3), np.uint8), vector=Box(-1, 1, (2,)))
    action_space = Discrete(4)

    @staticmethod
    def create_observation(state):
        image = np.zeros((8, 8, 3), np.uint8)
        image[state // 2 * 4 :][:4] = 255
        return {"image": image, "vector": np.float32([0.25 * (state % 2), -0.5])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(4))
        return self.create_observation(self.state), {}

    def step(self, action):
        return self.create_observation(self.state), float(action == self.state), True, False, {}


def test_a_dict_with_an_image_has_one_typed_array_and_one_encoder_for_each_key(register, train, tmp_path):
    keys = {
        "num_unroll_steps": 1,
        "replay_ratio": 0.6,
        "learning_rate": 0.01,
        "model": {"num_channels": 4, "num_res_blocks": 0},
    }
    policy = train(register(ImageAndVectorEnv), max_env_step=700, policy=keys)
    image, vector = (policy.replay_buffer[key] for key in policy.model.encoders)
    assert (image.dtype, image.shape[1:], vector.dtype, vector.shape[1:]) == (np.uint8, (192,), np.float32, (2,))
    assert set(vector[: len(policy.replay_buffer)].ravel()) == {-0.5, 0, 0.25}
    assert [each.dtype for each in policy.sample_batches(1)[0].observation.values()] == [np.uint8, np.float32]
    agent = load(tmp_path / "run")
    assert list(map(type, agent.model.encoders.values())) == [ImageEncoder, VectorEncoder]
    assert [agent.act(ImageAndVectorEnv.create_observation(state)) for state in range(4)] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": {"hidden_size": 10**6}}, r"a network of [\d,]+ parameters needs .* GB.* policy\.model"),
        ({"model": {"latent_state_dim": 10**9}}, r"a network of [\d,]+ parameters needs .* GB.* policy\.model"),
        ({"batch_size": 10**10}, r"a training batch needs .* GB.* policy\.batch_size"),
        ({"num_unroll_steps": 10**9}, r"a training batch needs .* GB.* policy\.num_unroll_steps"),
        ({"replay_buffer_size": 10**13}, r"policy\.replay_buffer_size=10000000000000 needs .* GB"),
        ({"num_simulations": 10**9}, r"policy\.num_simulations"),
    ],
)
def test_an_oversized_config_is_refused_before_a_run_directory_exists(keys, message, scripted, train, tmp_path):
    with pytest.raises(UserError, match=message):
        train(scripted(), policy=keys)
    assert not (tmp_path / "run").exists()


def test_the_count_bonus_ignores_the_reward_machine_state(create_policy):
    policy = create_policy("gumbel_muzero", observation_size=3, exploration_bonus=1.0)
    policy._rm_state_count = 2
    observations = np.float32([[5, 1, 0], [5, 0, 1], [6, 1, 0]])
    buckets = [policy.get_observation_fields({"observation": each})["bucket"] for each in observations]
    assert buckets[0] == buckets[1] != buckets[2]
