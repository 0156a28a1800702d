"""Datasets are written as plain Minari reads them, read as plain Minari writes them, and learned from."""

import json
import shutil
import signal
import warnings
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space, iterate
from minari.data_collector import EpisodeBuffer

from lzero_ext import collect, load
from lzero_ext.errors import Stopped, UserError
from lzero_ext.training.config import resolve_config
from lzero_ext.training.resume import resolve_run_config
from lzero_ext.training.run_directory import RunDirectory
from lzero_ext.training.trainer import Plugins, run_trainer

SMALL = {
    "max_env_step": 40,
    "env": {"collector_env_num": 2, "evaluator_env_num": 2, "n_evaluator_episode": 2, "n_test_episode": 2},
    "policy": {"batch_size": 16, "use_second_core": False, "model": {"hidden_size": 16, "latent_state_dim": 8}},
}


class Target(gymnasium.Env):
    """One step, whose reward is highest for the action that the observation gives."""

    observation_space = Box(-1, 1, (1,))

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.choice(np.float32([-0.5, 0.5]), 1)
        return self.target, {}

    def step(self, action):
        if isinstance(self.action_space, Dict):
            action = action["push"] * action["is_on"]
        position = action / 2 - 0.5 if isinstance(self.action_space, Discrete) else action[0]
        return self.target.copy(), -abs(float(position - self.target[0])), True, False, {}


@pytest.fixture(autouse=True)
def isolate_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def train_run(env_id, *layers, name="run", resume=False, callbacks=()):
    cfg = resolve_run_config(SMALL, {"env": {"env_id": env_id}, "exp_name": name}, *layers, resume=resume)
    return run_trainer(cfg, resume, Plugins(lambda *_: None, lambda *_: None), callbacks).policy


def write_random_dataset(env_id, episode_count=3, step_limit=10, action_repeat=1, edit=None, **options):
    """Write random/data-v0 with plain Minari, and return its episodes."""
    env, episodes = gymnasium.make(env_id, max_episode_steps=step_limit), []
    env.action_space.seed(0)
    for seed in range(episode_count):
        observations, actions, steps = [env.reset(seed=seed)[0]], [], []
        while not (steps and any(steps[-1][1:])):
            actions.append(actions[-1] if len(actions) % action_repeat else env.action_space.sample())
            observation, *step, _ = env.step(actions[-1])
            observations.append(observation)
            steps.append(step)
        fields = dict(zip(("rewards", "terminations", "truncations"), map(np.array, zip(*steps))))  # noqa: B905
        fields |= {"observations": np.array(observations), "actions": np.array(actions), "infos": {}}
        episodes.append(EpisodeBuffer(**fields | (edit(fields) if edit else {})))
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    with warnings.catch_warnings(action="ignore"):  # of missing authors
        minari.create_dataset_from_buffers("random/data-v0", episodes, **spaces | options)
    return episodes


DATASET = {"dataset": "random/data-v0"}
OFFLINE = {**DATASET, "offline": True}
HYBRID = Dict(is_on=Discrete(2), push=Box(-1, 1, (1,)))


@pytest.mark.parametrize(
    ("env_id", "policy"),
    [("Pendulum-v1", {"action_repeat": 3}), ("Taxi-v4", {}), ("Blackjack-v1", {}), ("Test-v0", {})],
)
def test_collected_episodes_replay_in_plain_gymnasium_and_are_learned_from(env_id, policy, register):
    register(Target, action_space=HYBRID)
    keys = {"env": {"max_episode_steps": 8}, "policy": policy}
    train_run(env_id, keys)
    collect("run", "agent/data-v0", episodes=3, deterministic=False)
    dataset, env = minari.load_dataset("agent/data-v0"), gymnasium.make(env_id, max_episode_steps=8)
    seeds = [metadata["seed"] for metadata in dataset.storage.get_episode_metadata(range(3))]
    assert (len(set(seeds)), dataset.total_steps) == (3, sum(len(episode.rewards) for episode in dataset))
    for seed, episode in zip(seeds, dataset, strict=True):
        observation, info = env.reset(seed=seed)
        stored = list(iterate(batch_space(env.observation_space, len(episode.rewards) + 1), episode.observations))
        for step, action in enumerate(iterate(batch_space(env.action_space, len(episode.rewards)), episode.actions)):
            assert np.array_equal(stored[step], observation)
            assert np.array_equal(info.get("action_mask"), episode.infos.get("action_mask", [None] * 8)[step])
            observation, reward, terminated, truncated, info = env.step(action)
            assert episode.rewards[step] == pytest.approx(reward)
            assert (episode.terminations[step], episode.truncations[step]) == (terminated, truncated and not terminated)
        assert (terminated or truncated) and np.array_equal(stored[-1], observation)
    algorithm = train_run(env_id, keys, {"dataset": "agent/data-v0", "offline": True}, name="offline")
    assert (algorithm.action_repeat, algorithm.progress.updates) == (policy.get("action_repeat", 1), 10)


