"""DI-engine's DQN, SAC and PPO under the trainer."""

import importlib.util
import json
import random
import runpy
import signal
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, Tuple

from lzero_ext import load, train
from lzero_ext.api import run_training
from lzero_ext.engine import task
from lzero_ext.errors import Stopped, UserError
from lzero_ext.tools.artifacts import LOCAL_PLUGINS
from lzero_ext.tools.saved_run import SavedRun
from lzero_ext.training.config import resolve_config
from lzero_ext.utils.config import merge
from lzero_ext.utils.serialization import load_tree, read_yaml

SMALL = {
    "dqn": {"model": {"encoder_hidden_size_list": [16, 16]}, "learn": {"batch_size": 16, "update_per_collect": 4}},
    "sac": {
        "random_collect_size": 64,
        "model": {"actor_head_hidden_size": 16, "critic_head_hidden_size": 16},
        "collect": {"n_sample": 8},
        "learn": {
            "batch_size": 16,
            "update_per_collect": 4,
            "alpha": 0.01,
            "learning_rate_q": 0.02,
            "learning_rate_policy": 0.005,
        },
    },
    "ppo": {"collect": {"n_sample": 128}, "learn": {"learning_rate": 0.003}},
}


@pytest.fixture(autouse=True)
def skip_videos(monkeypatch):
    monkeypatch.setattr("lzero_ext.api.LOCAL_PLUGINS", LOCAL_PLUGINS._replace(record_agent=lambda *_: None))


def train_policy(name, env_id, directory, steps=512, **policy):
    env = {"env_id": env_id, "collector_env_num": 8, "n_test_episode": 5}
    layers = {"exp_name": directory, "max_env_step": steps, "env": env, "policy": {"type": name, **SMALL[name]}}
    return run_training(resolve_config(layers, {"policy": policy})).policy


@pytest.mark.parametrize("name", SMALL)
def test_it_learns_and_leaves_no_diff_and_no_trace_on_the_global_generators(name, scripted, tmp_path):
    """The best action is 4, and the middle one scores -1.5."""
    actions = Discrete(6) if name == "dqn" else Box(0, 5, (1,))
    env_id = scripted(lambda step, action: -abs(np.squeeze(action) - 4.0), actions, terminate_at=1)
    before = random.getstate(), torch.get_rng_state().tolist()
    train_policy(name, env_id, tmp_path, steps=1536 if name == "ppo" else 512)
    assert json.loads((tmp_path / "summary.json").read_text())["eval_return"] > -0.7
    assert (random.getstate(), torch.get_rng_state().tolist()) == before
    files = {path.name for path in tmp_path.glob("[!.]*")}
    assert files == {"checkpoints", "config.yaml", "curve.png", "metrics.jsonl", "summary.json", "tensorboard"}
    score = json.loads((tmp_path / "summary.json").read_text())["eval_return"]
    assert -abs(np.squeeze(load(tmp_path).act(np.zeros(1))) - 4) == pytest.approx(score, abs=1e-5)
    assert SavedRun(tmp_path).evaluate(2, seed=0).returns == pytest.approx([score] * 2, abs=1e-5)
    with pytest.raises(UserError, match=f"of the type {name} does not search"):
        load(tmp_path, simulations=4)


class ConstantEnv(gymnasium.Env):
    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.ones(1), {}

    def step(self, action):
        return np.ones(1), 1.0, False, False, {}


def test_a_time_limit_bootstraps(register, tmp_path):
    keys = {"discount_factor": 0.5, "learn": {"target_update_freq": 10, "learning_rate": 0.01}}
    policy = train_policy("dqn", register(ConstantEnv, max_episode_steps=1), tmp_path, **keys)
    assert policy.engine_policy.eval_mode.forward({0: torch.ones(4)})[0]["logit"].tolist() == pytest.approx(
        [2, 2], abs=0.1
    )


@pytest.mark.parametrize(("ends", "values"), [(4, [1.875, 1.75, 1.5, 1]), (None, [2, 2, 2, 2])])
def test_n_step_returns_bootstrap_from_the_nth_step_and_keep_to_their_episode(ends, values, scripted, tmp_path):
    """Every step pays 1. With no end, what follows a time limit is worth what the steps before it are."""
    env_id = scripted(actions=Discrete(2), terminate_at=ends, max_episode_steps=12)
    learn = {"target_update_freq": 10, "learning_rate": 0.005, "update_per_collect": 16}
    policy = train_policy(
        "dqn", env_id, tmp_path, 1024, nstep=3, discount_factor=0.5, collect={"n_sample": 48}, learn=learn
    )
    found = policy.engine_policy.eval_mode.forward({step: torch.tensor([step, step, 1.0, 1.0]) for step in range(4)})
    assert [each["logit"].mean().item() for each in found.values()] == pytest.approx(values, abs=0.1)


def test_ppos_exported_value_is_in_the_unit_of_the_rewards(scripted, tmp_path):
    env_id = scripted(lambda step, action: 20.0 * action, Discrete(2), terminate_at=1)
    train_policy("ppo", env_id, tmp_path, learn={"learning_rate": 0.05, "entropy_weight": 10.0})
    module = load(tmp_path / "checkpoints/latest/model.safetensors").create_policy_module()
    _, logits, value = module(torch.zeros(1, 1), None)
    assert value.item() == pytest.approx(20 * logits.softmax(-1)[0, 1].item(), rel=0.25)


