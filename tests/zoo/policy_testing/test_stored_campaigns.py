"""Campaigns that release 0.3.0 stored, on Python 3.12 with NumPy 1 and box2d 2.3.10."""

import json
import shutil
from pathlib import Path

import pytest


def read_indexed_records(path):
    records = map(json.loads, path.read_text().splitlines())
    return {record["index"]: {**record, "seconds": 0} for record in records if "index" in record}


@pytest.mark.parametrize(
    ("domain", "oracle", "options"),
    [
        ("highway", "mmseedbugbasic", "--trials 60 --variants 50"),
        ("lunar", "failseedbug", "--trials 10 --threshold 0.2"),
    ],
)
def test_stored_campaign_replays_and_resumes_to_the_same_records(zoo, root, domain, oracle, options):
    stored_directory = root / f"tests/stored/campaign1-{domain}"
    directory = shutil.copytree(stored_directory, Path("campaign"))
    expected = {path.name: read_indexed_records(path) for path in directory.glob("*.jsonl")}
    bug_index = max(index for index, record in expected[f"{oracle}.jsonl"].items() if record["bugs"])
    assert zoo("replay", directory, bug_index)[0] == 0

    for name in expected:  # as if it had been killed after two states
        (directory / name).write_text("".join((directory / name).read_text().splitlines(keepends=True)[:3]))
    (policy,) = stored_directory.glob("policy.*")
    status, output = zoo("fuzz", domain, policy, "--out", directory, "--oracle", oracle, *options.split())
    assert status == 0, output
    assert len(expected["pool.jsonl"]) > 2
    assert {name: read_indexed_records(directory / name) for name in expected} == expected
