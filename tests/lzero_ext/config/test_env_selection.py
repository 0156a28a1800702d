"""The environment that a command names is the one that runs, under the name of its file."""

import functools
import runpy
import sys
from pathlib import Path
from unittest import mock

import gymnasium
import pytest
from ruamel.yaml import YAML

from lzero_ext import train

CUE = """
import gymnasium


class Cue(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, reward=1.0):
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.reward, False, False, {}
"""
MAKE_ENV = CUE.replace("{}", "dict()") + "def make_env():\n    return gymnasium.wrappers.TimeLimit(Cue({}), 2)\n"
REGISTER_A = "gymnasium.register('CueA-v0', Cue, max_episode_steps=3)\n"
REGISTER_B = "gymnasium.register('CueB-v0', f'{__name__}:Cue', max_episode_steps=5)\n"
SCALED = """
import gymnasium


def make_env():
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1", max_episode_steps=3), lambda _: -1000.0)
"""
TINY = {
    "max_env_step": 16,
    "env": {"collector_env_num": 1, "evaluator_env_num": 1, "n_evaluator_episode": 1, "n_test_episode": 1},
    "policy": {"batch_size": 2, "use_second_core": False, "model": {"hidden_size": 8}},
}
TINY_ARGUMENTS = ["max_env_step=16", "policy.batch_size=2", "policy.use_second_core=no", "policy.model.hidden_size=8"]
TINY_ARGUMENTS += [f"env.{key}={value}" for key, value in TINY["env"].items()]


