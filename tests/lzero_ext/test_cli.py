"""The commands, in this process and in subprocesses."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lzero_ext import load
from lzero_ext.training.sources import read_file
from zoo.cli import main

WALKER = ("-m", "zoo.box2d.bipedalwalker.config")


def test_the_walker_leaves_a_complete_directory_whose_config_gives_the_same_weights(python, tiny, tmp_path):
    process = python(*WALKER, *tiny)
    assert (process.returncode, process.stderr) == (0, "")
    assert re.search(r"^cpu \| 4\d\d/400 steps \| \d+ steps/s \| return -?\d.* left", process.stdout, re.MULTILINE)
    assert "\x1b" not in process.stdout
    assert "over 2 held-out episodes" in process.stdout

    run = tmp_path / "runs/walker"
    checkpoints = ["checkpoints/best/model.safetensors", "checkpoints/latest/model.safetensors"]
    files = sorted(path.relative_to(run).as_posix() for path in tmp_path.rglob("*") if path.is_file())
    assert [re.sub(r"\d+", "N", name) for name in files if name != ".lock"] == [
        *checkpoints,
        "checkpoints/latest/rows-N-N.safetensors",
        "checkpoints/latest/state.safetensors",
        *("config.yaml", "curve.png", "metrics.jsonl", "replay.gif", "summary.json"),
        "tensorboard/events.out.tfevents.N",
    ]
    last = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    assert {"env_step", "wall_seconds", "eval_return"} <= last.keys()
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["format_version"], summary["solved"], summary["env_steps"]) == (4, False, last["env_step"])
    assert summary["updates"] == last["updates"] > 0
    assert summary["versions"]["di-engine"] == "0.5.3"
    assert Image.open(run / "replay.gif").n_frames == 11
    assert load(run).act([0] * 24).shape == (4,)

    assert python("-m", "zoo", "train", "runs/walker/config.yaml").returncode == 0
    assert (tmp_path / "runs/walker-2" / checkpoints[1]).read_bytes() == (run / checkpoints[1]).read_bytes()


def test_an_unknown_key_is_one_line_and_status_2_with_nothing_written(python, tmp_path):
    process = python(*WALKER, "policy.num_simulatons=5")
    assert (process.returncode, process.stdout) == (2, "")
    assert process.stderr == "error: unknown key policy.num_simulatons; did you mean policy.num_simulations?\n"
    assert not list(tmp_path.iterdir())


def test_help_and_print_config_show_overrides_and_write_nothing(root, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    train = ["train", str(root / "zoo/box2d/bipedalwalker/config.py"), "seed=7"]
    main([*train, "--print-config", "policy.batch_size=3"])
    assert re.match(r"seed: 7\n.*\n  batch_size: 3\n", capsys.readouterr().out, re.DOTALL)
    main([*train, "--help"])
    assert "  seed=7  (int)\n      Seeds the weights" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


ROOT = Path(__file__).parents[2]
GLOBS = ("configs/*.py", "zoo/**/config.py", "zoo/**/config/__init__.py")
SHIPPED = [str(path.relative_to(ROOT)) for glob in GLOBS for path in ROOT.glob(glob)]
WARM_UPS = {"sac": "policy.random_collect_size=200", "ppo": "policy.collect.n_sample=256"}
WARM_UPS |= dict.fromkeys(["dqn", "crm"], "seed=0")


@pytest.mark.parametrize("name", sorted(SHIPPED))
def test_every_shipped_config_trains(name, tiny, tmp_path):
    policy_type = read_file(ROOT / name)["policy"].get("type")
    short = [WARM_UPS.get(policy_type, word) if word.startswith("policy.") else word for word in tiny]
    if "atari" in name:
        short += [
            "max_train_iter=1",
            "policy.batch_size=4",
            "policy.num_simulations=2",
            "policy.replay_buffer_size=500",
        ]
    main(["train", str(ROOT / name), *short, f"exp_name={tmp_path}"])
    assert json.loads((tmp_path / "summary.json").read_text())["updates"] > 0
    assert (tmp_path / "checkpoints/best/model.safetensors").exists()


def test_list_names_every_experiment_environment_and_algorithm_without_importing_torch(python):
    process = python("-c", "import sys, zoo.cli; zoo.cli.main(['list']); assert 'torch' not in sys.modules")
    assert (process.returncode, process.stderr) == (0, "")
    modules = [
        name.removesuffix(".py").replace(os.sep, ".").removesuffix(".__init__")
        for name in SHIPPED
        if name.startswith("zoo")
    ]
    assert {*modules, "game_2048", "gumbel_alphazero"} <= set(process.stdout.split())


def test_a_gymnasium_id_trains_towards_its_registered_threshold(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main(["train", "Acrobot-v1", *tiny])
    assert "reward threshold -100" in capsys.readouterr().out
    assert load("runs/Acrobot-v1").act(np.zeros(6)) in (0, 1, 2)
    with pytest.raises(SystemExit, match="2"):
        main(["train", "Acrobat-v1"])
    assert "did you mean 'Acrobot-v1'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("argv", "expected_status", "expected_text"),
    [
        ([], 2, "COMMAND"),
        (["--help"], 0, "fuzz"),
        (["trian"], 2, "invalid choice"),
        (["train"], 2, "required: source"),
        (["train", "--help"], 0, "--print-config"),
        (["train", "--seed", "3", "CartPole-v1", "--print-config", "max_env_step=9"], 0, "seed: 3"),
        (["fuzz", "--help"], 0, "--out"),
    ],
)
def test_usage_and_intermixed_options(zoo, argv, expected_status, expected_text):
    status, output = zoo(*argv)
    assert (status, expected_text in output) == (expected_status, True), output


def test_imports_are_silent_and_change_no_global_state(python):
    process = python(
        "-c",
        """
import logging, random, sys
state = random.getstate()
import zoo.box2d.bipedalwalker.config
assert "torch" not in sys.modules
import numpy, torch
def get_rng_states():
    return numpy.random.get_state()[1].tolist(), numpy.random.get_state()[2], torch.get_rng_state().tolist()
before = get_rng_states()
import zoo.box2d.bipedalwalker.envs.bipedalwalker_env
assert "lzero_ext.policy" not in sys.modules
import lzero_ext.entry, lzero_ext.tools.saved_run, lzero_ext.tools.export
assert get_rng_states() == before
assert (random.getstate(), logging.root.handlers, logging.root.manager.disable) == (state, [], 0)
""",
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_live_bar_and_ctrl_c_ends_it_cleanly(root, tmp_path):
    screen, terminal = os.openpty()
    env = {**os.environ, "PYTHONPATH": str(root), "TERM": "xterm", "PYTHONUTF8": "1"}
    with subprocess.Popen(
        [sys.executable, *WALKER], cwd=tmp_path, env=env, stdout=terminal, stderr=subprocess.PIPE
    ) as run:
        os.close(terminal)
        output = b""
        while "━".encode() not in output:
            output += os.read(screen, 4096)
        run.send_signal(signal.SIGINT)
        stderr = run.communicate(timeout=60)[1].decode()
    os.close(screen)
    assert b"steps/s" in output
    assert (run.returncode, stderr.count("\n")) == (130, 1)
    assert stderr.endswith("python -m zoo.box2d.bipedalwalker.config exp_name=runs/walker --resume\n")
