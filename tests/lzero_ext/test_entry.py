"""Scripts and configs in LightZero's style."""

import json
import runpy

import gymnasium
import numpy as np
import pytest
import torch

from lzero_ext import entry, load
from lzero_ext.engine import ENV_REGISTRY, BaseEnv, BaseEnvTimestep
from lzero_ext.errors import UserError
from lzero_ext.training.config import join_configs, resolve_config
from lzero_ext.training.sources import read_file, read_overrides
from lzero_ext.training.trainer import Plugins
from lzero_ext.utils.config import flatten, merge
from zoo.cli import main

SCRIPT = """
from easydict import EasyDict

max_env_step = int(3e2)
main_config = EasyDict(
    exp_name="data/pole",
    env=dict(env_name="CartPole-v0", continuous=False, collector_env_num=3, n_evaluator_episode=2,
             manager=dict(shared_memory=False)),
    policy=dict(
        model=dict(observation_shape=4, action_space_size=2, model_type="mlp", latent_state_dim=16, norm_type="BN",
                   discrete_action_encoding_type="one_hot", self_supervised_learning_loss=True, support_scale=10,
                   fc_value_layers=[8], reward_head_hidden_channels=[8]),
        cuda=False, env_type="not_board_games", game_segment_length=50, mcts_ctree=True, evaluator_env_num=2,
        n_episode=5, update_per_collect=5, batch_size=7, optim_type="Adam", lr_piecewise_constant_decay=False,
        num_simulations=3, model_path=None,
    ),
)
create_config = EasyDict(
    env=dict(type="cartpole_lightzero", import_names=["zoo.classic_control.cartpole.envs.cartpole_lightzero_env"]),
    env_manager=dict(type="base"),
    policy=dict(type="efficientzero", import_names=["lzero.policy.efficientzero"]),
    collector=dict(type="episode_muzero", import_names=["lzero.worker.muzero_collector"]),
)
if __name__ == "__main__":
    from lzero.entry import train_muzero

    train_muzero([main_config, create_config], seed=0, max_env_step=max_env_step)
"""


@pytest.fixture(autouse=True)
def skip_artifacts(monkeypatch):
    monkeypatch.setattr("lzero_ext.api.LOCAL_PLUGINS", Plugins(lambda *_: None, lambda *_: None))


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "theirs.py").write_text(SCRIPT)
    return tmp_path / "theirs.py"


@pytest.fixture
def pair(script):
    names = runpy.run_path(str(script))
    return [names["main_config"], names["create_config"]]


