"""Office, Craft, Water and HalfCheetah."""

import collections
import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from zoo.reward_machines import HierarchicalRMWrapper
from zoo.reward_machines.envs.grid import Craft, generate_map, parse_map
from zoo.reward_machines.envs.water import Water
from zoo.reward_machines.scoring import get_learning_curve, get_normalizers
from zoo.reward_machines.tasks import generate_task


@pytest.mark.parametrize(
    ("env_id", "states", "options", "limit"),
    [
        ("Office-v0", [2, 2, 4, 4], 13, 1000),
        ("Office-single-v0", [4], 5, 1000),
        ("Craft-M10-v0", [2, 2, 2, 2, 4, 6, 6, 4, 5, 7], 49, 1000),
        ("Craft-single-M3-v0", [7], 9, 1000),
        ("Water-M0-v0", [2, 2, 2, 8, 8, 8, 26, 15, 3, 3], 126, 600),
        ("Water-single-M7-v0", [3], 3, 600),
        ("Half-Cheetah-RM1-v0", [2], 2, 1000),
        ("Half-Cheetah-RM2-v0", [5], 5, 1000),
    ],
)
@pytest.mark.filterwarnings("ignore:.*(infinity|different from the unwrapped)")
def test_each_id_keeps_the_contract_and_has_its_machines(env_id, states, options, limit):
    env = gymnasium.make(env_id, render_mode="rgb_array")
    check_env(env, skip_render_check=True)
    assert [len(machine.get_states()) for machine in env.get_wrapper_attr("reward_machines")] == states
    assert (HierarchicalRMWrapper(env).get_number_of_options(), env.spec.max_episode_steps) == (options, limit)
    env.reset(seed=0)
    before = env.render()
    env.step(np.ones(6) if "Cheetah" in env_id else 3)
    assert before.dtype == np.uint8 and (env.render() != before).any()


@pytest.mark.parametrize(("task", "steps"), [(0, 15), (1, 29), (2, 29), (3, 30)])
def test_breadth_first_search_finds_the_shortest_errands(task, steps):
    env = gymnasium.make("Office-v0").env.env.env
    assert env.reset(options={"task": task})[0][:2].tolist() == [2, 1]
    machine, queue, known = env.current_rm, collections.deque([(env.env, env.current_u_id, 1)]), set()
    while True:
        grid, u, depth = queue.popleft()
        for action, moved in enumerate(copy.copy(grid) for _ in range(4)):
            place = tuple(moved.step(action)[0])
            next_u, reward, done = machine.step(u, moved.get_events())
            if reward:
                assert depth == steps
                return
            if not done and (place, next_u) not in known:
                known.add((place, next_u))
                queue.append((moved, next_u, depth + 1))


def test_the_normalisers():
    assert get_normalizers(gymnasium.make("Office-v0")).round(4).tolist() == [0.0525, 0.0223, 0.0223, 0.0216]
    corridor = gymnasium.make("Craft-M0-v0", map_text="a A  bXc", tasks=[generate_task("ab"), generate_task("c")])
    assert get_normalizers(corridor, epsilon=0).tolist() == pytest.approx([1 / 7, 0])


def test_a_curve_averages_the_last_episodes():
    episodes = [(0, 1, 2), (1, 0, 4), (1, 1, 4)]
    assert get_learning_curve(episodes, np.array([1, 0.5]), 2, np.array([1, 2, 6, 10])).tolist() == [0, 0.5, 0.25, 0.25]


def test_generated_maps():
    cells = parse_map(generate_map(3))
    counts = {**dict.fromkeys("adf", 5), **dict.fromkeys("bcegh", 2), "A": 1, "X": 160, " ": 39 * 39 - 26}
    assert (cells.shape, cells[20, 20], collections.Counter(cells.flat)) == ((41, 41), "A", counts)
    assert generate_map(3) == generate_map(3) != generate_map(4)


def test_walls_and_the_edge_of_a_map_block():
    env = Craft("HA\nbX\n")
    env.reset()
    walk = [(*env.step(action)[0].tolist(), env.get_events()) for action in (0, 1, 2, 3, 3, 2, 2, 1)]
    assert walk == [(0, 1, "")] * 3 + [(0, 0, "H")] * 2 + [(1, 0, "b")] * 3


def test_a_map_reads_the_same_however_it_was_saved():
    assert parse_map("\r\nXXXX \r\n  \r\nXA X\t\r\nXXXX").tolist() == parse_map("XXXX\nXA X\nXXXX\n").tolist()
    assert parse_map("A \r\n\r\n  \r\n").tolist() == [["A", " "], [" ", " "]]


@pytest.mark.parametrize(
    ("text", "words"),
    [("A \n\n?a", "line 3: .* '\\?'"), ("A  \n a", "line 2: .* 2 cells"), ("AA", "it has 2"), ("", "it has 0")],
)
def test_a_bad_map_is_refused(text, words):
    with pytest.raises(ValueError, match=words):
        parse_map(text)


@pytest.mark.parametrize("seed", range(11))
def test_water_against_its_observations(seed):
    env, rng = Water(seed), np.random.default_rng(seed)
    first = env.reset()[0]
    gaps = np.linalg.norm(env.bodies[:, None, :2] - env.bodies[:, :2], axis=-1) + 100 * np.eye(13)
    assert gaps.min() >= 30 and gaps[0].min() > 60
    assert np.linalg.norm(env.bodies[:, 2:], axis=1) == pytest.approx([0] + [30] * 12)
    touching = np.zeros(12, bool)
    for _ in range(600):
        assert np.abs(env.bodies[:, :2] - 200).max() <= 185
        obs = env.step(rng.integers(5))[0]
        before, touching = touching, np.linalg.norm(obs.reshape(13, 4)[1:, :2], axis=1) * 400 <= 30
        assert set(env.get_events()) == {"abcdef"[ball // 2] for ball in np.flatnonzero(touching & ~before)}
        assert obs in env.observation_space
    assert env.reset()[0].tolist() == first.tolist()


def test_a_push_and_a_bounce_by_hand():
    env = Water()
    env.bodies[:2] = [(380, 100, 90, 0), (16, 200, -20, 10)]
    obs = env.step(2)[0]
    assert env.bodies[:2].tolist() == [[385, 100, -90, 0], [15, 201, 20, 10]]
    assert obs[:8] == pytest.approx([385 / 400, 0.25, -1, 0, -370 / 400, 101 / 400, 110 / 120, 10 / 120])
    assert env.step(1)[0][:4] == pytest.approx([376 / 400, 103 / 400, -1, 1 / 3])


@pytest.mark.parametrize(("env_id", "places"), [("RM1", [-3, 3, 0, -3]), ("RM2", [1, 3, 5, 7, 9, 11])])
def test_the_cheetah_is_paid_at_its_marks(env_id, places):
    env = gymnasium.make(f"Half-Cheetah-{env_id}-v0")
    env.reset(seed=0)
    steps = []
    for place in places:
        env.unwrapped.data.qpos[0] = place
        obs, reward, terminated, _, info = env.step(np.full(6, 0.5))
        assert obs[0] == pytest.approx(info["x_position"])
        steps.append((round(reward, 4), terminated))
    assert steps == [(-0.15, False)] * (len(places) - 1) + [(1000, env_id == "RM2")]
