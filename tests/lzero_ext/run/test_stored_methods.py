"""Runs of the types outside the MuZero family, as they were stored."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from lzero_ext.errors import Stopped
from lzero_ext.utils.config import flatten
from lzero_ext.utils.serialization import load_tree

# Format 3 gave every replay buffer all of MuZero's fields, which these algorithms never read.
MUZERO_FIELDS = {"legal", "to_play", "chance", "step", "policy", "searched_value", "searched_at"}
UNUSED_FIELDS = {"hrm": set(), "maac": MUZERO_FIELDS, "deep_hrm": {*MUZERO_FIELDS, "stakes"}}


@pytest.mark.parametrize("kind", ["hrm", "deep_hrm", "maac"])
def test_a_stored_run_opens_whole_and_trains_on(kind, root, zoo, tmp_path):
    state = (
        shutil.copytree(root / f"tests/stored/format3-{kind}", tmp_path / "run")
        / "checkpoints/latest/state.safetensors"
    )
    before = load_tree(state)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "lzero_ext.utils.signals.StopRequest.raise_if_requested", lambda _: (_ for _ in ()).throw(Stopped(2))
        )
        assert zoo("train", "run", "--resume", "max_env_step=400")[0] == 130
    after = load_tree(state)
    assert after["format_version"] == 4
    saved_values = [np.asarray(value) for value in flatten(after).values()]
    ignored = {"config", "reporter", "format_version"}
    for path, value in flatten({part: before[part] for part in before.keys() - ignored}).items():
        if path.rpartition(".")[2] not in UNUSED_FIELDS[kind]:
            assert any(np.array_equal(value, saved) for saved in saved_values), path
    assert zoo("train", "run", "--resume")[0] == zoo("eval", "run")[0] == 0
    assert json.loads(Path("run/summary.json").read_text())["env_steps"] == 400
