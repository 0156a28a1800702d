"""`env.kwargs`, `env.eval_kwargs` and `env.wrappers`, against plain gymnasium and through the commands."""

import contextlib
import json

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from lzero_ext import evaluate
from lzero_ext.envs.registry import get_env_class
from lzero_ext.errors import UserError
from lzero_ext.training.config import resolve_config
from lzero_ext.training.sources import read_overrides

SMALL_KEYS = (
    *("env.collector_env_num=2", "env.n_evaluator_episode=2", "env.n_test_episode=2", "env.evaluator_env_num=2"),
    *("policy.type=gumbel_muzero", "policy.batch_size=8", "policy.num_simulations=2", "policy.replay_ratio=0.05"),
    *("policy.model.hidden_size=8", "policy.num_unroll_steps=1", "policy.use_second_core=false", "max_env_step=40"),
)
CONSTANT = """
import gymnasium
import numpy as np


class Constant(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, reward=1, size=1, log_file=None):
        self.reward, self.observation_space = reward, gymnasium.spaces.Box(0, 1, (size,))
        if log_file:
            open(log_file, "w").close()

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.observation_space.shape), {}

    def step(self, action):
        return np.ones(self.observation_space.shape), self.reward, True, False, {"is_success": self.reward > 4}
"""


def parse_env(*words):
    return resolve_config({"policy": {"type": "gumbel_muzero"}}, read_overrides(words)).env


def create_env(*words):
    cfg = parse_env(*words)
    return contextlib.closing(get_env_class(cfg.type).create_headless(cfg.model_dump()))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *(("false", False), ("True", True), ("null", None), ("None", None), ("-3", -3), ("1e-3", 0.001)),
        *(
            ("8x8", "8x8"),
            ('"007"', "007"),
            ("no", "no"),
            ("#..#", "#..#"),
            ("a: b", "a: b"),
            ("2020-01-01", "2020-01-01"),
        ),
        *(("[SF, 2, true]", ["SF", 2, True]), ("(1, 2.5)", [1, 2.5]), ("{a: [1]}", {"a": [1]}), ("", "")),
    ],
)
def test_a_command_line_value_gets_its_type(text, expected):
    value = parse_env("env.env_id=CartPole-v1", f"env.kwargs.value={text}").kwargs["value"]
    assert (value, type(value)) == (expected, type(expected))


def test_episodes_equal_those_of_gymnasium_with_the_same_arguments_and_wrappers():
    specs = "[{DelayObservation: {delay: 2}}, {ReshapeObservation: {shape: [3, 1]}}, {ClipReward: {min_reward: -5.0}}, "
    specs += "{DtypeObservation: {dtype: float32}}, {RescaleAction: {min_action: [-1], max_action: [1]}}]"
    plain = wrappers.DelayObservation(gymnasium.make("Pendulum-v1", g=3), 2)
    plain = wrappers.ClipReward(wrappers.ReshapeObservation(plain, (3, 1)), -5.0)
    plain.reset(seed=7)
    with create_env("env.type=pendulum_lightzero", "env.kwargs={g: 3}", f"env.wrappers={specs}") as env:
        env.seed(7, dynamic_seed=False)
        env.reset()
        for action in np.random.default_rng(0).uniform(-1, 1, (20, 1)).astype(np.float32):
            obs, reward, *_ = env.step(action)
            expected_observation, expected_reward, *_ = plain.step(2 * action)
            np.testing.assert_allclose(obs["observation"], expected_observation, atol=1e-5)
            assert reward.item() == pytest.approx(expected_reward, abs=1e-5)


