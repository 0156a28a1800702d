"""The registered game, and pixels in the trainer."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from lzero_ext import load
from lzero_ext.api import run_training
from lzero_ext.data.replay_buffer import Field, ReplayBuffer, Transition
from lzero_ext.data.transforms import shift_images
from lzero_ext.envs.vector import VectorEnv
from lzero_ext.training.config import join_configs, resolve_config
from lzero_ext.training.resume import resolve_run_config
from lzero_ext.training.sources import read_source
from zoo.atari import atari_test_env_factory, config
from zoo.atari.envs.atari_lightzero_env import AtariEnvLightZero


class Flash(gymnasium.Env):
    """A dot shows on the left or the right of a mottled wall, and is gone by the time that its side must be named."""

    observation_space, action_space = Box(0, 255, (1, 12, 12), np.uint8), Discrete(2)
    wall = np.random.default_rng(0).integers(150, size=(1, 12, 12), dtype=np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.steps, seen = self.np_random.integers(2), 0, self.wall.copy()
        seen[0, 4:8, 2 + 7 * self.side] = 255
        return seen, {}

    def step(self, action):
        self.steps += 1
        return self.wall, float(self.steps == 2 and action == self.side), self.steps == 2, False, {}


def test_a_stack_of_shifted_pixels_is_learned_from_and_remembered(register, train, tmp_path, zoo):
    model = {"frame_stack_num": 2, "patch_size": 4, "num_channels": 8, "num_res_blocks": 0}
    keys = {"remove_background": True, "use_augmentation": True, "augmentation_shift": 1, "decoder_loss_weight": 0}
    train(register(Flash), max_env_step=1_000, policy={"model": model, "num_unroll_steps": 1, **keys})
    agent, env = load(tmp_path / "run"), Flash()
    for seed in range(10):
        agent.reset()
        assert env.step(agent.act(env.step(agent.act(env.reset(seed=seed)[0]))[0]))[1] == 1
    assert zoo("export", "run")[0] == 0


def test_stacks_never_cross_episodes_in_a_ring_that_holds_each_frame_once():
    buffer, copy = (ReplayBuffer(40, {"frame": Field((1,))}, {}, frame_count=3) for _ in range(2))
    rng, frames, stacks = np.random.default_rng(0), {}, {}
    for count, env_id in enumerate(rng.integers(3, size=200).tolist()):
        is_first = env_id not in frames or rng.random() < 0.2
        frames[env_id] = [count] * 3 if is_first else [*frames[env_id][1:], count]
        stacks[buffer.add(Transition(env_id, {"frame": count}, is_first))] = frames[env_id]
    copy.load_immutable_fields(160, buffer.get_immutable_fields(160, 200))
    copy.load_state_dict(buffer.state_dict())
    for row, stack in stacks.items():
        expected = [max(frame, min(stored for stored in stack if stored >= 160)) for frame in stack]
        for each in (buffer, copy):
            assert each.get_stacked("frame", np.array([row])).tolist() == [expected]


def test_a_shift_moves_all_frames_alike_over_a_still_background():
    wall, rng = np.random.default_rng(0).integers(100, size=2 * 81), np.random.default_rng(1)
    stacks = np.tile(wall + 50 * (np.arange(2 * 81) % 81 == 40), (200, 1)).astype(np.uint8)
    moved = (shift_images(stacks, wall.astype("f"), (1, 9, 9, 1), 1, rng) - wall).reshape(200, 2, 81)
    assert np.array_equal(moved[:, 0], moved[:, 1])
    assert {(*np.flatnonzero(each), each.sum()) for each in moved[:, 0]} == {
        (n, 50) for n in (30, 31, 32, 39, 40, 41, 48, 49, 50)
    }


@pytest.mark.parametrize("manager", ["base", "vector"])
def test_a_score_is_a_whole_games_raw_one_and_a_position_comes_back(manager):
    keys = {"env_id": "ALE/MsPacman-v5", "collector_env_num": 2, "manager": {"type": manager}, "screen_size": 32}
    configs, steps, outcomes = AtariEnvLightZero.create_collector_env_cfg(keys), [], []
    with VectorEnv(AtariEnvLightZero, configs, 1, np.random.SeedSequence(0)) as envs:
        envs.reset([0, 1])
        while not outcomes or outcomes[-1].episode_return is None:
            if len(outcomes) == 50:
                envs.reset([1])
            if len(outcomes) == 120:
                state = envs.state()
            steps.append(envs.step({0: 3, 1: 2}))
            outcomes.append(steps[-1][0])
        envs.restore(state)
        for i, outcome in envs.step({0: 3, 1: 2}).items():
            assert np.array_equal(outcome.obs["observation"], steps[120][i].obs["observation"])
    assert sum(each.infos[0]["terminal_for_bootstrap"] for each in outcomes) == 2
    assert outcomes[-1].episode_return == 10 * sum(each.reward for each in outcomes) > 0  # a pellet is worth ten


def test_a_run_resumes_exactly_with_its_rooms_in_the_log_and_little_but_frames_in_its_replay(tmp_path):
    env = {"env_id": "ALE/MontezumaRevenge-v5", "collector_env_num": 2, "evaluator_env_num": 1, "max_episode_steps": 90}
    policy = {"random_collect_steps": 1_900, "batch_size": 8, "exploration_bonus": 0.1, "use_augmentation": True}
    policy["average_update_theta"] = 0.1  # or it would be fitted to the first budget
    keys = {"env": {**env, "n_evaluator_episode": 1, "n_test_episode": 1}, "policy": policy}
    for name, steps in (("whole", 2_050), ("parts", 1_950), ("parts", 2_050)):
        layers = (
            join_configs(config.main_config, config.create_config),
            keys,
            {"exp_name": tmp_path / name, "max_env_step": steps},
        )
        buffer = run_training(resolve_run_config(*layers, resume=True), resume=True).policy.replay_buffer
    whole, parts = (tmp_path / name / "checkpoints/latest" for name in ("whole", "parts"))
    assert (whole / "model.safetensors").read_bytes() == (parts / "model.safetensors").read_bytes()
    assert json.loads((tmp_path / "whole/metrics.jsonl").read_text().splitlines()[0])["rooms_visited"] == 1
    side = config.main_config.env.screen_size
    assert buffer.row_bytes + 8 < 1.1 * side**2
    plain = atari_test_env_factory(env["env_id"], 0, 0, screen_size=side, channels_first=True)
    assert load(tmp_path / "whole").act(plain.reset()[0]) in plain.action_space


def test_lightzeros_keys_choose_the_frames():
    env = {"env_id": "PongNoFrameskip-v4", "obs_shape": (4, 96, 96), "frame_stack_num": 4, "gray_scale": True}
    model = {"observation_shape": (4, 96, 96), "frame_stack_num": 4, "use_sim_norm": True}
    create = {"env": {"type": "atari_lightzero"}, "policy": {"type": "muzero", "import_names": ["lzero.policy.muzero"]}}
    cfg = resolve_config(join_configs({"env": env, "policy": {"model": model, "use_augmentation": True}}, create))
    assert (cfg.env.screen_size, cfg.policy.model.frame_stack_num, cfg.policy.use_augmentation) == (96, 4, True)


def test_an_id_stands_for_the_zoos_config():
    cfg = resolve_config(read_source("ALE/Breakout-v5"))
    assert (cfg.exp_name, cfg.env.env_id, cfg.env.screen_size) == ("runs/Breakout-v5", "ALE/Breakout-v5", 48)
