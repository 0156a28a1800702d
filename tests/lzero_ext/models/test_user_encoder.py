"""A user's encoder and its loss terms, and the built-in encoders of a Dict."""

import json
import runpy

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space

import lzero_ext
from lzero_ext.errors import UserError
from lzero_ext.models.user_encoder import UserEncoder, get_array_bounds, use_encoder
from lzero_ext.spaces.observations import ObservationSpec

SCRIPT = """
import torch

class Encoder(torch.nn.Module):
    def __init__(self, space):
        super().__init__()
        self.frozen = torch.nn.Linear(space.shape[0], 8).requires_grad_(False)
        self.layers = torch.nn.Sequential(torch.nn.LazyLinear(8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(0.1))
        self.probe = torch.nn.Parameter(torch.zeros(()))

    def forward(self, observation):
        return self.layers(self.frozen(observation))

    def compute_losses(self, batch):
        return {"probe_loss": (self.probe - batch.reward).square().mean()}
"""


class Recorder(torch.nn.Module):
    def __init__(self, space):
        super().__init__()
        self.space = space

    def forward(self, observation):
        self.observation = observation
        return torch.zeros(len(observation["image"]), 1)


@pytest.mark.parametrize("frame_count", [1, 3])
def test_an_encoder_gets_the_space_and_batches_of_its_samples(frame_count):
    vector = Box(np.float32([-np.inf, 0]), np.float32([1, 2]))
    space = Dict(
        image=Box(0, 255, (4, 4, 3), np.uint8), rest=Tuple([Discrete(3, start=2), vector, MultiDiscrete([2, 4])])
    )
    spec, stack_space = ObservationSpec.of(space), space if frame_count == 1 else batch_space(space, frame_count)
    with use_encoder(Recorder):
        encoder = UserEncoder("Recorder", spec, get_array_bounds(space), frame_count)
    assert encoder.module.space == stack_space
    samples = batch_space(stack_space, 5).sample()
    encoded = spec.encode(samples, batch=(5,) if frame_count == 1 else (5, frame_count))
    encoder({"observation": torch.tensor(encoded).flatten(1)})
    seen = encoder.module.observation
    for tensor, array in zip((seen["image"], *seen["rest"]), (samples["image"], *samples["rest"]), strict=True):
        np.testing.assert_array_equal(tensor, array)


def test_a_run_with_an_encoder_resumes_exactly_and_loads_only_with_its_code(zoo, tmp_path):
    (tmp_path / "network.py").write_text(SCRIPT)
    make_encoder = runpy.run_path("network.py")["Encoder"]
    policy = {"random_collect_steps": 100, "decay_steps": 200, "average_update_theta": 0.5, "eps": {"decay": 100}}
    keys = {
        "log": {"interval": 100},
        "env": {"n_test_episode": 2, "collector_env_num": 4},
        "policy": {**policy, "batch_size": 16},
    }

    def train(name, steps, **arguments):
        config = {**keys, "exp_name": name, "max_env_step": steps}
        lzero_ext.train("CartPole-v1", config, encoder=make_encoder, **arguments)
        return lzero_ext.load(name, checkpoint="latest", encoder=make_encoder).model

    expected, halfway, resumed = train("whole", 300), train("run", 200), train("run", 300, resume=True)
    assert data_equivalence(
        *({name: x.numpy() for name, x in each.state_dict().items()} for each in (expected, resumed)), exact=True
    )
    before, after = halfway.user_encoder.module, resumed.user_encoder.module
    assert 0 < before.probe < after.probe  # towards CartPole's reward of 1
    assert torch.equal(before.frozen.weight, after.frozen.weight)
    assert any("encoder_probe_loss" in json.loads(line) for line in (tmp_path / "run/metrics.jsonl").open())

    with pytest.raises(UserError, match="pass it as encoder=Encoder"):
        lzero_ext.load("run")
    assert zoo("eval", "run", "--episodes=1", "--env", "network.py")[0] == 0
    assert zoo("export", "run", "--env", "network.py")[0] == 0


def test_an_encoder_with_the_wrong_output_is_refused():
    with pytest.raises(UserError, match=r"should return features \(N, F\) for N observations: got \(8,\)"):
        lzero_ext.train("CartPole-v1", encoder=lambda space: torch.nn.Flatten(0))


class Signpost(gymnasium.Env):
    """The image gives one bit of the right action, and the vector the other."""

    observation_space = Dict(image=Box(0, 255, (8, 8, 3), np.uint8), bit=Box(0, 1, (1,)))
    action_space = Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        side, bit, row = self.np_random.integers([2, 2, 7])
        image = self.np_random.integers(50, size=(8, 8, 3), dtype=np.uint8)
        image[row : row + 2, 6 * side : 6 * side + 2] = 255
        self.answer, self.observation = 2 * side + bit, {"image": image, "bit": np.float32([bit])}
        return self.observation, {}

    def step(self, action):
        return self.observation, float(action == self.answer), True, False, {}


def test_a_task_that_needs_both_an_image_and_a_vector_is_learned(train, register, tmp_path):
    train(register(Signpost), max_env_step=2400, env={"n_test_episode": 50}, policy={"model": {"num_channels": 8}})
    assert json.loads((tmp_path / "run/summary.json").read_text())["eval_return"] >= 0.95
