"""A DI-engine `BaseEnv` and a LightZero config mean here what they mean upstream."""

import json

import gymnasium
import numpy as np
import pytest
import yaml

from lzero_ext import entry
from lzero_ext.engine import ENV_REGISTRY, BaseEnv, BaseEnvTimestep
from lzero_ext.utils.config import flatten, nest

CARTPOLE = {"type": "cartpole_lightzero"}
SMALL_ENV = {"collector_env_num": 2, "evaluator_env_num": 1, "n_evaluator_episode": 1, "n_test_episode": 1}


@pytest.fixture
def resolve_config(zoo, tmp_path):
    """Return the flat config that a LightZero file with these dotted keys resolves to."""

    def resolve_config(policy_type, keys=None, env=CARTPOLE):
        create_config = {"env": env, "policy": {"type": policy_type, "import_names": [f"lzero.policy.{policy_type}"]}}
        (tmp_path / "config.py").write_text(f"main_config = {nest(keys or {})}\ncreate_config = {create_config}\n")
        status, output = zoo("train", "config.py", "--print-config")
        assert status == 0, output
        return flatten(yaml.safe_load("\n".join(line for line in output.splitlines() if "not used" not in line)))

    return resolve_config


@pytest.mark.parametrize(
    ("policy_type", "optimizer", "learning_rate", "schedule", "ssl_weight", "use_priority"),
    [
        ("muzero", "SGD", 0.2, "piecewise", 0, False),
        ("efficientzero", "SGD", 0.2, "piecewise", 2, False),
        ("gumbel_muzero", "SGD", 0.2, "piecewise", 0, True),
        ("sampled_muzero", "AdamW", 1e-4, "constant", 2, False),
        ("sampled_efficientzero", "AdamW", 1e-4, "constant", 2, True),
        ("stochastic_muzero", "Adam", 3e-3, "constant", 0, True),
    ],
)
def test_unset_keys_take_lightzero_defaults(
    resolve_config, policy_type, optimizer, learning_rate, schedule, ssl_weight, use_priority
):
    config = resolve_config(policy_type)
    names = "optim_type learning_rate lr_schedule ssl_loss_weight use_priority"
    names += " fixed_temperature_value weight_decay value_loss_weight target_update_freq model.value_limit"
    expected = [optimizer, learning_rate, schedule, ssl_weight, use_priority, 0.25, 1e-4, 0.25, 100, None]
    assert [config[f"policy.{name}"] for name in names.split()] == expected


def test_use_wandb_logs_offline(resolve_config):
    config = resolve_config("muzero", {"policy.use_wandb": True})
    assert (config["log.wandb_project"], config["log.wandb_online"]) == ("LightZero", False)


@pytest.mark.parametrize("policy_type", ["alphazero", "sampled_alphazero"])
def test_alphazero_has_its_own_defaults(resolve_config, policy_type):
    config = resolve_config(policy_type, env={"type": "tictactoe"})
    assert config["policy.value_loss_weight"] == 1
    assert config["policy.threshold_training_steps_for_final_lr"] == 500_000


@pytest.mark.parametrize(
    ("key", "value", "resolved_key", "expected"),
    [
        ("policy.model_update_ratio", 0.1, "policy.replay_ratio", 0.1),
        ("policy.collector_env_num", 5, "env.collector_env_num", 5),
        ("policy.train_start_after_envsteps", 2000, "policy.random_collect_steps", 2000),
        ("policy.train_start_after_envsteps", 0, "policy.random_collect_steps", 200),
        ("policy.lr_piecewise_constant_decay", False, "policy.lr_schedule", "constant"),
        ("policy.lr_schedule", "cosine", "policy.lr_schedule", "cosine"),
        ("policy.model.support_scale", 10, "policy.model.value_bins", 21),
        ("policy.target_update_theta", 0.1, "policy.target_update_freq", None),
    ],
)
def test_explicit_key_overrides_default_in_any_spelling(resolve_config, key, value, resolved_key, expected):
    assert resolve_config("muzero", {key: value})[resolved_key] == expected


def test_keys_at_lightzero_default_values_change_nothing(resolve_config):
    false_keys = (
        "policy.eval_offline policy.gray_scale policy.transform2string policy.calculate_dormant_ratio "
        "policy.analysis_dormant_ratio policy.use_max_priority_for_new_data policy.model.harmony_balance "
        "policy.model.analysis_sim_norm env.full_action_space env.render_mode_human env.save_replay"
    )
    keys = dict.fromkeys(false_keys.split(), False)
    keys |= dict.fromkeys(["policy.model.bias", "env.scale", "env.warp_frame", "env.game_wrapper"], True)
    keys |= {"policy.augmentation": ["shift", "intensity"], "policy.policy_label_smoothing": 0.0}
    keys |= {"policy.resume_buffer_min_transitions": 10_000, "policy.periodic_ckpt_keep_last": 0}
    env = {"type": "atari_lightzero"}
    assert resolve_config("muzero", keys, env) == resolve_config("muzero", env=env)


