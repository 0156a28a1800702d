"""The graph backend against eager torch, which is the reference."""

import copy
import logging
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from lzero_ext import load
from lzero_ext.algorithms.base import get_algorithm, get_algorithm_names
from lzero_ext.utils.graphs import backend
from lzero_ext.utils.graphs.backend import GraphFunction

CPU = torch.device("cpu")
LEARNED = [name for name in get_algorithm_names("lzero_ext.algorithms.muzero") if get_algorithm(name).parts.dynamics]
CASES = [(name, Discrete(3), {}) for name in LEARNED]
CASES += [(name, Box(-1, 1, (2,)), {}) for name in LEARNED if get_algorithm(name).parts.samples_actions]
CASES += [
    ("sampled_gumbel_muzero", Box(-1, 1, (1,)), {"num_unroll_steps": 1, "batch_size": 1}),
    ("muzero", Discrete(3), {"use_priority": True, "model": {"reward_head_hidden_channels": [8]}}),
]


@pytest.fixture
def fallbacks(caplog):
    caplog.set_level(logging.DEBUG, backend.__name__)
    return caplog


@pytest.mark.parametrize(("name", "actions", "keys"), CASES)
def test_every_update_and_inference_of_a_run_is_a_graph_that_matches_eager_torch(
    name, actions, keys, scripted, train, fallbacks, monkeypatch
):
    call, dynamic_batch_values = GraphFunction.__call__, set()

    def call_and_compare(self, *inputs):
        outputs = call(self, *inputs)
        assert all(isinstance(runner, backend._Session) for runner in self._runners.values()), fallbacks.text
        for output, expected in zip(outputs, self.run_eager(*inputs), strict=True):
            np.testing.assert_allclose(
                output, expected.detach(), rtol=1e-3, atol=1e-4 * max(1, expected.abs().max().item())
            )
        dynamic_batch_values.add(self._dynamic_batch)
        return outputs

    monkeypatch.setattr(GraphFunction, "__call__", call_and_compare)
    policy = {"type": name, "use_second_core": False, "num_simulations": 4, **keys}
    train(scripted(lambda step, action: np.sum(action) - step, actions, 7), max_env_step=260, policy=policy)
    assert (dynamic_batch_values, fallbacks.text) == ({False, True}, "")  # the update, and the search


def test_one_graph_takes_any_number_of_rows_and_follows_its_weights(fallbacks):
    layers = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3)).eval().requires_grad_(False)
    function, rng = GraphFunction(lambda x: [layers(x)], CPU, dynamic_batch=True), np.random.default_rng(0)
    outputs = []
    for rows in rng.permutation(100) + 1:
        for tensor in (layers[0].weight, layers[1].running_var):
            tensor.copy_(torch.as_tensor(rng.random(tensor.shape) + 0.5))
        x = rng.standard_normal((rows, 3), np.float32)
        outputs.append((function(x)[0], layers(torch.as_tensor(x))))
    for output, expected in outputs:  # and no later call has overwritten an output
        np.testing.assert_allclose(output, expected, atol=1e-5)
    assert not fallbacks.text


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sin(),
        lambda x: (x + 0).relu_(),
        lambda x: x * x.sum().item(),
        lambda x: x * x.tolist()[0][0],
        lambda x: x * float(x.numpy()[0, 0]),
        lambda x: x if x[0, 0] > 0 else -x,
        lambda x: x + torch.ones(len(x), 2),
        lambda x: x + torch.ones_like(x),
        lambda x: x / len(x),
        lambda x: x.div(0.3, rounding_mode="floor"),
        lambda x: x.clamp(min=x.mean()),
        lambda x: torch.nn.functional.softplus(x, beta=3),
        lambda x: torch.nn.functional.mse_loss(x, 2 * x) + x,
        lambda x: x.double().tanh(),
        lambda x: x[:, -1:] + x[:, ::2] + x.T.T,
        lambda x: x.squeeze(),
    ],
)
def test_an_untraceable_function_still_matches_eager_torch(function):
    graph_function, rng = GraphFunction(lambda x: [function(x)], CPU, dynamic_batch=True), np.random.default_rng(0)
    for rows in (5, 2, 3, 7):
        x = rng.standard_normal((rows, 2), np.float32)
        np.testing.assert_allclose(graph_function(x)[0], function(torch.as_tensor(x)), atol=1e-5)


def test_an_agent_that_has_acted_can_be_copied_and_moved_to_shared_memory(root):
    agent, observation = load(root / "tests/stored/format3"), np.float32([0, 0, 0.1, 0])
    before = agent.analyze(observation).q_values
    copies = [copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))]
    agent.model.share_memory().value_function.support.bins.mul_(2)
    assert (agent.analyze(observation).q_values != before).all()
    for each in copies:
        np.testing.assert_array_equal(each.analyze(observation).q_values, before)


def test_threads_get_their_own_outputs():
    double = GraphFunction(lambda x: [2 * x], CPU)
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(lambda n: set(double(np.full(10_000, n, np.float32))[0][::1000]), range(400))
    assert list(outputs) == [{2 * n} for n in range(400)]


def test_noise_is_not_frozen_into_a_graph():
    noisy, x = GraphFunction(lambda x: [torch.nn.functional.dropout(x)], CPU), np.ones(100, np.float32)
    assert (noisy(x)[0] != noisy(x)[0]).any()


def test_onnx_runtime_keeps_no_telemetry(python, tmp_path, monkeypatch):
    for name in ("ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert python("-c", "import lzero_ext.tools.export").returncode == 0
    assert not list(tmp_path.rglob("Microsoft"))
