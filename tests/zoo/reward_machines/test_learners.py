"""QL, CRM and HRM, tabular and deep, and MuZero with counterfactuals: through the loop that users run."""

import json
import random
import shutil
import signal
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple

from lzero_ext import Callback, load
from lzero_ext.api import run_training
from lzero_ext.errors import RunError, Stopped, UserError
from lzero_ext.training.resume import resolve_run_config
from lzero_ext.training.trainer import Plugins
from lzero_ext.utils.serialization import load_tree
from zoo.reward_machines import RewardMachine, RewardMachineEnv
from zoo.reward_machines.tasks import generate_task

# The start, then a, then b takes 7 steps; and b then a takes 8.
CORRIDOR = {
    "type": "rm_craft",
    "map_text": "XXXXXXXX\nXa A  bX\nXXXXXXXX",
    "tasks": [generate_task("ab"), generate_task("ba")],
}
SHORT = {"max_episode_steps": 30, "n_evaluator_episode": 2, "n_test_episode": 2, "collector_env_num": 8}
DEEP = {"hidden_size": 32, "batch_size": 32, "learning_rate": 3e-3, "random_collect_steps": 400, "epsilon_decay": 2000}
DEEP |= {"replay_ratio": 0.2, "target_update_theta": 0.1, "eval_freq": 200}
MUZERO = {"use_counterfactuals": True, "discount_factor": 0.8, "batch_size": 64, "longest_random_hold": 1}
MUZERO |= {"model": {"hidden_size": 32, "latent_state_dim": 16}, "random_collect_steps": 500, "eval_freq": 200}


@pytest.fixture
def learn(tmp_path, monkeypatch):
    monkeypatch.setattr("lzero_ext.api.LOCAL_PLUGINS", Plugins(lambda *_: None, lambda *_: None))

    def learn(kind, steps, env=CORRIDOR | SHORT, name="run", resume=False, callbacks=(), **keys):
        usual = DEEP if kind.startswith("deep") else MUZERO if "zero" in kind else {}
        values = {"exp_name": tmp_path / name, "max_env_step": steps, "env": env, "policy": {"type": kind, **usual}}
        return run_training(resolve_run_config(values, {"policy": keys}, resume=resume), resume, callbacks).directory

    return learn


def lengths(directory, env):
    """Of one greedy episode of each task, in plain gymnasium; None for one that fails."""
    agent, found = load(directory), []
    for task in range(env.get_wrapper_attr("num_rms")):
        (obs, _), steps, over = env.reset(options={"task": task}), 0, False
        agent.reset()
        while not over and steps < 50:
            obs, reward, over, _, _ = env.step(agent.act(obs))
            steps += 1
        found.append(steps if reward == 1 else None)
    return found


def corridor():
    return gymnasium.make("Craft-M0-v0", map_text=CORRIDOR["map_text"], tasks=CORRIDOR["tasks"])


@pytest.mark.parametrize("shaping", [False, True])
def test_crm_finds_the_shortest_paths(shaping, learn):
    directory = learn("crm", 100_000, {"type": "rm_office"}, use_shaping=shaping, eval_freq=100_000)
    assert lengths(directory, gymnasium.make("Office-v0")) == [15, 29, 29, 30]


@pytest.mark.parametrize("kind", ["ql", "crm", "hrm"])
@pytest.mark.parametrize("shaping", [False, True])
def test_tables_reach_the_values_worked_out_by_hand(kind, shaping, learn):
    directory = learn(kind, 30_000, use_shaping=shaping, epsilon=0.5)
    assert lengths(directory, corridor()) == [7, 8]
    table = load_tree(directory / "checkpoints/latest/model.safetensors")
    start = table["features"].tolist().index([1, 3])
    # Going left: shaping adds 0.9 to the task's value. To an option it adds 0.09 on the way, and 0 on arrival.
    value = 0.9 + 0.09 * shaping if kind == "hrm" else 0.9**6 + 0.9 * shaping
    assert table["action_values"][start, 0, 3] == pytest.approx(value)
    if kind == "hrm":
        assert 0 < table["option_values"][start, 0] - 0.9 * shaping <= 0.9**6  # its options explore


