"""Nothing stored is lost, and `--resume` continues the right run."""

import contextlib
import errno
import itertools
import json
import os
import random
import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from lzero_ext import load


class Killed(BaseException):
    """No handler saves the run, as after SIGKILL."""


@contextlib.contextmanager
def fail_write(number, error):
    """Raise `error` in place of the `number`-th atomic write."""
    replace, counter = os.replace, itertools.count(1)

    def replace_or_raise(source, target):
        if next(counter) == number:
            raise error
        replace(source, target)

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
        patch.setattr(os, "replace", replace_or_raise)
        yield


def create_disk_error():
    return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def read_summary(run):
    return json.loads(Path(run, "summary.json").read_text())


def read_schedules(text):
    policy = YAML(typ="safe").load(text)["policy"]
    return policy["decay_steps"], policy["eps"]["decay"], policy["average_update_theta"], policy["random_collect_steps"]


def test_each_env_file_resumes_its_own_run(train_small, write_env, read_files, tmp_path):
    write_env("second.py", reward=2.0)
    train_small()
    (first,) = (tmp_path / "runs").iterdir()
    before = read_files(first)
    status, output = train_small("--resume", source="second.py")
    assert (status, read_files(first)) == (0, before)
    assert f"starting a new run from step 0. The nearest existing run is runs/{first.name}." in output


@pytest.mark.parametrize(("keys", "write_number"), [([], 2), (["max_env_step=120"], 5), (["--seed", "3"], 1)])
def test_resume_continues_the_numbered_run_that_the_command_started(
    train_small, read_files, tmp_path, keys, write_number
):
    train_small("exp_name=run")
    before = read_files(tmp_path / "run")
    with fail_write(write_number, Killed()):
        train_small("exp_name=run", *keys)
    assert train_small("exp_name=run", *keys, "--resume")[0] == 0
    assert (read_files(tmp_path / "run"), read_summary("run-2")["eval_return"]) == (before, 4)
    assert f"seed: {3 * ('--seed' in keys)}" in Path("run-2/config.yaml").read_text()


def test_an_ambiguous_resume_lists_names_that_each_select_one_run(train_small, zoo, read_files, tmp_path):
    for name in ("run", "run", "run-7"):
        train_small(f"exp_name={name}")
    before = read_files(tmp_path)
    status, output = train_small("exp_name=run", "max_env_step=100", "--resume")
    assert (status, read_files(tmp_path)) == (2, before)
    assert [line.split()[0] for line in output.splitlines()[1:]] == ["exp_name=run/.", "exp_name=run-2"]
    train_small("exp_name=run/.", "max_env_step=100", "--resume")
    zoo("train", "run", "--env", "tiny.py", "max_env_step=120", "--resume")
    assert [read_summary(run)["env_steps"] for run in ("run", "run-2")] == [120, 80]


def test_the_working_directory_as_exp_name_gives_a_visible_run_that_resumes(train_small, tmp_path):
    train_small("exp_name=.")
    train_small("exp_name=.", "max_env_step=100", "--resume")
    assert (read_summary("run")["env_steps"], list(tmp_path.glob(".*"))) == (100, [])


@pytest.mark.parametrize("removed", [["checkpoints"], ["checkpoints", "summary.json"]])
def test_a_run_without_its_checkpoints_is_refused(train_small, read_files, tmp_path, removed):
    train_small("exp_name=run")
    for name in removed:
        shutil.move(tmp_path / "run" / name, tmp_path)
    before = read_files(tmp_path)
    status, output = train_small("exp_name=run", "--resume")
    assert (status, "state.safetensors is missing" in output, read_files(tmp_path)) == (2, True, before)


def test_an_edited_reward_has_the_best_checkpoint_evaluated_again(train_small, write_env):
    train_small("exp_name=run")
    write_env(reward=-1.0)
    status, output = train_small("exp_name=run", "max_env_step=120", "--resume")
    assert (status, "the best checkpoint scores -4" in output, read_summary("run")["eval_return"]) == (0, True, -4)
    best, latest = (Path(f"run/checkpoints/{name}/model.safetensors").read_bytes() for name in ("best", "latest"))
    assert best == latest  # the old score of 4 would never have been reached
    assert "has changed" not in train_small("exp_name=run", "max_env_step=120", "--resume")[1]


