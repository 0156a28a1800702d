"""Highway's rules, by the table of collisions and against a plain simulation."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from zoo.policy_testing.domains import create_domain
from zoo.policy_testing.highway.env import ENV_ID, Highway, Road
from zoo.policy_testing.policies import load_policy
from zoo.policy_testing.states import Outcome

# By lane and action, and then by speed: the offsets of the speeders and of the slow cars that collide.
COLLISIONS = {
    (0, 0): [([-3, -2, -1], []), ([-2, -1], []), ([-1], [])],
    (1, 0): [([], [1]), ([], [1, 2]), ([], [1, 2, 3])],
    (0, 2): [([-3, -2, -1], [1]), ([-2, -1], [1, 2]), ([-1], [2, 3])],
    (1, 3): [([-3, -2, -1], [1]), ([-2, -1, 0], [1]), ([-1, 0], [1, 2])],
}


def create_highway(road, **arguments):
    (env := Highway(**arguments)).reset(seed=0)
    env.restore(road)
    return env


def test_gymnasium_env_checker_passes():
    check_env(gymnasium.make(ENV_ID, render_mode="rgb_array").unwrapped)


@pytest.mark.parametrize(
    ("seed", "road"),
    [
        (0, Road((63, 84), (1, 3, 7, 16, 24, 28, 50, 63, 78, 90), 1, 11, 2)),
        (1, Road((46, 51), (3, 13, 23, 27, 30, 41, 77, 85, 86, 90), 1, 11, 2)),
    ],
)
def test_the_start_states(seed, road):
    (env := Highway()).reset(seed=seed)
    assert env.get_snapshot() == road


@pytest.mark.parametrize(("lane", "action"), COLLISIONS)
@pytest.mark.parametrize("speed", [2, 3, 4])
def test_these_offsets_collide_and_no_others(lane, action, speed):
    def crashes(other_lane, offset):
        cars = [(50 + offset,) * (item == other_lane) for item in range(2)]
        return (other_lane, offset) != (lane, 0) and create_highway(Road(*cars, lane, 50, speed)).step(action)[
            1
        ] == -100

    found = tuple([offset for offset in range(-9, 10) if crashes(other, offset)] for other in range(2))
    assert found == COLLISIONS[lane, action][speed - 2]


@pytest.mark.parametrize("seed", range(20))
def test_traffic_is_replaced_draw_by_draw(seed):
    (env := Highway()).reset(seed=seed)
    env.restore(env.get_snapshot()._replace(slow_cars=(*range(60, 100),), cell=5))
    rng, over = copy.deepcopy(env.np_random), False
    while not over:
        before, over, after = env.get_snapshot(), env.step(0)[2], env.get_snapshot()
        for lane, speed in enumerate([5, 1]):
            cars = [cell + speed for cell in before[lane] if cell + speed < 100]
            while len(cars) < len(before[lane]):
                if (cell := rng.integers(100)) not in cars and (lane, cell) != after[2:4]:
                    cars.append(cell)
            assert list(after[lane]) == sorted(cars)
    assert rng.bit_generator.state == env.np_random.bit_generator.state


def test_the_observation_by_hand():
    road = Road((79, 99), (90,), 1, 89, 3)
    assert np.flatnonzero(create_highway(road).observation).tolist() == [0, 20, 31, 32, 74, 84, 104, 157, 168, 169]
    assert create_highway(road).observation[-2:].tolist() == [10, 3]
    assert np.flatnonzero(create_highway(road, legacy_observation=True).observation).tolist() == [
        0,
        31,
        32,
        74,
        84,
        157,
        168,
        169,
    ]
    assert create_highway(Road((), (), 1, 99, 4), legacy_observation=True).observation.tolist() == [0] * 169 + [2]
    assert create_highway(Road((), (), 1, 11, 2)).step(1)[0][169] == 3


def test_terminal_steps():
    observation, *rest = create_highway(Road((), (), 0, 98, 2)).step(4)
    assert (observation.tolist(), rest) == ([0] * 169 + [2], [100, True, False, {}])
    assert create_highway(Road((97,), (), 0, 98, 2)).step(0)[1:3] == (-100, True)
    assert [create_highway(Road((), (), lane, 9, 2)).step(action)[1] for lane, action in ((0, 3), (1, 2))] == [
        -100,
        -100,
    ]
    for action in (5, -1, 0.5, None):
        with pytest.raises(ValueError, match="from 0 to 4"):
            create_highway(Road((), (), 0, 9, 2)).step(action)


def test_batches_and_the_search_agree_with_single_steps(policies):
    domain, policy, starts = create_domain("highway"), load_policy(policies["highway"]), []
    for seed in range(100):
        domain.env.reset(seed=seed)
        starts.append(domain.save())
    runs = list(domain.run_rollouts(policy, starts))
    best = [domain.find_winning_rollout(start) for start in starts]
    assert {(run.ending, bool(win)) for run, win in zip(runs, best, strict=True)} == {
        (Outcome.WON, True),
        (Outcome.FAILED, True),
        (Outcome.FAILED, False),
    }
    for run in filter(None, runs + best):
        assert len(list(domain.replay(run))) == len(run.actions) + 1


def test_a_variant_has_two_cars_more_or_fewer_and_comes_once():
    domain, rng = create_domain("highway"), np.random.default_rng(0)
    domain.env.reset(seed=0)
    start = domain.save()
    assert len(domain.sample_variants(start, False, rng, 2_000)) == 12 * 11 / 2
    for road, rng_state in domain.sample_variants(start, True, rng, 500):
        assert set(road.speeders) >= set(start.world.speeders) and set(road.slow_cars) >= set(start.world.slow_cars)
        assert (len({*road.speeders}) + len({*road.slow_cars}), 11 in road.slow_cars) == (14, False)
        assert (road[2:], rng_state) == (start.world[2:], start.rng_state)
