"""A user's environment runs as it does in a plain gymnasium loop."""

import importlib.util
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import lzero_ext
from lzero_ext.compat.migrations import _migrate_envs, migrate_time_limit
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.vector import VectorEnv
from lzero_ext.utils.serialization import load_tree, save_tree

ACTION_SPACES = [
    Box(0, 0.1, (2,), np.float64),
    Box(-0.3, 0.7, (2, 2), np.float16),
    Box(-3, 0.1, (1,), np.float32),
    Box(-1, 2, (2,), np.int16),
    Discrete(3, start=5),
    MultiDiscrete([2, 3], np.uint8, start=[1, 0]),
    MultiBinary(2),
]
OBSERVATION_SPACES = [
    Box(-5, 5, (3,), np.float64),
    Box(0, 255, (4,), np.uint8),
    Discrete(4, start=-1),
    Dict(position=Box(0, 1, (2,)), flags=MultiBinary(2)),
    Tuple([Discrete(2), Box(0, 9, (1,), np.int32)]),
]
WRAPPERS = [
    wrappers.RecordEpisodeStatistics,
    wrappers.NormalizeReward,
    lambda env: wrappers.NormalizeObservation(wrappers.FlattenObservation(env)),
    lambda env: wrappers.FrameStackObservation(wrappers.FlattenObservation(env), 2),
    lambda env: wrappers.StickyAction(env, 0.3),
    lambda env: wrappers.TimeLimit(env, 3),
    lambda env: wrappers.ClipAction(env) if env.action_space.dtype.kind == "f" else env,
]


class RecordingEnv(gymnasium.Env):
    """Appends each episode to `episodes`: its seed, and then its actions."""

    def __init__(self, observation_space, action_space, episodes):
        self.observation_space, self.action_space, self.episodes = observation_space, action_space, episodes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.calls, self.episode_return = [seed], 0.0
        self.episodes.append(self.calls)
        return self.sample_observation(), {}

    def step(self, action):
        assert self.action_space.contains(action) and len(self.calls) <= 4
        self.calls.append(np.asarray(action).tolist())
        reward = float(np.sum(action)) + self.np_random.random()
        self.episode_return += reward
        return self.sample_observation(), reward, len(self.calls) > 4, False, {}

    def sample_observation(self):
        self.observation_space.seed(int(self.np_random.integers(1000)))
        return self.observation_space.sample()


class CurriculumEnv(gymnasium.Env):
    """Its observations and rewards grow with the number of episodes that it has started."""

    observation_space, action_space = Box(0, np.inf, (1,)), Discrete(2)

    def __init__(self):
        self.progress = {"episodes": np.int64(0), 7: (np.ones(2), {"visited"})}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.progress["episodes"] += 1
        return self.step(0)[0], {}

    def step(self, action):
        level = self.progress["episodes"]
        return np.float32([level + self.np_random.random()]), float(level), False, False, {}

    def state_dict(self):
        return self.progress

    def load_state_dict(self, state):
        assert state[7][1] == {"visited"} and isinstance(state["episodes"], np.int64)
        self.progress = state


def create_vector_env(env_id, is_evaluator=False, size=2, **config):
    config |= {"env_id": env_id, "collector_env_num": size, "evaluator_env_num": size}
    create = GymnasiumEnv.create_evaluator_env_cfg if is_evaluator else GymnasiumEnv.create_collector_env_cfg
    return VectorEnv(GymnasiumEnv, create(config), 1, np.random.SeedSequence(0))


def run_episode(env):
    env.reset()
    while not (timestep := env.step(env.random_action())).done:
        pass
    return timestep