@pytest.fixture
def env_class():
    class RecordingEnv(BaseEnv):
        """One step long. It records the configs and the actions of all its instances."""

        config = {"size": 3}  # noqa: RUF012
        configs, actions = [], []
        action_space = gymnasium.spaces.Discrete(2)
        obs = np.zeros(2)

        def __init__(self, cfg):
            self.configs.append(dict(cfg))

        def reset(self):
            return self.obs

        def step(self, action):
            self.actions.append(action)
            return BaseEnvTimestep(self.obs, np.ones(1), True, {"eval_episode_return": 1.0})

        def seed(self, seed):
            pass

        def close(self):
            pass

        def __repr__(self):
            return "RecordingEnv"

    ENV_REGISTRY.register("recording", RecordingEnv)
    yield RecordingEnv
    ENV_REGISTRY.pop("recording")


def evaluate(env_type="recording", **env_config):
    main_config = {"env": env_config, "policy": {"use_second_core": False}}
    return entry.eval_muzero([main_config, {"env": {"type": env_type}}], num_episodes_each_seed=3)[0]


def test_class_gets_only_its_own_and_the_users_keys_from_both_hooks(env_class, zoo, tmp_path):
    env_class.create_collector_env_cfg = lambda cfg: [{**cfg, "role": n} for n in range(cfg.collector_env_num)]
    env_class.create_evaluator_env_cfg = lambda cfg: [{**cfg, "role": "eval"}] * cfg.evaluator_env_num
    env_config = {"type": "recording", "env_id": "LunarLander-v2", "rew_clip": False, **SMALL_ENV}
    (tmp_path / "config.yaml").write_text(json.dumps({"exp_name": "run", "max_env_step": 10, "env": env_config}))
    assert zoo("train", "config.yaml", "env.speed=2.5", "policy.use_second_core=false")[0] == 0
    assert zoo("eval", "run", "--episodes", 1)[0] == 0
    assert {config.pop("role") for config in env_class.configs} == {0, 1, "eval"}
    expected = {**env_config, "env_name": "LunarLander-v2", "size": 3, "speed": 2.5}
    for config in env_class.configs:
        assert config == expected


@pytest.mark.parametrize(
    ("env_config", "low", "high"), [({}, 10, 20), ({"act_scale": False}, 10, 20), ({"act_scale": True}, -1, 1)]
)
def test_actions_are_scaled_exactly_once(env_class, env_config, low, high):
    env_class.action_space = gymnasium.spaces.Box(10, 20, (1,))
    assert evaluate(**env_config) == 1
    assert {config.get("act_scale") for config in env_class.configs} == {env_config.get("act_scale")}
    assert low <= np.min(env_class.actions) <= np.max(env_class.actions) <= high


@pytest.mark.parametrize(
    ("obs", "legal_actions"),
    [
        ({"observation": np.zeros(2), "action_mask": None, "to_play": None}, {0, 1}),
        ({"observation": [0.0, 1.0], "action_mask": np.array(None), "to_play": np.array(None)}, {0, 1}),
        ({"observation": np.zeros(2), "action_mask": [0.0, 1.0], "to_play": np.array([-1]), "timestep": 0}, {1}),
        ({"observation": {"a": np.zeros(2), "b": np.ones(3)}, "action_mask": np.array([True, False])}, {0}),
        ({"agent_state": np.zeros(2), "action_mask": np.array([0, 1])}, {1}),
    ],
)
def test_obs_dict_forms_are_accepted(env_class, obs, legal_actions):
    env_class.obs = obs
    assert evaluate() == 1
    assert set(map(int, env_class.actions)) <= legal_actions


def test_dizoo_pendulum_keeps_its_action_space(monkeypatch):
    from dizoo.classic_control.pendulum.envs import PendulumEnv

    actions, step = [], PendulumEnv.step
    monkeypatch.setattr(PendulumEnv, "step", lambda env, action: actions.append(action) or step(env, action))
    for env_config, dtype_kind in (({}, "f"), ({"continuous": False, "act_scale": True}, "i")):
        actions.clear()
        assert evaluate("pendulum", max_episode_steps=2, **env_config) < 0
        assert {(action.dtype.kind, action.shape) for action in actions} == {(dtype_kind, (1,))}
