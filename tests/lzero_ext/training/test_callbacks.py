"""Callbacks, the metrics of episodes, and Weights & Biases."""

import json
import os
import select
import signal
import socket

import gymnasium
import numpy as np
import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from lzero_ext import Callback, evaluate, train
from lzero_ext.errors import Stopped, UserError
from lzero_ext.training.config import resolve_config
from lzero_ext.training.run_directory import RunDirectory
from lzero_ext.training.trainer import Plugins, run_trainer
from lzero_ext.utils.config import merge

SMALL = {
    "max_env_step": 240,
    "env": {"collector_env_num": 3, "evaluator_env_num": 2, "n_evaluator_episode": 4, "n_test_episode": 4},
    "log": {"interval": 30},
    "policy": {
        **{"type": "gumbel_muzero", "batch_size": 8, "num_simulations": 2, "num_unroll_steps": 1, "eval_freq": 5},
        **{"replay_ratio": 0.1, "random_collect_steps": 40, "use_second_core": False},
        "model": {"hidden_size": 8, "latent_state_dim": 4},
    },
}
NO_ARTIFACTS = Plugins(plot_curve=lambda *_: None, record_agent=lambda *_: None)


class Ramp(gymnasium.Env):
    """Each step adds `slope` to the height, which is the reward. An episode has 3 to 8 steps, and succeeds if even."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1e4, (1,)), gymnasium.spaces.Discrete(2)
    slope = 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height, self.step_count, self.length = 0, 0, int(self.np_random.integers(3, 9))
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.height, self.step_count = self.height + self.slope, self.step_count + 1
        info = {"is_success": self.length % 2 == 0, "height": np.float32(self.height), "label": "ramp"}
        return np.float32([self.height]), self.height, self.step_count == self.length, False, info

    def set_slope(self, slope):
        self.slope = slope
        return self.height


class Recorder(Callback):
    def on_start(self, run):
        self.episodes, self.update_counts, self.evaluations = [], [], []

    def on_episode(self, run, episode):
        self.episodes.append((run.env_steps, episode))

    def on_update(self, run, metrics):
        self.update_counts.append(run.updates)
        run.log(doubled_loss=2 * metrics["total_loss"])

    def on_evaluation(self, run, evaluation):
        self.evaluations.append(evaluation)
        run.log(evaluation_count=len(self.evaluations))


class Curriculum(Callback):
    episode_count = 0

    def on_episode(self, run, episode):
        self.episode_count += 1
        if self.episode_count % 2:
            run.log(mean_height=np.mean(run.call_envs("set_slope", self.episode_count)))

    def on_evaluation(self, run, evaluation):
        run.call_eval_envs("set_wrapper_attr", "slope", self.episode_count)


class EarlyStop(Callback):
    def __init__(self, limit):
        self.limit, self.count = limit, 0

    def on_evaluation(self, run, evaluation):
        self.count += 1
        if self.count >= self.limit:
            run.stop()


@pytest.fixture
def run_ramp(register, tmp_path):
    """Train on `Ramp` with `callbacks`, and return the records of the metrics without their times."""
    env_id = register(Ramp)

    def run_ramp(*callbacks, name="run", resume=False, **values):
        cfg = resolve_config(SMALL, {"exp_name": tmp_path / name, "env": {"env_id": env_id}}, values)
        run_trainer(cfg, resume, NO_ARTIFACTS, callbacks)
        return [record | {"wall_seconds": 0} for record in RunDirectory(tmp_path / name).metrics.read()]

    return run_ramp


def interrupt_at(step):
    return lambda ctx: ctx.env_step >= step and os.kill(os.getpid(), signal.SIGINT)


def test_metrics_are_the_means_of_the_episodes_that_a_callback_sees(run_ramp, tmp_path):
    records = run_ramp(recorder := Recorder(), log={"info_keys": "height"})
    training, last_step = [record for record in records if "collect_return" in record], 0
    assert [record["env_step"] for record in training] == list(range(30, 241, 30))
    for record in training:
        lengths = np.array(
            [episode.length for step, episode in recorder.episodes if last_step < step <= record["env_step"]]
        )
        expected = {
            "length": lengths,
            "height": lengths,
            "success_rate": lengths % 2 == 0,
            "return": lengths * (lengths + 1) / 2,
        }
        assert {name: record[f"collect_{name}"] for name in expected} == pytest.approx(
            {name: values.mean() for name, values in expected.items()}
        )
        last_step = record["env_step"]
    evaluations = [record for record in records if "eval_return" in record]
    for index, (record, evaluation) in enumerate(zip(evaluations, recorder.evaluations, strict=True)):
        lengths = np.floor(np.sqrt(2 * np.array(evaluation.returns)))
        assert (record["eval_height"], record["eval_success_rate"]) == (lengths.mean(), np.mean(lengths % 2 == 0))
        assert record["evaluation_count"] == index + 1
    assert recorder.update_counts[-1] == 20 and any("doubled_loss" in record for record in records)
    assert json.loads((tmp_path / "run/summary.json").read_text())["eval_metrics"].keys() == {"height", "success_rate"}
    assert evaluate(tmp_path / "run", episodes=3).metrics.keys() == {"height", "success_rate"}


@pytest.mark.parametrize("manager", ["base", "subprocess"])
def test_a_curriculum_resumes_exactly_although_the_env_saves_no_state(run_ramp, tmp_path, caplog, manager):
    env = {"manager": {"type": manager}}
    expected = run_ramp(Curriculum(), name="whole", env=env)
    assert expected[-1]["eval_return"] > 100 and any(record.get("mean_height", 0) > 20 for record in expected)
    for step in (20, 131):
        with pytest.raises(Stopped):
            run_ramp(Curriculum(), interrupt_at(step), resume=True, env=env)
    with pytest.raises(UserError, match="without its callbacks"):
        run_ramp(resume=True, env=env)
    assert run_ramp(Curriculum(), resume=True, env=env) == expected
    assert (
        len({(tmp_path / name / "checkpoints/latest/model.safetensors").read_bytes() for name in ("run", "whole")}) == 1
    )
    assert "did not repeat" not in caplog.text


def test_an_early_stop_ends_the_run_until_the_config_changes(run_ramp, caplog):
    records = run_ramp(EarlyStop(2))
    assert (sum("eval_return" in record for record in records), records[-1]["updates"]) == (2, 10)
    assert run_ramp(EarlyStop(2), resume=True) == records
    assert run_ramp(EarlyStop(3), resume=True, max_env_step=300)[-1]["updates"] == 15  # the new limit, the old count
    assert run_ramp(resume=True, max_env_step=300)[-1]["env_step"] == 300
    assert "resumes without them" in caplog.text


def test_a_call_outlives_an_env_that_is_rebuilt_for_each_episode(tmp_path):
    class Gravity(Callback):
        def on_start(self, run):
            run.call_envs("set_wrapper_attr", "gravity", -3.0)

        def on_episode(self, run, episode):
            gravities.extend(run.call_envs("get_wrapper_attr", "gravity"))

    gravities, env = [], {"type": "lunarlander", "max_episode_steps": 4}
    run_trainer(
        resolve_config(SMALL, {"exp_name": tmp_path, "max_env_step": 36, "env": env}), False, NO_ARTIFACTS, [Gravity()]
    )
    assert gravities == [-3.0] * 27


@pytest.mark.parametrize(
    ("hook", "action", "message"),
    [
        ("on_start", lambda run: run.call_envs("set_slop", 1), "set_slop, and .* has no such method"),
        ("on_start", lambda run: run.call_envs("reset"), "cannot call reset"),
        ("on_start", lambda run: run.call_envs("set_slope", print), "set_slope holds a builtin"),
        ("on_start", lambda run: run.log(text="1"), "the metric text should be a number"),
        ("on_start", lambda run: run.log(updates=1), "updates, which is a built-in metric"),
        ("on_step", print, "on_step would never be called"),
    ],
)
def test_a_mistake_in_a_callback_is_named(run_ramp, hook, action, message):
    with pytest.raises(UserError, match=message):
        run_ramp(type("Faulty", (Callback,), {hook: staticmethod(action)})())


def test_a_callback_may_stop_before_the_first_step(run_ramp):
    (record,) = run_ramp(type("Stop", (Callback,), {"on_start": lambda self, run: run.stop()})())
    assert (record["env_step"], record["eval_episodes"]) == (0, 4)


def test_an_info_key_must_be_a_number_and_a_missing_one_is_reported(run_ramp, caplog):
    with pytest.raises(UserError, match=r"info\['label'\] should be a number"):
        run_ramp(log={"info_keys": "[hieght, label]"})
    assert "without info['hieght']" in caplog.text


def test_the_command_line_takes_callbacks_from_a_file(train_small, tmp_path):
    with (tmp_path / "tiny.py").open("a") as file:
        file.write(
            "from lzero_ext import Callback\n"
            "class Stop(Callback):\n"
            "    def on_episode(self, run, episode): run.stop()\n"
            "callbacks = [Stop()]\n"
        )
    status, output = train_small()
    assert (status, "Finished after 16 steps" in output) == (0, True)
    assert "callbacks" not in (tmp_path / "runs/tiny/config.yaml").read_text()


def read_wandb_history(path):
    """After a header of 7 bytes, each record has a checksum (4), a length (2) and a type (1)."""
    content, offset, rows = path.read_bytes(), 7, []
    assert len(content) < 2**15  # one block
    while offset < len(content):
        start = offset + 7
        offset = start + int.from_bytes(content[start - 3 : start - 1], "little")
        items = Record.FromString(content[start:offset]).history.item
        rows.append({item.key or item.nested_key[0]: json.loads(item.value_json) for item in items})
    return [row for row in rows if row]


def test_wandb_gets_the_metrics_offline_and_a_stored_run_cannot_go_online(tmp_path, zoo, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("WANDB_MODE", "online")
        train(Ramp, merge(SMALL, {"exp_name": "run", "max_env_step": 60, "log": {"wandb_project": "ramp"}}))
        wandb.teardown()
        assert select.select([server], [], [], 0)[0] == []
    (path,) = tmp_path.glob("run/wandb/offline-run-*/*.wandb")
    *logged, test = read_wandb_history(path)
    records = RunDirectory(tmp_path / "run").metrics.read()
    assert [{key: row[key] for key in record} for row, record in zip(logged, records, strict=True)] == records
    assert "test_return" in test
    config = tmp_path / "run/config.yaml"
    config.write_text(
        config.read_text()
        .replace("wandb_online: false", "wandb_online: true")
        .replace("user/test_callbacks.Ramp", "CartPole-v1")
    )
    assert "wandb_online: false" in zoo("train", "run", "--print-config")[1]