@pytest.mark.parametrize("seed", range(len(ACTION_SPACES)))
def test_a_random_wrapper_stack_is_scored_as_in_a_plain_loop(zoo, seed):
    rng, episodes = np.random.default_rng(seed), []
    observation_space = OBSERVATION_SPACES[rng.integers(len(OBSERVATION_SPACES))]
    stack = rng.permutation([seed, *rng.choice(np.delete(np.arange(len(WRAPPERS)), seed), 2, replace=False)])

    def make_env():
        env = RecordingEnv(observation_space, ACTION_SPACES[seed], episodes)
        for index in stack:
            env = WRAPPERS[index](env)
        return env

    env_config = {"collector_env_num": 2, "evaluator_env_num": 1, "n_evaluator_episode": 1, "n_test_episode": 3}
    policy = {"batch_size": 8, "use_second_core": False, "model": {"hidden_size": 16, "latent_state_dim": 8}}
    lzero_ext.train(make_env, {"exp_name": "run", "max_env_step": 16, "env": env_config, "policy": policy})

    test_episodes, returns, agent, env = episodes[-3:], [], lzero_ext.load("run"), make_env()
    agent.apply_wrapper_statistics(env)
    for episode_seed, *expected_actions in test_episodes:
        (observation, _), done = env.reset(seed=episode_seed), False
        agent.reset()
        while not done:
            action = agent.act(observation)
            assert env.action_space.contains(action)
            observation, _, *flags, _ = env.step(action)
            done = any(flags)
        np.testing.assert_allclose(episodes[-1][1:], expected_actions, atol=1e-5)
        returns.append(env.unwrapped.episode_return)
    assert json.loads(Path("run/summary.json").read_text())["eval_return"] == pytest.approx(np.mean(returns), abs=1e-3)


def test_evaluation_seeds_are_disjoint_from_training_seeds(register):
    episodes = []
    env_id = register(lambda: RecordingEnv(Discrete(2), Discrete(2), episodes))
    for is_evaluator in (False, True):
        with create_vector_env(env_id, is_evaluator) as envs:
            for _ in range(20):
                envs.reset([0, 1])
    assert len({seed for (seed,) in episodes}) == len(episodes) == 80
    assert all(0 <= seed < 2**32 for (seed,) in episodes)  # the range of np.random.seed


def test_a_restored_batch_continues_its_curriculum_and_its_statistics(register, tmp_path):
    env_id = register(lambda: wrappers.NormalizeReward(wrappers.NormalizeObservation(CurriculumEnv())))

    def run_steps(envs):
        results = [envs.step({0: np.array(0)})[0], envs.reset([0, 1]), envs.step({1: np.array(0)})[1]]
        return repr([*results, envs.get_wrapper_statistics()])

    with create_vector_env(env_id, max_episode_steps=2) as envs:
        for _ in range(3):
            envs.reset([0, 1])
            envs.step({0: np.array(0), 1: np.array(0)})
        envs.step({1: np.array(0)})
        save_tree(tmp_path / "state", envs.state())
        expected = run_steps(envs)
    with create_vector_env(env_id, max_episode_steps=2) as envs:
        envs.restore(load_tree(tmp_path / "state"))
        assert run_steps(envs) == expected
        assert envs.step({1: np.array(0)})[1].episode_return == 4 + 4


def test_an_old_episode_in_progress_keeps_its_63_bit_seed(register):
    episodes = []
    env_id = register(lambda: RecordingEnv(Discrete(2), Discrete(2), episodes))
    state = _migrate_envs({"steps": 1, "episodes": np.array([2]), "actions": {"0": np.array([1])}})  # from format 3
    for _ in range(2):  # the second resume is from the first one's state
        with create_vector_env(env_id, size=1) as envs:
            envs.restore(state)
            state = envs.state()
    env_seed = np.random.SeedSequence(0).generate_state(1, np.uint64).item()
    expected_seed = np.random.default_rng(np.random.SeedSequence(env_seed).spawn(1)[0]).integers(2**63, size=2)[1]
    assert episodes == [[expected_seed, 1]] * 2


def test_a_resume_names_the_class_whose_state_was_reset(zoo, caplog, register):
    env_id = register(lambda: RecordingEnv(Discrete(2), Discrete(2), []))
    keys = ["exp_name=run", "env.collector_env_num=1", "env.n_test_episode=1", "env.n_evaluator_episode=1"]
    keys += ["policy.batch_size=8", "policy.use_second_core=false"]
    assert zoo("train", env_id, "max_env_step=6", *keys)[0] == 0
    status, output = zoo("train", "run", "max_env_step=8", "--resume")
    assert status == 0 and "RecordingEnv keeps between episodes" in output + caplog.text


