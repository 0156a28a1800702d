"""The pipeline, on the real games."""

import itertools

import cv2
import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing

from zoo.atari import DelayedReward, atari_test_env_factory, atari_train_env_factory
from zoo.atari.config.atari_env_action_space_map import atari_env_action_space_map
from zoo.atari.factories import derive_seed

LEFT = 4


def game(name, **keys):
    return atari_train_env_factory(f"ALE/{name}-v5", 0, 0, **keys)


def until_over(env, action=0):
    steps = [env.step(action)]
    while not any(steps[-1][2:4]):
        steps.append(env.step(action))
    return steps


@pytest.mark.parametrize(("name", "actions", "lives"), [("Pong", 6, 0), ("Breakout", 4, 5), ("MsPacman", 9, 3)])
def test_a_game_is_plain_gymnasiums_under_either_id_and_whatever_came_before(name, actions, lives):
    actual = atari_test_env_factory(f"ALE/{name}-v5", 0, 0, frame_stack=2, fire_reset=False)
    plain = AtariPreprocessing(gymnasium.make(f"{name}NoFrameskip-v4"))
    assert actual.action_space.n == atari_env_action_space_map[f"{name}NoFrameskip-v4"] == actions
    actual.reset()
    for _ in range(40):
        actual.step(2)
    (stack, info), (frame, _) = actual.reset(seed=3), plain.reset(seed=3)
    assert (info["lives"], stack.dtype, stack.tolist()) == (lives, np.uint8, np.dstack([frame, frame]).tolist())
    for action in np.random.default_rng(0).integers(actions, size=100):
        (stack, *rest, after), (newest, *reference, _) = actual.step(action), plain.step(action)
        assert np.array_equal(stack, np.dstack([frame, newest]))
        assert (rest, after["episode_frame_number"]) == (reference, info["episode_frame_number"] + 4)
        frame, info = newest, after


def test_colour_frames_keep_their_channels_together():
    last, first = (game("Qbert", frame_stack=2, screen_size=96, grayscale=False, channels_first=on) for on in (0, 1))
    for env in (last, first):
        env.reset()
    (before, *_), (seen, *_), _, (other, *_) = (env.step(2) for env in (last, last, first, first))
    assert (seen in last.observation_space, other.shape) == (True, (6, 96, 96))
    assert np.array_equal(seen.transpose(2, 0, 1), other)
    assert np.array_equal(seen[..., :3], before[..., 3:])


@pytest.mark.parametrize(("name", "calls"), [("MsPacman", 50), ("Pong", 48)])
def test_the_limit_counts_hidden_steps_and_only_truncates(name, calls):
    (env := game(name, episodic_life=False, max_episode_steps=50)).reset()
    steps = until_over(env)
    assert (len(steps), *steps[-1][2:4]) == (calls, False, True)


def test_lives_are_episodes_of_one_game_until_it_ends_or_a_seed_is_given():
    env = game("Breakout", max_episode_steps=None)
    first, info = env.reset(seed=1)
    lives = []
    for _ in range(6):
        lives.append(info["Lives"])
        assert until_over(env)[-1][2]
        _, info = env.reset()
    assert lives == [5, 4, 3, 2, 1, 5]
    assert np.array_equal(env.reset(seed=1)[0], first)


def test_clipping_and_delay_keep_the_raw_totals():
    rewards = []
    for keys in ({}, {"clip_rewards": True, "reward_delay": 7}):
        (env := game("MsPacman", max_episode_steps=110, **keys)).reset()
        steps = until_over(env, 3)
        rewards.append([step[1] for step in steps])
    assert steps[-1][4]["UnclippedReward"] == steps[-1][4]["EpisodicReward"] == sum(rewards[0]) > 10
    assert sum(rewards[1]) == np.count_nonzero(rewards[0]) > max(rewards[1]) > 1


def test_a_delayed_reward_is_paid_in_full(scripted):
    env = DelayedReward(gymnasium.make(scripted(lambda step, action: step, max_episode_steps=5)), delay=3)
    for _ in range(2):
        env.reset()
        assert [step[1] for step in until_over(env, np.zeros(1, "f"))] == [0, 0, 6, 0, 9]


def test_seeds_never_collide_and_sticky_actions_follow_from_them():
    places = list(itertools.product(range(4), range(2), range(3), range(12), range(128)))
    assert len({derive_seed(*place) for place in places}) == len(places)

    def played(**keys):
        (env := game("Pong", **keys)).reset()
        np.random.random()  # noqa: NPY002
        return [env.step(2 + step % 2)[0].tobytes() for step in range(30)]

    assert played(sticky_actions=True) == played(sticky_actions=True) != played()


def test_montezumas_signals():
    env = game("MontezumaRevenge", use_domain_knowledge=True, fire_reset=False, double_state=True)
    _, info = env.reset()
    assert (info["Embedding"].tolist(), info["VisitedRooms"]) == ([77, 235, 1, 0] * 2, 1)
    moved = env.step(LEFT)[4]["Embedding"]
    assert moved[0] == 77 > moved[4]
    env.unwrapped.ale.setRAM(57, 11)
    assert env.step(0)[4]["Embedding"][6] == 265

    env.reset(seed=0)
    env.unwrapped.ale.setRAM(3, 0)
    rooms = until_over(env, LEFT)[-1][4]["VisitedRooms"]
    _, info = env.reset()
    assert info["VisitedRooms"] >= rooms > 1
    assert np.array_equal(*info["Embedding"].reshape(2, 4))
    while info["Lives"] < 6:
        until_over(env, LEFT)
        _, info = env.reset()
    assert info["VisitedRooms"] == 1


def test_pitfalls_rooms_and_a_cell_of_pixels():
    env = game("Pitfall", use_domain_knowledge=True, fire_reset=False, episodic_life=False)
    rooms = [env.reset()[1]["Embedding"].item(), *(env.step(LEFT)[4]["Embedding"].item() for _ in range(200))]
    assert list(dict.fromkeys(rooms))[:3] == [196, 226, 113]
    (env := game("Pitfall", frame_stack=3, embeddings_num_values=255)).reset()
    stack, *_, info = env.step(LEFT)
    assert np.array_equal(info["Embedding"], cv2.resize(stack[..., -1], (11, 8), interpolation=cv2.INTER_AREA))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *((key, 0) for key in ("frame_stack", "reward_delay", "max_episode_steps", "screen_size")),
        *(("seed", -1), ("index_env", 0.5), ("max_episode_steps", 2)),
        *(("embeddings_num_values", 256), ("embeddings_shape", (0, 8)), ("domain_knowledge_embedding", "x")),
    ],
)
def test_a_bad_value_is_named_at_once(key, value):
    with pytest.raises(ValueError, match=key):
        game("Pong", **{key: value})


def test_an_unknown_game_gets_a_suggestion():
    with pytest.raises(ValueError, match="did you mean 'ALE/Pong-v5'"):
        game("Pang")


@pytest.mark.parametrize("name", ["Backgammon", "VideoCheckers"])
def test_a_game_with_no_idle_action_plays(name):
    env = atari_train_env_factory(f"ALE/{name}-v5", 0, 0)
    assert env.reset()[0] in env.observation_space
    assert env.step(0)[0] in env.observation_space
