"""Saved states, terrain edits and the loaders."""

import json

import gymnasium
import numpy as np
import pytest
import torch

from zoo.policy_testing import Wrapper
from zoo.policy_testing.domains import DOMAINS, create_domain
from zoo.policy_testing.policies import load_policy
from zoo.policy_testing.terrain import HEIGHT, STEP, get_vertices

IDS = {"lunar": "LunarLander-v3", "bipedal": "BipedalWalker-v3", "bipedal-hc": "BipedalWalkerHardcore-v3"}


def take_random_steps(wrapper, steps, seed):
    rng, steps_taken = np.random.default_rng(seed), []
    for _ in range(steps):
        action = (
            rng.uniform(-1.2, 1.2, 4)
            if "bipedal" in wrapper.env_iden
            else rng.integers(2) * (1 + ("lunar" in wrapper.env_iden))
        )
        reward, observation, done = wrapper.env_step(action)
        steps_taken.append([np.asarray(action).tolist(), reward, observation.tolist()])
        if done:
            break
    return steps_taken


def create_wrapper(name, seed=3, steps=0):
    (wrapper := Wrapper(name)).create_environment(seed)
    take_random_steps(wrapper, steps, 0)
    return wrapper


@pytest.mark.parametrize("name", DOMAINS)
def test_a_state_restores_bit_for_bit_whatever_ran_in_between(name):
    wrapper = create_wrapper(name, steps=1 if name == "highway" else 30)
    observation, *saved = wrapper.get_state()
    expected_steps, text = take_random_steps(wrapper, 80, 1), json.dumps(saved)
    for value in (saved, json.loads(text)):
        wrapper.create_environment(9)
        take_random_steps(wrapper, 20, 2)
        wrapper.set_state(*value)
        assert (wrapper.get_state()[0].tolist(), json.dumps(wrapper.get_state()[1:])) == (observation.tolist(), text)
        assert take_random_steps(wrapper, 80, 1) == expected_steps


def test_a_state_restores_in_another_process(python):
    wrappers = {name: create_wrapper(name, steps=1 if name == "highway" else 30) for name in DOMAINS}
    cases = {name: (item.get_state()[1:], take_random_steps(item, 40, 1)) for name, item in wrappers.items()}
    script = f"""
import json
from zoo.policy_testing import Wrapper
for name, (saved, steps) in json.loads({json.dumps(cases)!r}).items():
    (wrapper := Wrapper(name)).set_state(*saved)
    for action, reward, observation in steps:
        step = wrapper.env_step(action)
        assert (step[0], step[1].tolist()) == (reward, observation)
"""
    assert (done := python("-c", script)).returncode == 0, done.stderr


@pytest.mark.parametrize("name", IDS)
def test_an_episode_is_plain_gymnasiums(name):
    plain = gymnasium.make(IDS[name])
    plain.reset(seed=3)
    for action, reward, observation in take_random_steps(create_wrapper(name), 100, 1):
        step = plain.step(action if name == "lunar" else np.float32(action))
        assert (step[0].tolist(), step[1]) == (observation, reward)


@pytest.mark.parametrize("name", ["lunar", "highway"])
def test_set_state_without_rng_keeps_and_records_the_current_generator(name):
    wrapper = create_wrapper(name, seed=0)
    _, world, own = wrapper.get_state()
    wrapper.create_environment(4)
    other = wrapper.get_state()[2]
    wrapper.set_state(world)
    assert wrapper.get_state()[2] == other != own
    take_random_steps(wrapper, 1, 0)
    saved, rest = wrapper.get_state()[1:], take_random_steps(wrapper, 50, 1)
    wrapper.set_state(*saved)
    assert take_random_steps(wrapper, 50, 1) == rest


def test_time_limit_resumes_from_the_saved_step_and_is_a_win(policies):
    wrapper = create_wrapper("bipedal", steps=10)
    wrapper.create_model(policies["bipedal"])
    wrapper.env.limit, (observation, *saved) = 14, wrapper.get_state()
    wrapper.set_state(*saved)
    outcome, actions, rewards = wrapper.play(observation)
    assert (outcome, len(actions), len(rewards)) == (100, 4, 4)


