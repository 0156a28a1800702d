"""The environment contract, against plain gymnasium."""

import copy
import gc
import random
import re
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from easydict import EasyDict
from PIL import Image

from lzero_ext.engine import ENV_MANAGER_REGISTRY, ENV_REGISTRY, BaseEnv, BaseEnvTimestep
from zoo.box2d.bipedalwalker.envs.bipedalwalker_env import BipedalWalkerEnv

FALL = np.ones(4, np.float32)


def create_walker(seed=0, dynamic=True, **cfg):
    env = BipedalWalkerEnv(cfg=cfg)
    env.seed(seed, dynamic)
    return env


def run_episode(env, action=None):
    env.reset()
    steps = [env.step(env.random_action() if action is None else action)]
    while not steps[-1].done:
        steps.append(env.step(env.random_action() if action is None else action))
    return steps


def serialize_observations(steps):
    return b"".join(step.obs["observation"].tobytes() for step in steps)


def test_identity_and_defaults():
    assert ENV_REGISTRY.get("bipedalwalker") is BipedalWalkerEnv
    assert issubclass(BipedalWalkerEnv, BaseEnv)
    assert repr(create_walker()) == "LightZero BipedalWalker Env"
    expected = {
        "env_name": "BipedalWalker-v3",
        "env_type": "normal",
        "save_replay_gif": False,
        "replay_path_gif": None,
        "replay_path": None,
        "act_scale": True,
        "rew_clip": True,
        "collect_max_episode_steps": 108000,
        "eval_max_episode_steps": 108000,
    }
    assert expected.items() <= BipedalWalkerEnv.config.items()
    cfg = BipedalWalkerEnv.default_config()
    assert isinstance(cfg, EasyDict)
    assert cfg == {**BipedalWalkerEnv.config, "cfg_type": "BipedalWalkerEnvDict"}
    cfg.manager.type = "subprocess"
    assert BipedalWalkerEnv.default_config().manager.type == "base"


@pytest.mark.parametrize(
    "cfg",
    [
        {},
        EasyDict(rew_clip=False),
        BipedalWalkerEnv.default_config(),
        {"env_id": "BipedalWalker-v3", "env_name": "BipedalWalker-v3"},
        {
            **dict(collector_env_num=8, evaluator_env_num=3, n_evaluator_episode=3, stop_value=int(1e6)),
            **dict(manager=dict(shared_memory=False), continuous=True, manually_discretization=False),
            **dict(type="bipedalwalker", import_names=["zoo"], cfg_type="BipedalWalkerEnvDict"),
        },
    ],
)
def test_any_partial_config_gives_spaces_and_actions_before_a_reset(cfg):
    env = BipedalWalkerEnv(cfg)
    assert (env.observation_space.shape, env.action_space.shape, env.reward_space.shape) == ((24,), (4,), (1,))
    assert env.random_action().dtype == np.float32
    assert env.random_action() in env.action_space
    assert env.legal_actions is None


@pytest.mark.parametrize(
    ("cfg", "message"),
    [
        ({"env_type": "hard"}, "'normal' or 'hardcore': got 'hard'"),
        ({"env_name": "Walker-v9"}, "Walker-v9"),
        ({"env_name": "BipedalWalker-v3", "env_id": "BipedalWalkerHardcore-v3"}, "Hardcore-v3' disagree"),
        ({"save_replay_gif": True}, "replay_path_gif"),
        ({"rew_clp": True}, "did you mean env.rew_clip"),
    ],
)
def test_a_bad_config_is_refused_at_construction(cfg, message):
    with pytest.raises(ValueError, match=message):
        BipedalWalkerEnv(cfg)


@pytest.mark.parametrize("manager", ["base", "base_v2", "subprocess"])
def test_di_engines_own_managers_run_it(manager):
    from ding.envs import create_env_manager, get_vec_env_setting

    settings = EasyDict(ENV_MANAGER_REGISTRY[manager].default_config(), type=manager, shared_memory=False)
    cfg = EasyDict(type="bipedalwalker", manager=settings, collector_env_num=2, stop_value=float("inf"))
    env_class, configs, _ = get_vec_env_setting(cfg)
    envs = create_env_manager(settings, [partial(env_class, cfg=config) for config in configs])
    envs.seed(4, dynamic_seed=False)
    envs.launch()
    steps = envs.step([FALL, FALL] if manager == "base_v2" else {0: FALL, 1: FALL})
    envs.close()
    expected = run_episode(create_walker(5, dynamic=False), FALL)[0]
    np.testing.assert_array_equal(steps[1].obs["observation"], expected.obs["observation"])


def test_later_edits_to_the_config_have_no_effect():
    cfg = EasyDict(max_episode_steps=3)
    env = BipedalWalkerEnv(cfg)
    cfg.max_episode_steps = 1
    assert len(run_episode(env)) == 3


