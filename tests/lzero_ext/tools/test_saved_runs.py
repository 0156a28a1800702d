"""`eval`, `watch`, `plot` and `export`, on stored runs."""

import json
import re
import shutil
import sys

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from PIL import Image

from lzero_ext import load
from lzero_ext.errors import RunError
from lzero_ext.utils.graphs.runtime import open_session
from lzero_ext.utils.video import write_video
from zoo.board_games.tictactoe.envs.tictactoe_env import TicTacToeEnv


@pytest.fixture
def run(root, tmp_path):
    """CartPole, with episodes of up to 30 steps."""
    return shutil.copytree(root / "tests/stored/format2", tmp_path / "run")


def replace_in_config(run, old, new):
    text = (run / "config.yaml").read_text()
    assert old in text
    (run / "config.yaml").write_text(text.replace(old, new))


def test_eval_scores_as_plain_gymnasium_does_and_writes_nothing(zoo, run, monkeypatch):
    seeds, reset, before = [], gymnasium.wrappers.TimeLimit.reset, sorted(run.rglob("*"))
    with monkeypatch.context() as patch:
        patch.setattr(
            gymnasium.wrappers.TimeLimit, "reset", lambda env, **k: seeds.append(k["seed"]) or reset(env, **k)
        )
        status, output = zoo("eval", "run", "--episodes", 10)
    agent, env, total = load(run), gymnasium.make("CartPole-v1", max_episode_steps=30), 0
    for seed in seeds[-10:]:
        observation, done_flags = env.reset(seed=seed)[0], []
        while not any(done_flags):
            observation, reward, *done_flags, _ = env.step(agent.act(observation))
            total += reward
    assert (status, sorted(run.rglob("*"))) == (0, before)
    assert float(re.search(r"mean return (\S+) over 10 episodes", output)[1]) == total / 10


def test_a_run_of_format_1_is_evaluated_and_recorded_and_not_overwritten_by_resuming(zoo, root, tmp_path):
    shutil.copytree(root / "tests/stored/format1", tmp_path / "old")
    assert zoo("eval", "old", "--episodes", 1)[0] == zoo("watch", "old", "--search")[0] == 0
    status, output = zoo("train", "old", "--resume")
    assert (status, "policy.model_path=old" in output) == (2, True)


def test_watch_writes_complete_episodes_and_replaces_only_the_output_file(zoo, run, tmp_path):
    for _ in range(2):
        assert zoo("watch", "run")[0] == 0
    assert sorted(path.name for path in run.glob("watch*")) == ["watch-2.gif", "watch.gif"]
    assert Image.open(run / "watch.gif").size == (600, 400)
    assert zoo("watch", "run", "--search", "--out", "a.GIF")[0] == 0
    assert Image.open(tmp_path / "a.GIF").size == (1000, 400)

    replace_in_config(run, "max_episode_steps: 30", "max_episode_steps: 2")
    assert zoo("watch", "run", "--episodes", 50, "--out", "new/-a b.mp4")[0] == 0
    assert [imageio_ffmpeg.count_frames_and_secs(path)[0] for path in (tmp_path / "new").iterdir()] == [3] * 50


def test_the_panel_shows_the_search_that_selects_the_action(run):
    agent = load(run, simulations=9)
    for observation in np.random.default_rng(0).normal(0, 0.3, (20, 4)).astype(np.float32):
        analysis = agent.analyze(observation)
        assert (analysis.action, analysis.visit_counts.sum()) == (agent.act(observation), 9)
    assert agent.analyze(observation, np.array([0, 1])).visit_counts.tolist() == [0, 9]