def test_callbacks_see_each_episode_and_each_row_of_a_batch_has_its_own_option(learn):
    class EpisodeLog(Callback):
        def on_episode(self, run, episode):
            episode_lengths.append(episode.length)

    episode_lengths, envs = [], [corridor(), corridor()]
    agent = load(learn("hrm", 5_000, callbacks=[EpisodeLog()], epsilon=0.5))
    assert sum(episode_lengths) == 5_000
    observations = [env.reset(options={"task": task})[0] for task, env in enumerate(envs)]
    for index in range(7):
        actions = agent.act_batch(observations, episode_starts=[index == 0] * 2)
        steps = [env.step(action) for env, action in zip(envs, actions, strict=True)]
        observations, rewards = [step[0] for step in steps], [step[1] for step in steps]
    assert (rewards, envs[1].step(agent.act(observations[1]))[1]) == ([1, 0], 1)


@pytest.mark.parametrize("kind", ["ql", "crm", "hrm", "deep_ql", "deep_crm", "deep_hrm"])
def test_a_time_limit_bootstraps(kind, learn):
    """Every step pays 1 and is cut off, so it is worth 2. An option that outlived its episode would be worth more."""
    task = "0\n[]\n(0,0,'True',ConstantRewardFunction(1))"
    env = {**CORRIDOR, **SHORT, "map_text": "XXX\nXAX\nXXX", "tasks": [task], "max_episode_steps": 1}
    directory = learn(kind, 1_200, env, discount_factor=0.5, **({} if "deep" in kind else {"initial_value": 0.0}))
    if "deep" in kind:
        networks = load(directory / "checkpoints/latest/model.safetensors").policy
        observations = networks.mean.new_tensor([[0, 0, 1]])
        values = [
            model(observations)["logit"].max().item() for model in (networks.worker, networks.controller) if model
        ]
    else:
        table = load_tree(directory / "checkpoints/latest/model.safetensors")
        values = [table["action_values"].max(), *table["option_values"].flat]
    assert values == pytest.approx([2] * (1 + ("hrm" in kind)), abs=0.1)


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("deep_ql", {"use_shaping": True}),
        ("deep_crm", {}),
        ("deep_hrm", {}),
        ("gumbel_muzero", {}),
        ("muzero", {"num_simulations": 6}),
    ],
)
def test_networks_learn_the_corridor(kind, keys, learn):
    assert lengths(learn(kind, 4_000, **keys), corridor()) == [7, 8]


class Slider(gymnasium.Env):
    observation_space, action_space = Box(-1, 1, (1,)), Box(-0.5, 0.5, (1,))

    def reset(self, *, seed=None, options=None):
        self.place = np.zeros(1, np.float32)
        return self.place, {}

    def step(self, action):
        self.place = (self.place + action).clip(-1, 1)
        return self.place, 0, False, False, {}

    def get_events(self):
        return "a" * int(self.place[0] < -0.7) + "b" * int(self.place[0] > 0.7)


@pytest.mark.parametrize(("kind", "repeat"), [("deep_crm", 1), ("deep_hrm", 2)])
def test_td3_learns_on_an_environment_of_the_users(kind, repeat, learn, register):
    env = {"type": "reward_machine", "env_id": register(Slider), "tasks": [generate_task("ab")], **SHORT}
    directory = learn(kind, 3_000, env, action_repeat=repeat, replay_ratio=0.5)
    assert lengths(directory, RewardMachineEnv(Slider(), [RewardMachine.from_text(generate_task("ab"))]))[0] in range(
        5, 9
    )


@pytest.mark.parametrize("kind", ["crm", "gumbel_muzero"])
def test_counterfactuals_teach_a_task_that_was_never_played(kind, learn, register):
    class FirstOnly(gymnasium.Wrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=seed)

    env = {"env_id": register(lambda: FirstOnly(corridor())), **SHORT}
    directory = learn(kind, 5_000, env, **({"epsilon": 0.5} if kind == "crm" else {}))
    assert lengths(directory, corridor()) == [7, 8]