@pytest.mark.parametrize(
    ("cfg", "gym_id"),
    [
        ({}, "BipedalWalker-v3"),
        ({"env_type": "hardcore"}, "BipedalWalkerHardcore-v3"),
        ({"env_name": "BipedalWalkerHardcore-v3"}, "BipedalWalkerHardcore-v3"),
        ({"env_id": "BipedalWalkerHardcore-v3"}, "BipedalWalkerHardcore-v3"),
    ],
)
def test_an_episode_is_gymnasiums_to_its_time_limit(cfg, gym_id):
    env, reference = create_walker(7, dynamic=False, **cfg), gymnasium.make(gym_id)
    np.testing.assert_array_equal(env.reset()["observation"], reference.reset(seed=7)[0])
    assert env._gym_env.unwrapped.terrain_y == reference.unwrapped.terrain_y
    splits, total = np.array([1, 1, -1, 1], np.float32), 0.0  # a pose that never falls
    for count in range(1, reference.spec.max_episode_steps + 1):
        observation, reward, terminated, truncated, _ = reference.step(splits)
        step, total = env.step(splits), total + float(reward)
        assert (step.obs["observation"] == observation).all()
        assert (step.obs["timestep"], step.reward, step.done) == (count, np.float32(reward), terminated or truncated)
        assert ("eval_episode_return" in step.info) == step.done
    assert step.info == {"eval_episode_return": total, "TimeLimit.truncated": True}


def test_reset_and_step_give_the_same_types():
    env = create_walker(max_episode_steps=1)
    first, step = env.reset(), env.step([0, 0, 0, 0])
    assert isinstance(step, BaseEnvTimestep)
    for count, obs in enumerate((first, step.obs)):
        observation = obs.pop("observation")
        assert (observation.dtype, observation.shape) == (np.float32, (24,))
        assert obs == {"action_mask": None, "to_play": -1, "timestep": count}
        assert type(obs["to_play"]) is int
    assert (step.reward.dtype, step.reward.shape) == (np.float32, (1,))
    assert (type(step.done), type(step.info["eval_episode_return"])) == (bool, float)


@pytest.mark.parametrize(("clip", "last"), [(True, -10), (False, -100)])
def test_a_fall_is_clipped_in_the_reward_but_not_in_the_return(clip, last):
    env = create_walker(rew_clip=clip)
    steps = run_episode(env, FALL)
    assert steps[-1].reward == last
    assert all(step.reward in env.reward_space for step in steps)
    assert steps[-1].info["eval_episode_return"] == pytest.approx(sum(s.reward.item() for s in steps[:-1]) - 100)


def test_a_cap_truncates_unless_the_walker_falls_on_that_very_step():
    length = len(run_episode(create_walker(), FALL))
    for cap, truncated in ((5, True), (length, False), (length + 1, False)):
        steps = run_episode(create_walker(max_episode_steps=cap), FALL)
        assert (len(steps), steps[-1].info["TimeLimit.truncated"]) == (min(cap, length), truncated)


def test_factories_give_independent_configs_and_leave_their_argument_alone():
    cfg = EasyDict(collector_env_num=3, evaluator_env_num=2, collect_max_episode_steps=5, manager={"type": "base"})
    before = copy.deepcopy(cfg)
    collectors = BipedalWalkerEnv.create_collector_env_cfg(cfg)
    assert collectors == BipedalWalkerEnv.create_collector_env_cfg(cfg)
    assert [c.max_episode_steps for c in collectors] == [5, 5, 5]
    assert [c.max_episode_steps for c in BipedalWalkerEnv.create_evaluator_env_cfg(cfg)] == [108000, 108000]
    assert len(run_episode(BipedalWalkerEnv(collectors[0]))) == 5
    collectors[0].manager.type = "subprocess"
    assert collectors[1].manager.type == "base"
    assert cfg == before


def test_seeds_replay_their_own_episodes_and_share_none():
    def run_episodes(env):
        return [serialize_observations(run_episode(env)) for _ in range(4)]

    env = create_walker(3, max_episode_steps=10)
    first = run_episodes(env)
    env.seed(3)
    assert run_episodes(env) == first
    env.seed(4)
    assert len({*first, *run_episodes(env)}) == 8


@pytest.mark.parametrize("terrain", ["normal", "hardcore"])
def test_a_fixed_seed_repeats_its_episode_whatever_came_before(terrain):
    env = create_walker(5, dynamic=False, env_type=terrain, max_episode_steps=150)
    actions, traces = np.random.default_rng(0).uniform(-1, 1, (150, 4)), set()
    for _ in range(8):
        env.reset()
        steps = []
        while not (steps and steps[-1].done):
            steps.append(env.step(actions[len(steps)]))
        traces.add(serialize_observations(steps))
        run_episode(env)
    assert len(traces) == 1


