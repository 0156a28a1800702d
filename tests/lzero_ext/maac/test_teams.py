"""Teams through the one loop."""

import itertools
import json
import runpy

import numpy as np
import pytest

from lzero_ext import load, train
from lzero_ext.api import run_training
from lzero_ext.errors import UserError
from lzero_ext.training.config import join_configs
from lzero_ext.training.resume import resolve_run_config
from lzero_ext.training.trainer import Plugins
from zoo.multi_agent import ObservationStack, make_env
from zoo.multi_agent.rover_tower import config

RELAY = '''
import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv


class Relay(ParallelEnv):
    """The scout sees a bit, signals and leaves. The runner hears that at once, and must name the bit a step later."""

    possible_agents = ["scout", "runner"]

    def observation_space(self, agent):
        return Discrete(2) if agent == "scout" else Box(0, 2, (3,))

    def action_space(self, agent):
        return Discrete(2) if agent == "scout" else Discrete(3, start=-1)

    def reset(self, seed=None, options=None):
        self.agents, self.step_count, self.bit = list(self.possible_agents), 0, np.random.default_rng(seed).integers(2)
        return {"scout": self.bit, "runner": np.zeros(3)}, {}

    def step(self, actions):
        assert set(actions) == set(self.agents) and actions["runner"] in (-1, 0, 1)
        self.step_count += 1
        message = np.eye(2)[actions["scout"]] if "scout" in actions else [0, 0]
        seen = {"scout": 0, "runner": np.append(message, min(2, self.step_count))}
        named = self.step_count == 3 and actions["runner"] == self.bit
        paid = {"scout": actions.get("scout") == self.bit, "runner": named}
        ended = {"scout": True, "runner": self.step_count == 3}
        results = [{agent: each[agent] for agent in self.agents} for each in (seen, paid, ended)]
        self.agents = [agent for agent in self.agents if not ended[agent]]
        return *results, dict.fromkeys(actions, False), {}
'''
SMALL = {"hidden_size": 16, "num_heads": 2, "batch_size": 32, "random_collect_steps": 100, "replay_ratio": 0.2}


@pytest.fixture
def relay(tmp_path):
    (tmp_path / "relay.py").write_text(RELAY)
    return runpy.run_path(tmp_path / "relay.py")["Relay"]


def rover(directory, resume=False, **values):
    small = {"max_env_step": 400, "policy": {**SMALL, "frame_stack_num": 3}, "exp_name": directory}
    env = {"collector_env_num": 3, "evaluator_env_num": 2, "n_evaluator_episode": 3, "n_test_episode": 3}
    layers = join_configs(config.main_config, config.create_config), small, {"env": env}, values
    return run_training(resolve_run_config(*layers, resume=resume), resume).policy


def test_a_users_team_learns_to_signal_and_to_remember(relay, tmp_path):
    policy = {**SMALL, "frame_stack_num": 2, "learning_rate": 0.01, "target_update_theta": 0.05, "entropy_weight": 0.1}
    team = train(relay, {"exp_name": tmp_path / "run", "max_env_step": 2_500, "policy": policy})
    assert json.loads((tmp_path / "run/summary.json").read_text())["eval_return"] == 1
    env = relay()
    for seed in range(10):
        observations, _ = env.reset(seed=seed)
        team.reset()
        while env.agents:
            observations, rewards, *_ = env.step(team.act({agent: observations[agent] for agent in env.agents}))
        assert rewards == {"runner": True}
    with pytest.raises(ValueError, match="it has no spy"):
        team.act({"spy": 0})

    batch = [{"scout": bit, "runner": np.zeros(3)} for bit in (0, 1)]
    assert [actions["scout"] for actions in team.act_batch(batch)] == [0, 1]
    for tensor in team.actor.actors.last.parameters():
        tensor.zero_()  # uniform policies
    team.seed(0)
    samples = team.act_batch(batch * 50, deterministic=False)
    assert {(actions["scout"], actions["runner"]) for actions in samples} == set(itertools.product((0, 1), (-1, 0, 1)))


def test_a_users_file_is_checked_trained_and_scored(relay, zoo, tiny):
    assert zoo("check", "relay.py")[0] == 0
    assert zoo("train", "relay.py", *tiny)[0] == 0
    assert "over 3 episodes" in zoo("eval", "runs/Relay", "--env", "relay.py", "--episodes", 3)[1]
    for words, complaint in (
        (["relay.py", "policy.type=muzero"], "set policy.type=maac"),
        (["CartPole-v1", "policy.type=maac"], "two agents or more"),
        (["relay.py", "policy.num_heads=5"], "a multiple of policy.num_heads"),
        (["relay.py", "env.manager.type=vector"], "has no native vector environment"),
    ):
        status, output = zoo("train", *words)
        assert (status, complaint in output) == (2, True)


def test_continuous_actions_are_refused(tmp_path):
    with pytest.raises(UserError, match="should be Discrete: those of adversary_0"):
        train(lambda: make_env("simple_tag", continuous_actions=True), {"exp_name": tmp_path})


def test_a_resumed_vector_env_learns_what_single_ones_do_without_a_break(tmp_path, monkeypatch):
    monkeypatch.setattr("lzero_ext.api.LOCAL_PLUGINS", Plugins(lambda *_: None, lambda *_: None))
    rover(tmp_path / "whole", env={"manager": {"type": "base"}}, policy={"use_second_core": False})
    rover(tmp_path / "parts", max_env_step=260)
    policy = rover(tmp_path / "parts", resume=True)
    whole, parts = (tmp_path / name / "checkpoints/latest/model.safetensors" for name in ("whole", "parts"))
    assert whole.read_bytes() == parts.read_bytes()

    team, plain, stacked = load(parts), *(make_env("multi_speaker_listener") for _ in range(2))
    team.actor.mean.zero_(), team.actor.std.fill_(1)
    stacked, actions = ObservationStack(stacked, 3), dict.fromkeys(plain.possible_agents, 1)
    for step in range(4):
        _, theirs = ((env.step(actions) if step else env.reset(seed=0))[0] for env in (plain, stacked))
        stack = team.history.stack(0, plain.state())[None]
        for view, expected in zip(team.actor.split_observations(stack), theirs.values(), strict=True):
            assert view[0].tolist() == [*expected, *[0] * (39 - len(expected))]
    weights = policy.get_attention_weights(stack, np.ones((1, 8), int))
    np.testing.assert_allclose([weights.sum(-1), 1 + weights.diagonal(0, 2, 3)], 1, atol=1e-6)

    for tensor in team.actor.actors.last.parameters():
        tensor.zero_()
    (tied,) = team.actor.select_actions(stack)
    assert (tied["action"].tolist(), tied["log_prob"].tolist()) == ([0] * 8, pytest.approx([np.log(0.2)] * 8))
