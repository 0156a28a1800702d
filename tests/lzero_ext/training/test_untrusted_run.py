"""An untrusted run reads and writes nothing outside its directory."""

import shutil

import pytest


@pytest.fixture
def run(root, tmp_path):
    return shutil.copytree(root / "tests/stored/format3", tmp_path / "run")


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    return tmp_path / "outside"


def replace_in_config(run, old, new):
    text = (run / "config.yaml").read_text()
    assert old in text
    (run / "config.yaml").write_text(text.replace(old, new))


def test_no_command_writes_through_a_link_to_a_file(zoo, run, outside, read_files):
    files = [path for path in run.rglob("*") if path.is_file()]
    for index, path in enumerate(files):
        path.symlink_to(path.rename(outside / str(index)))
    for index, path in enumerate([*files, *(run / name for name in ("watch.gif", "policy.onnx", "curve.png"))]):
        (victim := outside / f"victim-{index}").write_text("private")
        path.with_name(f".{path.name}.partial").symlink_to(victim)
    (run / "replay.gif").symlink_to(outside / "missing")
    before = read_files(outside)
    for argv in (["watch", "run"], ["export", "run"], ["train", "run", "--resume", "max_env_step=220"]):
        assert (zoo(*argv)[0], read_files(outside)) == (0, before)


@pytest.mark.parametrize("name", ["checkpoints", "checkpoints/best", "checkpoints/latest", "tensorboard", ".lock"])
def test_a_link_to_a_directory_is_refused_by_name(zoo, run, outside, read_files, name):
    (path := run / name).mkdir(exist_ok=True)
    path.symlink_to(path.rename(outside / "target"))
    before = read_files(outside)
    status, output = zoo("train", "run", "--resume", "max_env_step=220")
    assert (status, f"run/{name} is a link" in output, read_files(outside)) == (2, True, before)


@pytest.mark.parametrize("flags", [[], ["--resume"]])
def test_stored_paths_and_addresses_are_used_only_if_repeated(zoo, run, outside, caplog, flags):
    replace_in_config(run, "exp_name: format3", f"exp_name: {outside}/run")
    replace_in_config(run, "  replay_path:", f"  replay_path: {outside}/videos")
    if not flags:  # a resume never opens it
        replace_in_config(run, "  model_path:", f"  model_path: {outside}/model")
    replace_in_config(run, "seed: 0", "seed: 0\nray: {address: stored-address}")
    assert zoo("train", "run", "max_env_step=210", *flags)[0] == 0
    assert (list(outside.iterdir()), "env.replay_path=" in caplog.text) == ([], True)
    assert "stored-address" not in zoo("train", "run", *flags, "--print-config")[1]
    assert "replay_path: mine" in zoo("train", "run", "env.replay_path=mine", *flags, "--print-config")[1]


def test_a_stored_task_file_is_not_read(zoo, root, tmp_path):
    run = shutil.copytree(root / "tests/stored/format3-hrm", tmp_path / "run")
    (tmp_path / "private.txt").write_text("secret line\n")
    replace_in_config(run, "task_files: []", "task_files: [private.txt]")
    for argv in (
        ["eval", "run", "--episodes", 1],
        ["check", "run"],
        ["train", "run", "--resume"],
        ["train", "run", "--print-config"],
    ):
        status, output = zoo(*argv)
        assert (status, "secret" in output) == (0, False)
