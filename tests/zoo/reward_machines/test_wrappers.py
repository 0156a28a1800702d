"""The three wrappers, against a naive interpreter and by hand."""

import copy
import itertools
import random

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit

from zoo.reward_machines import HierarchicalRMWrapper, RewardMachine, RewardMachineEnv, RewardMachineWrapper
from zoo.reward_machines.tasks import get_office_tasks

GAMMA, RS_GAMMA = 0.8, 0.5


def observations(step, contexts, context):
    return [step, *(float(each == context) for each in contexts)]


def same(experience, expected):
    assert isinstance(experience, list)
    assert [
        (obs.tolist(), action, reward, after.tolist(), done) for obs, action, reward, after, done in experience
    ] == [(obs, 1, pytest.approx(reward, abs=1e-5), after, done) for obs, reward, after, done in expected]


@pytest.mark.parametrize("seed", range(60))
def test_random_machines_agree_with_a_naive_interpreter(seed, naive, tape):
    rng, shaped, loops = random.Random(seed), seed % 2 == 0, seed % 3 == 0
    machines = [naive(rng) for _ in range(rng.randint(1, 3))]
    events = ["".join(rng.sample("abcd", rng.randint(0, 2))) for _ in range(6)]
    inner = RewardMachineEnv(tape(events, rng.choice([3, None])), [each.machine for each in machines])
    crm = RewardMachineWrapper(RecordEpisodeStatistics(TimeLimit(inner, 6)), True, shaped, GAMMA, RS_GAMMA)
    env = HierarchicalRMWrapper(crm, -3, 7, loops, shaped, GAMMA, RS_GAMMA)

    states, options = [(m, u) for m, each in enumerate(machines) for u in each.states], []
    for m, each in enumerate(machines):
        for u in dict.fromkeys(edge[0] for edge in each.edges):
            targets = list(dict.fromkeys(v if v in each.states else -1 for source, v, *_ in each.edges if source == u))
            options += [(m, u, v) for v in targets if v != u or loops or targets == [u]]
    assert (crm.get_num_rm_states(), env.get_number_of_options()) == (len(states), len(options))

    for episode in range(4):
        real, listed = (m := episode % len(machines), machines[m].initial), states
        assert env.reset(seed=None if episode else 0)[0].tolist() == observations(0, states, real)
        assert env.get_experience() == []
        for t in itertools.count(1):
            assert env.get_valid_options() == [n for n, option in enumerate(options) if option[:2] == real]
            obs, reward, terminated, truncated, info = env.step(1)
            ended, fired, following, paid = t == inner.env.terminate_at, {}, {}, {}
            for m, u in states:
                fired[m, u], paid[m, u] = machines[m].step(u, events[t - 1], t)
                following[m, u] = None if ended or fired[m, u] in (None, -1) else (m, fired[m, u])
            assert (reward, terminated, truncated) == (paid[real], following[real] is None, t == 6)
            assert obs.tolist() == observations(t, states, following[real])
            for m, u in states * shaped:
                ahead = machines[m].potential(following[m, u] and following[m, u][1], RS_GAMMA)
                paid[m, u] += GAMMA * ahead - machines[m].potential(u, RS_GAMMA)
            assert info.get("rs-reward") == (pytest.approx(paid[real], abs=1e-5) if shaped else None)

            assert real in listed
            expected = [
                (observations(t - 1, states, s), paid[s], observations(t, states, following[s]), not following[s])
                for s in listed
            ]
            same(info["crm-experience"], expected)
            expected = []
            for n, (m, u, v) in enumerate(options):
                done = following[m, u] != (m, u)
                assert env.did_option_terminate(n) == (done or terminated or truncated)
                bonus = 7 if fired[m, u] == v != u else -3 * done
                views = observations(t - 1, options, options[n]), observations(t, options, options[n])
                assert env.get_option_observation(n).tolist() == views[1]
                expected += [(views[0], paid[m, u] + bonus, views[1], done)] * ((m, u) in listed)
            for _ in range(rng.randint(0, 2)):  # asking twice, or not at all, changes nothing
                same(env.get_experience(), expected)
            if terminated or truncated:
                break
            real, listed = following[real], [state for state in states if state in following.values()]


def test_a_plant_after_the_coffee_pays_nothing_and_fails_the_option(tape):
    env = HierarchicalRMWrapper(RewardMachineEnv(tape("fn"), [RewardMachine.from_text(get_office_tasks()[0])]), -5, 5)
    env.reset()
    env.step(0)
    assert env.step(0)[1:3] == (0, True)
    assert [(reward, done) for _, _, reward, _, done in env.get_experience()] == [(-5, True)]
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


def test_a_time_limit_inside_keeps_the_state_and_its_potential(tape):
    inner = RewardMachineEnv(TimeLimit(tape("f"), 1), [RewardMachine.from_text(get_office_tasks()[0])])
    env = RewardMachineWrapper(inner, add_crm=True, add_rs=True)
    env.reset()
    obs, _, terminated, truncated, info = env.step(0)
    assert (obs.tolist(), terminated, truncated) == ([1, 0, 1], False, True)
    assert (info["rs-reward"], inner.current_rm.potentials) == (pytest.approx(0), {0: -0.9, 1: -1, -1: 0})
    assert not any(done for *_, done in info["crm-experience"])


@pytest.mark.parametrize("space", [Box(np.float32([2, -5]), np.float32([3, 5])), Discrete(3, start=4)])
def test_observations_lie_in_their_spaces(space):
    class Anywhere(gymnasium.Env):
        observation_space, action_space = space, Discrete(2)

        def reset(self, *, seed=None, options=None):
            return space.sample(), {}

        def step(self, action):
            return space.sample(), 0, False, False, {}

        def get_events(self):
            return ""

    env = HierarchicalRMWrapper(RewardMachineEnv(Anywhere(), [RewardMachine.from_text(get_office_tasks()[2])]))
    assert env.reset()[0] in env.observation_space
    for _ in range(20):
        assert env.step(0)[0] in env.controller_observation_space
        assert env.get_option_observation(4, space.sample()) in env.option_observation_space
        assert env.env.get_observation(space.sample(), 0, 3, False) in env.observation_space
    assert (env.observation_space.low[-4:].tolist(), env.observation_space.high[-4:].tolist()) == ([0] * 4, [1] * 4)
    assert env.env.observation_dict["features"] == space


def test_a_seed_starts_the_cycle_again_and_a_copy_goes_its_own_way():
    env, tasks = RewardMachineWrapper(gymnasium.make("Office-v0"), add_crm=True), []
    for seed in (None, None, 3, None, None, None, None):
        env.reset(seed=seed)
        tasks.append(env.get_wrapper_attr("current_rm_id"))
    assert tasks == [0, 1, 0, 1, 2, 3, 0]
    second_env = copy.deepcopy(env)
    assert [each.step(0)[0][:2].tolist() for each in (second_env, env)] == [[2, 2], [2, 2]]


def test_mistakes_are_named(tape):
    with pytest.raises(ValueError, match="get_events"):
        RewardMachineEnv(gymnasium.make("CartPole-v1"), ["task.txt"])
    with pytest.raises(ValueError, match="a list"):
        RewardMachineEnv(tape(""), "task.txt")
    with pytest.raises(ValueError, match="RewardMachineEnv"):
        RewardMachineWrapper(tape(""))
    with pytest.raises(ValueError, match="limit is 1,000"):
        RewardMachineEnv(tape(""), [RewardMachine.from_text(get_office_tasks()[2])] * 251)
