"""The learner under torchrun."""

import socket
import sys

import numpy as np
import pytest

from lzero_ext.algorithms.model_file import ModelFile
from lzero_ext.training.trainer import Plugins


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback")
def test_two_ranks_make_the_updates_that_one_process_does(python, zoo, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # SGD, since Adam would blow up the rounding of a gradient that is nearly zero.
    keys = ["optim_type=SGD", "learning_rate=0.05", "batch_size=33", "use_priority=true", "random_collect_steps=360"]
    argv = ["train", "CartPole-v1", *tiny, *(f"policy.{key}" for key in keys)]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    process = python("-m", "torch.distributed.run", *launch, "-m", "zoo", *argv, "exp_name=two")
    assert process.returncode == 0, process.stderr
    monkeypatch.setattr("lzero_ext.api.LOCAL_PLUGINS", Plugins(lambda *_: None, lambda *_: None))
    assert zoo(*argv, "exp_name=one")[0] == zoo(*argv, "exp_name=fewer", "max_train_iter=9")[0] == 0
    one, two, fewer = (ModelFile.read(tmp_path / name).weights for name in ("one", "two", "fewer"))
    assert max(np.abs(one[name] - two[name]).max() for name in one) < 1e-5
    assert max(np.abs(one[name] - fewer[name]).max() for name in one) > 1e-3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fewer", "one", "two"]