def test_mistakes_are_named(tmp_path, scripted):
    hybrid_env_id = scripted(actions=Tuple([Discrete(2), Box(-1, 1, (1,))]))
    with pytest.raises(UserError, match="sac does not support the factored actions"):
        train_policy("sac", hybrid_env_id, tmp_path)
    with pytest.raises(UserError, match=r"did you mean policy\.learn\.batch_size"):
        train_policy("dqn", "CartPole-v1", tmp_path, learn={"batchsize": 3})
    with pytest.raises(UserError, match="dqn cannot take the continuous actions"):
        train_policy("dqn", "Pendulum-v1", tmp_path)


def check_sampled_actions(agent, name):
    """Compare the frequencies in a batch with the logits. Pendulum's actions span [-2, 2]."""
    observations = np.ones((4_000, *agent.spec.observations.shape), np.float32)
    if name == "dqn":
        with pytest.raises(UserError, match="no stochastic policy"):
            agent.act_batch(observations, deterministic=False)
        return
    agent.seed(0)
    actions = agent.act_batch(observations, deterministic=False)
    logits = agent.create_policy_module()(torch.from_numpy(observations[:1]), None)[1][0].detach()
    if agent.spec.actions.is_discrete:
        assert actions.mean() == pytest.approx(logits.softmax(0)[1].item(), abs=0.03)
        assert agent.act_batch(observations, np.tile([1, 0], (4_000, 1)), deterministic=False).max() == 0
    else:
        quartiles = torch.distributions.Normal(logits[0], logits[1].exp()).icdf(torch.tensor([0.25, 0.5, 0.75]))
        expected = 2 * (quartiles.tanh() if name == "sac" else quartiles.clamp(-1, 1))
        assert np.quantile(actions, [0.25, 0.5, 0.75]) == pytest.approx(expected.numpy(), abs=0.15)


@pytest.mark.parametrize(
    ("name", "env_id", "keys"),
    [
        ("dqn", "CartPole-v1", {"nstep": 2, "priority": True, "priority_IS_weight": True}),
        ("sac", "Pendulum-v1", {"learn": {"auto_alpha": True}}),
        ("ppo", "CartPole-v1", {"recompute_adv": False}),
        ("ppo", "Pendulum-v1", {"learn": {"lr_scheduler": {"epoch_num": 5, "min_lr_lambda": 0.1}}}),
    ],
)
def test_resume_is_exact_and_the_agent_exports(name, env_id, keys, zoo):
    env = {"collector_env_num": 4, "max_episode_steps": 20, "n_test_episode": 2}
    config = {"max_env_step": 400, "env": env, "policy": merge({"type": name}, SMALL[name], keys)}

    def interrupt(ctx):
        if ctx.env_step >= 200:
            signal.raise_signal(signal.SIGTERM)

    train(env_id, {**config, "exp_name": "whole"})
    with pytest.raises(Stopped):
        train(env_id, {**config, "exp_name": "resumed"}, callbacks=[interrupt])
    assert zoo("train", "resumed", "--resume")[0] == 0
    paths = (Path(run, "checkpoints/latest/model.safetensors") for run in ("whole", "resumed"))
    np.testing.assert_equal(*map(load_tree, paths))
    assert zoo("export", "resumed")[0] == 0  # which compares the file's actions with the agent's
    check_sampled_actions(load("resumed"), name)


@pytest.mark.parametrize("name", ["dqn", "gumbel_muzero"])
def test_callbacks_see_the_context_and_can_end_the_run(name, tmp_path):
    seen = set()

    def observe(ctx):
        seen.update(key for key in ("trajectories", "train_data", "train_output") if getattr(ctx, key))
        if np.isfinite(ctx.eval_value):
            task.finish = True

    warmup = {} if name == "dqn" else {"random_collect_steps": 100}
    config = {"exp_name": tmp_path, "env": {"n_test_episode": 2}, "policy": {"type": name, "eval_freq": 20, **warmup}}
    train("CartPole-v1", config, callbacks=[observe])
    assert seen == {"trajectories", "train_data", "train_output"}
    assert 20 <= json.loads((tmp_path / "summary.json").read_text())["updates"] < 40


@pytest.mark.parametrize(
    "name",
    [
        "classic_control/cartpole/config/cartpole_dqn",
        "classic_control/cartpole/config/cartpole_ppo",
        "classic_control/pendulum/config/pendulum_sac",
        "classic_control/pendulum/config/pendulum_ppo",
        "box2d/lunarlander/config/lunarlander_dqn",
        "box2d/lunarlander/config/lunarlander_ppo",
        "box2d/bipedalwalker/config/bipedalwalker_ppo",
        "box2d/bipedalwalker/config/bipedalwalker_sac",
    ],
)
def test_stock_dizoo_configs_train(name, zoo):
    path = Path(importlib.util.find_spec("dizoo").submodule_search_locations[0], f"{name}_config.py")
    keys = ["max_env_step=300", "policy.collect.n_sample=256", "policy.random_collect_size=0", "env.n_test_episode=1"]
    status, output = zoo("train", path, *keys, "env.max_episode_steps=20", "env.manager.type=base", "exp_name=run")
    assert status == 0, output
    assert json.loads(Path("run/summary.json").read_text())["updates"] > 0
    stock = runpy.run_path(str(path))["main_config"].policy.learn
    assert read_yaml(Path("run/config.yaml"))["policy"]["learn"]["batch_size"] == stock.batch_size
