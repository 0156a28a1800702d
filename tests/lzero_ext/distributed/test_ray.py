"""Collectors and sweeps, each on a separate Ray on loopback."""

import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time
from unittest import mock

import psutil
import pytest

from lzero_ext import load
from lzero_ext.algorithms.base import ALGORITHMS
from lzero_ext.distributed.registries import restore_registries
from lzero_ext.distributed.sweep_config import SweepConfig
from lzero_ext.engine import POLICY_REGISTRY
from lzero_ext.models.user_encoder import ENCODERS
from lzero_ext.training.trainer import Plugins
from lzero_ext.utils.serialization import read_yaml

NO_ARTIFACTS = Plugins(lambda *_: None, lambda *_: None)
RULES = "def get_reward(target, action):\n    return float(target == action)\n"
MIMIC = """
import gymnasium
import torch
from lzero_ext.algorithms.base import register_algorithm
from lzero_ext.algorithms.muzero.variants import GumbelMuZero
from lzero_ext.search.policies import gumbel_muzero_policy
from mimic_rules import get_reward


@register_algorithm("own_muzero")
class OwnMuZero(GumbelMuZero):
    parts = GumbelMuZero.parts._replace(
        search_policy=lambda model, config: gumbel_muzero_policy(model, config._replace(temperature=0.5))
    )


def create_encoder(space):
    return torch.nn.Embedding(space.n, 8)


class Mimic(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.integers(3)
        return self.target, {}

    def step(self, action):
        return 0, get_reward(self.target, action), True, False, {}
"""
SWEEP = """
experiment: own/mimic.py
seeds: [3, 4]
rungs: 2
parallel: 1
fixed:
  max_env_step: 600
  env: {n_test_episode: 30, n_evaluator_episode: 30}
  policy: {batch_size: 16, model: {hidden_size: 16, latent_state_dim: 8, encoder: create_encoder}}
search:
  policy.learning_rate: [1e-2, 1e-9]
"""


@pytest.fixture(autouse=True)
def write_user_files(tmp_path):
    """Away from the working directory, where a worker would find them by itself."""
    (tmp_path / "own").mkdir()
    (tmp_path / "own/mimic.py").write_text(MIMIC)
    (tmp_path / "own/mimic_rules.py").write_text(RULES)
    with mock.patch.dict(ALGORITHMS), mock.patch.dict(POLICY_REGISTRY), mock.patch.dict(ENCODERS):
        yield