def test_pooled_statistics_are_those_of_all_observations_and_stay_frozen(register):
    observations = []

    def make_env():
        env = wrappers.TransformObservation(CurriculumEnv(), lambda value: observations.append(value) or value, None)
        return wrappers.NormalizeObservation(env)

    with create_vector_env(register(make_env)) as envs:
        for env_ids in ([0], [0], [0, 1]):
            envs.reset(env_ids)
        statistics = envs.get_wrapper_statistics()
        mean, std = np.mean(observations), np.std(observations)
        envs.set_wrapper_statistics(statistics)
        for _ in range(3):
            assert envs.reset([1])[1]["observation"] == pytest.approx((observations[-1] - mean) / std, abs=1e-2)


def test_box2d_keeps_its_wrappers_and_repeats_an_episode_from_its_seed(register):
    env = GymnasiumEnv({"env_id": register(lambda: wrappers.NormalizeObservation(gymnasium.make("BipedalWalker-v3")))})
    for _ in range(3):
        env.reset()
    assert env.get_wrapper_statistics()["0"]["count"] == pytest.approx(3, abs=0.01)
    used, new = (GymnasiumEnv({"env_id": "BipedalWalker-v3", "max_episode_steps": 100}) for _ in range(2))
    run_episode(used)
    for env in (used, new):
        env.seed(1)
    np.testing.assert_array_equal(run_episode(used).obs["observation"], run_episode(new).obs["observation"])


def test_rendered_observations_keep_their_render_mode(register):
    env_id = register(lambda: wrappers.AddRenderObservation(gymnasium.make("CartPole-v1", render_mode="rgb_array")))
    env = GymnasiumEnv({"env_id": env_id, "max_episode_steps": 2})
    np.testing.assert_array_equal(run_episode(env).obs["observation"], env.render())


def test_render_mode_may_be_read_only_and_render_fps_none(register):
    class ReadOnlyEnv(CurriculumEnv):
        metadata = {"render_modes": ["rgb_array"], "render_fps": None}  # noqa: RUF012
        render_mode = property(lambda self: "rgb_array")

        def render(self):
            return np.zeros((4, 4, 3), np.uint8)

    env = GymnasiumEnv({"env_id": register(ReadOnlyEnv, 2)})
    assert (run_episode(env).obs["timestep"], env.render().shape, env.fps) == (2, (4, 4, 3), 20)


def test_a_value_outside_a_uint8_space_is_named(register):
    def make_env():
        values = iter([0, 1, 300])
        return wrappers.TransformObservation(
            CurriculumEnv(), lambda _: np.array([next(values)]), Box(0, 255, (1,), "u1")
        )

    with pytest.raises(ValueError, match=r"step 2 .* holds 300"):
        run_episode(GymnasiumEnv({"env_id": register(make_env)}))


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_only_the_trainer_gets_float64_observations(register, dtype):
    space = Box(1_700_000_001, 1_700_000_001, (1,), dtype)
    env_id = register(lambda: RecordingEnv(space, Discrete(2), []))
    with create_vector_env(env_id) as envs:
        assert envs.reset([0])[0]["observation"].item() == 1_700_000_001
    env = GymnasiumEnv({"env_id": env_id})
    assert (env.observation_dtype, env.reset()["observation"].dtype) == (np.float64, np.float32)


@pytest.mark.parametrize(
    ("config", "expected_steps"),
    [
        ({}, 200),
        ({"max_episode_steps": 1000}, 1000),
        (migrate_time_limit({"env": {"max_episode_steps": 1000}})["env"], 200),
    ],
)
def test_max_episode_steps_raises_a_registered_limit(config, expected_steps):
    with create_vector_env("MountainCar-v0", **config) as envs:
        envs.reset([0])
        while (episode_return := envs.step({0: np.array(1)})[0].episode_return) is None:
            pass
    assert episode_return == -expected_steps


def test_a_batch_opens_one_instance_for_each_config_and_closes_all(register):
    open_envs = []

    class CountedEnv(CurriculumEnv):
        def __init__(self):
            open_envs.append(self)

        def close(self):
            open_envs.remove(self)

    with create_vector_env(register(CountedEnv), size=3):
        assert len(open_envs) == 3
    assert open_envs == []


@pytest.mark.skipif(not importlib.util.find_spec("mujoco"), reason="needs the extra [mujoco]")
def test_mujoco_leaves_no_log_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):  # the first may import MuJoCo
        GymnasiumEnv({"env_id": "HalfCheetah-v5"}).close()
    assert list(tmp_path.iterdir()) == []
