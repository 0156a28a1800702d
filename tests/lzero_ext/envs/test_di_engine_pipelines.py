"""dizoo's stock configs train in DI-engine's own pipelines, with only the environment replaced by the zoo's."""

import copy
import importlib
import json
import logging
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import lzero_ext
from lzero_ext.engine import ENV_REGISTRY, OnlineRLContext, task
from lzero_ext.envs.registry import get_env_class
from lzero_ext.utils.tensors import use_thread_count

CARTPOLE_DQN, CARTPOLE_PPO = (f"classic_control.cartpole.config.cartpole_{name}_config" for name in ("dqn", "ppo"))
PENDULUM_SAC = "classic_control.pendulum.config.pendulum_sac_config"
LUNARLANDER_DQN = "box2d.lunarlander.config.lunarlander_dqn_config"
BIPEDALWALKER_PPO = "box2d.bipedalwalker.config.bipedalwalker_ppo_config"
ZOO_ENV_TYPES = {"cartpole": "cartpole_lightzero", "pendulum": "pendulum_lightzero"}


@pytest.fixture(autouse=True)
def isolate_pipeline(tmp_path, monkeypatch):
    """DI-engine writes into the working directory, and configures the root logger."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.root, "handlers", [logging.NullHandler()])
    level = logging.root.level
    with use_thread_count(1):
        yield
    logging.root.setLevel(level)


def load_stock_config(name, manager):
    module = importlib.import_module(f"dizoo.{name}")
    main_config, create_config = copy.deepcopy((module.main_config, module.create_config))
    env_type = ZOO_ENV_TYPES.get(create_config.env.type, create_config.env.type)
    create_config.env = {"type": env_type, "import_names": [get_env_class(env_type).__module__]}
    create_config.env_manager.type = manager
    main_config.env.observation_format = "array"
    return main_config, create_config


def load_short_config(name, manager):
    """Also shorten the episodes and the warm-up, so that the first update comes soon."""
    main_config, create_config = load_stock_config(name, manager)
    main_config.env.update(collector_env_num=2, evaluator_env_num=2, n_evaluator_episode=2, max_episode_steps=20)
    main_config.env.stop_value = 1e9
    if create_config.policy.type == "ppo":
        main_config.policy.collect.n_sample = main_config.policy.learn.batch_size
    else:
        main_config.policy.random_collect_size = main_config.policy.learn.batch_size
    return main_config, create_config


def assert_has_trained(policy):
    optimizer = getattr(policy, "_optimizer_q", None) or policy._optimizer
    assert optimizer.state and all(state["step"] > 0 for state in optimizer.state.values())
    assert all(parameter.isfinite().all() for parameter in policy._model.parameters())


@pytest.mark.parametrize(
    ("name", "manager"),
    [(name, manager) for name in (CARTPOLE_DQN, CARTPOLE_PPO, PENDULUM_SAC) for manager in ("base", "subprocess")]
    + [(LUNARLANDER_DQN, "subprocess"), (BIPEDALWALKER_PPO, "subprocess")],
)
def test_serial_pipelines_train(name, manager):
    from ding.entry import serial_pipeline, serial_pipeline_onpolicy

    pipeline = serial_pipeline_onpolicy if "ppo" in name else serial_pipeline
    assert_has_trained(pipeline(load_short_config(name, manager), max_train_iter=2))
    assert not list(Path().rglob("*.mp4"))  # the stock config of DQN sets `replay_path`


@pytest.mark.parametrize("manager", ["base_v2", "subprocess_v2"])
@pytest.mark.parametrize("name", [CARTPOLE_DQN, CARTPOLE_PPO, PENDULUM_SAC])
def test_task_middleware_trains(name, manager):
    from ding.config import compile_config
    from ding.data import DequeBuffer
    from ding.envs import create_env_manager, get_vec_env_setting
    from ding.framework import middleware
    from ding.policy import create_policy

    main_config, create_config = load_short_config(name, manager)
    cfg = compile_config(main_config, create_cfg=create_config, auto=True, save_cfg=False)
    env_class, *configs = get_vec_env_setting(cfg.env)
    collector, evaluator = (
        create_env_manager(cfg.env.manager, [partial(env_class, config) for config in group]) for group in configs
    )
    policy, buffer = create_policy(cfg.policy), DequeBuffer(1000)
    with task.start(ctx=OnlineRLContext()):
        task.use(middleware.interaction_evaluator(cfg, policy.eval_mode, evaluator))
        if name == CARTPOLE_DQN:
            task.use(middleware.eps_greedy_handler(cfg))
        task.use(
            middleware.StepCollector(cfg, policy.collect_mode, collector, cfg.policy.get("random_collect_size", 0))
        )
        if name == CARTPOLE_PPO:
            task.use(middleware.gae_estimator(cfg, policy.collect_mode))
            task.use(middleware.multistep_trainer(policy.learn_mode, log_freq=100))
        else:
            task.use(middleware.data_pusher(cfg, buffer))
            task.use(middleware.OffPolicyLearner(cfg, policy.learn_mode, buffer))
        task.run(max_step=3)
    collector.close()
    evaluator.close()
    assert_has_trained(policy)


def test_stock_dqn_solves_cartpole():
    from ding.entry import serial_pipeline

    policy = serial_pipeline(load_stock_config(CARTPOLE_DQN, "base"), max_env_step=30_000)
    env, returns = get_env_class("cartpole_lightzero")({"observation_format": "array"}), []
    for seed in range(5):  # the seeds on which DI-engine evaluated it
        env.seed(seed, dynamic_seed=False)
        observation, done = env.reset(), False
        while not done:
            action = policy.eval_mode.forward({0: torch.as_tensor(observation)})[0]["action"]
            observation, _, done, info = env.step(action.numpy())
        returns.append(info["eval_episode_return"])
    assert np.mean(returns) >= 195


def test_array_format_has_the_space_of_the_actions_that_step_takes():
    env = get_env_class("pendulum_lightzero")({"observation_format": "array"})
    assert env.reset() in env.observation_space
    assert (env.action_space.low, env.action_space.high) == (-1, 1)


def test_own_trainer_gives_the_same_results_in_both_formats():
    env = {"collector_env_num": 2, "evaluator_env_num": 2, "n_evaluator_episode": 2, "n_test_episode": 2}
    policy = {"batch_size": 8, "random_collect_steps": 20, "use_second_core": False, "model": {"hidden_size": 16}}
    results = []
    for name in ("dict", "array"):
        config = {"exp_name": name, "max_env_step": 80, "env": {**env, "observation_format": name}, "policy": policy}
        weights = lzero_ext.train("CartPole-v1", config).model.state_dict()
        results.append((weights, json.loads(Path(name, "summary.json").read_text())["eval_return"]))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("is_dizoo_first", [False, True])
@pytest.mark.parametrize("name", ["bipedalwalker", "lunarlander"])
def test_dizoo_and_the_zoo_import_in_either_order(name, is_dizoo_first):
    modules = [f"{package}.box2d.{name}.envs.{name}_env" for package in ("zoo", "dizoo")]
    importlib.import_module(modules[0])
    with mock.patch.dict(sys.modules), mock.patch.dict(ENV_REGISTRY):
        del ENV_REGISTRY[name], sys.modules[modules[0]], sys.modules[modules[1]]
        for module in reversed(modules) if is_dizoo_first else modules:
            importlib.import_module(module)
            assert get_env_class(name).__module__ == modules[0]
