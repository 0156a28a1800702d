"""An error ends the run immediately with its cause, leaves no process, and keeps the last checkpoint."""

import multiprocessing
import os
import socket
import time
import tracemalloc

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lzero_ext import load
from lzero_ext.errors import DivergedError, RunError, UserError
from lzero_ext.utils.signals import StepTimeoutError


class UnpicklableError(Exception):
    def __init__(self, code, reason):
        super().__init__(f"{reason} ({code})")


def raise_error(error):
    raise error


FAULTS = {
    "raises": ("subprocess", lambda: 1 / 0, ZeroDivisionError, "(?s)In the environment's process.*in step.*1 / 0"),
    "raises in process": ("base", lambda: 1 / 0, ZeroDivisionError, "division"),
    "raises an unpicklable error": (
        "subprocess",
        lambda: raise_error(UnpicklableError(7, "jam")),
        RuntimeError,
        r"jam \(7\)",
    ),
    "dies": ("subprocess", lambda: os._exit(3), RunError, "died, with exit code 3"),
    "hangs": ("subprocess", lambda: time.sleep(600), RunError, "has not answered for 2 s.*step_timeout"),
    "hangs in process": ("base", lambda: time.sleep(600), StepTimeoutError, "has not answered for 2 s"),
    "returns two rewards": ("base", lambda: [1, 2], ValueError, r"a reward is one number: got \[1, 2\]"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_environments_fault_ends_the_run_with_its_cause(fault, scripted, train):
    manager, trigger, error_type, message = FAULTS[fault]
    env = {"manager": {"type": manager, "step_timeout": 2}, "collector_env_num": 2, "evaluator_env_num": 1}
    with pytest.raises(error_type, match=message):
        train(scripted(lambda step, action: trigger() if step == 3 else 0.0), env=env)
    assert not multiprocessing.active_children()


def test_a_batch_may_take_longer_than_the_timeout_if_no_single_step_does(scripted, train):
    env_id = scripted(lambda step, action: time.sleep(0.25) or 1.0, terminate_at=1)
    env = {"manager": {"step_timeout": 1.5}, "n_evaluator_episode": 1, "n_test_episode": 1}
    assert train(env_id, max_env_step=8, env=env).progress.env_steps == 8


def test_a_late_nan_reports_its_step_and_keeps_the_last_checkpoint(scripted, train, tmp_path):
    calls = iter(range(10**6))
    env_id = scripted(lambda step, action: np.nan if next(calls) == 450 else 1.0)
    with pytest.raises(DivergedError, match=r"at update \d+ and step \d+, the environment returned a reward of nan"):
        train(env_id, max_env_step=800, policy={"eval_freq": 10})
    assert np.isfinite(load(tmp_path / "run").act([0]))
    assert train(env_id, resume=True, max_env_step=800).progress.updates == 150


@pytest.mark.parametrize("actions", [None, Discrete(3)])
def test_a_rate_that_diverges_keeps_the_last_checkpoint_and_can_be_lowered(scripted, train, tmp_path, actions):
    env_id, agents = (
        scripted(actions=actions),
        [tmp_path / f"run/checkpoints/{name}/model.safetensors" for name in ("best", "latest")],
    )
    train(env_id, policy={"eval_freq": 1, "replay_ratio": 0.125})
    before = [path.read_bytes() for path in agents]
    with pytest.raises(DivergedError, match=r"at update 26 .*lower policy\.learning_rate"):
        train(env_id, resume=True, max_env_step=480, policy={"learning_rate": 1e30})
    assert [path.read_bytes() for path in agents] == before
    assert train(env_id, resume=True, max_env_step=480, policy={"learning_rate": 1e-3}).progress.updates == 35


def test_a_buffer_larger_than_the_container_memory_is_refused_at_the_start(scripted, train, tmp_path, monkeypatch):
    (limit := tmp_path / "memory.max").write_text("1000000000\n")
    monkeypatch.setattr("lzero_ext.utils.memory.CONTAINER_LIMIT", limit)
    with pytest.raises(UserError, match=r"replay_buffer_size=20000000 needs 1\.9 GB.* 1\.0 GB .* try 5000000"):
        train(env_id := scripted(), policy={"replay_buffer_size": 2e7}, max_env_step=1e8)
    assert not (tmp_path / "run").exists()
    assert train(env_id, policy={"replay_buffer_size": 2e7}).progress.updates  # its budget fills little


def test_memory_levels_off_over_fifty_times_the_buffer_size(scripted, train):
    traced_bytes, calls = [], iter(range(10**6))

    def get_reward(step, action):
        if (call := next(calls)) == 25_000:
            tracemalloc.start()
        if call in (30_000, 50_000):
            traced_bytes.append(tracemalloc.get_traced_memory()[0])
        return 1.0

    policy = {"replay_buffer_size": 1000, "replay_ratio": 0.002, "num_simulations": 1}
    try:
        train(scripted(get_reward), max_env_step=50_000, env={"collector_env_num": 100}, policy=policy)
    finally:
        tracemalloc.stop()
    assert traced_bytes[1] - traced_bytes[0] < 200_000  # ten bytes a step


def test_a_run_opens_no_socket_and_stores_no_machine_details(scripted, train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("A_TOKEN", "do-not-store")
    monkeypatch.setattr(socket, "gethostname", lambda: "do-not-store")
    monkeypatch.setattr(socket.socket, "__init__", lambda *_, **__: pytest.raise_error("a socket was opened"))
    train(scripted(), exp_name="run")
    for path in filter(os.path.isfile, (tmp_path / "run").rglob("*")):
        content = path.name.encode() + path.read_bytes()
        assert not [
            word for word in ("do-not-store", str(tmp_path), "site-packages", "diff --git") if word.encode() in content
        ]


def test_tensorboard_reads_what_the_metrics_hold_also_after_a_repair(scripted, train, tmp_path):
    def read_scalars():
        events = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload()
        return [(event.step, event.value) for event in events.Scalars("eval_return")]

    train(env_id := scripted(), policy={"eval_freq": 20})
    assert read_scalars() == [(280, 10), (360, 10), (400, 10)]
    with (tmp_path / "run/metrics.jsonl").open("a") as file:
        file.write('{"env_step": 440, "wall_seconds": 9, "eval_return": 3}\n')
    train(env_id, resume=True, max_env_step=408)
    assert read_scalars() == [(280, 10), (360, 10), (400, 10), (408, 10)]
