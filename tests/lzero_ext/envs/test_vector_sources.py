"""A gymnasium vector env as the source: in every autoreset mode, its episodes are those of the plain environment."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

from lzero_ext import evaluate, train
from lzero_ext.api import register_temporarily
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.vector import VectorEnv
from lzero_ext.errors import UserError
from lzero_ext.training.config import resolve_config
from lzero_ext.utils.config import merge

SMALL = {
    "env": {"collector_env_num": 3, "evaluator_env_num": 2, "n_evaluator_episode": 3, "n_test_episode": 3},
    "policy": {
        **{"type": "gumbel_muzero", "batch_size": 8, "num_simulations": 2, "num_unroll_steps": 1},
        **{"replay_ratio": 0.1, "random_collect_steps": 20, "decay_steps": 100, "average_update_theta": 0.1},
        **{"eps": {"decay": 50}, "use_second_core": False, "model": {"hidden_size": 8, "latent_state_dim": 4}},
    },
}


class Countdown(gymnasium.Env):
    """Counts down from a random number, which is also each reward. It raises on the one illegal action."""

    observation_space, action_space = Dict(left=Box(0, 9, (1,)), start=Box(0, 9, (1,))), Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start = self.left = int(self.np_random.integers(2, 9))
        return self.observe()

    def step(self, action):
        assert self.left > 0 and action - 1 != self.left % 3
        self.left -= 1
        observation, info = self.observe()
        return (
            observation,
            self.start,
            not self.left and self.start % 2 == 0,
            not self.left and self.start % 2 == 1,
            info,
        )

    def observe(self):
        observation = {"left": np.float32([self.left]), "start": np.float32([self.start])}
        return observation, {"action_mask": np.arange(3) != self.left % 3, "is_success": self.start > 4}


class AutoresetOnly(VectorWrapper):
    def reset(self, *, seed=None, options=None):
        assert options is None
        return self.env.reset(seed=seed)


def create_factory(mode, wrapper=None, vector_class=SyncVectorEnv):
    def make_env(num_envs):
        env = vector_class([Countdown] * num_envs, autoreset_mode=mode, copy=False)
        return wrapper(env) if wrapper else env

    return make_env


def run_episodes(factory, manager, action_repeat=1, **keys):
    """Return the steps of each finished episode, as (observation, reward, terminated), by env id."""
    with register_temporarily(factory) as env_id:
        cfg = {"env_id": env_id, "collector_env_num": 3, "manager": {"type": manager}, **keys}
        configs, obs, episodes = GymnasiumEnv.create_collector_env_cfg(cfg), {}, [[], [], []]
        with VectorEnv(GymnasiumEnv, configs, action_repeat, np.random.SeedSequence(0)) as envs:
            for _ in range(60):
                for i, first in envs.reset(i for i in range(3) if i not in obs).items():
                    obs[i] = first
                    episodes[i].append([(first["observation"].tolist(), 0, False)])
                results = envs.step({i: obs[i]["action_mask"].argmax() for i in obs})
                obs = {i: result.obs for i, result in results.items() if result.episode_return is None}
                for i, result in results.items():
                    episodes[i][-1].append((result.obs["observation"].tolist(), result.reward, result.terminated))
    return [items[:-1] for items in episodes]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("keys", [{}, {"max_episode_steps": 4, "wrappers": [{"ClipReward": {"max_reward": 5}}]}])
def test_with_reset_masks_every_episode_equals_the_plain_one(mode, keys):
    expected, factory = run_episodes(Countdown, "base", **keys), create_factory(mode)
    assert run_episodes(factory, "vector", **keys) == run_episodes(factory, "base", **keys) == expected
    assert run_episodes(lambda: factory(2), "vector", **keys) == expected  # a fixed size, which does not divide 3


def test_an_async_vector_env_equals_the_plain_one():
    factory = create_factory(AutoresetMode.NEXT_STEP, vector_class=functools.partial(AsyncVectorEnv, context="fork"))
    assert run_episodes(factory, "vector") == run_episodes(Countdown, "base")


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("limit", [None, 4])
def test_with_autoreset_alone_every_episode_is_whole(mode, limit):
    for episodes in run_episodes(create_factory(mode, AutoresetOnly), "vector", max_episode_steps=limit):
        assert len(episodes) >= 6
        for first, *steps in episodes:
            start = int(first[0][1])
            expected = [([left, start], start, left == 0 and start % 2 == 0) for left in reversed(range(start))]
            assert (first[0], steps) == ([start, start], expected[:limit])


def test_a_registered_vector_entry_point_takes_kwargs_and_a_longer_time_limit():
    cfg = {"env_id": "CartPole-v0", "kwargs": {"sutton_barto_reward": True}, "max_episode_steps": 260}
    configs = GymnasiumEnv.create_collector_env_cfg({**cfg, "collector_env_num": 2, "manager": {"type": "vector"}})
    with VectorEnv(GymnasiumEnv, configs, 1, np.random.SeedSequence(0)) as envs:
        obs = envs.reset([0, 1])
        while obs:
            results = envs.step({i: int(obs[i]["observation"] @ [0.1, 0.5, 10, 2] > 0) for i in obs})
            obs = {i: result.obs for i, result in results.items() if result.episode_return is None}
        assert [episode[1:3] for episode in envs.pop_episodes()] == [(0, 260)] * 2


def test_a_vector_source_learns_and_resumes_as_the_plain_env_does(tmp_path):
    factory = create_factory(AutoresetMode.SAME_STEP)
    for env, name, steps in ((Countdown, "plain", 90), (factory, "vector", 42), (factory, "vector", 90)):
        train(env, merge(SMALL, {"exp_name": tmp_path / name, "max_env_step": steps}), resume=True)
    assert "type: vector" in (tmp_path / "vector/config.yaml").read_text()
    plain, vector = (tmp_path / name / "checkpoints/latest/model.safetensors" for name in ("plain", "vector"))
    assert plain.read_bytes() == vector.read_bytes()
    assert evaluate(tmp_path / "vector", env=factory, episodes=9) == evaluate(
        tmp_path / "plain", env=Countdown, episodes=9
    )


def test_a_resume_says_that_it_restarts_the_episodes_of_an_autoreset_env(tmp_path, caplog):
    factory = create_factory(AutoresetMode.NEXT_STEP, AutoresetOnly)
    for steps in (30, 60):
        train(factory, merge(SMALL, {"exp_name": tmp_path, "max_env_step": steps}), resume=True)
    assert "cannot reset one from its seed" in caplog.text


def test_an_id_with_only_a_vector_entry_point_is_checked_and_batched(zoo, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec(
        "Poles-v0", vector_entry_point=gymnasium.spec("CartPole-v1").vector_entry_point
    )
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert resolve_config({"env": {"env_id": spec.id}}).env.manager.type == "vector"
    status, output = zoo("check", spec.id)
    assert (status, "warning" in output, "cannot render" in output) == (0, False, False)


NEXT_STEP = functools.partial(create_factory, AutoresetMode.NEXT_STEP)


@pytest.mark.parametrize(
    ("factory", "keys", "message"),
    [
        (NEXT_STEP(AutoresetOnly), {"action_repeat": 2}, "action_repeat=2 needs"),
        (NEXT_STEP(), {"action_repeat": 3}, "cannot pause"),
        (NEXT_STEP(), {"wrappers": "StickyAction"}, "cannot apply StickyAction"),
        (NEXT_STEP(gymnasium.wrappers.vector.NormalizeReward), {}, r"use env.wrappers=\[NormalizeReward\]"),
        (lambda: SyncVectorEnv([type("Masked", (Countdown,), {"action_masks": print})]), {}, "pass on action_masks"),
        (
            lambda: SyncVectorEnv([lambda: gymnasium.wrappers.NormalizeReward(Countdown())]),
            {},
            "NormalizeReward inside",
        ),
        (gymnasium.vector.VectorEnv, {}, "needs metadata"),
    ],
)
def test_what_a_vector_env_cannot_do_is_refused(factory, keys, message):
    with pytest.raises(UserError, match=message):
        run_episodes(factory, "vector", **keys)