@pytest.mark.parametrize("explicit", [[], ["policy.decay_steps=80", "policy.eps.decay=40"]])
def test_unset_schedules_follow_the_budget_and_explicit_ones_stay(train_small, zoo, explicit):
    train_small("exp_name=run", *explicit)
    for budget, flags in itertools.product(["max_env_step=100000", "max_env_step=600"], [[], ["--resume"]]):
        expected = read_schedules(train_small(*explicit, budget, "--print-config")[1])
        assert read_schedules(zoo("train", "run", "--env", "tiny.py", budget, *flags, "--print-config")[1]) == expected
    assert zoo("train", "run", "--env", "tiny.py", "max_env_step=600", "policy.eps.decay=7", "--resume")[0] == 0
    assert read_schedules(Path("run/config.yaml").read_text()) == (expected[0], 7, *expected[2:])
    assert read_summary("run")["updates"] == (600 - 120) * 0.05


def test_the_schedules_of_a_format_3_run_follow_the_budget(zoo, root, tmp_path):
    shutil.copytree(root / "tests/stored/format3", tmp_path / "run")
    expected = read_schedules(zoo("train", "CartPole-v1", "max_env_step=50000", "--print-config")[1])
    assert read_schedules(zoo("train", "run", "max_env_step=50000", "--print-config")[1])[:3] == expected[:3]


def test_damaged_derived_files_are_rebuilt_from_the_state(train_small, tmp_path):
    train_small("exp_name=run")
    names = ("metrics.jsonl", "summary.json", *(f"checkpoints/{name}/model.safetensors" for name in ("best", "latest")))
    expected = {tmp_path / "run" / name: (tmp_path / "run" / name).read_bytes() for name in names}
    for damage in (lambda path: path.write_bytes(expected[path][:-9]), Path.unlink):
        for path in expected:
            damage(path)
        assert train_small("exp_name=run", "--resume")[0] == 0
        assert {path: path.read_bytes() for path in expected} == expected
    (metrics := tmp_path / "run/metrics.jsonl").write_bytes(expected[metrics][:-9])
    assert train_small("exp_name=run", "max_env_step=100", "--resume")[0] == 0
    assert [json.loads(line)["env_step"] for line in metrics.read_text().splitlines()] == [80, 100]


@pytest.mark.parametrize("seed", range(2))
def test_no_sequence_of_faults_loses_a_result_or_touches_another_run(train_small, read_files, tmp_path, seed):
    """Each experiment is a command with its own seed, and all share one exp_name."""
    rng, budgets, directories, finished_steps = random.Random(seed), {}, {}, {}

    def run_command(experiment, *flags):
        words = [f"seed={experiment}", f"max_env_step={budgets[experiment]}", *flags]
        status, output = train_small("exp_name=runs/a", *words)
        if "may continue several runs" in output:
            assert "not started" in output
            status, output = train_small(f"exp_name={directories[experiment]}/.", *words)
        return status

    for _ in range(8):
        experiment = rng.randrange(3)
        is_started = experiment in directories
        budgets[experiment] = budgets.get(experiment, 40) + 20 * rng.randrange(2)
        others = {path: read_files(path) for key, path in directories.items() if key != experiment}
        with fail_write(rng.randrange(1, 12), rng.choice([Killed(), create_disk_error()])):
            run_command(experiment, *["--resume"] * is_started)
        for config in tmp_path.glob("runs/*/config.yaml"):
            if config.parent not in directories.values():
                assert not is_started
                directories[experiment] = config.parent
        assert {path: read_files(path) for path in others} == others
        for directory in directories.values():
            if directory in finished_steps or (directory / "summary.json").exists():
                assert read_summary(directory)["env_steps"] >= finished_steps.get(directory, 0)
                assert load(directory).act([0]) in (0, 1)
                finished_steps[directory] = read_summary(directory)["env_steps"]
    for experiment, directory in directories.items():
        assert run_command(experiment, "--resume") == 0
        assert (read_summary(directory)["env_steps"], (directory / "curve.png").exists()) == (budgets[experiment], True)


def test_results_remain_until_their_replacements_exist(train_small, tmp_path):
    train_small("exp_name=run", "env.max_episode_steps=5", source="CartPole-v1")
    before = {name: Path("run", name).read_bytes() for name in ("summary.json", "curve.png", "replay.gif")}
    for write_number in (1, 3):
        with fail_write(write_number, create_disk_error()):
            assert train_small("max_env_step=100", "--resume", source="run")[0] == 1
        assert {name: Path("run", name).read_bytes() for name in before} == before
    assert train_small("max_env_step=100", "--resume", source="run")[0] == 0
    assert (read_summary("run")["env_steps"], Path("run/curve.png").read_bytes() != before["curve.png"]) == (100, True)
