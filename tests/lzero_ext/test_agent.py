import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

from lzero_ext import load
from lzero_ext.algorithms.model_file import get_model_path
from lzero_ext.algorithms.muzero.planner import Planner
from lzero_ext.errors import UserError
from lzero_ext.training.config import resolve_config
from lzero_ext.training.sources import read_file
from lzero_ext.utils.config import merge
from lzero_ext.utils.serialization import load_tree, save_tree
from lzero_ext.utils.tensors import use_thread_count


@pytest.fixture
def directory(train, tmp_path):
    train("Pendulum-v1", env={"max_episode_steps": 6}, policy={"action_repeat": 3})
    return tmp_path / "run"


def test_a_moved_run_acts_as_the_policy_that_was_tested(train, tmp_path):
    policy = train("Pendulum-v1", env={"max_episode_steps": 6}, policy={"eval_freq": 10})
    agent = load(shutil.move(tmp_path / "run", tmp_path / "moved"))
    for observation in np.random.default_rng(0).uniform(-1, 1, (10, 3)).astype(np.float32):
        with use_thread_count(1):  # as in the run: another count rounds differently
            unit = policy.eval_mode.forward({0: {"observation": observation}})[0]["action"]
        np.testing.assert_array_equal(agent.act(observation, action_mask=None, to_play=-1), 2 * unit, strict=True)


def test_an_action_is_repeated_until_the_next_decision_or_a_reset(directory):
    agent, up, down = load(directory), [1, 0, 0], [-1, 0, 3]
    first = agent.act(up).item()
    agent.act(down)[:] = 99  # the caller's to change
    assert agent.act(down).item() == first
    assert agent.act(down).item() != first
    agent.reset()
    assert agent.act(up).item() == first


def test_acting_uses_one_thread_and_leaves_the_callers_count_alone(directory, monkeypatch):
    agent, seen = load(directory), []
    monkeypatch.setattr(Planner, "act", lambda *_: seen.append(torch.get_num_threads()) or np.zeros((1, 1)))
    with use_thread_count(2):
        agent.act([1, 0, 0])
        assert (seen, torch.get_num_threads()) == ([1], 2)


@pytest.mark.parametrize("observation", [[1, 0], np.zeros((1, 3)), [np.nan, 0, 0], ([1, 0, 0], {}), {"observation": 1}])
def test_a_bad_observation_is_refused(directory, observation):
    with pytest.raises(ValueError, match="an observation"):
        load(directory).act(observation)


def test_a_bad_checkpoint_is_named_with_its_problem(directory):
    path = get_model_path(directory, "best")
    tensors, content_before, tree = {"weight": torch.zeros(1)}, path.read_bytes(), load_tree(path)

    def modify_checkpoint(**changes):
        save_tree(path, merge(tree, changes))
        return path.read_bytes()

    for content, problem in (
        (b"", "cannot load"),
        (content_before[:-100], "cannot load"),
        (content_before[:-100] + bytes([content_before[-100] ^ 1]) + content_before[-99:], "damaged"),
        (content_before.replace(b'action_repeat\\": 3', b'action_repeat\\": 4'), "damaged"),
        (modify_checkpoint(reward_unit=np.array(np.nan, np.float32)), "not finite"),
        (modify_checkpoint(reward_unit=None), "Missing key"),
        (modify_checkpoint(planner={"model": {"hidden_size": 30_000}}), "larger network"),
        (modify_checkpoint(observations={"shape": [10**9]}), "do not add up"),
        (
            modify_checkpoint(observations={"shape": [10**9]}, observation_fields={"observation": {"shape": [10**9]}}),
            "larger network",
        ),
        (safetensors.torch.save(tensors), "not a checkpoint"),
        (safetensors.torch.save(tensors, {"lzero_ext": json.dumps({"format_version": 99})}), "format 99"),
    ):
        path.write_bytes(content)
        with pytest.raises(UserError, match=problem) as error:
            load(directory)
        assert str(path) in str(error.value)
    with pytest.raises(UserError, match="no checkpoint"):
        load(directory / "nowhere")


def test_a_run_stored_in_format_1_acts_as_it_did_and_its_config_still_reads(root):
    agent, actions = load(root / "tests/stored/format1"), []
    for observation in ([1, 0, 0], [-1, 0, 3], [0, 1, -2]):
        agent.reset()
        actions.append(agent.act(observation).item())
    assert actions == pytest.approx([-1.9045911, -1.9409187, -1.9145832], abs=1e-4)
    assert resolve_config(read_file(root / "tests/stored/format1/config.yaml")).policy.model.value_limit == 1000
