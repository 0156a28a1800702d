"""A run that is interrupted in any way resumes to exactly the weights of an uninterrupted one."""

import errno
import json
import os
import pathlib
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from lzero_ext import load
from lzero_ext.algorithms.muzero.policy import MuZeroPolicy
from lzero_ext.compat.migrations import migrate_state
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.vector import VectorEnv
from lzero_ext.errors import RunError, Stopped, UserError
from lzero_ext.training import checkpoint
from lzero_ext.training.config import resolve_config
from lzero_ext.training.episodes import EvaluationRunner
from lzero_ext.training.learner import can_fork_learner
from lzero_ext.training.run_directory import RunDirectory
from lzero_ext.training.trainer import Plugins, run_trainer
from lzero_ext.utils.config import flatten, merge
from lzero_ext.utils.serialization import load_tree
from lzero_ext.utils.signals import StopRequest

SMALL = {
    "max_env_step": 600,
    "env": {"collector_env_num": 4, "evaluator_env_num": 2, "n_evaluator_episode": 2, "n_test_episode": 2},
    "policy": {
        "random_collect_steps": 100,
        "batch_size": 8,
        "num_simulations": 3,
        "replay_buffer_size": 150,
        "replay_ratio": 0.1,
        "eval_freq": 15,
        "model": {"hidden_size": 16, "latent_state_dim": 8, "num_channels": 4},
    },
}
PENDULUM = {"env": {"env_id": "Pendulum-v1", "max_episode_steps": 23}}
TASKS = {
    "action repeat": merge(PENDULUM, {"policy": {"action_repeat": 3}}),
    "workers": merge(PENDULUM, {"env": {"manager": {"type": "subprocess"}}}),
    "box2d by its id": {"env": {"env_id": "BipedalWalker-v3", "max_episode_steps": 70}},
    "priorities, rezero and update_per_collect": {
        "env": {"env_id": "CartPole-v1"},
        "policy": {
            "type": "efficientzero",
            "use_priority": True,
            "buffer_reanalyze_freq": 1.0,
            "update_per_collect": 20,
        },
    },
    "batch norm and SGD": merge(PENDULUM, {"policy": {"optim_type": "SGD", "model": {"norm_type": "BN"}}}),
    "self-play": {
        "env": {"type": "tictactoe", "prob_expert_agent": 0.3, "stop_value": None},
        "policy": {"type": "alphazero", "use_symmetries": True},
    },
    "chance": {"env": {"type": "game_2048", "ignore_legal_actions": False}, "policy": {"type": "stochastic_muzero"}},
}


NO_ARTIFACTS = Plugins(plot_curve=lambda *_: None, record_agent=lambda *_: None)


@pytest.fixture(autouse=True)
def skip_artifacts(monkeypatch):
    monkeypatch.setattr("lzero_ext.api.LOCAL_PLUGINS", NO_ARTIFACTS)


def train_run(directory, *layers, resume=False):
    return run_trainer(resolve_config(SMALL, *layers, {"exp_name": directory}), resume, NO_ARTIFACTS).policy


def read_results(directory):
    """Return a run's model files, metrics and summary, without their times."""
    records = [*RunDirectory(directory).metrics.read(), json.loads((directory / "summary.json").read_text())]
    agents = [(directory / f"checkpoints/{name}/model.safetensors").read_bytes() for name in ("best", "latest")]
    return agents, [{**record, "wall_seconds": 0} for record in records]


def call_before(monkeypatch, owner, name, number, action):
    """Call `action` before the `number`-th call of a function."""
    original, calls = getattr(owner, name), iter(range(1, 10**9))

    def counted(*arguments):
        if next(calls) == number:
            action()
        return original(*arguments)

    monkeypatch.setattr(owner, name, counted)


@pytest.mark.parametrize("task", TASKS)
def test_signals_anywhere_change_nothing(task, tmp_path, monkeypatch, caplog):
    train_run(tmp_path / "reference", TASKS[task])
    call_sites = [(VectorEnv, "step", 7), (MuZeroPolicy, "sample_batches", 3), (EvaluationRunner, "run_episodes", 1)]
    for number, call_site in enumerate([*call_sites, (MuZeroPolicy, "sample_batches", 9)]):
        with monkeypatch.context() as patch, pytest.raises(Stopped):
            call_before(patch, *call_site, lambda: signal.raise_signal((signal.SIGINT, signal.SIGTERM)[number % 2]))  # noqa: B023
            train_run(tmp_path / "interrupted", TASKS[task], resume=True)
        assert load(tmp_path / "interrupted").spec
    train_run(tmp_path / "interrupted", TASKS[task], resume=True)
    assert read_results(tmp_path / "interrupted") == read_results(tmp_path / "reference")
    assert not caplog.text