def test_the_commands(zoo, train_small):
    assert train_small("exp_name=run")[0] == 0
    command = ("collect", "run", "--env", "tiny.py", "--episodes", 5, "--out", "my data")
    assert zoo(*command) == (0, "Wrote my data\n")
    assert minari.MinariDataset("my data/data").total_steps == 20
    status, output = zoo(*command)
    assert (status, "exists already" in output) == (2, True)
    assert "5 episodes, 20 steps, mean return 4" in zoo("check", "tiny.py", "dataset=my data")[1]
    status, output = train_small("exp_name=offline", "dataset=my data", "offline=true", "max_train_iter=12")
    assert (status, "12/12 updates" in output, "after 12 offline updates" in output) == (0, True, True)
    assert zoo("eval", "offline", "--env", "tiny.py", "--episodes", 1)[0] == 0
    status, output = zoo("train", "offline", "--env", "tiny.py")
    assert (status, "used only if repeated" in output) == (2, True)


@pytest.mark.parametrize(("held_steps", "action_repeat", "data_format"), [(3, 3, "hdf5"), (1, 1, "arrow")])
def test_the_replay_buffer_holds_the_decisions_of_a_dataset(held_steps, action_repeat, data_format, caplog):
    episodes = write_random_dataset("Pendulum-v1", action_repeat=held_steps, data_format=data_format)
    keys = {"env": {"max_episode_steps": 5, "rew_clip": True, "reward_floor": -3}}
    keys["policy"] = {"action_repeat": 3, "replay_buffer_size": 8}
    algorithm = train_run("Pendulum-v1", OFFLINE, keys)
    buffer, starts = algorithm.replay_buffer, np.arange(0, 10, action_repeat)
    rows = buffer.get_transition_indices()
    expected = {
        "observation": [episode.observations[starts] for episode in episodes],
        "action": [episode.actions[starts] / 2 for episode in episodes],
        "reward": [np.add.reduceat(episode.rewards.clip(-3), starts) for episode in episodes],
    }
    for name, arrays in expected.items():
        np.testing.assert_allclose(buffer[name][rows], np.concatenate(arrays), atol=1e-5)
    assert not buffer["terminated"][rows].any()
    assert algorithm.settings.discount_factor ** (3 / action_repeat) == pytest.approx(0.98)
    assert ("policy.action_repeat=1" in caplog.text) == (action_repeat == 1)
    assert train_run("Pendulum-v1", OFFLINE, keys, {"max_train_iter": 12}, resume=True).progress.updates == 12


@pytest.mark.parametrize("action_space", [Discrete(3), Box(-1, 1, (1,))])
def test_offline_training_surpasses_random_data(action_space, register):
    env_id = register(Target, action_space=action_space)
    episodes = write_random_dataset(env_id, 200)
    algorithm = train_run(env_id, OFFLINE, {"max_train_iter": 200, "policy": {"batch_size": 64, "num_unroll_steps": 1}})
    assert (algorithm.progress.env_steps, algorithm.replay_buffer.insert_count) == (0, 400)
    agent, env = load("run"), Target(action_space)
    rewards = [env.step(agent.act(env.reset(seed=seed)[0]))[1] for seed in range(10)]
    assert np.mean([episode.rewards for episode in episodes]) < -0.4 < -0.2 < min(rewards)