@pytest.fixture(autouse=True)
def restore_registry(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    clear_registrations()


def clear_registrations():
    """Restore the state of a new process."""
    for env_id in [env_id for env_id in gymnasium.registry if env_id.startswith(("user/", "Cue"))]:
        del gymnasium.registry[env_id]
    sys.modules.pop("cue_package", None)


@pytest.fixture
def run_command(zoo):
    def run_command(*arguments, expected_status=0):
        clear_registrations()
        status, output = zoo(*arguments)
        assert status == expected_status, output
        return output

    return run_command


@pytest.fixture
def get_config(run_command):
    def get_config(*arguments):
        return YAML(typ="safe").load(run_command("train", *arguments, "--print-config"))

    return get_config


def get_return(run):
    return YAML(typ="safe").load(Path(run, "summary.json"))["eval_return"]


def test_env_file_replaces_a_registered_environment(run_command, get_config):
    Path("scaled.py").write_text(SCALED)
    run_command("train", "CartPole-v1", *TINY_ARGUMENTS)
    assert "user/scaled: mean return -3000" in run_command("eval", "runs/CartPole-v1", "--env", "scaled.py").replace(
        ",", ""
    )
    run_command("train", "CartPole-v1", "--env", "scaled.py", *TINY_ARGUMENTS)
    assert get_return("runs/scaled") == -3000
    assert get_config("runs/CartPole-v1", "--env", "scaled.py")["env"]["env_id"] == "user/scaled"
    output = run_command("train", "runs/CartPole-v1", "--env", "scaled.py", "--resume", expected_status=2)
    assert "user/scaled" in output


def test_make_env_has_priority_over_a_registration_and_a_class(run_command):
    Path("Cue.py").write_text(MAKE_ENV.format(7) + REGISTER_A)
    run_command("train", "Cue.py", *TINY_ARGUMENTS)
    assert get_return("runs/Cue") == 14
    assert "mean return 14" in run_command("eval", "runs/Cue", "--env", "Cue.py")


def test_one_of_several_registrations_is_named_and_keeps_its_time_limit(run_command):
    Path("probe.py").write_text(CUE + REGISTER_A + REGISTER_B)
    assert "CueA-v0, CueB-v0" in run_command("train", "probe.py", expected_status=2)
    assert "CueC-v0" in run_command("train", "CueC-v0", "--env", "probe.py", expected_status=2)
    run_command("train", "CueB-v0", "--env", "probe.py", *TINY_ARGUMENTS)
    assert get_return("runs/CueB-v0") == 5
    assert "CueB-v0: mean return 5" in run_command("eval", "runs/CueB-v0", "--env", "probe.py")
    assert "CueA-v0 can be trained on" in run_command("check", "probe.py", "env.env_id=CueA-v0")


def test_a_typed_module_is_imported_and_a_stored_one_is_not(run_command, tmp_path):
    Path("cue_package.py").write_text(CUE + REGISTER_A)
    sys.path.insert(0, str(tmp_path))
    assert "--env cue_package" in run_command("train", "cue_package:CueA", *TINY_ARGUMENTS)
    assert "mean return 3" in run_command("eval", "runs/CueA-v0", "--env", "cue_package")
    config = Path("runs/CueA-v0/config.yaml")
    config.write_text(config.read_text().replace("env_id: CueA-v0", "env_id: cue_package:CueA-v0"))
    for command in ("eval", "watch", "train"):
        assert "--env" in run_command(command, "runs/CueA-v0", expected_status=2)
        assert "cue_package" not in sys.modules


@pytest.mark.parametrize(
    ("arguments", "env_id", "stop_value"),
    [
        (["Pong-v4"], "Pong-v4", None),
        (["CartPole"], "CartPole-v1", 475),
        (["CartPole-v1", "env.env_id=Acrobot-v1"], "Acrobot-v1", -100),
        (["CartPole-v1", "env.env_name=Pendulum"], "Pendulum-v1", None),
        (["minigrid:MiniGrid-Empty-5x5-v0"], "MiniGrid-Empty-5x5-v0", None),
    ],
)
def test_an_id_has_its_own_name_and_threshold(get_config, arguments, env_id, stop_value):
    config = get_config(*arguments)
    assert (config["exp_name"], config["env"]["env_id"]) == (f"runs/{env_id}", env_id)
    assert config["env"]["stop_value"] == stop_value


def test_a_minigrid_id_trains_with_its_own_time_limit(run_command):
    run_command("train", "MiniGrid-Empty-5x5-v0", *TINY_ARGUMENTS, "env.max_episode_steps=3")
    assert "  max_step: 100\n" in Path("runs/MiniGrid-Empty-5x5-v0/config.yaml").read_text()


def test_a_run_is_named_after_its_file_and_resumes_only_itself(run_command):
    for name, reward in (("first", 1), ("second", 2)):
        Path(f"{name}.py").write_text(MAKE_ENV.format(reward))
        run_command("train", f"{name}.py", *TINY_ARGUMENTS)
    summary = Path("runs/first/summary.json").read_bytes()
    assert "Resuming" in run_command("train", "second.py", *TINY_ARGUMENTS, "max_env_step=20", "--resume")
    assert (Path("runs/first/summary.json").read_bytes(), get_return("runs/second")) == (summary, 4)


def test_callables_have_distinct_and_repeatable_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    factories = "FACTORIES = [lambda: make_env(), lambda: gymnasium.wrappers.TimeLimit(Cue(2), 2), make_env]\n"
    Path("first.py").write_text(MAKE_ENV.format(1) + factories)
    Path("second.py").write_text(MAKE_ENV.format(3))

    def load_factories():
        return [*runpy.run_path("first.py")["FACTORIES"], functools.partial(runpy.run_path("second.py")["make_env"])]

    for factory in [*load_factories(), load_factories()[1]]:
        train(factory, TINY, resume=True)
    returns = sorted((run.name.partition("_")[0], get_return(run)) for run in Path("runs").iterdir())
    assert returns == [("first", 2), ("first.lambda", 2), ("first.lambda", 4), ("second", 6)]


def test_a_run_with_an_id_of_format_3_opens_and_resumes(run_command):
    Path("first.py").write_text(MAKE_ENV.format(1))
    with mock.patch.dict(gymnasium.registry):
        gymnasium.register("user/make_env", runpy.run_path("first.py")["make_env"])
        train("user/make_env", TINY)
    assert "mean return 2" in run_command("eval", "runs/make_env", "--env", "first.py")
    for source in (["runs/make_env", "--env", "first.py"], ["first.py", *TINY_ARGUMENTS, "exp_name=runs/make_env"]):
        assert "Resuming" in run_command("train", *source, "--resume", f"max_env_step={20 + len(source)}")