@pytest.mark.parametrize("task", TASKS)
def test_the_second_core_changes_no_weight(task, tmp_path, monkeypatch):
    # The second core halves the evaluation batch. Matrix products round by batch size, and a simulator amplifies that.
    forward = MuZeroPolicy._forward_eval
    monkeypatch.setattr(
        MuZeroPolicy, "_forward_eval", lambda policy, data: {i: forward(policy, {i: data[i]})[i] for i in data}
    )
    policies = [
        train_run(tmp_path / str(used), TASKS[task], {"policy": {"use_second_core": used}}) for used in (False, True)
    ]
    np.testing.assert_equal(*(policy.state_dict()["model"] for policy in policies))
    assert read_results(tmp_path / "False")[1] == read_results(tmp_path / "True")[1]


def test_a_signal_sent_twice_at_once_still_saves_and_a_later_one_interrupts(monkeypatch):
    with StopRequest() as stop:
        for _ in range(2):
            signal.raise_signal(signal.SIGTERM)
        with pytest.raises(Stopped):
            stop.raise_if_requested()
        monkeypatch.setattr("lzero_ext.utils.signals.SIGNAL_DEBOUNCE_SECONDS", -1)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_full_disk_at_any_write_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "MAX_CHECKPOINT_TIME_FRACTION", np.inf)
    train_run(tmp_path / "reference", PENDULUM)

    def raise_disk_full():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for number in range(1, 11):  # the config, then each of the four files of two checkpoints
        directory = tmp_path / str(number)
        with monkeypatch.context() as patch, pytest.raises(RunError, match=f"cannot write {directory}.*No space left"):
            call_before(patch, pathlib.Path, "write_bytes", number, raise_disk_full)
            train_run(directory, PENDULUM)
        assert not list(directory.rglob("*.partial"))
        if number > 3:
            with (directory / "metrics.jsonl").open("a") as file:
                file.write('{"env_st')
        train_run(directory, PENDULUM, resume=True)
        assert read_results(directory) == read_results(tmp_path / "reference")


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_kill_9_leaves_no_worker_and_no_lock_and_loses_nothing(tmp_path, root):
    long_task = merge(TASKS["workers"], {"max_env_step": 3000})
    train_run(tmp_path / "reference", long_task)
    directory = RunDirectory(tmp_path / "killed")
    command = [sys.executable, "-m", "zoo", "train", "reference", "exp_name=killed"]
    with subprocess.Popen(command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(root)}) as process:
        while not directory.state.exists():
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(signal.SIGSTOP)
        workers = psutil.Process(process.pid).children()
        try:
            with pytest.raises(UserError, match="another process is using"):
                train_run(directory.path, long_task, resume=True)
        finally:
            process.kill()
    assert len(workers) == 6 + can_fork_learner()
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in psutil.wait_procs(workers, timeout=3)[1])
    assert not directory.summary.exists()
    train_run(directory.path, long_task, resume=True)
    assert read_results(directory.path) == read_results(tmp_path / "reference")


def test_a_finished_run_is_unchanged_and_resumes_with_a_larger_budget(train, read_files, tmp_path):
    fixed = {"decay_steps": 400, "eps": {"decay": 200}}
    train("Pendulum-v1", policy=fixed, **PENDULUM)
    before = read_files(tmp_path)
    assert train("Pendulum-v1", resume=True).progress.updates == 50
    assert read_files(tmp_path) == before
    train("Pendulum-v1", resume=True, max_env_step=800)
    train("Pendulum-v1", exp_name=tmp_path / "reference", max_env_step=800, policy=fixed, **PENDULUM)
    assert read_results(tmp_path / "run")[0][1] == read_results(tmp_path / "reference")[0][1]
    assert "max_env_step: 800" in (tmp_path / "run/config.yaml").read_text()


def test_a_solved_run_resumes_only_with_another_budget_or_threshold(scripted, train):
    keys = {"env": {"stop_value": 10}, "policy": {"eval_freq": 10}}
    env_id = scripted()
    assert train(env_id, **keys).progress.updates == train(env_id, resume=True).progress.updates == 10
    assert train(env_id, resume=True, max_env_step=500).progress.updates == 20


def test_a_moved_run_resumes_from_its_directory(zoo, tmp_path):
    train_run(tmp_path / "first", PENDULUM)
    shutil.move(tmp_path / "first", tmp_path / "a b")
    status, output = zoo("train", "a b", "--resume", "max_env_step=700", "policy.learning_rate=1e-4")
    assert status == 0
    assert "Resuming a b at step 600; max_env_step was 600 and is now 700; " in output
    assert "; policy.learning_rate was 0.0025" in output
    assert [path.name for path in tmp_path.iterdir()] == ["a b"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "seed=1"], "seed was 0 and is now 1"),
        (["run", "policy.model.hidden_size=8"], "hidden_size was 16 and is now 8"),
        (["MountainCarContinuous-v0", "exp_name=run"], "env.env_id was Pendulum-v1"),
        (["Pendulum-v1", "exp_name=run", "env.type=tictactoe"], "env.type was gymnasium"),
        (["Pendulum-v1", "exp_name=."], "holds something other than a run"),
        (["Pendulum-v1", "exp_name=run", "policy.type=sac"], "policy.type was sampled_gumbel_muzero"),
    ],
)
def test_another_experiment_is_refused_and_the_run_is_untouched(zoo, read_files, tmp_path, words, message):
    train_run(tmp_path / "run", PENDULUM)
    before = read_files(tmp_path)
    status, output = zoo("train", *words, "--resume")
    assert (status, message in output, read_files(tmp_path)) == (2, True, before)