def test_a_file_runs_unedited_with_one_notice_and_as_a_script_with_one_edit(script, tmp_path, caplog):
    main(["train", str(script)])
    assert caplog.messages == [
        "These keys only choose LightZero's internals, and are not used: "
        "policy.env_type, policy.game_segment_length, policy.mcts_ctree."
    ]
    assert json.loads((tmp_path / "data/pole/summary.json").read_text())["env_steps"] == 300
    script.write_text(SCRIPT.replace("lzero.entry", "lzero_ext.entry"))
    runpy.run_path(str(script), run_name="__main__")
    first, second = (path.read_bytes() for path in tmp_path.glob("data/*/checkpoints/best/*"))
    assert first == second


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", {"discount_factor": 0.997, "lr_schedule": "constant", "model.value_head_hidden_channels": [8]}),
        ("", {"model.value_limit": 120, "model.value_bins": 21}),
        ("mcts.num_simulations=9 value_weight=0.5", {"num_simulations": 9, "value_loss_weight": 0.5}),
        ("cos_lr_scheduler=true", {"lr_schedule": "cosine", "threshold_training_steps_for_final_lr": 10**6}),
        ("piecewise_decay_lr_scheduler=True", {"lr_schedule": "piecewise"}),
        ("model.self_supervised_learning_loss=false", {"ssl_loss_weight": 0}),
        ("model.fixed_sigma_value=0.2", {"initial_sigma": 0.2, "final_sigma": 0.2}),
        (
            "num_segments=2 game_segment_length=20 update_per_collect=10",
            {"replay_ratio": 0.25, "update_per_collect": None},
        ),
    ],
)
def test_keys_that_change_learning_are_honoured(script, words, expected):
    cfg = resolve_config(read_file(script), read_overrides(f"policy.{word}" for word in words.split()))
    assert expected.items() <= flatten(cfg.policy.model_dump()).items()
    assert (cfg.env.evaluator_env_num, cfg.max_env_step) == (2, 300)


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ({"type": "unizero", "model": {"world_model_cfg": {"num_layers": 2}}}, "'unizero' is not supported"),
        (
            {"model": {"categorical_distribution": False}},
            "categorical_distribution=False asks for a value without bins",
        ),
        ({"use_rnd_model": True}, "an RND reward model"),
        ({"batch_size": 1}, "too small for batch norm"),
        ({"cuda": "gpu"}, "policy.cuda should be a valid boolean"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(pair, policy, words):
    with pytest.raises(UserError, match=words):
        resolve_config(join_configs(merge(pair[0], {"policy": policy}), pair[1]))


@pytest.mark.parametrize("function", [entry.train_muzero, entry.eval_muzero])
def test_lightzeros_checkpoints_and_models_are_refused_with_the_reason(pair, function, tmp_path):
    torch.save({}, "ckpt_best.pth.tar")
    with pytest.raises(UserError, match="pickles"):
        function(pair, model_path="ckpt_best.pth.tar")
    with pytest.raises(UserError, match="a Linear cannot be used"):
        function(pair, 0, torch.nn.Linear(1, 1))
    assert not (tmp_path / "data").exists()


def test_model_path_takes_our_checkpoints_for_training_and_scoring(pair, tmp_path):
    entry.train_muzero(pair, max_train_iter=3)
    assert json.loads((tmp_path / "data/pole/summary.json").read_text())["updates"] == 3
    entry.train_muzero_segment(pair, 1, None, "data/pole/checkpoints/best/model.safetensors", max_env_step=3)
    first, second = (path.read_bytes() for path in tmp_path.glob("data/*/checkpoints/best/*"))
    assert first == second

    mean, returns = entry.eval_muzero(pair, model_path=tmp_path / "data/pole", num_episodes_each_seed=5)
    assert (returns.shape, mean) == ((5,), returns.mean())
    assert entry.eval_muzero(pair, 0, None, "data/pole", 5)[1].tolist() == returns.tolist()
    with pytest.raises(UserError, match="does not fit"):
        entry.eval_muzero([merge(pair[0], {"policy": {"type": "muzero"}}), pair[1]], model_path="data/pole")


def test_train_rezero_searches_the_whole_replay(pair):
    assert entry.train_rezero(pair, max_train_iter=1).settings.buffer_reanalyze_freq == 1


class Doors(BaseEnv):
    """A user's own environment: no spaces before a reset, and rewards of shape ()."""

    config = dict(prize_door=0)  # noqa: RUF012

    def __init__(self, cfg):
        self.prize_door = cfg.prize_door

    def reset(self):
        self.action_space = gymnasium.spaces.Discrete(3)
        return {"observation": np.zeros(2), "action_mask": np.array([0, 1, 1]), "to_play": -1}

    def step(self, action):
        reward = np.array(float(action == self.prize_door))
        return BaseEnvTimestep(self.reset(), reward, True, {"eval_episode_return": reward})

    def seed(self, seed, dynamic_seed=True):
        pass

    def close(self):
        pass

    def __repr__(self):
        return "Doors"


def test_a_users_own_base_env_trains_with_its_own_keys(tmp_path, request):
    ENV_REGISTRY.register("doors", Doors)
    request.addfinalizer(lambda: ENV_REGISTRY.pop("doors"))
    entry.train_muzero([{"exp_name": tmp_path, "env": {"prize_door": 2}}, {"env": {"type": "doors"}}], max_env_step=300)
    assert load(tmp_path).act([0, 0], [0, 1, 1]) == 2
    assert json.loads((tmp_path / "summary.json").read_text())["eval_return"] == 1