@pytest.mark.parametrize(
    ("env_type", "argument", "attribute", "expected"),
    [
        ("lunarlander", "gravity=-3.5", "gravity", -3.5),
        ("cartpole_lightzero", "sutton_barto_reward=true", "_sutton_barto_reward", True),
        ("mujoco_lightzero", "ctrl_cost_weight=2", "_ctrl_cost_weight", 2),
        ("minigrid_lightzero", "agent_start_dir=2", "agent_start_dir", 2),
        ("atari_lightzero", "difficulty=1", "_game_difficulty", 1),
    ],
)
def test_the_classes_of_the_zoo_pass_on_kwargs(env_type, argument, attribute, expected):
    with create_env(f"env.type={env_type}", f"env.kwargs.{argument}") as env:
        assert getattr(env.gym_env.unwrapped, attribute) == expected


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("env.kwargs.gravity=3", "env.kwargs: Pendulum-v1: .* 'gravity'"),
        ("env.env_id=FrozenLake-v1;env.kwargs.map_name=9x9", "cannot make FrozenLake-v1 with .* KeyError"),
        (
            "env.type=tictactoe;env.env_id=TicTacToe;policy.type=alphazero;env.wrappers=NormalizeReward",
            "searches the rules",
        ),
        ("env.kwargs=3", "env.kwargs is a group of keys"),
        ("env.kwargs.g={1: 2}", "string-keyed dict"),
        ("env.eval_kwargs.render_mode=human", "render_mode cannot be set"),
        ("env.type=game_2048;env.env_id=game_2048;env.kwargs.size=5", "takes no env.kwargs"),
        ("env.wrappers=ClipActions", "did you mean 'ClipAction'"),
        ("env.wrappers=[{RecordVideo: {video_folder: x}}]", "does not support RecordVideo"),
        ("env.wrappers=HumanRendering", "does not support HumanRendering"),
        ("env.wrappers.ClipAction=3", "should be a list"),
        ("env.wrappers=DelayObservation", "cannot apply DelayObservation .* 'delay'"),
    ],
)
def test_a_mistake_is_named(word, message):
    with pytest.raises(UserError, match=message), create_env("env.env_id=Pendulum-v1", *word.split(";")):
        pass


@pytest.fixture
def train_constant(zoo, tmp_path):
    (tmp_path / "constant.py").write_text(CONSTANT)
    return lambda *words: zoo("train", "constant.py", *SMALL_KEYS, "exp_name=run", *words)


def test_training_evaluation_and_resuming_use_their_own_kwargs(train_constant, zoo, tmp_path):
    status, output = train_constant("env.eval_kwargs.size=2")
    assert (status, "env.eval_kwargs must not change the observations" in output) == (2, True)
    assert train_constant("env.kwargs.reward=2", "env.eval_kwargs.reward=3", "log.interval=20")[0] == 0
    records = [json.loads(line) for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]
    assert (records[0]["collect_return"], records[-1]["eval_return"]) == (2, 3)

    def run_eval(*words):
        return zoo("eval", "run", "--env", "constant.py", "--episodes", 2, *words)[1]

    assert "mean return 3" in run_eval() and "success_rate 0" in run_eval("--checkpoint", "latest")
    assert "mean return 5" in run_eval("env.kwargs.reward=5") and "success_rate 1" in run_eval(
        "env.eval_kwargs.reward=5"
    )
    assert "mean return 1" in run_eval("env.wrappers={ClipReward: {max_reward: 1}}")
    assert "other observations" in run_eval("env.kwargs.size=2") and "only the keys under env" in run_eval("seed=1")
    assert [evaluate("run", {"env.kwargs.reward": value}, episodes=2).returns for value in (4, 6)] == [[4, 4], [6, 6]]
    (tmp_path / "run/checkpoints/latest/model.safetensors").unlink()
    assert "no checkpoint" in run_eval("--checkpoint", "latest")

    for word in ("env.kwargs.reward=7", "env.kwargs.size=1", "env.kwargs=null", "env.wrappers=RecordEpisodeStatistics"):
        status, output = train_constant("--resume", word)
        assert (status, f"cannot resume run: {word.partition('=')[0]}" in output) == (2, True)
    status, output = train_constant("--resume", "env.eval_kwargs.reward=-1")
    assert (status, "reward was 3 and is now -1" in output, "best checkpoint scores -1" in output) == (0, True, True)


def test_a_stored_path_is_used_only_if_the_command_repeats_it(train_constant, zoo, tmp_path):
    assert (
        """eval run --env constant.py 'env.kwargs.log_file="notes"'""" in train_constant("env.kwargs.log_file=notes")[1]
    )
    (tmp_path / "notes").write_text("private")
    for command in (["eval"], ["watch"], ["check"], ["train"], ["train", "--resume"]):
        status, output = zoo(*command, "run", "--env", "constant.py")
        assert (status, "only if the command repeats it" in output) == (2, True)
    assert (tmp_path / "notes").read_text() == "private"
    assert zoo("eval", "run", "--env", "constant.py", 'env.kwargs.log_file="notes"', "--episodes", 1)[0] == 0