def test_a_damaged_checkpoint_is_named_and_nothing_is_overwritten(read_files, tmp_path):
    train_run(tmp_path / "run", PENDULUM)
    state = RunDirectory(tmp_path / "run").state
    segment = next(state.parent.glob("rows-*"))
    for path, content, message in (
        (state, state.read_bytes()[:-9], "cannot load"),
        (state, state.with_name("model.safetensors").read_bytes(), "not a checkpoint"),
        (state, None, "policy.model_path"),
        (segment, segment.read_bytes()[:-9] + b"123456789", "damaged"),
        (segment, None, "is missing"),
    ):
        original = path.read_bytes()
        path.unlink() if content is None else path.write_bytes(content)
        before = read_files(tmp_path)
        with pytest.raises(UserError, match=message) as error:
            train_run(tmp_path / "run", PENDULUM, resume=True)
        assert (path.name in str(error.value), read_files(tmp_path)) == (True, before)
        path.write_bytes(original)


def test_an_environment_that_ignores_its_seed_resumes_with_new_episodes(scripted, train, monkeypatch, caplog):
    env_id = scripted(max_episode_steps=7)
    train(env_id)
    monkeypatch.setattr("gymnasium.wrappers.TimeLimit.step", lambda *_: (np.ones(1), 0.0, True, False, {}))
    assert train(env_id, resume=True, max_env_step=480).progress.updates == 70
    assert "8 episodes did not repeat" in caplog.text


def test_each_observation_is_written_once_and_the_directory_stops_growing(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "MAX_CHECKPOINT_TIME_FRACTION", np.inf)
    written, save = [], checkpoint.save_tree
    monkeypatch.setattr(
        checkpoint, "save_tree", lambda path, tree: written.append(tree.get("step", [])) or save(path, tree)
    )
    train_run(tmp_path, PENDULUM, {"max_env_step": 1500, "policy": {"eval_freq": 5, "random_collect_steps": 20}})
    assert sum(map(len, written)) == load_tree(RunDirectory(tmp_path).state)["replay_buffer"]["insert_count"]
    assert sum(len(load_tree(path)["step"]) for path in tmp_path.rglob("rows-*")) < 150 + 70


@pytest.mark.parametrize(("version", "values"), [(2, [0.5667, 0.65217]), (3, [0.55318, 0.63035])])
def test_a_stored_run_loads_completely_and_resumes(version, values, root, zoo, tmp_path, caplog):
    directory = shutil.copytree(root / f"tests/stored/format{version}", tmp_path / "run")
    assert load(directory).analyze(np.float32([0, 0, 0.1, 0])).q_values == pytest.approx(values, abs=1e-4)
    before = load_tree(RunDirectory(directory).state)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "lzero_ext.utils.signals.StopRequest.raise_if_requested", lambda _: (_ for _ in ()).throw(Stopped(2))
        )
        assert zoo("train", "run", "--resume", "max_env_step=300")[0] == 130
    after = load_tree(RunDirectory(directory).state)
    migrated, stored_values = migrate_state(before, GymnasiumEnv({"env_id": "CartPole-v1"})), flatten(after)
    migrated["collector"]["env_ids"] = list(map(int, before["collector"]["rows"]))  # they were JSON keys
    parts = ("progress", "replay_buffer", "algorithm", "collector", "learner", "evaluator")
    for path, value in flatten({part: migrated[part] for part in parts}).items():
        if path in stored_values:  # the migration leaves obsolete keys in place
            np.testing.assert_equal(stored_values[path], value, err_msg=path)
    # Independently of the migration: every old value is still stored, under whichever name.
    old_values = flatten({part: before[part] for part in ("replay", "policy", "collector", "trainer", "evaluator")})
    lost = [
        path for path, old in old_values.items() if not any(np.array_equal(old, new) for new in stored_values.values())
    ]
    assert lost == []
    if version == 2:
        np.testing.assert_equal(after["algorithm"]["acting_model"], after["algorithm"]["model"])
        assert after["learner"]["output"] is None
    assert (after["algorithm"]["count_bonus"], after["episode_statistics"]["logged"]) == (None, {})
    assert zoo("train", "run", "--resume")[0] == 0
    assert [record["env_step"] for record in RunDirectory(directory).metrics.read()] == [120, 200, 280, 300]
    assert not caplog.text
