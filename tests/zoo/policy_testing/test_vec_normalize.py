"""An SB3 policy that was trained under VecNormalize."""

import json

import numpy as np
import pytest

from zoo.policy_testing import Wrapper

NORMALIZED = {"_last_original_obs": {":type:": "<class 'numpy.ndarray'>", ":serialized:": "never decoded"}}


def test_missing_statistics_are_requested(zoo, ppo, tmp_path):
    ppo(tmp_path / "ppo.zip", 8, 4, False, data=NORMALIZED)
    status, output = zoo("fuzz", "lunar", "ppo.zip", "--trials", 1)
    assert status != 0
    assert "VecNormalize" in output
    assert "ppo.vecnormalize.json" in output
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(("domain", "size"), [("lunar", 8), ("bipedal", 24)])
def test_statistics_are_applied(ppo, tmp_path, domain, size):
    ppo(path := tmp_path / "ppo.zip", size, 4, domain == "bipedal", data=NORMALIZED)
    rng, statistics_path = np.random.default_rng(0), tmp_path / "ppo.vecnormalize.json"
    mean, variance = rng.normal(size=size), rng.uniform(0.01, 1, size)
    raw, normalizing = Wrapper(domain), Wrapper(domain)
    statistics_path.write_text('{"norm_obs": false}')
    raw.create_model(path)
    statistics_path.write_text(json.dumps({"mean": mean.tolist(), "var": variance.tolist(), "clip_obs": 5}))
    normalizing.create_model(path)
    assert raw.model.digest != normalizing.model.digest
    for observation in rng.normal(size=(50, size)).astype(np.float32):
        normalized = np.clip((observation - mean) / np.sqrt(variance + 1e-8), -5, 5).astype(np.float32)
        np.testing.assert_array_equal(normalizing.model_step(observation), raw.model_step(normalized))

    statistics_path.write_text('{"mean": [0], "var": [1]}')
    with pytest.raises(ValueError, match=f"mean and var should each have {size} values"):
        normalizing.create_model(path)
