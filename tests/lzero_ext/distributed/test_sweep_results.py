"""A stored sweep resumes, its table compares equal budgets, and `plot` labels what differs."""

import json
import re
import shutil
from pathlib import Path

import pytest

from lzero_ext import load


@pytest.fixture
def stored_sweep(root, tmp_path):
    """Release 0.3.0 was killed after the first of two rungs of trial0."""
    shutil.copytree(root / "tests/stored/sweep1", tmp_path, dirs_exist_ok=True)
    return tmp_path / "sweep"


def get_labels(zoo, *runs):
    status, output = zoo("plot", *runs, "--out", "plot.svg")
    assert status == 0, output
    return [label for label in re.findall(r"<!-- +(.*) -->", Path("plot.svg").read_text()) if "=" in label]


def test_stored_sweep_resumes_and_ranks_only_equal_budgets(stored_sweep, zoo):
    run = stored_sweep / "trial0/seed0"
    first_rung, metrics = json.loads((run / "rungs.json").read_text())["rungs"][0], (run / "metrics.jsonl").read_text()
    assert load(run).act([0, 0, 0, 0]) in (0, 1)
    worse_run = shutil.copytree(run, stored_sweep / "trial1/seed0", ignore=shutil.ignore_patterns("checkpoints"))
    (worse_run / "rungs.json").write_text(json.dumps({"rungs": [{**first_rung, "eval_return": 1.0}]}))
    config = worse_run / "config.yaml"
    config.write_text(config.read_text().replace("learning_rate: 0.01", "learning_rate: 0.001"))

    status, output = zoo("sweep", "sweep.yaml", "--resume")
    assert status == 0, output
    assert json.loads((run / "rungs.json").read_text())["rungs"][0] == first_rung
    assert (run / "metrics.jsonl").read_text().startswith(metrics)
    header, _, *rows = (row[2:-2].split(" | ") for row in (stored_sweep / "table.md").read_text().splitlines())
    best, worst = (dict(zip(header, row, strict=True)) for row in rows)
    columns = ("trial", "return by seed at 80 steps", "mean steps", "rank")
    assert [best[column] for column in columns] == ["trial0", "8.5", "160", "1"]
    assert [worst[column] for column in columns] == ["trial1", "1", "80", "stopped early"]
    assert worst["return by seed at 160 steps"] == "-"
    assert get_labels(zoo, "sweep") == [
        "trial0 (policy.learning_rate=0.01)",
        "trial1 (policy.learning_rate=0.001)",
    ]


def test_plot_separates_environments_and_skips_runs_without_an_evaluation(stored_sweep, zoo):
    for name, env_id, seed in [("a", "first", 0), ("b", "second", 1), ("c", "second", 1), ("d", "second", 2)]:
        config = shutil.copytree(stored_sweep / "trial0/seed0", Path("runs", name)) / "config.yaml"
        text = config.read_text().replace("CartPole-v1", f"user/{env_id}")
        config.write_text(text.replace("seed: 0", f"seed: {seed}"))
    Path("runs/d/metrics.jsonl").unlink()
    Path("runs/notes.txt").touch()
    assert get_labels(zoo, *sorted(Path("runs").iterdir())) == [
        "Gumbel MuZero (env.env_id=user/first)",
        "Gumbel MuZero (env.env_id=user/second): runs/b",
        "Gumbel MuZero (env.env_id=user/second): runs/c",
    ]
    assert zoo("plot", "runs/d")[0] == 2