@pytest.mark.parametrize("name", DOMAINS)
def test_play_and_eval(name, policies):
    wrapper, second_wrapper = create_wrapper(name, seed=0), create_wrapper(name, seed=0)
    for item in (wrapper, second_wrapper):
        item.create_model(policies[name], r_seed=5)
    observation = wrapper.get_state()[0]
    samples = [
        [np.asarray(item.model_step(observation, False)).tolist() for _ in range(20)]
        for item in (wrapper, second_wrapper)
    ]
    assert samples[0] == samples[1] and (len(set(map(str, samples[0]))) > 1) == (name != "highway")
    outcome, actions, rewards = wrapper.play(observation)
    assert (outcome, len(actions)) == (0 if rewards[-1] == -100 else 100, len(rewards))
    assert all(wrapper.action_space.contains(item) for item in actions)
    assert isinstance(score := wrapper.eval(2), float) and score == second_wrapper.eval(2)
    assert name != "highway" or wrapper.env.legacy_observation


def test_the_named_entry_points():
    (wrapper := Wrapper("highway")).create_highway_environment(np.random.default_rng(1))
    assert wrapper.get_state()[1].speeders == (46, 51)
    (wrapper := Wrapper("bipedal")).create_bipedal_environment(0, hardcore=True)
    assert wrapper.env.unwrapped.hardcore
    with pytest.raises(ValueError, match="one of lunar"):
        Wrapper("moon")


def sample_variants(name, harder, steps=10, attempts=20):
    domain = create_domain(name)
    domain.env.restore(create_wrapper(name, steps=steps).get_state()[1])
    start = domain.save()
    return domain, start, domain.sample_variants(start, harder, np.random.default_rng(0), attempts)


@pytest.mark.parametrize("harder", [False, True])
def test_the_pad_moves_and_the_lander_stays_clear_of_the_ground(harder):
    domain, start, found = sample_variants("lunar", harder, steps=40, attempts=40)
    domain.restore(start)
    before, reward = domain.env.observation, domain.env.step(0)[1]
    assert len(found) >= 20
    for variant in found:
        domain.restore(variant)
        lander, (ground,) = domain.env.unwrapped, domain.env.terrain_editor.get_outlines()
        assert (lander.helipad_y > HEIGHT / 4) == harder and ground[6, 1] == pytest.approx(0.99 * lander.helipad_y)
        assert domain.env.observation - before == pytest.approx(
            [0, 0.5 - 2 * lander.helipad_y / HEIGHT, *[0] * 6], abs=1e-6
        )
        xs, ys = np.concatenate([get_vertices(body) for body in domain.env.terrain_editor.bodies]).T
        assert (ys > np.interp(xs, *ground[1:-1].T)).all()
        assert domain.env.step(0)[1] == pytest.approx(reward, abs=1)
    domain.env.terrain_editor.bodies[1].ground_contact = True
    assert domain.env.terrain_editor.sample_variants(harder, np.random.default_rng(0), 10) == []


def test_new_grass_begins_ahead_without_a_step_and_is_as_rough_as_asked():
    roughness = []
    for harder in (False, True):
        domain, start, found = sample_variants("bipedal", harder)
        domain.restore(start)
        old, front = np.array(domain.env.unwrapped.terrain_y), domain.env.unwrapped.hull.position.x + 1
        slopes = []
        for variant in found[:5]:
            domain.restore(variant)
            new = np.array(domain.env.unwrapped.terrain_y)
            assert STEP * np.flatnonzero(new != old)[0] > front and np.abs(np.diff(new, 2)).max() < 0.1
            slopes.append(np.diff(new).std())
        roughness.append(np.mean(slopes))
    assert roughness[1] > 1.3 * roughness[0]