@pytest.mark.parametrize("keys", [DATASET, OFFLINE])
def test_a_run_resumes_exactly_without_its_dataset(keys):
    write_random_dataset("CartPole-v1")
    budget = {"max_env_step": 120, "env": {"max_episode_steps": 12}, "policy": {"eval_freq": 10}}

    def interrupt(ctx):
        if ctx.train_iter >= 20:
            signal.raise_signal(signal.SIGINT)

    reference = train_run("CartPole-v1", keys, budget, name="reference")
    assert reference.progress.updates == (30 if keys.get("offline") else 15 + 30)
    with pytest.raises(Stopped):
        train_run("CartPole-v1", keys, budget, callbacks=[interrupt])
    shutil.rmtree("minari")
    assert data_equivalence(train_run("CartPole-v1", budget, resume=True).get_weights(), reference.get_weights(), True)
    logs = [[{**row, "wall_seconds": 0} for row in RunDirectory(name).metrics.read()] for name in ("run", "reference")]
    assert logs[0] == logs[1]


def test_an_environment_that_a_dataset_names_is_not_imported(monkeypatch):
    write_random_dataset("CartPole-v1")
    Path("named_module.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(".")
    path = Path("minari/random/data-v0/data/metadata.json")
    metadata = json.loads(path.read_text())
    metadata["env_spec"] = gymnasium.envs.registration.EnvSpec("Named-v0", "named_module:Env").to_json()
    path.write_text(json.dumps(metadata))
    train_run("CartPole-v1", OFFLINE)
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    with pytest.raises(UserError, match="no action_space"):
        train_run("CartPole-v1", OFFLINE)
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("env_id", "edit", "env", "message"),
    [
        ("Pendulum-v1", None, {"env_id": "CartPole-v1"}, r"its observations are array of shape \(3,\)"),
        ("Pendulum-v1", None, {"continuous": False}, "not on the grid"),
        ("Pendulum-v1", None, {"wrappers": ["NormalizeReward"]}, "NormalizeReward"),
        ("Pendulum-v1", lambda fields: {"rewards": fields["rewards"] * np.nan}, {}, "episode 0, the rewards must be"),
        ("Pendulum-v1", lambda fields: {"observations": fields["observations"][1:]}, {}, "has shape"),
        ("CartPole-v1", lambda fields: {"actions": fields["actions"] + 1}, {}, "an action has integers"),
        ("Taxi-v4", None, {}, "have the action_mask"),
    ],
)
def test_unsuitable_data_is_refused(env_id, edit, env, message):
    write_random_dataset(env_id, edit=edit)
    with pytest.raises(UserError, match=f"cannot use the dataset random/data-v0: .*{message}"):
        train_run(env_id, DATASET, {"env": env})
    assert not Path("run").exists()


def test_a_damaged_file_is_refused():
    write_random_dataset("CartPole-v1")
    (path := Path("minari/random/data-v0/data/main_data.hdf5")).write_bytes(path.read_bytes()[:2_000])
    with pytest.raises(UserError, match="cannot use the dataset"):
        train_run("CartPole-v1", DATASET)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"offline": True}, "needs dataset="),
        ({"dataset": "mujoco/missing-v0"}, "Nothing is downloaded"),
        ({**DATASET, "policy": {"type": "dqn"}}, "type=dqn cannot learn from a dataset"),
        ({**DATASET, "policy": {"type": "alphazero"}}, "type=alphazero cannot learn from a dataset"),
        ({**DATASET, "policy": {"reanalyze_ratio": 0}}, "reanalyze_ratio above 0"),
        ({**OFFLINE, "ray": {"collectors": 2}}, "collects nothing"),
    ],
)
def test_unsuitable_keys_are_refused(keys, message):
    with pytest.raises(UserError, match=message):
        resolve_config({"env": {"env_id": "CartPole-v1"}}, keys)


def test_a_game_of_two_players_is_refused():
    write_random_dataset("CartPole-v1")
    with pytest.raises(UserError, match="several players"):
        train_run("TicTacToe", DATASET, {"env": {"type": "tictactoe"}, "policy": {"type": "muzero"}})