def test_unseeded_episodes_differ_and_global_generators_are_untouched():
    def global_state():
        return random.getstate(), np.random.get_state()[1].tobytes(), np.random.get_state()[2]  # noqa: NPY002

    before = global_state()
    assert (
        len({serialize_observations(run_episode(BipedalWalkerEnv({"max_episode_steps": 3}), FALL)) for _ in range(2)})
        == 2
    )
    run_episode(create_walker(max_episode_steps=3))
    assert global_state() == before


def test_actions_are_clipped_and_left_unmodified():
    out_of_bounds = np.array([5, -5, 0.5, 0], np.float32)
    assert serialize_observations(
        run_episode(create_walker(max_episode_steps=9), out_of_bounds)
    ) == serialize_observations(run_episode(create_walker(max_episode_steps=9), (1, -1, 0.5, 0)))
    assert out_of_bounds.tolist() == [5, -5, 0.5, 0]


@pytest.mark.parametrize("action", [[0.5], 0.5, np.zeros((1, 4)), [0, 0, 0, np.nan], [np.inf] * 4, "left", None])
def test_a_bad_action_is_refused(action):
    env = create_walker()
    env.reset()
    with pytest.raises(ValueError, match="an action"):
        env.step(action)


def test_stepping_outside_an_episode_says_to_reset():
    env = create_walker(max_episode_steps=2)
    for outside in (env.close, lambda: run_episode(env), lambda: (env.reset(), env.close(), env.close())):
        outside()
        with pytest.raises(RuntimeError, match=r"call reset\(\)"):
            env.step(FALL)
    assert len(run_episode(env)) == 2


def test_each_finished_episode_is_a_gif_with_its_final_frame(tmp_path, capsys):
    env = create_walker(9, max_episode_steps=6, save_replay_gif=True, replay_path_gif=tmp_path / "new" / "gifs")
    run_episode(env)
    run_episode(env)
    env.reset()
    env.step(FALL)
    env.close()
    gifs = sorted((tmp_path / "new" / "gifs").iterdir())
    assert len(gifs) == 2
    for count, path in enumerate(gifs):
        assert re.fullmatch(rf"BipedalWalker-v3_episode_{count}_seed9_\d{{14}}\.gif", path.name)
        with Image.open(path) as gif:
            assert (gif.n_frames, gif.size, gif.info["duration"]) == (7, (600, 400), 50)
    assert capsys.readouterr().out == ""


def test_eight_unseeded_walkers_ending_together_leave_eight_gifs(tmp_path):
    envs = [
        BipedalWalkerEnv(dict(max_episode_steps=1, save_replay_gif=True, replay_path_gif=tmp_path)) for _ in range(8)
    ]
    for env in envs:
        env.reset()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda env: env.step(FALL), envs))
    assert [Image.open(path).n_frames for path in tmp_path.iterdir()] == [2] * 8


@pytest.mark.parametrize("by_config", [True, False])
def test_each_episode_is_one_playable_video(tmp_path, by_config):
    env = create_walker(max_episode_steps=4, replay_path=tmp_path if by_config else None)
    if not by_config:
        env.enable_save_replay(str(tmp_path))
    run_episode(env)
    run_episode(env)
    env.reset()  # as an env manager does after every episode
    env.reset()
    env.step(FALL)
    env.close()
    assert all(path.name.startswith("BipedalWalker-v3-video-") for path in tmp_path.iterdir())
    assert sorted(imageio_ffmpeg.count_frames_and_secs(path)[0] for path in tmp_path.iterdir()) == [2, 5, 5]


def test_frames_become_a_gif(tmp_path):
    colors = [(255, 0, 0), (0, 0, 255), (0, 0, 255)]
    BipedalWalkerEnv.display_frames_as_gif([np.full((5, 7, 3), c, np.uint8) for c in colors], tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        for index, color in enumerate(colors):
            gif.seek(index)
            assert gif.convert("RGB").getpixel((0, 0)) == color


def test_nothing_is_drawn_unless_it_is_recorded(monkeypatch):
    monkeypatch.delattr("gymnasium.envs.box2d.BipedalWalker.render")
    assert len(run_episode(create_walker(max_episode_steps=3))) == 3


def test_a_missing_encoder_is_reported_at_construction(monkeypatch, tmp_path):
    def missing():
        raise RuntimeError

    monkeypatch.setattr(imageio_ffmpeg, "get_ffmpeg_exe", missing)
    with pytest.raises(ValueError, match="imageio-ffmpeg"):
        create_walker(replay_path=tmp_path)


def test_a_missing_box2d_is_answered_with_an_install_command(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.box2d")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "Box2D", None)
    with pytest.raises(ValueError, match=r"pip install .*gymnasium\[box2d\]"):
        create_walker()


def test_a_replaced_env_is_freed_without_the_cycle_collector():
    env = BipedalWalkerEnv()
    env.reset()
    old_env = weakref.ref(env.gym_env.unwrapped)
    gc.disable()
    try:
        env.reset()
        assert old_env() is None
    finally:
        gc.enable()