def test_a_missing_or_failing_encoder_is_reported_and_leaves_no_file(zoo, run, tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", str(tmp_path / "nowhere"))
    status, output = zoo("watch", "run")
    assert (status, "imageio-ffmpeg" in output) == (2, True)
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", sys.executable)  # which refuses ffmpeg's options
    with pytest.raises(RunError, match="ffmpeg could not write"):
        write_video([np.zeros((300, 300, 3))] * 2, tmp_path / "a.gif", 10)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("env_id: CartPole-v1", "env_id: planted:CartPole-v1", 2),
        ("  type: gymnasium", "  type: planted", 2),
        ("  type: gymnasium", "  type: gymnasium\n  import_names: [planted]", 0),
        ("seed: 0", "seed: !!python/module:planted", 2),
        ("  replay_path:", "  replay_path: planted", 0),
        ("evaluator_env_num: 2", "evaluator_env_num: 1000000000", 0),
        ("env_id: CartPole-v1", "env_id: Acrobot-v1", 2),
        ("seed: 0", "seed: &a {b: *a}", 2),
    ],
)
def test_an_untrusted_run_imports_nothing_and_writes_nowhere(zoo, run, tmp_path, monkeypatch, old, new, expected):
    (run / "planted.py").write_text("open('planted', 'w')")
    monkeypatch.syspath_prepend(run)
    replace_in_config(run, old, new)
    assert zoo("eval", "run", "--episodes", 1)[0] == expected
    assert not (tmp_path / "planted").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["eval", "nowhere"], "not a run directory"),
        (["eval", "run", "--episodes", "0"], "at least 1"),
        (["eval", "run", "--env", "nowhere.py"], "no file nowhere.py"),
        (["eval", "run", "--simulations", "1000000000"], "100000"),
        (["watch", "run", "--out", "a.avi"], ".gif or .mp4"),
        (["plot", "run", "--out", "a.doc"], ".png, .svg or .pdf"),
        (["plot", "run", "nowhere"], "not a run directory"),
        (["export", "nowhere"], "no checkpoint"),
    ],
)
def test_invalid_arguments_are_named(zoo, run, words, message):
    status, output = zoo(*words)
    assert (status, message in output) == (2, True)


@pytest.mark.parametrize("by", ["steps", "seconds"])
def test_plot_joins_seeds_and_keeps_other_experiments_apart(zoo, run, tmp_path, by):
    replace_in_config(shutil.copytree(run, tmp_path / "again"), "seed: 0", "seed: 1")
    replace_in_config(other := shutil.copytree(run, tmp_path / r"_$\other$"), "batch_size: 8", "batch_size: 9")
    with (other / "metrics.jsonl").open("a") as file:
        file.write(json.dumps({"env_step": 999, "wall_seconds": 9})[:-4])  # it is still being written
    assert zoo("plot", "run", other.name, "again", "--by", by, "--out", "a.svg")[0] == 0
    labels = re.findall(r"<!-- +(.*) -->", (tmp_path / "a.svg").read_text())
    assert [label.partition(" (")[2] for label in labels if "n=" in label] == [
        "policy.batch_size=8), n=2",
        "policy.batch_size=9), n=1",
    ]
    assert [label for label in labels if label.endswith(by)]


@pytest.mark.parametrize(
    ("actions", "keys", "flags"),
    [
        (Box(np.float32([[0, -3]]), np.float32([[5, -1]])), {"policy": {"type": "sampled_muzero"}}, []),
        (Box(0, 5, (2,)), {"env": {"manually_discretization": True}}, []),
        (Discrete(3, start=4), {"policy": {"model": {"norm_type": "BN"}}}, []),
        (MultiDiscrete([2, 3]), {}, ["--mask"]),
    ],
)
def test_an_exported_policy_acts_as_the_agent_does_without_search(zoo, scripted, train, tmp_path, actions, keys, flags):
    train(scripted(lambda step, action: (-1) ** step * np.sum(action), actions), **keys)
    assert zoo("export", "run", *flags)[0] == 0
    inputs = {"observation": np.arange(10, dtype=np.float32)[:, None]}
    inputs |= {"action_mask": np.eye(10, 6, dtype=bool) | np.eye(10, 6, -4, dtype=bool)} if flags else {}
    (exported,) = open_session((tmp_path / "run/policy.onnx").read_bytes()).run(["action"], inputs)
    agent = load(tmp_path / "run", simulations=0)
    np.testing.assert_allclose(exported, [agent.act(*row) for row in zip(*inputs.values(), strict=True)], atol=1e-4)
    assert b"site-packages" not in (tmp_path / "run/policy.onnx").read_bytes()


def test_a_board_game_is_scored_against_its_bot_and_exports_with_its_mask(zoo, root, tiny, tmp_path):
    keys = ["exp_name=run", "policy.model.model_type=conv", "policy.eval_num_simulations=8"]
    zoo("train", root / "zoo/board_games/tictactoe/config.py", *tiny, *keys)
    assert re.search(r"\d wins, \d draws, \d losses against the v0 bot", zoo("eval", "run", "--episodes", 4)[1])
    assert zoo("export", "run", "--out", "a.onnx")[0] == 0
    obs = TicTacToeEnv().reset(0, [1, 2, 1, 1, 2, 2, 2, 0, 1])
    inputs = {"observation": obs["observation"][None], "action_mask": obs["action_mask"][None] == 1}
    assert open_session((tmp_path / "a.onnx").read_bytes()).run(["action"], inputs)[0].tolist() == [7]