def test_the_lidar_sees_the_new_ground_at_once_and_all_the_way():
    domain = create_domain("bipedal")
    domain.env.reset(seed=0)
    before = domain.env.observation
    domain.env.edit("grass", [HEIGHT / 4 + 1] * 184)
    assert (domain.env.observation[:20] == before[:20]).all() and domain.env.observation[22] < before[22]
    for x in range(10, 80, 10):
        for body in domain.env.terrain_editor.bodies:
            body.position, body.linearVelocity = (x, 8), (0, 0)
        domain.env.step(np.zeros(4))
        lidar = domain.env.step(np.zeros(4))[0][14]
        assert domain.env.unwrapped.hull.position.y - lidar * 160 / 30 == pytest.approx(HEIGHT / 4 + 1, abs=1e-3)


@pytest.mark.parametrize("harder", [False, True])
def test_stump_is_added_on_grass_or_removed(harder):
    domain, start, found = sample_variants("bipedal-hc", harder)
    domain.restore(start)
    old, bodies = (
        {item.round(3).tobytes() for item in domain.env.terrain_editor.get_outlines()},
        domain.env.unwrapped.world.bodyCount,
    )
    spans = [(item[:, 0].min(), item[:, 0].max()) for item in domain.env.terrain_editor.get_outlines()[1:]]
    assert len(found) == len(set(found)) > 1
    for variant in found:
        domain.restore(variant)
        (changed,) = old ^ {item.round(3).tobytes() for item in domain.env.terrain_editor.get_outlines()}
        xs, ys = np.frombuffer(changed).reshape(-1, 2).T
        assert round(np.ptp(xs) / STEP, 1) == round(np.ptp(ys) / STEP, 1) in (1, 2)
        assert domain.env.unwrapped.world.bodyCount == bodies + (1 if harder else -1)
        assert not harder or all(xs.max() < left or xs.min() > right for left, right in spans)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("activation", ["Tanh", "ReLU"])
def test_a_ppo_zip_acts_as_torch_does(continuous, activation, ppo, tmp_path):
    data = {"policy_kwargs": {":serialized:": "never read", "activation_fn": f"<class 'torch.nn.{activation}'>"}}
    first, second, last = ppo(tmp_path / "p.zip", 8, 4, continuous, data=data)
    policy, observations, activation_layer = (
        load_policy(tmp_path / "p"),
        5 * torch.randn(200, 8),
        getattr(torch.nn, activation)(),
    )
    with torch.no_grad():
        outputs = last(hidden := activation_layer(second(activation_layer(first(observations)))))
    assert policy.get_hidden_activations(observations.numpy()) == pytest.approx(hidden.numpy(), abs=1e-5)
    assert policy.act(observations.numpy()) == pytest.approx(
        (outputs.clamp(-1, 1) if continuous else outputs.argmax(1)).numpy(), abs=1e-5
    )
    samples = policy.act(observations[:1].numpy().repeat(2_000, 0), np.random.default_rng(0))
    if continuous:
        assert np.median(samples.std(0)) == pytest.approx(np.exp(-2), rel=0.1)
    else:
        assert np.bincount(samples) / 2_000 == pytest.approx(outputs[0].softmax(0).numpy(), abs=0.04)


def test_a_bad_policy_is_refused_and_nothing_in_it_runs(ppo, payload, policies, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save({"fc1.weight": payload}, "evil.pth")
    ppo("evil.zip", 8, 4, False, extra=payload)
    ppo("sde.zip", 8, 4, True, data={"use_sde": True})
    ppo("torn.zip", 8, 4, False, **{"action_net.bias": torch.zeros(3)})
    torch.save({"other": torch.zeros(1)}, "other.pth")
    (tmp_path / "empty.pth").touch()
    for path, message in {
        "evil.pth": "other than tensors",
        "evil.zip": "other than tensors",
        "sde.zip": "gSDE",
        "torn.zip": "do not fit",
        "other.pth": "expected an SB3 PPO zip",
        "empty.pth": "expected an SB3 PPO zip",
        "missing": "no policy at missing",
        policies["bipedal"]: r"observations \(24,\) and 4 continuous actions, and this domain has observations \(8,\)",
    }.items():
        with pytest.raises(ValueError, match=message):
            Wrapper("lunar").create_model(path)
    assert not (tmp_path / "ran").exists()
