import copy

import numpy as np
import pytest

from lzero_ext.errors import UserError
from lzero_ext.training.config import join_configs, resolve_config
from lzero_ext.training.sources import read_file, read_overrides
from lzero_ext.utils.config import flatten
from lzero_ext.utils.serialization import format_yaml
from zoo.box2d.bipedalwalker.config import create_config, main_config


def resolve_walker(*words):
    return resolve_config(join_configs(main_config, create_config), read_overrides(words))


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("seed=12345678901234567891", 12345678901234567891),
        ("max_env_step=50_000", 50000),
        ("max_env_step=1e6", 1000000),
        ("policy.learning_rate=1e-3", 0.001),
        ("policy.model.value_limit=7", 7.0),
        ("env.rew_clip=False", False),
        ("policy.model.value_head_hidden_channels=[8, 4]", [8, 4]),
        ("policy.model.value_head_hidden_channels=null", None),
        ("env.stop_value=null", None),
        ("env.stop_value=None", None),
        ("env.stop_value=inf", None),
        ("env.env_type=hardcore", "hardcore"),
        ("env.manager.type=subprocess", "subprocess"),
        *[(f"exp_name={text}", text) for text in ("007", "1e3", "null", "no", "a=b: #c", "[x]", "歩行")],
    ],
)
def test_an_override_is_read_as_its_keys_type(override, value):
    actual = flatten(resolve_walker(override).model_dump())[override.partition("=")[0]]
    assert (actual, type(actual)) == (value, type(value))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("policy.num_simulatons=5", "unknown key policy.num_simulatons; did you mean policy.num_simulations?"),
        ("batch_size=5", "unknown key batch_size; did you mean policy.batch_size?"),
        ("polcy.batch_size=5", "unknown key polcy.batch_size; did you mean policy.batch_size?"),
        ("policy.hidden_size=5", "did you mean policy.model.hidden_size?"),
        ("env.envtype=hardcore", "did you mean env.env_type?"),
        ("policy.batch_size=many", "policy.batch_size should be a valid integer: got 'many'"),
        ("policy.batch_size=1.5", "policy.batch_size should be a valid integer: got 1.5"),
        ("policy.batch_size=true", "policy.batch_size should be a valid integer"),
        ("policy.batch_size=0", "policy.batch_size should be greater than or equal to 1: got 0"),
        ("policy.discount_factor=1.1", "policy.discount_factor should be less than or equal to 1"),
        ("policy.learning_rate=nan", "policy.learning_rate should be a finite number"),
        ("policy.device=gpu", "policy.device should be cpu, cuda or cuda:N: got 'gpu'"),
        ("policy.type=muzro", "policy.type 'muzro' is not supported: it should be one of alphazero, crm"),
        ("policy.replay_buffer_size=10", "policy.replay_buffer_size should be at least 64"),
        ("env.rew_clip=2", "env.rew_clip should be a valid boolean"),
        ("env.type=walker", "env.type should be one of atari_lightzero, bipedalwalker"),
        ("env.each_dim_disc_size=1", "env.each_dim_disc_size should be greater than or equal to 2"),
        ("policy.model.value_head_hidden_channels=8,x", "value_head_hidden_channels.1 should be a valid integer"),
        ("seed=-1", "seed should be greater than or equal to 0"),
        ("seed.x=1", "seed should be a valid integer"),
        ("exp_name=", "exp_name should have at least 1"),
        ("policy=3", "policy is a group of keys"),
        ("env=3", "env is a group of keys"),
        ("seed", "expected KEY=VALUE"),
    ],
)
def test_an_invalid_override_is_named_by_its_full_path(override, message):
    with pytest.raises(UserError) as error:
        resolve_walker(override)
    assert message in str(error.value)


def test_every_misspelling_by_one_letter_finds_its_key():
    rng = np.random.default_rng(0)
    for key in resolve_walker().iter_keys():
        cut = rng.integers(key.path.rfind(".") + 1, len(key.path))
        with pytest.raises(UserError, match=rf"did you mean {key.path}\?"):
            resolve_walker(f"{key.path[:cut]}{key.path[cut + 1 :]}=1")


def test_every_key_has_a_description():
    assert [key.path for key in resolve_walker().iter_keys() if not key.meaning] == []


def test_later_layers_win_and_no_layer_is_changed():
    before = copy.deepcopy((main_config, create_config))
    cfg = resolve_config(
        resolve_walker().model_dump(), read_overrides(["seed=1", "seed=2", "env.env_name=BipedalWalkerHardcore-v3"])
    )
    assert (cfg.seed, cfg.env.gym_id, cfg.env.stop_value) == (2, "BipedalWalkerHardcore-v3", 300)
    assert (main_config, create_config) == before


@pytest.mark.parametrize("name", ["007", "null", "no", "a: #b", "歩行"])
def test_a_printed_config_reads_back_the_same(tmp_path, name):
    cfg, path = resolve_walker(f"exp_name={name}", "policy.learning_rate=1e-5"), tmp_path / "config.yaml"
    path.write_text(format_yaml(cfg.model_dump()), encoding="utf-8")
    assert resolve_config(read_file(path)) == cfg


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "  \n\n"])
def test_yaml_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    lines = ["max_env_step: 50_000", "env:", "  env_id: Pendulum-v1", "policy:", "  learning_rate: 3e-3"]
    (tmp_path / "a.yaml").write_bytes(newline.join(lines).encode(encoding))
    cfg = resolve_config(read_file(tmp_path / "a.yaml"))
    assert (cfg.max_env_step, cfg.env.env_id, cfg.policy.learning_rate) == (50000, "Pendulum-v1", 0.003)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "seed: [", "not valid YAML"),
        ("a.yaml", "seed: 1\nseed: 2", "duplicate key"),
        ("a.yaml", "seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("a.yaml", "", "must hold keys"),
        ("a.yaml", "seed: 1", "env.env_id must be set"),
        ("a.py", "main_config = {}", "must define"),
        ("a.py", "main_config, create_config = {}, {'env': {'typ': 'x'}}", "did you mean create_config.env.type"),
        ("a.py", "main_config, create_config = {}, {'env': {'import_names': ['zoo.nope']}}", "zoo.nope"),
        ("a.txt", "", "not a config"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        resolve_config(read_file(tmp_path / name))


def test_yaml_imports_nothing(tmp_path, capsys):
    (tmp_path / "a.yaml").write_text("env: {env_id: Pendulum-v1, import_names: [this]}")
    assert resolve_config(read_file(tmp_path / "a.yaml")).env.env_id == "Pendulum-v1"
    assert capsys.readouterr().out == ""


def test_a_types_defaults_lie_under_the_config_and_the_actions_choose_a_type():
    assert resolve_config({"env": {"env_id": "CartPole-v1"}}).policy.type == "gumbel_muzero"
    assert resolve_config({"env": {"env_id": "Pendulum-v1"}}).policy.type == "sampled_gumbel_muzero"
    policy = resolve_config({"env": {"env_id": "CartPole-v1"}, "policy": {"type": "muzero", "td_steps": 2}}).policy
    assert (policy.td_steps, policy.model.value_head) == (2, "state")


def test_unset_schedules_fit_a_short_budget_and_set_ones_are_kept():
    short = {"max_env_step": 1000, "env": {"env_id": "Pendulum-v1"}}
    policy = resolve_config(short).policy
    assert (policy.random_collect_steps, policy.decay_steps, policy.average_update_theta) == (200, 1000, 0.04)
    assert resolve_config(short, {"policy": {"decay_steps": 5000}}).policy.decay_steps == 5000