@pytest.mark.parametrize("kind", ["hrm", "deep_crm", "deep_hrm", "td3", "gumbel_muzero"])
def test_a_stopped_run_resumes_exactly_whatever_the_global_generators_hold(kind, learn, register, monkeypatch):
    env = (
        {"type": "reward_machine", "env_id": register(Slider), "tasks": [generate_task("ab")]}
        if kind == "td3"
        else CORRIDOR
    )
    kind, keys = {"td3": "deep_hrm"}.get(kind, kind), {"exploration_bonus": 0.5} if "zero" in kind else {}
    whole = learn(kind, 1_200, env | SHORT, "whole", **keys)

    def stop(reporter, ctx):
        if ctx.env_step >= 700:
            signal.raise_signal(signal.SIGTERM)

    random.seed(1)
    with monkeypatch.context() as patch, pytest.raises(Stopped) as stopped:
        patch.setattr("lzero_ext.training.checkpoint.CheckpointCallback.__call__", stop)
        learn(kind, 1_200, env | SHORT, **keys)
    assert not (stopped.value.directory / "summary.json").exists()
    folders = whole, learn(kind, 1_200, env | SHORT, resume=True, **keys)
    np.testing.assert_equal(*(load_tree(each / "checkpoints/latest/model.safetensors") for each in folders))


def test_from_the_command_line_a_run_keeps_its_own_copy_of_tasks_and_map(zoo):
    Path("mine").mkdir()
    Path("mine/map.txt").write_text(CORRIDOR["map_text"], encoding="utf-8-sig", newline="\r\n")
    Path("mine/a.txt").write_text(generate_task("ab"))
    Path("mine/b.txt").write_text(generate_task("ba", final_reward=3))
    keys = ["env.type=rm_craft", "policy.type=hrm", "env.map_file=mine/map.txt", "exp_name=run", "max_env_step=5000"]
    status, output = zoo("train", "Craft-M0-v0", *keys, "env.task_files=mine/a.txt,mine/map.txt")
    assert (status, output.partition(": expected")[0], Path("run").exists()) == (
        2,
        "error: mine/map.txt, line 1",
        False,
    )
    assert zoo("train", "Craft-M0-v0", *keys, "env.task_files=mine/a.txt, mine/b.txt")[0] == 0
    assert json.loads(Path("run/summary.json").read_text())["eval_return"] == 2  # so both tasks were played alike
    shutil.rmtree("mine")
    assert "mean return 2 over 6 episodes" in zoo("eval", "run", "--episodes", 6)[1]
    assert zoo("watch", "run") == (0, "Wrote run/watch.gif\n")
    assert zoo("train", "run", "--resume", "max_env_step=6000")[0] == 0
    for words in (["watch", "run", "--search"], ["export", "run"], ["eval", "run", "--simulations", 4]):
        status, output = zoo(*words)
        assert status == 2 and ("does not search" in output or "cannot be exported" in output)


def test_mistakes_are_named(learn, register):
    with pytest.raises(UserError, match="has no reward machines"):
        learn("crm", 10, {"env_id": "CartPole-v1"})
    with pytest.raises(UserError, match="needs reward machines"):
        learn("muzero", 10, {"env_id": "CartPole-v1"})
    with pytest.raises(UserError, match="td_steps=1"):
        learn("muzero", 10, td_steps=5)
    with pytest.raises(UserError, match="deep_crm"):
        learn("crm", 10, {"type": "rm_cheetah"})
    with pytest.raises(UserError, match=r"did you mean policy\.use_shaping"):
        learn("crm", 10, shaping=True)
    with pytest.raises(UserError, match="inside the machines"):
        learn("crm", 10, {"env_id": register(lambda: gymnasium.wrappers.ClipReward(corridor(), 0, 0.5))})
    with pytest.raises(UserError, match="does not support factored actions"):
        slider = type("HybridSlider", (Slider,), {"action_space": Tuple([Slider.action_space, Discrete(2)])})
        slider.step = lambda self, action: Slider.step(self, action[0])
        learn("deep_crm", 10, {"type": "reward_machine", "env_id": register(slider), "tasks": [generate_task("ab")]})
    with pytest.raises(RunError, match="distinct observations"):
        learn("crm", 10_000, {"type": "rm_water"}, max_observations=100)