def wait_until(predicate, timeout=120):
    deadline = time.monotonic() + timeout
    while not (found := predicate()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_run_survives_a_killed_collector_ends_with_its_driver_and_resumes(tmp_path, zoo):
    keys = [
        "policy.type=own_muzero",
        "policy.batch_size=16",
        "policy.replay_ratio=0.1",
        "policy.random_collect_steps=200",
        "policy.eval_freq=300",
    ]
    command = [sys.executable, "-m", "zoo", "train", "own/mimic.py", "ray.collectors=2", *keys]
    log = tmp_path / "runs/Mimic/metrics.jsonl"

    def read_records():
        assert driver.poll() is None
        return [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []

    def find_collectors():
        return [
            each for each in driver.children(recursive=True) if not has_exited(each) and "ray::Rollout" in each.name()
        ]

    with (tmp_path / "output").open("w") as output:
        driver = psutil.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=output)
    try:
        wait_until(lambda: read_records() and len(find_collectors()) == 2)
        os.kill(find_collectors()[0].pid, signal.SIGKILL)
        wait_until(lambda: "A collector died" in (tmp_path / "output").read_text())
        before = len(read_records())
        wait_until(
            lambda: len(read_records()) > before + 1 and (log.parent / "checkpoints/latest/state.safetensors").exists()
        )
        descendants, logged = driver.children(recursive=True), read_records()
        assert not any(
            "dashboard/dashboard.py" in word for each in descendants if not has_exited(each) for word in each.cmdline()
        )
        connections = [each for process in descendants if not has_exited(process) for each in process.net_connections()]
    finally:
        driver.kill()
        driver.wait()
    wait_until(lambda: all(map(has_exited, descendants)), 30)
    assert {end.ip.removeprefix("::ffff:") for each in connections for end in (each.laddr, each.raddr) if end} <= {
        "127.0.0.1",
        "::1",
    }
    for record in logged:
        assert record["updates"] == int(0.1 * (record["env_step"] - 200))
        assert record.get("weight_staleness", 0) <= 2 * 16 * 4 * 0.1 + 1
    assert max(record.get("weight_staleness", 0) for record in logged) > 0

    budget = f"max_env_step={logged[-1]['env_step'] + 100}"
    status, output = zoo("train", "runs/Mimic", "--env", "own/mimic.py", "--resume", budget, "ray.collectors=0")
    assert (status, "Resuming" in output) == (0, True)
    assert [load("runs/Mimic").act(target) for target in range(3)] == [0, 1, 2]


def test_a_sweep_stops_the_worse_half_and_resumes_from_its_directories(tmp_path, zoo):
    (tmp_path / "sweep.yaml").write_text(SWEEP)
    rungs_path = tmp_path / "runs/sweep/trial1/seed4/rungs.json"
    rungs_path.parent.mkdir(parents=True)
    settings = SweepConfig.parse(read_yaml(tmp_path / "sweep.yaml")).model_dump()
    (rungs_path.parents[2] / "sweep.json").write_text(json.dumps({"format_version": 1, "settings": settings}))
    diverged = {"eval_return": None, "env_steps": 300, "wall_seconds": 0, "solved": False}
    rungs_path.write_text(json.dumps({"format_version": 1, "rungs": [diverged]}))

    status, output = zoo("sweep", "sweep.yaml", "--resume")
    assert (status, "_Trainable" in output) == (0, False), output
    directory = tmp_path / "runs/sweep"
    _, _, best, worst = (row.split(" | ") for row in (directory / "table.md").read_text().splitlines())
    assert (best[1], worst[3].endswith("diverged")) == ("0.01", True)
    steps = [json.loads((directory / f"trial{n}/seed3/summary.json").read_text())["env_steps"] for n in (0, 1)]
    assert steps == [608, 304]
    assert read_yaml(directory / "best.yaml")["policy"]["learning_rate"] == 0.01
    assert (directory / "curves.png").exists()
    assert load(directory / "trial0/seed4").act(2) in range(3)
    assert not list(directory.rglob("*.pkl"))


@pytest.fixture
def trials(monkeypatch):
    """Tune does not depend on the algorithm, so a loop in this process stands in for it."""
    from lzero_ext.distributed import trials

    def run_trials(candidates, rung_count, parallel, on_result):
        for trial, rung in itertools.product(candidates, range(rung_count)):
            restore_registries(trial.registries)
            on_result(trial, [trials._train_rung(values, rung, rung_count) for values in trial.runs])

    monkeypatch.setattr(trials, "run_trials", run_trials)
    monkeypatch.setattr(trials, "LOCAL_PLUGINS", NO_ARTIFACTS)
    monkeypatch.setattr("lzero_ext.api.LOCAL_PLUGINS", NO_ARTIFACTS)
    monkeypatch.setattr("lzero_ext.distributed.sweep.connect_to_ray", lambda *_: contextlib.nullcontext())
    return trials


def test_an_offline_sweep_has_one_rung_with_equal_updates(trials, tmp_path, zoo):
    assert (
        zoo("train", "CartPole-v1", "max_env_step=32", "env.n_test_episode=1", "policy.type=dqn", "exp_name=agent")[0]
        == 0
    )
    assert zoo("collect", "agent", "--episodes", 5, "--out", "data")[0] == 0
    fixed = {"dataset": "data", "offline": True, "max_env_step": 40, "policy": {"batch_size": 8}}
    fixed["env"] = {"max_episode_steps": 8, "n_test_episode": 2}
    settings = {"experiment": "CartPole-v1", "fixed": fixed, "search": {"policy.replay_ratio": [0.1, 0.2]}}
    (tmp_path / "sweep.yaml").write_text(json.dumps(settings))
    status, output = zoo("sweep", "sweep.yaml")
    assert (status, "| solved | return by seed at 8 updates | mean" in output) == (0, True), output
    assert [json.loads(path.read_text())["updates"] for path in tmp_path.glob("runs/*/*/*/summary.json")] == [8, 8]


@pytest.mark.parametrize(("name", "env_id"), [("dqn", "CartPole-v1"), ("sac", "Pendulum-v1"), ("ppo", "CartPole-v1")])
def test_a_model_free_type_is_swept_and_its_best_config_trains(name, env_id, tmp_path, zoo, trials):
    policy = {"type": name, "random_collect_size": 0, "collect": {"n_sample": 32}}
    policy["learn"] = {"epoch_per_collect" if name == "ppo" else "update_per_collect": 1}
    fixed = {"max_env_step": 64, "env": {"max_episode_steps": 8, "n_test_episode": 2}, "policy": policy}
    settings = {"experiment": env_id, "rungs": 2, "fixed": fixed, "search": {"policy.learn.batch_size": [8, 16]}}
    (tmp_path / "sweep.yaml").write_text(json.dumps(settings))
    status, output = zoo("sweep", "sweep.yaml")
    assert status == 0, output
    for run in (tmp_path / f"runs/sweep/trial{index}/seed0" for index in (0, 1)):
        assert [rung.env_steps for rung in trials.read_rungs(run)] == [32, 64]
        assert json.loads((run / "summary.json").read_text())["updates"] > 0
    assert zoo("train", "runs/sweep/best.yaml", "exp_name=best")[0] == 0
    assert load("best").spec.algorithm == name


def test_a_cluster_that_refuses_the_token_is_named_in_one_line(zoo, tiny):
    import ray

    refusal = ray.exceptions.AuthenticationError("InvalidAuthToken")
    with socket.create_server(("127.0.0.1", 0)) as head, mock.patch.object(ray, "init", side_effect=refusal):
        address = "{}:{}".format(*head.getsockname())
        status, output = zoo("train", "CartPole-v1", *tiny, "ray.collectors=1", f"ray.address={address}")
    assert (status, f"the cluster at {address} requires its token" in output) == (2, True)


def test_candidates_cover_the_lists_and_keep_within_the_ranges(root):
    cfg = SweepConfig.parse(read_yaml(root / "configs/cartpole_sweep.yaml"))
    assert [each["policy.td_steps"] for each in cfg.get_candidates()] == [3, 30, 3, 30]
    assert (
        len(
            {
                each["policy.learning_rate"]
                for each in cfg.get_candidates()
                if 3e-4 <= each["policy.learning_rate"] <= 1e-2
            }
        )
        == 4
    )
    assert cfg.resolve_source(root / "configs").endswith("cartpole/config.py")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[1e-2, 1e-9]", "[1e-2, -1]", "policy.learning_rate should be greater than 0"),
        ("[1e-2, 1e-9]", "0.1", "should be a list of values"),
        ("[1e-2, 1e-9]", "{log_uniform: [0, 1]}", "above 0 if logarithmic"),
        ("learning_rate", "learning_rat", "did you mean policy.learning_rate"),
        ("policy.learning_rate", "seed", "seed cannot be set"),
        ("rungs: 2", "samples: 9999", "the limit is 10,000"),
        ("[3, 4]", "[3, 3]", "should all differ"),
        ("hidden_size: 16", "observation_shape: 5", "policy.model.observation_shape is (5,), but"),
    ],
)
def test_a_mistake_in_a_sweep_is_found_before_anything_starts(old, new, message, tmp_path, zoo):
    (tmp_path / "sweep.yaml").write_text(SWEEP.replace(old, new))
    status, output = zoo("sweep", "sweep.yaml")
    assert (status, message in output, (tmp_path / "runs").exists()) == (2, True, False)


@pytest.mark.parametrize("name", ["trial0", "trial1/seed4"])
def test_a_link_among_a_sweeps_trial_directories_is_refused(name, tmp_path, zoo):
    (tmp_path / "sweep.yaml").write_text(SWEEP)
    (outside := tmp_path / "outside").mkdir()
    (link := tmp_path / "runs/sweep" / name).parent.mkdir(parents=True)
    link.symlink_to(outside)
    (tmp_path / "runs/sweep/sweep.json").write_text(json.dumps({"format_version": 1, "settings": {}}))
    status, output = zoo("sweep", "sweep.yaml", "--resume")
    assert (status, f"{name} is a link" in output, list(outside.iterdir())) == (2, True, [])
